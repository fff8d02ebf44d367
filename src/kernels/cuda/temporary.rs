//! Arrays that kernels hand to each other.

use super::Queue;
use crate::base::{DType, Layout, Result, Shape, Spec, Tensor, TensorMut};
use crate::storage::Buffer;

/// A dense array on the device, with arbitrary contents at first. It may be dropped as soon as the
/// last kernel that uses it is enqueued.
pub(crate) struct Temporary {
    buffer: Buffer,
    dtype: DType,
    layout: Layout,
}

impl Queue {
    pub(crate) fn temporary(&self, dtype: DType, shape: impl Into<Shape>) -> Result<Temporary> {
        let spec = Spec::new(dtype, shape);
        let buffer = self.workspace(spec.bytes()?);
        buffer.address()?;
        Ok(Temporary { buffer, dtype, layout: Layout::dense(spec.shape) })
    }
}

impl Temporary {
    pub(crate) fn read(&self) -> Tensor<'_> {
        let address = self.buffer.address().expect("it has taken its memory");
        // SAFETY: the buffer is ours, and holds the elements of the layout.
        unsafe { Tensor::new(address, self.dtype, &self.layout, false) }
    }

    pub(crate) fn write(&mut self) -> TensorMut<'_> {
        // SAFETY: it is borrowed exclusively.
        unsafe { TensorMut::new(self.read()) }
    }
}
