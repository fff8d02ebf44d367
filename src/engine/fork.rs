//! Carrying on in a forked child, which has only the thread that called `fork`.
//!
//! That thread runs every task itself. Tasks that were unfinished at the fork may have been in the
//! hands of a lost thread, so a child that inherits any refuses all calls.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{ENGINE, Engine};
use crate::base::{Error, Result, process};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

extern "C" fn in_child() {
    process::note_fork();
    let is_idle = |engine: &Engine| engine.state.try_lock().is_some_and(|s| s.tasks.is_empty());
    if !matches!(ENGINE.get(), Some(Ok(engine)) if is_idle(engine)) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
}

pub(super) fn watch_for_forks() {
    // SAFETY: the handler neither waits nor allocates.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

#[inline]
pub(super) fn check() -> Result<()> {
    if INTERRUPTED.load(Ordering::Relaxed) {
        return Err(Error::runtime(
            "this process was forked while calls were unfinished, and cannot finish them; call \
             synchronize() before the fork",
        ));
    }
    Ok(())
}
