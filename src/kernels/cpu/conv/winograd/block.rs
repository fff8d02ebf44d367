//! The pieces that Winograd's products work on.

use std::ops::Range;

use crate::kernels::cpu::conv::Geometry;
use crate::kernels::cpu::conv::work::odd_lines;

/// The values in a transformed tile.
pub(super) const POINTS: usize = 36;

/// The channels that one product sums over.
pub(super) const DEPTH: usize = 64;

/// A block of whole rows of tiles, which may come from several images.
pub(super) struct Block<'a> {
    pub(super) g: &'a Geometry,
    pub(super) channels_last: bool,
    /// Rows of tiles, counted through the batch.
    pub(super) rows: Range<usize>,
    /// The tiles in a row.
    pub(super) across: usize,
}

impl Block<'_> {
    pub(super) fn tiles(&self) -> usize {
        self.rows.len() * self.across
    }

    /// The image of a row of tiles, and its first row of outputs.
    pub(super) fn locate(&self, row: usize) -> (usize, usize) {
        let down = self.g.y.output.div_ceil(4);
        (row / down, row % down * 4)
    }

    /// The elements from one point to the next, where each tile has `width` of them.
    pub(super) fn stride<T>(&self, width: usize) -> usize {
        odd_lines::<T>(self.tiles() * width)
    }
}

/// Up to `DEPTH` channels of a block and of a panel.
pub(super) struct Slab<'a, T> {
    /// The transformed input, indexed by point, tile and channel.
    pub(super) tiles: &'a [T],
    /// The weights, indexed by channel, tap and filter.
    pub(super) taps: &'a [T],
    /// The weights that come next, and the stride between their filters. They are fetched meanwhile,
    /// since the processor does not foresee so many short runs.
    pub(super) next: (&'a [T], usize),
    /// Whether the sums start here.
    pub(super) is_first: bool,
}
