//! The process's engine: how it starts, and how it carries on in a forked child.
//!
//! A child has only the thread that called `fork`, which runs every task itself. Tasks that were
//! unfinished at the fork may have been in the hands of a lost thread, so a child that inherits any
//! refuses all calls.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Engine;
use super::dispatch::is_inside_job;
use crate::base::{Error, Result, process};

static ENGINE: OnceLock<Result<Engine>> = OnceLock::new();
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

impl Engine {
    /// The process's engine, started on first use as the environment says.
    #[inline]
    pub(crate) fn global() -> Result<&'static Engine> {
        check_fork()?;
        let start = || {
            watch_for_forks();
            crate::base::platform::unpinned(Engine::from_environment)
        };
        ENGINE.get_or_init(start).as_ref().map_err(Error::clone)
    }

    fn from_environment() -> Result<Engine> {
        let setting = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let threads = match setting("NATIVEOPS_NUM_THREADS") {
            None => std::thread::available_parallelism().map_or(1, usize::from),
            Some(value) => (value.to_str().and_then(|text| text.trim().parse().ok()))
                .filter(|threads| (1..=4096).contains(threads))
                .ok_or_else(|| {
                    Error::argument(format!(
                        "NATIVEOPS_NUM_THREADS is {value:?}; set it to a number from 1 to 4096"
                    ))
                })?,
        };
        match setting("NATIVEOPS_ENGINE") {
            None => Engine::new(threads, false),
            Some(value) if value == "naive" => Engine::new(threads, true),
            Some(value) => Err(Error::argument(format!(
                "NATIVEOPS_ENGINE is {value:?}; set it to \"naive\" or leave it unset"
            ))),
        }
    }
}

/// A worker that has finished the last task may still hold a lock, such as the one under which it
/// wakes a waiter. The child would inherit that lock with nobody to release it.
extern "C" fn before_fork() {
    let Some(Ok(engine)) = ENGINE.get() else { return };
    if !process::is_forked() && !is_inside_job() {
        while engine.pool.is_busy() && engine.state.lock().tasks.is_empty() {
            std::thread::yield_now();
        }
    }
}

extern "C" fn in_child() {
    process::note_fork();
    let is_idle = |engine: &Engine| engine.state.try_lock().is_some_and(|s| s.tasks.is_empty());
    if !matches!(ENGINE.get(), Some(Ok(engine)) if is_idle(engine)) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
}

fn watch_for_forks() {
    // SAFETY: the child's handler neither waits nor allocates.
    unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
}

#[inline]
fn check_fork() -> Result<()> {
    if INTERRUPTED.load(Ordering::Relaxed) {
        return Err(Error::runtime(
            "this process was forked while calls were unfinished, and cannot finish them; call \
             synchronize() before the fork",
        ));
    }
    Ok(())
}
