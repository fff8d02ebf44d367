//! Softmax and its logarithm along one axis.

use super::Queue;
use super::function::{Argument, arguments};
use crate::base::{Result, Tensor, TensorMut};
use crate::kernels::cpu::reduce::Lanes;

const SOURCE: &str = include_str!("softmax.cuh");

/// Writes the softmax of `scale * from`, or its logarithm. Given `dy`, `from` is such a result
/// instead, and this writes the gradient of its argument.
pub(crate) fn softmax(
    gpu: &Queue,
    (from, dy): (&Tensor, Option<&Tensor>),
    to: &mut TensorMut,
    lanes: Lanes,
    scale: f64,
    log: bool,
) -> Result<()> {
    let scale = Argument::number(from.dtype(), scale);
    match dy {
        None => gpu.for_lanes((SOURCE, "softmax"), lanes, &arguments![from, to, scale, log]),
        Some(dy) => gpu.for_lanes(
            (SOURCE, "softmax_backward"),
            lanes,
            &arguments![from, dy, to, scale, log],
        ),
    }
}
