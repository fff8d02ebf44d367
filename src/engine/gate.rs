//! One atomic word that says whether a variable is settled, and counts its readers that have no task.
//!
//! The gate is closed from when an exclusive claim is queued until the variable is settled again. The
//! readers who are inside when it closes count as one reader of the variable, whose turn the last of them
//! ends. So the claim waits for them, and nobody is inside when the gate opens again.

use crate::base::sync::atomic::{AtomicUsize, Ordering};

const CLOSED: usize = 1;
const READER: usize = 2;

/// Only a holder of the engine's lock opens or closes it.
pub(super) struct Gate(AtomicUsize);

impl Gate {
    #[inline]
    pub(super) fn new(is_open: bool) -> Gate {
        Gate(AtomicUsize::new(if is_open { 0 } else { CLOSED }))
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.0.load(Ordering::Acquire) & CLOSED == 0
    }

    /// Starts a read if it is open.
    #[inline]
    pub(super) fn enter(&self) -> bool {
        let count = |word: usize| (word & CLOSED == 0).then_some(word + READER);
        self.0.fetch_update(Ordering::Acquire, Ordering::Relaxed, count).is_ok()
    }

    /// Ends a read, and says whether the caller must now end the readers' turn.
    #[inline]
    pub(super) fn leave(&self) -> bool {
        self.0.fetch_sub(READER, Ordering::AcqRel) == READER | CLOSED
    }

    /// Says whether this has shut readers in, who must then be given a turn.
    #[inline]
    pub(super) fn close(&self) -> bool {
        let old = self.0.fetch_or(CLOSED, Ordering::Acquire);
        old != 0 && old & CLOSED == 0
    }

    /// The variable must be settled.
    #[inline]
    pub(super) fn open(&self) {
        if !self.is_open() {
            self.0.store(0, Ordering::Release);
        }
    }
}
