//! The pieces of a parallel loop, which its owner and idle workers claim one by one.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::base::sync::atomic::{AtomicUsize, Ordering};
use crate::base::sync::{Condvar, Mutex};
use crate::trace::Ticket;

pub(super) type Body<'a> = dyn Fn(usize) + Sync + 'a;

/// One parallel loop, shared between its owner and the workers that join it.
pub(super) struct Loop {
    /// Borrowed from the owner's stack, and so valid only while a piece is unfinished.
    pub(super) body: *const Body<'static>,
    pub(super) pieces: usize,
    pub(super) next: AtomicUsize,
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
    /// Runs pieces until none is unclaimed.
    pub(super) fn help(&self) {
        loop {
            let piece = self.next.fetch_add(1, Ordering::Relaxed);
            if piece >= self.pieces {
                return;
            }
            // SAFETY: this piece is unfinished, so the owner is still inside `parallel_for`.
            let body = unsafe { &*self.body };
            if let Err(payload) = catch_unwind(AssertUnwindSafe(|| body(piece))) {
                *self.panic.lock() = Some(payload);
            }
            if self.finished.fetch_add(1, Ordering::AcqRel) + 1 == self.pieces {
                drop(self.panic.lock());
                self.all_finished.notify_one();
            }
        }
    }
}
