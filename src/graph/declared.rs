//! What a model says of an array before anything is inferred.

use crate::base::{DType, Error, Result, Shape, Spec, Storage};

/// As much of a spec as is declared. The default declares nothing.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Declared {
    pub(crate) dtype: Option<DType>,
    /// `None` if the rank is open, and `None` for each open length.
    pub(crate) dims: Option<Vec<Option<usize>>>,
    pub(crate) storage: Storage,
    /// Whether the graph was made for such arrays only, and might compute nonsense from others.
    pub(crate) is_binding: bool,
}

impl Declared {
    /// Refuses what a binding declaration rules out. Any float will do for another, and so for integers.
    pub(super) fn check(&self, given: &Spec) -> Result<()> {
        let kind = self.dtype.filter(|dtype| dtype.is_float() != given.dtype.is_float());
        if let Some(dtype) = kind.filter(|_| self.is_binding) {
            return Err(Error::argument(format!(
                "it holds {}; convert it to {dtype}",
                given.dtype
            )));
        }
        let Some(dims) = self.dims.as_ref().filter(|_| self.is_binding) else { return Ok(()) };
        let fits = |(dim, &n): (&Option<usize>, &usize)| dim.is_none_or(|dim| dim == n);
        if dims.len() != given.shape.rank() || !dims.iter().zip(given.shape.iter()).all(fits) {
            let wanted: Shape = dims.iter().map(|dim| dim.unwrap_or(Shape::UNKNOWN)).collect();
            return Err(Error::shape(format!(
                "it has shape {}, but must have {wanted}",
                given.shape
            )));
        }
        Ok(())
    }

    /// The shape, if nothing of it is open.
    pub(crate) fn shape(&self) -> Option<Shape> {
        self.dims.as_ref()?.iter().copied().collect()
    }
}
