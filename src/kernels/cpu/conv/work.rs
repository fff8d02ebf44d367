//! Cutting a convolution into pieces that suit the caches and the threads.

use std::ops::Range;

use super::Geometry;
use crate::base::Result;
use crate::kernels::cpu::work::in_parallel;
use crate::pool::threads;

/// The bytes of an operand that can stay in a core's second-level cache while others stream past.
pub(super) const CACHED_BYTES: usize = 128 << 10;

/// The multiplications that make a piece of work worth handing to another thread.
const PIECE: usize = 1 << 18;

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
