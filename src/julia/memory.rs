//! Telling Julia when to collect garbage, since its collector cannot see the bytes behind a handle.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{export, keeper};
use crate::base::Device;
use crate::engine::Engine;
use crate::ndarray::NDArray;
use crate::operator::has_warnings;
use crate::storage::{live_bytes, memory_stats};

/// A garbage collection frees the bookkeeping of thousands of arrays at once, which the system's
/// allocator handles badly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// About what a handle and the array or request behind it take, besides the elements.
const HANDLE_BYTES: usize = 512;
/// How much may be allocated between quick collections, at least. Blocks that come back within
/// this are likely to be still in cache.
const QUICK_STEP: usize = 16 << 20;
/// How much more a copy from Julia may allocate before it collects. Its source is still in use and
/// would survive, and Julia answers much surviving memory with a full collection.
const COPY_SLACK: usize = 64 << 20;
/// How much may survive quick collections before a full one, beyond doubling.
const FULL_STEP: usize = 128 << 20;

static NEXT_QUICK: AtomicUsize = AtomicUsize::new(QUICK_STEP);
static NEXT_FULL: AtomicUsize = AtomicUsize::new(FULL_STEP);

/// The bytes of the last gradients that Julia was given.
static GRADIENTS: AtomicUsize = AtomicUsize::new(0);

pub(super) fn note_gradients(grads: &[Option<NDArray>]) {
    GRADIENTS.store(grads.iter().flatten().map(|grad| grad.buffer().bytes()).sum(), Relaxed);
}

/// Asks for a collection if the last gradients were large. When a recording starts they have most
/// likely been used, and its values are about to need the room.
pub(super) fn expect_recording() {
    if GRADIENTS.swap(0, Relaxed) > QUICK_STEP {
        NEXT_QUICK.store(0, Relaxed);
    }
}

fn pressure() -> usize {
    live_bytes() + HANDLE_BYTES * keeper::count()
}

fn needs_collection(slack: usize) -> bool {
    pressure() > NEXT_QUICK.load(Relaxed) + slack
}

pub(super) fn needs_attention() -> bool {
    needs_collection(0) || has_warnings() || Engine::global().is_ok_and(Engine::needs_pacing)
}

export! {
    fn nativeops_needs_collection(is_copying_in: bool) -> bool {
        Ok(needs_collection(if is_copying_in { COPY_SLACK } else { 0 }))
    }

    /// Sets the next limits after a collection, and says whether a full one should follow.
    fn nativeops_collected(full: bool) -> bool {
        let left = pressure();
        NEXT_QUICK.store(left + QUICK_STEP.max(left / 4), Relaxed);
        let next_full = 2 * left + FULL_STEP;
        if full {
            NEXT_FULL.store(next_full, Relaxed);
        }
        Ok(left > NEXT_FULL.fetch_min(next_full, Relaxed))
    }

    fn nativeops_memory_stats(device: Device) -> (usize, usize, usize) {
        memory_stats(device).map(|stats| (stats.live, stats.pooled, stats.peak))
    }
}
