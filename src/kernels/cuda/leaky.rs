//! The activations that do not vanish below zero, and their gradients.

use super::map::Operands;
use super::queue::type_name;
use super::{Queue, random, reduce};
use crate::base::{Layout, Result, Tensor, TensorMut};
use crate::kernels::cpu::reduce::{Fold, Lanes};
use crate::kernels::layers::Negative;

/// Fills `to` with the activation of `x`, or with its gradient if there is a `dy`. Random slopes come
/// from `seed`. Parametric ones are among the inputs, and broadcast.
pub(crate) fn activate(
    gpu: &Queue,
    (negative, seed): (Negative, u64),
    [x, slopes, dy]: [Option<Tensor>; 3],
    to: &mut TensorMut,
) -> Result<()> {
    // `x0` is the data, and `x1` is the gradient or the data again.
    let (numbers, value) = match negative {
        Negative::Leaky { slope } => ([slope, 0.0], "x0 > 0 ? x1 : x1 * s0"),
        Negative::Parametric => ([0.0; 2], "x0 > 0 ? x1 : x1 * x2"),
        Negative::Random { low, high } => {
            ([low, high - low], "x0 > 0 ? x1 : x1 * (s0 + s1 * T(Random(s2, i).unit(24)))")
        }
        Negative::Exponential { scale, alpha } => match dy {
            None => ([scale, alpha], "x0 > 0 ? s0 * x1 : s0 * s1 * expm1(x0)"),
            Some(_) => ([scale, alpha], "x0 > 0 ? s0 * x1 : s0 * s1 * exp(x0) * x1"),
        },
        Negative::Gaussian => {
            use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
            let numbers = [FRAC_1_SQRT_2, FRAC_1_SQRT_2 * FRAC_2_SQRT_PI];
            match dy {
                None => (numbers, "x0 * (erfc(-x0 * s0) * T(0.5))"),
                Some(_) => {
                    (numbers, "x1 * ((erfc(-x0 * s0) + x0 * s1 * exp(x0 * x0 * T(-0.5))) * T(0.5))")
                }
            }
        }
    };
    let (kind, inputs) = (type_name(to.dtype()), [x, dy.or(x), slopes]);
    let [a, b] = numbers.map(|number| (kind, to.dtype().word(number)));
    let inputs = &Vec::from_iter(inputs.into_iter().flatten());
    let operands = Operands { inputs, scalars: &[a, b, ("u64", seed)] };
    gpu.map(("leaky", value), operands, &mut [to], random::SOURCE, || {
        format!("typedef {kind} T; y0 = {value};")
    })
}

/// Fills the gradient of parametric slopes, which belong to the rows of `lanes`.
pub(crate) fn slope_gradient(
    gpu: &Queue,
    [x, dy]: [Tensor; 2],
    Lanes { outer, len, inner }: Lanes,
    to: &mut TensorMut,
) -> Result<()> {
    let mut terms = gpu.temporary(x.dtype(), x.shape().clone())?;
    let operands = Operands { inputs: &[x, dy], scalars: &[] };
    let term = || "y0 = x0 > 0 ? 0 : x0 * x1;".to_owned();
    gpu.map("slope gradient", operands, &mut [&mut terms.write()], "", term)?;
    let channels = Layout::dense([outer, len, inner].into());
    reduce(gpu, Fold::Sum, &terms.read().view(&channels), &[true, false, true], to, 1)
}
