//! What a model says of an array before anything is inferred.

use crate::base::{DType, Shape, Storage};

/// As much of a spec as is declared. The default declares nothing.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Declared {
    pub(crate) dtype: Option<DType>,
    /// `None` if the rank is open, and `None` for each open length.
    pub(crate) dims: Option<Vec<Option<usize>>>,
    pub(crate) storage: Storage,
}

impl Declared {
    /// The shape, if nothing of it is open.
    pub(crate) fn shape(&self) -> Option<Shape> {
        self.dims.as_ref()?.iter().copied().collect()
    }
}
