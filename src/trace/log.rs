//! What a trace has recorded, and its totals by operator.

use std::collections::HashMap;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::base::Phase;

pub(super) struct Task {
    pub(super) name: String,
    pub(super) phase: Phase,
    pub(super) queued: Duration,
    pub(super) started: Duration,
}

/// A time that one thread spent on one task.
pub(super) struct Stint {
    pub(super) task: usize,
    pub(super) thread: usize,
    pub(super) start: Duration,
    pub(super) end: Duration,
    /// Whether the thread only took pieces of the task's parallel loop.
    pub(super) assists: bool,
}

pub(super) struct Log {
    pub(super) origin: Instant,
    pub(super) tasks: Vec<Task>,
    pub(super) stints: Vec<Stint>,
    pub(super) threads: Vec<(ThreadId, Option<String>)>,
}

impl Log {
    /// Notes that this thread has been at `task` since `start`.
    pub(super) fn add_stint(&mut self, task: usize, start: Duration, assists: bool) {
        let me = thread::current();
        let thread = self.threads.iter().position(|(id, _)| *id == me.id()).unwrap_or_else(|| {
            self.threads.push((me.id(), me.name().map(str::to_owned)));
            self.threads.len() - 1
        });
        self.stints.push(Stint { task, thread, start, end: self.origin.elapsed(), assists });
    }

    pub(super) fn totals(&self) -> Vec<OperatorTime> {
        let mut rows = HashMap::new();
        for stint in self.stints.iter().filter(|stint| !stint.assists) {
            let Task { name, phase, queued, .. } = &self.tasks[stint.task];
            let row = rows.entry((name, *phase)).or_insert_with(|| OperatorTime {
                op: name.clone(),
                phase: *phase,
                calls: 0,
                run: Duration::ZERO,
                wait: Duration::ZERO,
            });
            row.calls += 1;
            row.run += stint.end - stint.start;
            row.wait += stint.start - *queued;
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.run));
        rows
    }
}

/// The time that the calls of one operator took in one phase.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OperatorTime {
    /// The operator's name. Reads by the program are called `wait`.
    pub op: String,
    /// Which part of the operator ran.
    pub phase: Phase,
    /// How many calls ended during the trace.
    pub calls: usize,
    /// The total time from their starts to their ends.
    pub run: Duration,
    /// The total time from their being queued to their starts.
    pub wait: Duration,
}
