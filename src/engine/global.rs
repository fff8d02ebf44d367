//! The process's engine: how it starts, and how it carries on in a forked child.
//!
//! A child has only the thread that called `fork`, which runs every task itself. Tasks that were
//! unfinished at the fork may have been in the hands of a lost thread, so a child that inherits any
//! refuses all calls.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Engine;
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

extern "C" fn in_child() {
    process::note_fork();
    let is_idle = |engine: &Engine| engine.state.try_lock().is_some_and(|s| s.tasks.is_empty());
    if !matches!(ENGINE.get(), Some(Ok(engine)) if is_idle(engine)) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
}

fn watch_for_forks() {
    // SAFETY: the handler neither waits nor allocates.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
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
