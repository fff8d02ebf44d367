//! How a waiter is told. The engine only raises a signal, so that a host language can suspend one
//! of its tasks where Rust callers block a thread.

use std::sync::Arc;

use super::dispatch::is_inside_job;
use crate::base::sync::atomic::{AtomicBool, Ordering};
use crate::base::sync::{Condvar, Mutex};
use crate::base::{Error, Result};

/// Tells a waiter to look at its signal again. It runs on any thread and must not block.
pub(crate) type Wake = Box<dyn FnOnce() + Send>;

/// Something that happens once.
#[derive(Default)]
pub(crate) struct Signal {
    pub(super) raised: AtomicBool,
    wake: Mutex<Option<Wake>>,
}

impl Signal {
    pub(super) fn raise(&self) {
        let mut slot = self.wake.lock();
        self.raised.store(true, Ordering::Release);
        let wake = slot.take();
        drop(slot);
        wake.into_iter().for_each(|wake| wake());
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.raised.load(Ordering::Acquire)
    }

    /// Arranges for `wake` to be called, or returns false if the signal is already raised.
    pub(crate) fn subscribe(&self, wake: Wake) -> bool {
        let mut slot = self.wake.lock();
        *slot = (!self.is_raised()).then_some(wake);
        slot.is_some()
    }
}

/// A wait that a Rust thread can sit out.
pub(crate) trait Blocking: Sized {
    fn signal(&self) -> &Signal;

    /// Blocks this thread until the signal is raised.
    fn block(self) -> Result<Self> {
        if is_inside_job() {
            return Err(Error::runtime(
                "an operator cannot wait on an engine thread; make it asynchronous and wait on \
                 a thread of its own",
            ));
        }
        if !self.signal().is_raised() {
            let ours = Arc::new((Mutex::new(false), Condvar::default()));
            let theirs = ours.clone();
            let subscribed = self.signal().subscribe(Box::new(move || {
                *theirs.0.lock() = true;
                theirs.1.notify_one();
            }));
            let mut woken = ours.0.lock();
            while subscribed && !*woken {
                ours.1.wait(&mut woken);
            }
        }
        Ok(self)
    }
}
