//! The core operators, which are built from typed fields.
//!
//! They belong to no model format. A front end such as `mxnet` reads a format's attributes into
//! these fields, and gives each operator the `name` that messages call it by.

pub(crate) mod argmax;
pub(crate) mod axes;
mod cast_storage;
pub(crate) mod concat;
pub(crate) mod create;
pub(crate) mod cumsum;
pub(crate) mod elementwise;
pub(crate) mod gather;
mod launch;
pub(crate) mod layers;
#[cfg(any(test, feature = "julia"))]
pub(crate) mod linear_algebra;
pub(crate) mod nonzero;
pub(crate) mod order;
pub(crate) mod planned;
pub(crate) mod product;
pub(crate) mod rearrange;
#[cfg(any(test, feature = "julia"))]
pub(crate) mod recurrence;
pub(crate) mod reduce;
pub(crate) mod scatter;
pub(crate) mod softmax;
mod tangent;

pub(crate) use cast_storage::cast_storage;
pub(crate) use create::{created_spec, creating};
#[cfg(feature = "julia")]
pub(crate) use elementwise::Compiled;
pub(crate) use elementwise::{Elementwise, Formula, Kind, add_into};
#[cfg(feature = "julia")]
pub(crate) use product::dot_of;
pub(crate) use reduce::sum_to;
#[cfg(feature = "julia")]
pub(crate) use scatter::scatter;
