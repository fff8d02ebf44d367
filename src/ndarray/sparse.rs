//! Making, reading and writing sparse arrays.

use std::sync::Arc;

use super::parts::Cell;
use super::{NDArray, Parts};
use crate::base::wording::wording;
use crate::base::{DType, Device, Error, Result, Spec};
use crate::engine::Scope;
use crate::storage::Buffer;

impl NDArray {
    /// A sparse array with no entries. It takes no memory until it is read.
    pub(crate) fn sparse_zeros(scope: &Scope, spec: Spec) -> Result<NDArray> {
        NDArray::with_buffer(scope, spec, Device::Cpu, true, |on, bytes| Ok(Buffer::new(on, bytes)))
    }

    /// A sparse array with these entries, if they are well formed.
    pub(crate) fn from_parts(scope: &Scope, parts: Parts) -> Result<NDArray> {
        let array = NDArray::sparse_zeros(scope, parts.spec.clone())?;
        array.set_parts(parts)?;
        Ok(array)
    }

    #[inline]
    pub(crate) fn check_dense(&self) -> Result<()> {
        if self.is_sparse() { Err(self.is_not_dense()) } else { Ok(()) }
    }

    #[cold]
    fn is_not_dense(&self) -> Error {
        Error::argument(format!(
            "needs a dense array, but got {}; convert it with {}",
            self.spec(),
            wording().to_dense()
        ))
    }

    fn cell(&self) -> Result<&Cell> {
        let whole =
            |cell: &&Cell| cell.spec.shape == *self.shape() && self.layout().is_contiguous();
        (self.form().sparse.as_deref().filter(whole))
            .ok_or_else(|| Error::argument("needs a whole sparse array"))
    }

    /// The entries of a sparse array, whose variable the caller holds.
    pub(crate) fn parts(&self) -> Result<Arc<Parts>> {
        let cell = self.cell()?;
        let parts = cell.parts.lock().clone();
        parts.map_or_else(|| Parts::zeros(cell.spec.clone(), 0).map(Arc::new), Ok)
    }

    /// Checks `parts` and makes them the value of an array that the caller holds for writing.
    pub(crate) fn set_parts(&self, mut parts: Parts) -> Result<()> {
        let cell = self.cell()?;
        if parts.spec != cell.spec {
            return Err(Error::shape(format!("got {}, but needs {}", parts.spec, cell.spec)));
        }
        parts.check()?;
        if parts.spec.dtype == DType::Bool {
            parts.values.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        *cell.parts.lock() = Some(Arc::new(parts));
        Ok(())
    }
}
