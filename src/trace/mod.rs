//! Records when each task was queued, started and ended, and on which thread.
//!
//! With no trace running, queueing a task costs one relaxed load and gives it a blank [`Ticket`],
//! on which every other hook is a branch not taken.

mod chrome;
mod log;
#[cfg(all(test, not(nativeops_loom)))]
mod tests;

use std::cell::Cell;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use crate::base::{Error, Phase, Result};
pub use log::OperatorTime;
use log::{Log, Task};

static RUNNING: AtomicBool = AtomicBool::new(false);
static RECORDER: Mutex<Recorder> = Mutex::new(Recorder { earlier_tasks: 0, log: None });

thread_local! {
    /// The traced task that this thread started last.
    static CURRENT: Cell<Ticket> = const { Cell::new(Ticket(None)) };
}

struct Recorder {
    /// Tickets count on from earlier traces, so that one which outlives its trace finds nothing.
    earlier_tasks: usize,
    log: Option<Log>,
}

#[inline]
pub(crate) fn is_running() -> bool {
    RUNNING.load(Ordering::Relaxed)
}

/// A task's place in the running trace, or a blank.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(Option<NonZeroUsize>);

impl Ticket {
    /// Notes that a task is being queued. `describe` is called only under a trace.
    #[inline]
    pub(crate) fn queue<'a>(describe: impl FnOnce() -> (&'a str, Phase)) -> Ticket {
        if !is_running() {
            return Ticket(None);
        }
        let (name, phase) = describe();
        Ticket::issue(name.to_owned(), phase)
    }

    #[cold]
    fn issue(name: String, phase: Phase) -> Ticket {
        let Recorder { earlier_tasks, log } = &mut *RECORDER.lock();
        Ticket(log.as_mut().and_then(|log| {
            let queued = log.origin.elapsed();
            log.tasks.push(Task { name, phase, queued, started: queued });
            NonZeroUsize::new(*earlier_tasks + log.tasks.len())
        }))
    }

    /// The ticket of the task that this thread is running.
    pub(crate) fn current() -> Ticket {
        if is_running() { CURRENT.get() } else { Ticket(None) }
    }

    /// Notes that the task starts. One that is handed to another thread starts again there.
    #[inline]
    pub(crate) fn start(self) {
        self.edit(|log, task| {
            log.tasks[task].started = log.origin.elapsed();
            CURRENT.set(self);
        });
    }

    /// Notes that the task ends. It goes into the lane of the thread that ends it.
    #[inline]
    pub(crate) fn end(self) {
        self.edit(|log, task| {
            log.add_stint(task, log.tasks[task].started, false);
            CURRENT.set(Ticket(None));
        });
    }

    /// Runs `work`, which is this thread's share of a task that another thread runs.
    pub(crate) fn assist(self, work: impl FnOnce()) {
        let start = self.edit(|log, _| log.origin.elapsed());
        work();
        start.and_then(|start| self.edit(|log, task| log.add_stint(task, start, true)));
    }

    #[inline]
    fn edit<T>(self, edit: impl FnOnce(&mut Log, usize) -> T) -> Option<T> {
        let number = self.0?.get();
        let Recorder { earlier_tasks, log } = &mut *RECORDER.lock();
        Some(edit(log.as_mut()?, number.checked_sub(*earlier_tasks + 1)?))
    }
}

/// A recording of every call that is queued and ends while it runs. There is one at a time.
pub struct Trace {
    path: PathBuf,
    file: File,
    running: bool,
}

impl Trace {
    /// Starts a trace that will be written to `path`.
    pub fn start(path: impl AsRef<Path>) -> Result<Trace> {
        let path = path.as_ref().to_owned();
        let mut recorder = RECORDER.lock();
        if recorder.log.is_some() {
            return Err(Error::argument("a trace is running already; traces cannot be nested"));
        }
        let file = File::create(&path).map_err(|error| {
            Error::argument(format!("cannot write a trace to {}: {error}", path.display()))
        })?;
        let origin = Instant::now();
        recorder.log = Some(Log { origin, tasks: vec![], stints: vec![], threads: vec![] });
        RUNNING.store(true, Ordering::Relaxed);
        Ok(Trace { path, file, running: true })
    }

    /// Writes the trace in Chrome's format, and returns the time by operator, longest run first.
    /// Calls that have not ended are left out, so synchronize before this.
    pub fn finish(mut self) -> Result<Vec<OperatorTime>> {
        let log = self.stop().expect("a trace has a log");
        let mut out = BufWriter::new(&self.file);
        chrome::write(&log, &mut out).and_then(|()| out.flush()).map_err(|error| {
            Error::runtime(format!("cannot write a trace to {}: {error}", self.path.display()))
        })?;
        Ok(log.totals())
    }

    fn stop(&mut self) -> Option<Log> {
        std::mem::take(&mut self.running).then_some(())?;
        let mut recorder = RECORDER.lock();
        RUNNING.store(false, Ordering::Relaxed);
        let log = recorder.log.take()?;
        recorder.earlier_tasks += log.tasks.len();
        Some(log)
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.stop();
    }
}
