//! The shared handles that a call holds.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Operator;
use crate::ndarray::NDArray;

/// A few arrays, such as an operator's outputs.
pub type Arrays = SmallVec<[NDArray; 2]>;

/// A shared operator with its attributes set.
pub type Op = Arc<dyn Operator>;
