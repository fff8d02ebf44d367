//! Optimiser steps: one kernel for each parameter, with the CPU's arithmetic in the CPU's order.

use smallvec::SmallVec;

use super::Queue;
use super::map::Operands;
use super::queue::type_name;
use crate::base::{DType, Result, Tensor, TensorMut};
use crate::kernels::update::Update;

/// Takes what the CPU's `update` does.
pub(crate) fn update<'a>(
    gpu: &Queue,
    rule: Update,
    weights: &mut TensorMut<'a>,
    grad: &Tensor,
    moments: &mut [TensorMut<'a>],
) -> Result<()> {
    let (scalars, statements): (&[f64], _) = match rule {
        Update::Descent { lr, decay } => {
            (&[lr, decay], "y0 = w - s0 * (s1 == 0 ? g : g + s1 * w);")
        }
        Update::Momentum { lr, decay, momentum } => {
            (&[lr, decay, momentum], "y1 = s2 * x2 + (s1 == 0 ? g : g + s1 * w); y0 = w - s0 * y1;")
        }
        Update::Adam { lr, shrink, rates, scale, eps } => (
            &[lr, shrink, rates[0], rates[1], 1.0 - rates[1], scale, eps],
            "y1 = x2 + s2 * (g - x2); y2 = s4 * x3 + s3 * g * g;
             y0 = s1 * w - s0 * y1 / (s5 * sqrt(y2) + s6);",
        ),
    };
    let real = weights.dtype().promote(DType::F32);
    let scalars: SmallVec<[_; 8]> =
        scalars.iter().map(|&value| (type_name(real), real.word(value))).collect();
    let mut outputs: SmallVec<[_; 3]> = [weights].into_iter().chain(moments).collect();
    // SAFETY: the kernel reads each element before it writes that same one.
    let old = outputs.iter().map(|array| unsafe { array.alias() });
    let inputs: SmallVec<[Tensor; 4]> = [*grad].into_iter().chain(old).collect();
    let operands = Operands { inputs: &inputs, scalars: &scalars };
    gpu.map(("update", statements), operands, &mut outputs, "", || {
        format!("const {} g = x0, w = x1; {statements}", type_name(real))
    })
}
