//! Products in `f32` whose right operand has been copied into the order in which it is read.
//!
//! That operand is usually a layer's weights, which are packed once and serve many calls. The left
//! one is read where it lies.

mod awkward;
mod product;
#[cfg(test)]
mod tests;
mod tile;

use std::ops::Range;

use super::simd::{copy_row, dispatch, lanes};
use super::transpose::transpose;
use crate::base::{Layout, Result};
use crate::pool::parallel_chunks;
use crate::storage::Scratch;
pub(crate) use awkward::try_multiply;
pub(crate) use product::Product;
pub(crate) use tile::{Epilogue, panel_width};

/// Elements in one piece of parallel packing.
const PIECE: usize = 1 << 16;

/// A matrix that is cut into panels of neighbouring columns, each of which is stored by rows. The
/// last panel may be narrower, and is filled up to whole vectors with zeros.
pub(crate) struct Packed {
    values: Scratch<f32>,
    depth: usize,
    columns: usize,
    width: usize,
}

/// The lengths and the strides of the last two axes of a stack of matrices. No stride is negative.
pub(crate) fn matrix_axes(layout: &Layout) -> ([usize; 2], [usize; 2]) {
    let axes = [2, 1].map(|back| layout.shape().rank() - back);
    (axes.map(|axis| layout.shape()[axis]), axes.map(|axis| layout.strides()[axis] as usize))
}

/// Where matrix `index` of such a stack starts.
pub(crate) fn matrix_start(layout: &Layout, mut index: usize) -> usize {
    let mut start = layout.offset();
    for (&len, &stride) in layout.shape().iter().zip(layout.strides()).rev().skip(2) {
        start += index % len * stride as usize;
        index /= len;
    }
    start
}

impl Packed {
    /// Room for a matrix that is not empty, in panels of `width`, which is whole vectors.
    pub(crate) fn new([depth, columns]: [usize; 2], width: usize) -> Result<Packed> {
        let values = Scratch::new(depth.saturating_mul(columns.next_multiple_of(lanes::<f32>())))?;
        Ok(Packed { values, depth, columns, width })
    }

    /// The elements at `layout`, whose last axis has the columns and whose others have the rows.
    pub(crate) fn of(values: &[f32], layout: &Layout, width: usize) -> Result<Packed> {
        let ([_, columns], _) = matrix_axes(layout);
        let size = [layout.shape().count() / columns, columns];
        let mut packed = Packed::new(size, width)?;
        packed.fill(values, layout.reshape(size.into())?.as_ref().unwrap_or(layout), 0);
        Ok(packed)
    }

    /// Takes its rows from the matrices of a stack, starting with the one at `first`.
    pub(crate) fn fill(&mut self, values: &[f32], stack: &Layout, first: usize) {
        let ([rows, _], [down, across]) = matrix_axes(stack);
        let Packed { depth, width, columns, .. } = *self;
        let together = PIECE.div_ceil(depth * width);
        parallel_chunks(&mut self.values, together * depth * width, |piece, panels| {
            for (panel, index) in panels.chunks_mut(depth * width).zip(piece * together..) {
                let (pitch, len) = (panel.len() / depth, width.min(columns - index * width));
                if len < pitch {
                    panel.fill(0.0);
                }
                for (to, matrix) in panel.chunks_exact_mut(rows * pitch).zip(first..) {
                    let from = &values[matrix_start(stack, matrix) + index * width * across..];
                    if down == 1 {
                        transpose([len, rows], (from, across), (to, pitch));
                        continue;
                    }
                    dispatch!(|simd: _S| for (row, to) in to.chunks_exact_mut(pitch).enumerate() {
                        let (from, to) = (&from[row * down..], &mut to[..len]);
                        if across == 1 {
                            let (from, bytes) = (from[..len].as_ptr().cast(), size_of_val(to));
                            // SAFETY: both slices have that many bytes, and one is borrowed exclusively.
                            unsafe { copy_row(simd, from, to.as_mut_ptr().cast(), bytes) };
                        } else {
                            to.iter_mut().zip(0..).for_each(|(to, j)| *to = from[j * across]);
                        }
                    });
                }
            }
        });
    }

    fn panels(&self) -> usize {
        self.columns.div_ceil(self.width)
    }

    fn columns_of(&self, panels: Range<usize>) -> Range<usize> {
        panels.start * self.width..self.columns.min(panels.end * self.width)
    }

    /// Everything from `row` of a panel on, which is nothing beyond the last panel.
    pub(crate) fn rest(&self, panel: usize, row: usize) -> &[f32] {
        let values = self.values.get(panel * self.width * self.depth..).unwrap_or_default();
        &values[row * self.width.min(values.len() / self.depth)..]
    }
}
