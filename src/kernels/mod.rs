//! Loops over tensors. They know nothing of the engine.

pub(crate) mod cpu;
pub(crate) mod cuda;
pub(crate) mod expr;
pub(crate) mod layers;
pub(crate) mod random;
pub(crate) mod update;

use crate::base::{Result, Tensor, TensorMut};
use cuda::Queue;

/// Copies `from` into `to` on `gpu`, or on the CPU for `None`, as [`cpu::copy::copy`] describes.
pub(crate) fn copy(gpu: Option<&Queue>, from: &Tensor, to: &mut TensorMut) -> Result<()> {
    match gpu {
        Some(gpu) => cuda::copy(gpu, from, to),
        None => cpu::copy::copy(from, to),
    }
}

/// Sets every element of `to` on `gpu`, or on the CPU for `None`.
pub(crate) fn fill(gpu: Option<&Queue>, to: &mut TensorMut, value: f64) -> Result<()> {
    match gpu {
        Some(gpu) => cuda::fill(gpu, to, value),
        None => cpu::copy::fill(to, value),
    }
}
