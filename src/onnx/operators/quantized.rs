//! Integers that stand for floats. Products of them are exact, and no faster than those of floats.

use super::windows::{convolve, sliding};
use crate::base::{DType, Result};
use crate::kernels::cpu::reduce::Fold;
use crate::kernels::expr::Func;
use crate::lowering::{Value, map};
use crate::onnx::call::Call;
use crate::onnx::registry::{Entry, many, one};

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 7] = [
    one("QuantizeLinear", "x #scale #zero?; axis=1 block_size=0 output_dtype:type precision:type saturate:int", quantize_linear),
    one("DequantizeLinear", "x #scale #zero?; axis=1 block_size=0 output_dtype:type", dequantize_linear),
    many("DynamicQuantizeLinear", "x", dynamic),
    one("MatMulInteger", "a:1+ b:1+ #a_zero? #b_zero?", |n| integer_product(n, [0, 1, 2, 3])),
    one("QLinearMatMul", "a:1+ #a_scale #a_zero b:1+ #b_scale #b_zero #scale #zero", quantized_product),
    one("ConvInteger", sliding!("x:3+ weight:3+ #x_zero? #weight_zero?; group=1"), |n| integer_convolution(n, [0, 1, 2, 3], None)),
    one("QLinearConv", sliding!("x:3+ #x_scale #x_zero weight:3+ #weight_scale #weight_zero #scale #zero bias:1?; group=1"), quantized_convolution),
];

/// A scale or a zero point, with its numbers along `axis` of `x` if it has several.
fn along<'a>(numbers: Value<'a>, x: Value<'a>, axis: usize) -> Result<Value<'a>> {
    match (numbers.count(), numbers.rank()) {
        (1, _) => numbers.reshape(&[]),
        (_, 1) => numbers.trailing(x.rank().saturating_sub(axis + 1)),
        _ => Ok(numbers),
    }
}

/// The scale and the zero point, so that they broadcast to the first input.
fn parameters<'a>(n: &Call<'a>, dtype: DType) -> Result<[Value<'a>; 2]> {
    let spread = |numbers: Value<'a>| match numbers.count() {
        1 => numbers.reshape(&[]),
        _ if n.int("block_size") == 0 => along(numbers, n[0], n.axis()?),
        _ => {
            let (axis, block) = (n.axis()?, n.size("block_size")?);
            numbers.expect_rank(n[0].rank())?.repeat_each(axis, block)?.slice(
                axis,
                0,
                n[0].shape()[axis],
            )
        }
    };
    Ok([spread(n[1])?, spread(n.get(2).map_or_else(|| n.to.full(dtype, &[], 0.0), Ok)?)?])
}

/// Rounds `x`, adds `zero`, and clamps to the range of its type.
fn quantize<'a>(x: Value<'a>, zero: Value<'a>) -> Result<Value<'a>> {
    let x = x.widen()?;
    map!(x, zero => (x.map(Func::RoundEven) + zero).cast(zero.dtype()))
}

fn quantize_linear<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (x, [scale, zero]) = (n[0], parameters(n, n.dtype("output_dtype").unwrap_or(DType::U8))?);
    quantize(map!(x, scale => x / scale)?, zero)
}

fn dequantize_linear<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (x, [scale, zero]) = (n[0].cast(DType::I32)?, parameters(n, n[0].dtype())?);
    map!(x, zero, scale => (x - zero) * scale)?
        .cast(n.dtype("output_dtype").unwrap_or(scale.dtype()))
}

fn dynamic<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let (x, all) = (n[0], n[0].flatten()?);
    let (low, high) = (all.reduce(Fold::Min, &[0], false)?, all.reduce(Fold::Max, &[0], false)?);
    let scale = map!(low, high => {
        let range = high.max(0.0) - low.min(0.0);
        range.eq(0.0).select(1.0, range / 255.0)
    })?;
    let zero = map!(low, scale => (-low.min(0.0) / scale).map(Func::RoundEven).cast(DType::U8))?;
    Ok(vec![quantize(map!(x, scale => x / scale)?, zero)?, scale, zero])
}

/// Input `index` less the zero point at input `zero`, as floats that hold sums of products exactly.
fn centered<'a>(n: &Call<'a>, index: usize, zero: usize, axis: usize) -> Result<Value<'a>> {
    let x = n[index].cast(DType::F64)?;
    let Some(zero) = n.get(zero) else { return Ok(x) };
    let zero = along(zero, x, axis)?;
    map!(x, zero => x - zero)
}

fn integer_product<'a>(n: &Call<'a>, [a, b, a_zero, b_zero]: [usize; 4]) -> Result<Value<'a>> {
    let (rows, columns) = (n[a].rank().saturating_sub(2), n[b].rank() - 1);
    centered(n, a, a_zero, rows)?.matmul(centered(n, b, b_zero, columns)?)?.cast(DType::I32)
}

fn integer_convolution<'a>(
    n: &Call<'a>,
    [x, weight, x_zero, weight_zero]: [usize; 4],
    bias: Option<Value<'a>>,
) -> Result<Value<'a>> {
    let (y, zero) = (
        convolve(n, centered(n, x, x_zero, 1)?, centered(n, weight, weight_zero, 0)?, bias)?,
        n.to.full(DType::I32, &[], 0.0)?,
    );
    quantize(y, zero)
}

/// Brings sums of products to the scale of the result. The factors' scales lie along `axes`.
fn rescale<'a>(n: &Call<'a>, sums: Value<'a>, axes: [usize; 2]) -> Result<Value<'a>> {
    let (a, b) = (along(n[1], sums, axes[0])?.widen()?, along(n[4], sums, axes[1])?);
    let (scale, zero) = (along(n[6], sums, axes[0])?, along(n[7], sums, axes[0])?);
    quantize(map!(sums, a, b, scale => sums * (a * b / scale))?, zero)
}

fn quantized_product<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let sums = integer_product(n, [0, 3, 2, 5])?;
    rescale(n, sums, [2, 1].map(|back| sums.rank().saturating_sub(back)))
}

fn quantized_convolution<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    rescale(n, integer_convolution(n, [0, 3, 2, 5], n.get(8))?, [1, 1])
}
