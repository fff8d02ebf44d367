//! The bookkeeping under the engine's lock: queueing tasks, and retiring them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use slab::Slab;
use smallvec::SmallVec;

use super::guarded::Key;
use super::ledger::{Ledger, Open};
use super::scope::Frame;
use super::var::{Access, Claims, Health, Var, VarState};
use super::{Job, Scope, Signal};
use crate::base::{Error, Failure, Result};
use crate::trace::Ticket;

/// The top level waits once it has queued this many tasks, or tasks that pin this many bytes.
const MAX_TASKS: usize = 4096;
const MAX_BYTES: usize = 64 << 20;

/// The number of the last task that was queued to write. While it stays the same, so does every
/// variable's version, which a reader can thus check without the lock.
pub(crate) static WRITES: AtomicU64 = AtomicU64::new(u64::MAX);

pub(super) struct Task {
    pub(super) job: Arc<dyn Job>,
    pub(super) claims: Claims,
    pub(super) scope: Scope,
    /// Its place among all pushes.
    pub(super) number: u64,
    /// The `number` of the top-level task that it is part of.
    pub(super) stamp: u64,
    /// How many claims are not yet granted.
    pub(super) missing: usize,
    bytes: usize,
    ticket: Ticket,
}

/// A task that holds all its variables.
pub(super) struct Ready {
    pub(super) task: usize,
    pub(super) job: Arc<dyn Job>,
    pub(super) scope: Scope,
    pub(super) spoiled: Option<Arc<Failure>>,
    pub(super) ticket: Ticket,
}

/// Tasks that have become ready. Dispatching takes each out of its slot.
pub(super) type ReadyList = SmallVec<[Option<Ready>; 2]>;

pub(super) enum Outcome {
    Done,
    /// The job did not run, so the bytes are as they were.
    Skipped(Arc<Failure>),
    Failed(Arc<Failure>),
}

/// What is left to do, or to drop, once the lock is released.
#[derive(Default)]
pub(super) struct Aftermath {
    pub(super) ready: ReadyList,
    pub(super) signals: Vec<Arc<Signal>>,
    /// The task that reported, and those around it that were only waiting for it.
    pub(super) retired: Option<Task>,
    pub(super) outer: Vec<Task>,
    pub(super) closed: Vec<Open>,
    pub(super) replaced: Vec<Arc<Failure>>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) key: Key,
    pub(super) tasks: Slab<Task>,
    pub(super) top: Ledger,
    /// Top-level failures that nobody has been told of, oldest first.
    pub(super) unseen: BTreeMap<u64, Arc<Failure>>,
    pub(super) pushes: u64,
}

impl State {
    pub(super) fn is_crowded(&self) -> bool {
        self.top.tasks > MAX_TASKS || (self.top.bytes > MAX_BYTES && self.top.tasks > 2)
    }

    pub(super) fn ledger<'a>(&'a mut self, frame: Option<&'a Arc<Frame>>) -> &'a mut Ledger {
        match frame {
            Some(frame) => &mut frame.state(&mut self.key).ledger,
            None => &mut self.top,
        }
    }

    #[inline]
    pub(super) fn enqueue(
        &mut self,
        scope: Scope,
        mut claims: Claims,
        job: Arc<dyn Job>,
        bytes: usize,
        ticket: Ticket,
    ) -> Option<Ready> {
        let number = self.pushes;
        self.pushes += 1;
        let stamp = scope.0.as_ref().map_or(number, |frame| self.tasks[frame.task].stamp);
        let ledger = self.ledger(scope.0.as_ref());
        ledger.tasks += 1;
        ledger.bytes = ledger.bytes.wrapping_add(bytes);
        let (task, mut missing) = (self.tasks.vacant_key(), 0);
        for (index, claim) in claims.0.iter_mut().enumerate() {
            let var = claim.stand_in.as_ref().unwrap_or(&claim.named);
            let has_shut_in = claim.access != Access::Read && var.gate().close();
            let var = var.state(&mut self.key);
            var.readers += usize::from(has_shut_in);
            if claim.access.writes() {
                var.version += 1;
                var.stamp = stamp;
                WRITES.store(number, Ordering::Relaxed);
            }
            claim.version = var.version;
            if var.queue.is_empty() && var.try_take(claim.access) {
                claim.failure = var.health.failure.clone();
            } else {
                var.queue.push_back((task, index));
                missing += 1;
            }
        }
        self.tasks.insert(Task { job, claims, scope, number, stamp, missing, bytes, ticket });
        (missing == 0).then(|| self.tasks[task].ready(task))
    }

    /// The failure of `task` for `error`, which may be one from further in.
    pub(super) fn failure(&mut self, task: usize, error: Error) -> Arc<Failure> {
        let Task { job, scope, number, .. } = &self.tasks[task];
        let failure = match error {
            Error::Operator(failure) => failure,
            cause => {
                let within = scope.ancestors().map(|frame| (frame.name.clone(), frame.phase));
                let mut failure =
                    Failure::new(job.name().to_owned(), job.phase(), cause, within.collect());
                failure.task = Some(*number);
                Arc::new(failure)
            }
        };
        failure.set_seen(false);
        match &scope.0 {
            Some(frame) => frame.state(&mut self.key).failures.push(failure.clone()),
            None => drop(self.unseen.insert(failure.id, failure.clone())),
        }
        failure
    }

