//! The pieces of a parallel loop, which its owner and idle workers claim one by one.
//!
//! The pieces are cut into one stretch for each thread, and a thread takes from the others' only when
//! its own is used up. So from one kernel to the next it keeps the same part of an array, in its cache.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::base::sync::atomic::{AtomicUsize, Ordering};
use crate::base::sync::{Condvar, Mutex};
use crate::trace::Ticket;

pub(super) type Body<'a> = dyn Fn(usize) + Sync + 'a;

/// How many claims a stretch has had. It has a cache line to itself.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Claims(AtomicUsize);

/// One parallel loop, shared between its owner and the workers that join it.
pub(super) struct Loop {
    /// Borrowed from the owner's stack, and so valid only while a piece is unfinished.
    pub(super) body: *const Body<'static>,
    pub(super) pieces: usize,
    /// One for each stretch.
    pub(super) claims: Vec<Claims>,
    pub(super) finished: AtomicUsize,
    pub(super) panic: Mutex<Option<Box<dyn Any + Send>>>,
    pub(super) all_finished: Condvar,
    pub(super) ticket: Ticket,
}

// SAFETY: `body` points to a `Sync` closure, and the other fields are `Send` and `Sync`.
unsafe impl Send for Loop {}

// SAFETY: as above.
unsafe impl Sync for Loop {}

impl Loop {
    fn stretch(&self, index: usize) -> Range<usize> {
        let start = |index: usize| (index * self.pieces).div_ceil(self.claims.len());
        start(index)..start(index + 1)
    }

    pub(super) fn has_unclaimed(&self) -> bool {
        let mut claims = self.claims.iter().enumerate();
        claims.any(|(index, claims)| claims.0.load(Ordering::Relaxed) < self.stretch(index).len())
    }

    /// Runs pieces until none is unclaimed, as the worker with this number.
    pub(super) fn help(&self, worker: usize) {
        let stretches = (0..self.claims.len()).map(|ahead| (worker + ahead) % self.claims.len());
        let claimed = stretches.flat_map(|index| {
            let claim = move || self.claims[index].0.fetch_add(1, Ordering::Relaxed);
            std::iter::from_fn(move || self.stretch(index).nth(claim()))
        });
        let mut done = 0;
        for piece in claimed {
            // SAFETY: this piece is unfinished, so the owner is still inside `parallel_for`.
            let body = unsafe { &*self.body };
            if let Err(payload) = catch_unwind(AssertUnwindSafe(|| body(piece))) {
                *self.panic.lock() = Some(payload);
            }
            done += 1;
        }
        if done > 0 && self.finished.fetch_add(done, Ordering::AcqRel) + done == self.pieces {
            drop(self.panic.lock());
            self.all_finished.notify_one();
        }
    }
}
