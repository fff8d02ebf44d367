//! Element types, shapes, layouts, devices and errors, and what depends on the system.

mod device;
mod dispatch;
mod dtype;
mod error;
mod layout;
pub(crate) mod platform;
pub(crate) mod process;
mod shape;
pub(crate) mod sync;
mod tensor;
#[cfg(all(test, nativeops_loom))]
mod testing;
pub(crate) mod wording;

pub use device::Device;
pub(crate) use dispatch::{with_dtype, with_float};
pub use dtype::{DType, Element};
pub use error::{Cause, Error, Failure, Phase, Result};
pub(crate) use layout::Layout;
pub use shape::{Shape, Spec, Storage};
pub use tensor::{Tensor, TensorMut};
