//! Element types, shapes, layouts, devices and errors.

mod device;
mod dtype;
mod error;
mod layout;
pub(crate) mod process;
mod shape;
pub(crate) mod sync;
mod tensor;
pub(crate) mod wording;

pub use device::Device;
pub use dtype::{DType, Element};
pub(crate) use dtype::{with_dtype, with_float};
pub use error::{Cause, Error, Failure, Phase, Result};
pub(crate) use layout::Layout;
pub use shape::{Shape, Spec, Storage};
pub use tensor::{Tensor, TensorMut};
