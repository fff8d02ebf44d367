//! Attention, a few queries at a time, so that their scores never leave the cache.

use std::ops::Range;

use super::packed::{Epilogue, Packed, Product, matrix_axes, matrix_start, panel_width};
use super::reduce::Lanes;
use super::softmax::softmax;
use super::work::{Shared, in_parallel, share};
use crate::base::{Layout, Result};
use crate::pool::threads;
use crate::storage::Scratch;

/// About how many scores there are at a time.
const SCORES: usize = 1 << 13;
/// The fewest queries that repay fetching the keys and the values.
const QUERIES: usize = 24;
/// The multiplications that make a piece of work worth handing to another thread.
const PIECE: usize = 1 << 18;

/// Two equally long buffers. The first has the values, and the second is free.
pub(crate) type Buffers<'a> = [&'a mut [f32]; 2];

/// Replaces rows of `len` scores by their softmax.
pub(crate) fn softmax_rows(buffers: &mut Buffers, len: usize) -> Result<()> {
    let [scores, weights] = &mut *buffers;
    softmax(scores, weights, Lanes { outer: scores.len() / len, len, inner: 1 }, 1.0, false)?;
    buffers.swap(0, 1);
    Ok(())
}

/// Writes `weigh(scale * queries * keys) * values` for each matrix of these stacks, which are not
/// empty. The keys are columns. The rows of the queries and of the result have no gaps.
///
/// `weigh` turns scores into weights, and is told which matrix and which of its rows they are.
pub(crate) fn attention(
    [queries, keys, values]: [(&[f32], &Layout); 3],
    scale: f32,
    weigh: impl Fn(usize, Range<usize>, &mut Buffers) -> Result<()> + Sync,
    (out, layout): (&mut [f32], &Layout),
) -> Result<()> {
    let ([rows, features], [query_pitch, _]) = matrix_axes(queries.1);
    let (([len, width], _), (_, [pitch, _])) = (matrix_axes(values.1), matrix_axes(layout));
    let matrices = layout.shape().count() / (rows * width);
    let height = (SCORES / len).max(QUERIES).min(rows);
    let height = if height < rows { height - height % 6 } else { height };
    let blocks = rows.div_ceil(height);
    let parts = (4 * (threads() - 1)).div_ceil(matrices).clamp(1, blocks);
    let work = (matrices * rows).saturating_mul(len * (features + width));
    let (out, factors) = (Shared::new(out), vec![scale; len]);
    let scaled =
        Epilogue { factors: (scale != 1.0).then_some(&factors[..]), ..Epilogue::default() };
    let weight_starts = Vec::from_iter((0..height).map(|row| row * len));
    let query_starts = Vec::from_iter((0..height).map(|row| row * query_pitch));
    in_parallel(matrices * parts, (work / PIECE).min(8 * threads()), |units| {
        let mut packed_keys = Packed::new([features, len], panel_width())?;
        let mut packed_values = Packed::new([len, width], panel_width())?;
        let (mut first, mut second) = (Scratch::new(height * len)?, Scratch::new(height * len)?);
        for unit in units.clone() {
            let (matrix, part) = (unit / parts, unit % parts);
            if unit == units.start || part == 0 {
                packed_keys.fill(keys.0, keys.1, matrix);
                packed_values.fill(values.0, values.1, matrix);
            }
            for top in share(blocks, parts, part).map(|block| block * height) {
                let count = height.min(rows - top);
                let mut buffers = [&mut first[..count * len], &mut second[..count * len]];
                let scores = Product {
                    left: &queries.0[matrix_start(queries.1, matrix) + top * query_pitch..],
                    starts: &query_starts[..count],
                    runs: &[0],
                    right: &packed_keys,
                    pitch: len,
                    epilogue: scaled,
                    activation: None,
                };
                // SAFETY: the buffer is borrowed exclusively.
                unsafe { scores.write_here(Shared::new(buffers[0]), 0) };
                weigh(matrix, top..top + count, &mut buffers)?;
                let mix = Product {
                    left: buffers[0],
                    starts: &weight_starts[..count],
                    right: &packed_values,
                    pitch: if rows == 1 { width } else { pitch },
                    epilogue: Epilogue::default(),
                    ..scores
                };
                // SAFETY: no other unit has these rows of this matrix.
                unsafe { mix.write_here(out, matrix_start(layout, matrix) + top * pitch) };
            }
        }
        Ok(())
    })
}
