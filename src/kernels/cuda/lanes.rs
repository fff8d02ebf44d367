//! Launching the kernels that are written with lanes.cuh.

use super::Queue;
use super::function::{Argument, Schedule, THREADS};
use crate::base::Result;
use crate::kernels::cpu::reduce::Lanes;

/// Threads that keep any device busy. It is fixed so that results do not depend on the device.
pub(super) const ENOUGH: usize = 1 << 17;

/// The most values that a thread folds one after another, where lanes may be cut.
const DEPTH: usize = 64;

/// With about this many values for each thread, the lanes in progress stay in the device's cache.
const CACHED: usize = 16;

/// How many threads share a lane, or a part of one.
fn width(Lanes { outer, len, inner }: Lanes) -> usize {
    let most = if inner == 1 { THREADS } else { THREADS / inner.next_power_of_two().min(32) };
    // Along rows, a warp of threads is needed for whole memory transactions.
    let least = if inner == 1 { 32 } else { 1 };
    let wanted = ENOUGH.div_ceil((outer * inner).max(1)).max(least).max(len / CACHED);
    wanted.min(len).next_power_of_two().min(most)
}

/// How many rows of each lane one pass of a reduction folds into one value.
pub(super) fn chunk(lanes: Lanes) -> usize {
    lanes.len.clamp(1, width(lanes) * DEPTH)
}

impl Queue {
    /// Enqueues `function(part, arguments...)` of `source` on each `Part` of `chunk` rows.
    pub(super) fn for_parts(
        &self,
        (source, function): (&'static str, &'static str),
        lanes @ Lanes { outer, len, inner }: Lanes,
        chunk: usize,
        arguments: &[Argument],
    ) -> Result<()> {
        let width = width(lanes);
        let schedule = Schedule {
            blocks: (outer * len.div_ceil(chunk) * inner).div_ceil(THREADS / width),
            parameters: (
                "u64 outer, u64 len, u64 inner, u64 chunk, u32 width",
                &[outer, len, inner, chunk, width],
            ),
            start: "const Part work(outer, len, inner, chunk, width);",
        };
        self.call((source, function), schedule, arguments)
    }

    /// Like `for_parts`, where each part is a whole lane. Lanes with no elements are left out.
    pub(super) fn for_lanes(
        &self,
        function: (&'static str, &'static str),
        lanes: Lanes,
        arguments: &[Argument],
    ) -> Result<()> {
        self.for_parts(function, lanes, lanes.len.max(1), arguments)
    }
}
