//! Softmax and its logarithm along one axis.

use super::Queue;
use super::queue::type_name;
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
    if from.shape().count() == 0 {
        return Ok(());
    }
    let (kind, backward) = (type_name(from.dtype()), dy.is_some());
    let source = || {
        format!("typedef {kind} T; constexpr bool LOG = {log}, BACKWARD = {backward};\n{SOURCE}")
    };
    let dy = dy.map_or(0, |dy| dy.as_ptr() as u64);
    let arguments = [from.as_ptr() as u64, dy, to.as_mut_ptr() as u64, from.dtype().word(scale)];
    // SAFETY: those are the parameters of `run`.
    unsafe { gpu.along(("softmax", kind, log, backward), source, lanes, lanes.len, &arguments) }
}
