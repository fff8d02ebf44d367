//! Cutting a convolution into pieces that suit the caches and the threads.

use std::ops::Range;

use super::Geometry;
use crate::base::Result;
use crate::pool::{threads, try_parallel_for};

/// The bytes of an operand that can stay in a core's second-level cache while others stream past.
pub(super) const CACHED_BYTES: usize = 128 << 10;

/// The multiplications that make a piece of work worth handing to another thread.
const PIECE: usize = 1 << 18;

/// Piece `index` of `0..len` cut into `pieces` whose sizes differ by one at most.
pub(super) fn share(len: usize, pieces: usize, index: usize) -> Range<usize> {
    let start = |index: usize| index * (len / pieces) + index.min(len % pieces);
    start(index)..start(index + 1)
}

/// The size of equal pieces, of at most `limit` but at least one, that cover `len`.
pub(super) fn even_size(len: usize, limit: usize) -> usize {
    len.div_ceil(len.div_ceil(limit.max(1)).max(1)).max(1)
}

/// Calls `body` on `pieces` ranges that cover `0..len`, in parallel, and reports any error.
pub(super) fn in_parallel(
    len: usize,
    pieces: usize,
    body: impl Fn(Range<usize>) -> Result<()> + Sync,
) -> Result<()> {
    let pieces = pieces.clamp(1, len.max(1));
    try_parallel_for(pieces, |index| body(share(len, pieces, index)))
}

/// How many pieces to cut the whole of a convolution into.
pub(super) fn pieces(geometry: &Geometry) -> usize {
    (geometry.multiplications() / PIECE).clamp(1, 8 * threads())
}

/// Shares `units` of work between threads: as runs of units if there are enough to keep every thread
/// busy, and otherwise by telling `body` to cut each unit into that many pieces itself.
pub(super) fn across_or_within(
    geometry: &Geometry,
    units: usize,
    body: impl Fn(Range<usize>, usize) -> Result<()> + Sync,
) -> Result<()> {
    if units >= 4 * threads() || units.is_multiple_of(threads()) {
        in_parallel(units, pieces(geometry), |units| body(units, 1))
    } else {
        body(0..units, pieces(geometry))
    }
}

/// The least stride from `len` up that is an odd number of cache lines, so that rows which are read
/// together do not evict each other.
pub(super) fn odd_lines<T>(len: usize) -> usize {
    let line = 64 / size_of::<T>();
    (len.div_ceil(line) | 1).saturating_mul(line)
}
