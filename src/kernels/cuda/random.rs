//! Random numbers. Each element has a generator of its own, made from the seed and its position.

use super::map::Operands;
use super::queue::type_name;
use super::{Queue, fill};
use crate::base::{DType, Result, Shape, Tensor, TensorMut};
use crate::kernels::random::Values;

pub(super) const SOURCE: &str = include_str!("random.cuh");

fn draw(
    gpu: &Queue,
    y: &mut TensorMut,
    scalars: &[(&'static str, u64)],
    value: &str,
) -> Result<()> {
    let (kind, dtype) = (type_name(y.dtype()), y.dtype());
    let operands = Operands { inputs: &[], scalars };
    gpu.map(("random", value), operands, &mut [y], SOURCE, || {
        let digits = match dtype {
            DType::F16 => half::f16::MANTISSA_DIGITS,
            DType::F32 => f32::MANTISSA_DIGITS,
            _ => f64::MANTISSA_DIGITS,
        };
        format!("Random random(s0, i); const int digits = {digits}; y0 = {kind}({value});")
    })
}

/// Sets every element of `y` to one of `values`.
pub(crate) fn generate(gpu: &Queue, y: &mut TensorMut, seed: u64, values: Values) -> Result<()> {
    let (float, integer) = (|x: f64| ("f64", x.to_bits()), |x: u64| ("u64", x));
    let (a, b, value) = match values {
        Values::Constant(value) => return fill(gpu, y, value),
        Values::Uniform { low, high } => {
            (float(low), float(high), "s1 + (s2 - s1) * random.unit(digits)")
        }
        Values::Normal { mean, deviation } => {
            (float(mean), float(deviation), "s1 + s2 * random.normal()")
        }
        Values::Integers { low, last } => {
            (integer(low as u64), integer(last.abs_diff(low)), "s1 + random.up_to(s2)")
        }
    };
    draw(gpu, y, &[integer(seed), a, b], value)
}

/// Multiplies by a mask of `mask_shape`, which is zero with probability `p` and has a mean of one.
pub(crate) fn dropout(
    gpu: &Queue,
    from: &Tensor,
    to: &mut TensorMut,
    mask_shape: Shape,
    seed: u64,
    p: f64,
) -> Result<()> {
    let mut mask = gpu.temporary(DType::Bool, mask_shape)?;
    draw(
        gpu,
        &mut mask.write(),
        &[("u64", seed), ("f64", p.to_bits())],
        "random.unit(digits) >= s1",
    )?;
    let scalars = &[(type_name(to.dtype()), to.dtype().word((1.0 - p).recip()))];
    let operands = Operands { inputs: &[*from, mask.read()], scalars };
    gpu.map("dropout", operands, &mut [to], "", || "y0 = x0 * (x1 ? s0 : 0);".to_owned())
}
