//! What the process does to our threads: it may pin their parent to one core, or fork without them.

use std::sync::atomic::{AtomicBool, Ordering};

use super::platform::unpinned;

static FORKED: AtomicBool = AtomicBool::new(false);

/// Whether this process is a fork of one whose engine had started. It has none of the engine's
/// threads, and must start no others: the queues of parked threads point into the stacks of the lost
/// ones, which new threads would be given.
#[inline]
pub(crate) fn is_forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}

pub(crate) fn note_fork() {
    FORKED.store(true, Ordering::Relaxed);
}

/// Starts a thread that does not inherit its parent's pinning.
pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    if is_forked() {
        return Err(std::io::Error::other("this process was forked; start a new one instead"));
    }
    unpinned(|| std::thread::Builder::new().name(format!("nativeops-{name}")).spawn(body)).map(drop)
}
