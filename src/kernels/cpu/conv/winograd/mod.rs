//! Winograd's F(4×4, 3×3), which makes a tile of 16 outputs with 36 multiplications instead of 144.
//!
//! Vectors run across channels, so that the transforms are plain arithmetic on whole registers. The
//! weights are transformed again for each block of tiles. That is about as quick as fetching
//! transformed ones, which are four times the size.

mod block;
mod fused;
mod images;
mod points;
mod stored;

use std::ops::Range;

use super::Geometry;
use super::output::Finish;
use super::work::across_or_within;
use crate::base::Result;
use crate::kernels::cpu::simd::{Real, lanes};
use crate::kernels::cpu::transpose::transpose;
use crate::kernels::cpu::window::Axis;
use crate::kernels::cpu::work::{Shared, even_size, in_parallel, share};
use crate::storage::Scratch;
use block::{Block, DEPTH, POINTS, Slab};
use images::{transform_input, transform_output};

/// About how many tiles share one transform of the weights.
const TILES: usize = 64;

/// Whether it applies, and saves more than its transforms cost. The batch has no say, so that an
/// image gives the same result in any batch.
pub(super) fn pays(g: &Geometry) -> bool {
    let fits =
        |axis: Axis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1) && axis.output > 2;
    fits(g.y)
        && fits(g.x)
        && g.groups == 1
        && g.channels.min(g.filters) >= 16
        && g.output_area() >= 36
}

/// With `channels_last` the images have their channels side by side, in whole vectors, and the weights
/// are indexed by panel, channel, tap and filter.
pub(super) fn forward<T: Real>(
    g: &Geometry,
    channels_last: bool,
    input: &[T],
    weights: &[T],
    finish: Finish<T>,
    output: &mut [T],
) -> Result<()> {
    let (rows, across) = (g.batch * g.y.output.div_ceil(4), g.x.output.div_ceil(4));
    let blocks = rows.div_ceil(even_size(rows, TILES / across));
    let block = |index| Block { g, channels_last, rows: share(rows, blocks, index), across };
    let (slabs, width) = (g.channels.div_ceil(DEPTH), panel_width::<T>(g));
    let output = Shared::new(output);
    across_or_within(g, blocks, |blocks, pieces| {
        // Indexed by slab of channels, point, tile and channel.
        let mut tiles = Scratch::<T>::new(slabs * POINTS * block(0).stride::<T>(DEPTH))?;
        for block in blocks.map(block) {
            let shared = Shared::new(&mut tiles);
            in_parallel(slabs * block.rows.len(), pieces, |strips| {
                let pixels = &mut Scratch::new(6 * g.x.input * DEPTH)?;
                transform_input(&block, strips, input, pixels, shared);
                Ok(())
            })?;
            in_parallel(g.filters.div_ceil(width), pieces, |panels| {
                multiply(&block, panels, &tiles, weights, finish, output)
            })?;
        }
        Ok(())
    })
}

/// The filters whose sums are computed together.
pub(super) fn panel_width<T: Real>(g: &Geometry) -> usize {
    if fused::applies::<T>(g) { lanes::<T>() } else { stored::width::<T>() }
}

/// Computes a block's outputs for some panels of filters.
fn multiply<T: Real>(
    block: &Block,
    panels: Range<usize>,
    tiles: &[T],
    weights: &[T],
    finish: Finish<T>,
    output: Shared<T>,
) -> Result<()> {
    let g = block.g;
    let (width, is_fused) = (panel_width::<T>(g), fused::applies::<T>(g));
    let add = if is_fused { fused::add } else { stored::add };
    let mut workspace = Scratch::<T>::new(if is_fused {
        fused::workspace::<T>()
    } else {
        stored::workspace::<T>()
    })?;
    let mut taps = Scratch::<T>::new(9 * DEPTH * width)?;
    let mut sums = Scratch::<T>::new(POINTS * block.stride::<T>(width))?;
    let mut pixels = Scratch::<T>::new(2 * 4 * g.x.output * width)?;
    for first in panels.map(|panel| panel * width) {
        let filters = first..g.filters.min(first + width);
        if filters.len() < width {
            taps.fill(T::zero());
        }
        for channel in (0..g.channels).step_by(DEPTH) {
            let depth = DEPTH.min(g.channels - channel);
            let (taps, next) = if block.channels_last {
                let from = &weights[(first * g.channels + channel * width) * 9..];
                let (taps, next) = from.split_at(9 * depth * width);
                (taps, (next, 9 * DEPTH))
            } else {
                let from = &weights[(first * g.channels + channel) * 9..];
                transpose([filters.len(), 9 * depth], (from, 9 * g.channels), (&mut taps, width));
                let is_last = channel + depth == g.channels;
                let next = 9 * if is_last { width * g.channels - channel } else { depth };
                (&taps[..9 * depth * width], (from.get(next..).unwrap_or_default(), 9 * g.channels))
            };
            let slab = Slab {
                tiles: &tiles[channel / DEPTH * POINTS * block.stride::<T>(DEPTH)..],
                taps,
                next,
                is_first: channel == 0,
            };
            add(block, slab, &mut workspace, &mut sums);
        }
        transform_output(block, filters, width, &sums, &mut pixels, finish, output);
    }
    Ok(())
}
