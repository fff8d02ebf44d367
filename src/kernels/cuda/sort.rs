//! Sorting.

use super::Queue;
use super::function::{Argument, arguments};
use crate::base::{DType, Result, Tensor, TensorMut};

const SOURCE: &str = include_str!("sort.cuh");

/// How many sorted runs one pass merges.
const WAYS: u8 = 4;

/// Fills the `Int64` `positions` with those that sort each lane along the last axis of `x`. Equal
/// elements keep their order, and NaN counts as the largest.
pub(crate) fn order(
    gpu: &Queue,
    x: &Tensor,
    positions: &mut TensorMut,
    descending: bool,
) -> Result<()> {
    let (count, len, ways) =
        (x.shape().count(), x.shape()[x.shape().rank() - 1], usize::from(WAYS));
    let mut spare = gpu.temporary(DType::I64, [count])?;
    let arrays = arguments![positions, &mut spare.write()];
    // The passes go to and fro between the two, and the last one writes `positions`.
    let last = (len.max(2) - 1).ilog(ways) as usize;
    (0..=last).try_for_each(|pass| {
        let ([from, to], run) =
            ([1, 0].map(|i| arrays[(last - pass + i) % 2]), ways.pow(pass as u32));
        let arguments = arguments![x, from, to, len, run, Argument::fixed(WAYS), descending];
        gpu.for_each((SOURCE, "merge"), count, &arguments)
    })
}