    #[inline]
    pub(super) fn outcome(&mut self, task: usize, result: Result<()>) -> Outcome {
        result.map_or_else(|error| Outcome::Failed(self.failure(task, error)), |()| Outcome::Done)
    }

    /// Retires `task`, and every task around it that was only waiting for it.
    pub(super) fn retire(&mut self, mut task: usize, mut outcome: Outcome, after: &mut Aftermath) {
        loop {
            let finished = self.tasks.remove(task);
            self.release(&finished, &outcome, after);
            let frame = finished.scope.0.clone();
            let ledger = self.ledger(frame.as_ref());
            ledger.tasks -= 1;
            ledger.bytes = ledger.bytes.wrapping_sub(finished.bytes);
            ledger.watches.retain_mut(|watch| {
                watch.left -= usize::from(finished.number < watch.before);
                after.signals.extend((watch.left == 0).then(|| watch.signal.clone()));
                watch.left > 0
            });
            match after.retired {
                None => after.retired = Some(finished),
                Some(_) => after.outer.push(finished),
            }
            match frame.and_then(|frame| Some((frame.task, self.try_close(&frame, after)?))) {
                Some(outer) => (task, outcome) = outer,
                None => return,
            }
        }
    }

    /// Closes `frame` if its task has reported and its work is done, and gives the task's outcome.
    pub(super) fn try_close(&mut self, frame: &Frame, after: &mut Aftermath) -> Option<Outcome> {
        let slot = frame.open.get(&mut self.key);
        let mut open = slot.take_if(|open| open.ledger.tasks == 0 && open.reported.is_some())?;
        let mut spoiled_output = None;
        let task = &self.tasks[frame.task];
        for claim in task.claims.0.iter().filter(|claim| claim.access.writes()) {
            let inner = open.stand_ins[&claim.named.id()].var.state(&mut self.key);
            let (health, changed) = (inner.health.clone(), inner.version != claim.version);
            if claim.access == Access::Borrow {
                let outer = claim.var().state(&mut self.key);
                after.replaced.extend(std::mem::replace(&mut outer.health, health).failure);
                // A declared borrow counted as a write when it was queued; a late one did not.
                if changed && outer.stamp < task.stamp {
                    (outer.version, outer.stamp) = (outer.version + 1, task.stamp);
                }
            } else {
                spoiled_output = spoiled_output.or(health.failure);
            }
        }
        let mut unseen = open.failures.iter().filter(|failure| !failure.is_seen());
        let result = open.reported.take()?.and_then(|()| {
            unseen.next().cloned().or(spoiled_output).map_or(Ok(()), |f| Err(Error::Operator(f)))
        });
        // The task can carry one failure. The others stay for a top-level `synchronize` to report.
        let carried =
            if let Err(Error::Operator(failure)) = &result { Some(failure.id) } else { None };
        let others = unseen.filter(|failure| Some(failure.id) != carried);
        self.unseen.extend(others.map(|failure| (failure.id, failure.clone())));
        after.closed.push(open);
        Some(self.outcome(frame.task, result))
    }

    /// Gives back the variables of `finished`, and grants them to the tasks next in line.
    fn release(&mut self, finished: &Task, outcome: &Outcome, after: &mut Aftermath) {
        for claim in &finished.claims.0 {
            let var = claim.var().state(&mut self.key);
            match claim.access {
                Access::Read => var.readers -= 1,
                _ => var.taken = false,
            }
            let amended = claim.access == Access::Amend && !matches!(outcome, Outcome::Skipped(_));
            if amended || matches!(claim.access, Access::Write | Access::Update) {
                let (failure, whole) = match outcome {
                    Outcome::Done => (None, true),
                    Outcome::Skipped(failure) => (Some(failure.clone()), var.health.whole),
                    Outcome::Failed(failure) => (Some(failure.clone()), false),
                };
                let old = std::mem::replace(&mut var.health, Health { failure, whole });
                if let Some(failure) = old.failure {
                    after.replaced.push(failure);
                }
            }
            grant(var, &mut self.tasks, &mut after.ready);
            if var.is_settled() && claim.var().maker().is_top_level() {
                claim.var().gate().open();
            }
        }
    }

    /// Ends the turn of the readers that the gate of `var` has shut in.
    pub(super) fn end_read(&mut self, var: &Var, ready: &mut ReadyList) {
        let var = var.state(&mut self.key);
        var.readers -= 1;
        grant(var, &mut self.tasks, ready);
    }
}

/// Grants `var` to the tasks next in line, as far as it is free.
#[inline]
fn grant(var: &mut VarState, tasks: &mut Slab<Task>, ready: &mut ReadyList) {
    while let Some((id, index)) = var.queue.front() {
        let next = &mut tasks[id];
        if !var.try_take(next.claims.0[index].access) {
            break;
        }
        var.queue.pop_front();
        next.claims.0[index].failure = var.health.failure.clone();
        next.missing -= 1;
        if next.missing == 0 {
            ready.push(Some(next.ready(id)));
        }
    }
}

impl Task {
    #[inline]
    fn ready(&self, task: usize) -> Ready {
        let needed = self.claims.0.iter().filter(|claim| claim.access.needs_value());
        let spoiled = needed.filter_map(|claim| claim.failure.clone()).next();
        Ready {
            task,
            job: self.job.clone(),
            scope: self.scope.clone(),
            spoiled,
            ticket: self.ticket,
        }
    }
}
