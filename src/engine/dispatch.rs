//! Choosing the thread that runs a ready task.
//!
//! Finishing one task can make the next one ready, down a chain of any length. So a thread keeps a
//! list of what it will run and works through it in a loop, never by recursion.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Engine;
use super::state::Ready;
use crate::base::process::is_forked;
use crate::base::sync::thread_local;

#[derive(Default)]
struct Agenda {
    /// Whether this thread is inside the loop.
    active: bool,
    /// Whether it is a worker, which keeps one large successor while the data is in its cache.
    is_worker: bool,
    tiny: VecDeque<(&'static Engine, Ready)>,
    large: Option<(&'static Engine, Ready)>,
}

thread_local! {
    static AGENDA: RefCell<Agenda> = const {
        RefCell::new(Agenda { active: false, is_worker: false, tiny: VecDeque::new(), large: None })
    };
}

/// Whether this thread is running a job, and so must not block on the engine.
pub(super) fn is_inside_job() -> bool {
    AGENDA.with(|agenda| agenda.borrow().active)
}

impl Engine {
    #[inline]
    pub(super) fn dispatch(&'static self, ready: &mut [Option<Ready>]) {
        if !ready.is_empty() {
            self.dispatch_some(ready);
        }
    }

    fn dispatch_some(&'static self, ready: &mut [Option<Ready>]) {
        AGENDA.with(|agenda| {
            let mut list = agenda.borrow_mut();
            for task in ready.iter_mut().filter_map(Option::take) {
                if task.job.is_tiny() || is_forked() {
                    list.tiny.push_back((self, task));
                } else if list.is_worker && list.large.is_none() {
                    list.large = Some((self, task));
                } else {
                    self.pool.spawn(move || self.run_on_worker(task));
                }
            }
            drop(list);
            work_through(agenda);
        });
    }

    fn run_on_worker(&'static self, task: Ready) {
        AGENDA.with(|agenda| {
            let mut list = agenda.borrow_mut();
            (list.is_worker, list.large) = (true, Some((self, task)));
            drop(list);
            work_through(agenda);
        });
    }
}

fn work_through(agenda: &RefCell<Agenda>) {
    if std::mem::replace(&mut agenda.borrow_mut().active, true) {
        return;
    }
    loop {
        let mut list = agenda.borrow_mut();
        let Some((engine, task)) = list.tiny.pop_front().or_else(|| list.large.take()) else {
            list.active = false;
            return;
        };
        drop(list);
        // A job that panics drops its completion, which fails its task.
        let _ = catch_unwind(AssertUnwindSafe(|| task.run(engine)));
    }
}
