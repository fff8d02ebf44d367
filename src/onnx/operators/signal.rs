//! Fourier transforms, as products with matrices, and their windows.

use std::f64::consts::TAU;

use crate::base::{DType, Error, Result};
use crate::lowering::{Slide, Value, map};
use crate::onnx::call::{Call, length, positive};
use crate::onnx::registry::{Entry, one};

const WINDOW: &str = "#size; output_datatype:type periodic=1";

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 5] = [
    one("HannWindow", WINDOW, |n| window(n, [0.5, 0.5, 0.0])),
    one("HammingWindow", "#size; output_datatype:type periodic=1 alpha=0.54 beta=0.46", hamming),
    one("BlackmanWindow", WINDOW, |n| window(n, [0.42, 0.5, 0.08])),
    one("DFT", "x:2+ #length? #axis?; axis=1 inverse=0 onesided=0", discrete).widened(),
    one("STFT", "x:2+ #step #window:1? #length?; onesided=1", short_time).widened(),
];

fn window<'a>(n: &Call<'a>, [a, b, c]: [f64; 3]) -> Result<Value<'a>> {
    let size = length(n[0].read_int()?)?;
    let step = TAU / (size as f64 - f64::from(!n.flag("periodic")));
    let value = |at| a - b * (step * at as f64).cos() + c * (2.0 * step * at as f64).cos();
    n.to.numbers(n.dtype("output_datatype").unwrap_or(DType::F32), &[size], value)
}

fn hamming<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    window(
        n,
        if n.node.version < 29 {
            [25.0 / 46.0, 21.0 / 46.0, 0.0]
        } else {
            [n.float("alpha"), n.float("beta"), 0.0]
        },
    )
}

/// The transform of length `len` along the last axis but one. The last has the real part, and maybe
/// the imaginary one. With `is_half`, the spectrum lacks the half that mirrors the other.
fn transform(x: Value, len: usize, inverse: bool, is_half: bool) -> Result<Value> {
    let (rank, shape) = (x.rank(), x.shape());
    let (given, parts) = (shape[rank - 2], shape[rank - 1]);
    if !(1..=2).contains(&parts) {
        return Err(Error::shape(format!(
            "an array of shape {shape} holds no real or complex numbers"
        )));
    }
    let half = if is_half { len / 2 + 1 } else { len };
    let (inputs, outputs) =
        if inverse { (half, [len, if is_half { 1 } else { 2 }]) } else { (len, [half, 2]) };
    let columns = outputs[0] * outputs[1];
    let factor = |at: usize| {
        let (row, column) = (at / columns, at % columns);
        let (from, to) = (row / parts, column / outputs[1]);
        let turn = (from * to % len) as f64 / len as f64 * if inverse { 1.0 } else { -1.0 };
        let quarters = (row % parts) as f64 - (column % outputs[1]) as f64;
        let is_mirrored = inverse && is_half && from > 0 && 2 * from < len;
        (TAU * (turn + quarters / 4.0)).cos()
            * if inverse { (1.0 + f64::from(is_mirrored)) / len as f64 } else { 1.0 }
    };
    let x = x.slice(rank - 2, 0, given.min(inputs))?.merged(rank - 2..rank)?;
    x.matmul(x.to.numbers(x.dtype(), &[x.shape()[rank - 2], columns], factor)?)?
        .splice(rank - 2..rank - 1, &outputs)
}

fn discrete<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (last, inverse, is_half) = (n[0].rank() - 2, n.flag("inverse"), n.flag("onesided"));
    let axis = n
        .get(2)
        .map_or(Ok(if n.node.version < 20 { n.int("axis") } else { -2 }), Value::read_int)?;
    let x = n[0].move_axis(n[0].axis(axis)?, last)?;
    let given = x.shape()[last] as i64;
    let len = n
        .get(1)
        .map_or(Ok(if inverse && is_half { 2 * (given - 1) } else { given }), Value::read_int)?;
    transform(x, positive(len, "the length")?, inverse, is_half)?.move_axis(last, n[0].axis(axis)?)
}

fn short_time<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let x = if n[0].rank() == 2 { n[0].trailing(1)? } else { n[0].expect_rank(3)? };
    let len =
        n.get(3).map_or(Ok(n.get(2).map_or(x.shape()[1], Value::count) as i64), Value::read_int)?;
    let (kernel, stride) = (positive(len, "the length")?, positive(n[1].read_int()?, "the step")?);
    let frames =
        x.windows(1, Slide { kernel, stride, dilation: 1, pads: [0, 0], round_up: false })?;
    let window = n.or_full(2, &[kernel], 1.0)?.expect(&[kernel])?.trailing(1)?;
    transform(map!(frames, window => frames * window)?, kernel, false, n.flag("onesided"))
}
