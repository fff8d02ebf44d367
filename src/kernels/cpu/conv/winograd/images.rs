//! The transforms of the input into tiles of points, and of their sums into the output.

use std::ops::Range;

use super::block::{Block, DEPTH, POINTS};
use super::points::{constant, gather_outputs, spread_inputs};
use crate::kernels::cpu::conv::output::Finish;
use crate::kernels::cpu::simd::{Real, Vector, dispatch};
use crate::kernels::cpu::transpose::transpose;
use crate::kernels::cpu::window::Axis;
use crate::kernels::cpu::work::Shared;

/// Transforms some strips of a block: each is one row of tiles of one slab of channels. `pixels` is
/// workspace for six rows of the image, with the channels side by side.
pub(super) fn transform_input<T: Real>(
    block: &Block,
    strips: Range<usize>,
    input: &[T],
    pixels: &mut [T],
    tiles: Shared<T>,
) {
    dispatch!(|simd: S| {
        let (g, lanes, zero) = (block.g, Vector::<S, T>::LANES, constant::<S, T>(simd, 0.0));
        let stride = block.stride::<T>(DEPTH);
        for strip in strips {
            let (slab, row) = (strip / block.rows.len(), strip % block.rows.len());
            let (image, top) = block.locate(block.rows.start + row);
            let depth = DEPTH.min(g.channels - slab * DEPTH);
            let ys = Axis { kernel: 6, ..g.y }.covered(top);
            let (pixels, pitch) = if block.channels_last {
                let from = (image * g.y.input + ys.start) * g.x.input * g.channels + slab * DEPTH;
                (input.get(from..).unwrap_or_default(), g.channels)
            } else {
                let from = (image * g.channels + slab * DEPTH) * g.input_area();
                if !depth.is_multiple_of(lanes) {
                    pixels.fill(T::zero());
                }
                let from = (&input[from + ys.start * g.x.input..], g.input_area());
                transpose([depth, ys.len() * g.x.input], from, (pixels, DEPTH));
                (&*pixels, DEPTH)
            };
            for tile in 0..block.across {
                let first = slab * POINTS * stride + (row * block.across + tile) * DEPTH;
                for channel in (0..depth).step_by(lanes) {
                    let mut halfway = [[zero; 6]; 6];
                    for (i, spread) in halfway.iter_mut().enumerate() {
                        // Positions in the padding wrap round to beyond the image.
                        let y = (top + i).wrapping_sub(g.y.pad).wrapping_sub(ys.start);
                        if y >= ys.len() {
                            continue;
                        }
                        let mut line = [zero; 6];
                        for (j, value) in line.iter_mut().enumerate() {
                            let x = (4 * tile + j).wrapping_sub(g.x.pad);
                            if x < g.x.input {
                                *value = Vector::load(
                                    simd,
                                    pixels,
                                    (y * g.x.input + x) * pitch + channel,
                                );
                            }
                        }
                        *spread = spread_inputs(simd, line);
                    }
                    for j in 0..6 {
                        let h = &halfway;
                        let line = [h[0][j], h[1][j], h[2][j], h[3][j], h[4][j], h[5][j]];
                        for (i, value) in spread_inputs(simd, line).into_iter().enumerate() {
                            let at = first + (6 * j + i) * stride + channel;
                            // SAFETY: no other strip has this tile of this slab.
                            value.store(unsafe { tiles.part(at..at + lanes) }, 0);
                        }
                    }
                }
            }
        }
    });
}

/// Turns a panel's sums, indexed by point, tile and filter, into its outputs. A whole panel has `width`
/// filters, which are one vector or two. `pixels` is workspace for four rows of its outputs, twice.
pub(super) fn transform_output<T: Real>(
    block: &Block,
    filters: Range<usize>,
    width: usize,
    sums: &[T],
    pixels: &mut [T],
    finish: Finish<T>,
    output: Shared<T>,
) {
    dispatch!(|simd: S| {
        let (g, lanes, zero) = (block.g, Vector::<S, T>::LANES, constant::<S, T>(simd, 0.0));
        let (stride, vectors) = (block.stride::<T>(width), width / lanes);
        let (pixels, planes) = pixels.split_at_mut(pixels.len() / 2);
        // The factors and the offsets of the filters, of which a panel has 32 at most.
        let mut affine = [[T::one(); 32], [T::zero(); 32]];
        for (i, pair) in finish.affine.iter().flat_map(|table| &table[filters.clone()]).enumerate()
        {
            [affine[0][i], affine[1][i]] = *pair;
        }
        let [least, greatest] = finish.bounds.unwrap_or([T::neg_infinity(), T::infinity()]);
        let bounds = [Vector::splat(simd, least), Vector::splat(simd, greatest)];
        for row in 0..block.rows.len() {
            for vector in 0..vectors * block.across {
                let (tile, lane) =
                    if vectors == 1 { (vector, 0) } else { (vector / 2, vector % 2 * lanes) };
                let first = (row * block.across + tile) * width + lane;
                let mut halfway = [[zero; 4]; 6];
                for (j, column) in halfway.iter_mut().enumerate() {
                    let mut line = [zero; 6];
                    for (i, value) in line.iter_mut().enumerate() {
                        *value = Vector::load(simd, sums, first + (6 * j + i) * stride);
                    }
                    *column = gather_outputs(simd, line);
                }
                for y in 0..4 {
                    let h = &halfway;
                    let line = [h[0][y], h[1][y], h[2][y], h[3][y], h[4][y], h[5][y]];
                    for (j, value) in gather_outputs(simd, line).into_iter().enumerate() {
                        if 4 * tile + j < g.x.output {
                            value.store(pixels, (y * g.x.output + 4 * tile + j) * width + lane);
                        }
                    }
                }
            }
            let (image, top) = block.locate(block.rows.start + row);
            let len = (g.y.output - top).min(4) * g.x.output;
            if block.channels_last {
                let first = (image * g.y.output + top) * g.x.output * g.filters + filters.start;
                for pixel in 0..len {
                    for lane in (0..vectors).map(|vector| vector * lanes) {
                        let at = first + pixel * g.filters + lane;
                        let mut sum = Vector::load(simd, pixels, pixel * width + lane).mul_add(
                            Vector::load(simd, &affine[0], lane),
                            Vector::load(simd, &affine[1], lane),
                        );
                        if let Some(addend) = finish.addend {
                            sum = sum + Vector::load(simd, addend, at);
                        }
                        // SAFETY: no other panel or block has these filters of this pixel.
                        sum.clamp(bounds).store(unsafe { output.part(at..at + lanes) }, 0);
                    }
                }
                continue;
            }
            transpose([len, filters.len()], (pixels, width), (planes, len));
            for (filter, sums) in filters.clone().zip(planes.chunks_exact(len)) {
                let at = (image * g.filters + filter) * g.output_area() + top * g.x.output;
                // SAFETY: no other panel or block has these rows of this filter of this image.
                finish.apply(filter, sums, at, unsafe { output.part(at..at + len) });
            }
        }
    });
}
