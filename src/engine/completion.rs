//! How a running task reports back.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::scope::Frame;
use super::state::{Aftermath, Outcome, Ready, State};
use super::{Engine, Scope, Var};
use crate::base::{Error, Failure, Result};
use crate::trace::Ticket;

/// The right, and the duty, to finish one running task. It may move to any thread.
pub(crate) struct Completion {
    pub(super) engine: &'static Engine,
    /// `None` once it has reported.
    pub(super) task: Option<usize>,
    spoiled: Option<Arc<Failure>>,
    /// The scope that queued the task.
    outer: Scope,
    pub(super) frame: Option<Arc<Frame>>,
    /// A job that moves to another thread calls `start` on this when it begins there.
    pub(crate) ticket: Ticket,
}

impl Ready {
    pub(super) fn run(self, engine: &'static Engine) {
        self.ticket.start();
        self.job.run(Completion {
            engine,
            task: Some(self.task),
            spoiled: self.spoiled,
            outer: self.scope,
            frame: None,
            ticket: self.ticket,
        });
    }
}

impl Completion {
    /// The first failure among the values that the task needs.
    pub(crate) fn spoiled(&self) -> Option<&Arc<Failure>> {
        self.spoiled.as_ref()
    }

    /// The version that `var` had once the task was queued, if the task claims it.
    pub(crate) fn version(&self, var: &Var) -> Option<u64> {
        let state = self.engine.state.lock();
        let mut claims = state.tasks[self.task?].claims.0.iter();
        claims.find(|claim| claim.named.id() == var.id()).map(|claim| claim.version)
    }

    /// Like `version`, if that number will never stand for other contents. A callback's scope counts
    /// its writes apart, and an array that a callback made may be written before its version says so.
    pub(crate) fn lasting_version(&self, var: &Var) -> Option<u64> {
        self.version(var).filter(|_| self.outer.is_top_level() && var.maker().is_top_level())
    }

    /// The scope that queued the task.
    pub(crate) fn outer_scope(&self) -> &Scope {
        &self.outer
    }

    /// Reports the task's result. An error fails everything that it writes.
    pub(crate) fn finish(mut self, result: Result<()>) {
        self.report(result);
    }

    /// Passes the failure of an input on to the outputs, whose bytes were not touched.
    pub(crate) fn skip(mut self) {
        match self.spoiled.take() {
            Some(failure) if self.frame.is_none() => {
                self.settle(|_, _, _| Some(Outcome::Skipped(failure)))
            }
            spoiled => self.report(spoiled.map_or(Ok(()), |failure| Err(Error::Operator(failure)))),
        }
    }

    /// Fails the task before it has touched its outputs, so that their bytes can be recovered.
    pub(crate) fn decline(mut self, error: Error) {
        if self.frame.is_some() {
            return self.report(Err(error));
        }
        self.settle(|state, task, _| Some(Outcome::Skipped(state.failure(task, error))));
    }

    fn report(&mut self, result: Result<()>) {
        let frame = self.frame.take();
        self.settle(|state, task, after| match &frame {
            None => Some(state.outcome(task, result)),
            Some(frame) => {
                frame.state(&mut state.key).reported = Some(result);
                state.try_close(frame, after)
            }
        });
    }

    fn settle(
        &mut self,
        outcome: impl FnOnce(&mut State, usize, &mut Aftermath) -> Option<Outcome>,
    ) {
        let Some(task) = self.task.take() else { return };
        self.ticket.end();
        let mut after = Aftermath::default();
        let mut state = self.engine.state.lock();
        if let Some(outcome) = outcome(&mut state, task, &mut after) {
            state.retire(task, outcome, &mut after);
        }
        self.engine.crowded.store(state.is_crowded(), Ordering::Relaxed);
        drop(state);
        // Dropping first returns the task's buffers to the pool in time for its successors.
        after.retired = None;
        after.outer.clear();
        after.closed.clear();
        after.replaced.clear();
        after.signals.iter().for_each(|signal| signal.raise());
        self.engine.dispatch(&mut after.ready);
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if self.task.is_some() {
            self.report(Err(Error::runtime("the operator ended without reporting a result")));
        }
    }
}
