//! Running sums and recurrences along lanes.

use super::Queue;
use super::function::{Argument, arguments};
use super::lanes::ENOUGH;
use crate::base::{DType, Result, Tensor, TensorMut};
use crate::kernels::cpu::reduce::Lanes;

const SOURCE: &str = include_str!("scan.cuh");

/// The steps that one thread takes where lanes are cut.
const RUN: usize = 32;

/// Writes the running totals of each lane, from its end if `backwards`. Floats are added in `f64`.
pub(crate) fn cumsum(
    gpu: &Queue,
    x: &Tensor,
    y: &mut TensorMut,
    lanes @ Lanes { outer, len, inner }: Lanes,
    backwards: bool,
) -> Result<()> {
    let wide = if x.dtype().is_float() { DType::F64 } else { x.dtype() };
    // Whole lanes will do if they are many, and neighbouring threads read neighbouring elements.
    let chunk = if inner >= RUN && outer * inner >= ENOUGH { len.max(1) } else { RUN };
    let (parts, sizes) = (len.div_ceil(chunk), arguments![len, inner, chunk, backwards]);
    let (runs, mut before) = (outer * parts * inner, None);
    if parts > 1 {
        let (mut totals, sums) = (gpu.temporary(wide, [runs])?, gpu.temporary(wide, [runs])?);
        let arguments = [&arguments![x, &mut totals.write()][..], &sizes].concat();
        gpu.for_each((SOURCE, "run_total"), runs, &arguments)?;
        let sums = &mut before.insert(sums).write();
        cumsum(gpu, &totals.read(), sums, Lanes { len: parts, ..lanes }, false)?;
    }
    let sums = Argument::input(before.as_ref().map(|sums| sums.read()).as_ref(), wide);
    gpu.for_each((SOURCE, "running_sums"), runs, &[&arguments![x, sums, y][..], &sizes].concat())
}

/// Sets each result to its term plus the result before it times the link between the two.
#[cfg(any(test, feature = "julia"))]
pub(crate) fn recur(
    gpu: &Queue,
    [terms, links]: [&Tensor; 2],
    y: &mut TensorMut,
    Lanes { outer, len, inner }: Lanes,
    backwards: bool,
) -> Result<()> {
    let arguments = arguments![terms, links, y, len, inner, backwards];
    gpu.for_each((SOURCE, "recur"), outer * len.min(1) * inner, &arguments)
}
