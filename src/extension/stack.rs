//! The stack that a library's code runs on.
//!
//! MXNet calls a library on threads whose stacks are as large as `ulimit -s` says. Our callers are
//! workers, Julia tasks and a Rust program's threads, which may all have much less.

use corosensei::stack::DefaultStack;
use parking_lot::Mutex;

/// The usual limit on Linux.
const LEAST_BYTES: usize = 8 << 20;

static SPARE: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());

fn stack_bytes() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it only writes `limit`, which stays zero if it fails.
    unsafe { libc::getrlimit(libc::RLIMIT_STACK, &raw mut limit) };
    // Only the pages that are touched take memory.
    usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX).clamp(LEAST_BYTES, 256 << 20)
}

/// Runs `body` on this thread, with a large stack of its own.
pub(super) fn on_large_stack<T>(body: impl FnOnce() -> T) -> std::io::Result<T> {
    let spare = SPARE.lock().pop();
    let mut stack = spare.map_or_else(|| DefaultStack::new(stack_bytes()), Ok)?;
    let result = corosensei::on_stack(&mut stack, body);
    SPARE.lock().push(stack);
    Ok(result)
}
