//! The scheduler: variables, the tasks queued on them, completion and failure.
//!
//! A task names the variables that it reads and writes. Each variable grants access in the order of
//! the pushes, to one writer or to any number of readers, and a task runs once it holds all its
//! variables. So the results are those of running the tasks one after another.
//!
//! # Why it cannot deadlock
//!
//! 1. A push joins all its queues under one lock, so every queue agrees on the order of any two
//!    tasks. A task therefore waits only for older tasks, and the oldest unfinished one can run.
//!    It may also wait for a reader in [`Engine::read_now`], which has no task and never waits.
//! 2. A running task that queues and awaits more work does so in a [`Scope`] of its own. Every
//!    variable belongs to one scope, and a task queues only on variables of the scope that pushed it.
//!    What the outer task holds is represented inside by fresh stand-in variables. Inner work thus
//!    never waits for anything outside, and point 1 applies to each scope by itself, innermost first.
//! 3. No thread blocks inside a task. One that must wait keeps its [`Completion`] and returns.
//! 4. A `Completion` finishes its task exactly once: dropping it unused is a failure.
//!
//! # Locking
//!
//! One mutex guards the tasks and the state of every variable and scope. Nothing but bookkeeping
//! runs under it: jobs start, waiters wake and jobs are dropped after it is released.

mod admit;
mod completion;
mod dispatch;
mod gate;
mod global;
mod guarded;
mod job;
mod ledger;
mod line;
#[cfg(all(test, nativeops_loom))]
mod models;
mod origin;
mod pending;
mod scope;
mod signal;
mod state;
mod step;
#[cfg(test)]
mod testing;
#[cfg(all(test, not(nativeops_loom)))]
mod tests;
mod var;
mod wait;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::base::sync::Mutex;
use crate::base::{Error, Result};
use crate::pool::Pool;
use crate::trace::Ticket;
pub(crate) use completion::Completion;
pub(crate) use job::Job;
pub(crate) use scope::Scope;
pub(crate) use signal::{Blocking, Signal};
pub(crate) use state::WRITES;
use state::{ReadyList, State};
pub(crate) use step::Reservation;
pub(crate) use var::{Access, Claims, Hold, StepId, Var};
pub(crate) use wait::{Barrier, Reading};

/// A scheduler and its threads. A variable must only ever be used with one engine.
pub(crate) struct Engine {
    state: Mutex<State>,
    pool: Pool,
    naive: bool,
    /// Whether the top level has queued so much that it should wait.
    crowded: AtomicBool,
}

impl Engine {
    fn new(threads: usize, naive: bool) -> Result<Engine> {
        let pool = Pool::new(threads)
            .map_err(|error| Error::runtime(format!("cannot start {threads} threads: {error}")))?;
        Ok(Engine { state: Mutex::default(), pool, naive, crowded: AtomicBool::new(false) })
    }

    /// Whether every call must finish before it returns.
    pub(crate) fn is_naive(&self) -> bool {
        self.naive
    }

    /// Whether a caller should go through [`Engine::pace`] before it queues more.
    pub(crate) fn needs_pacing(&self) -> bool {
        self.naive || self.crowded.load(Ordering::Relaxed)
    }

    /// For a thread that polls for a result: see [`Pool::offer_core`].
    #[cfg(feature = "julia")]
    pub(crate) fn offer_core(&self) -> bool {
        self.pool.offer_core()
    }

    /// Queues `job` behind earlier work on the variables it claims. It never waits, and fails only
    /// if `scope` may not make one of the claims, or if a step has reserved what it writes.
    pub(crate) fn push(
        &'static self,
        scope: &Scope,
        claims: Claims,
        job: Arc<dyn Job>,
    ) -> Result<()> {
        self.push_in(StepId::default(), scope, claims, job)
    }

    /// Like `push`, as a part of `step`.
    #[inline]
    pub(crate) fn push_in(
        &'static self,
        step: StepId,
        scope: &Scope,
        mut claims: Claims,
        job: Arc<dyn Job>,
    ) -> Result<()> {
        claims.merge();
        let bytes = job.bytes();
        let ticket = Ticket::queue(|| (job.name(), job.phase()));
        let mut state = self.state.lock();
        let scope = state.admit(scope, &mut claims)?;
        let mut writes = claims.0.iter().filter(|claim| claim.access.writes());
        if writes.any(|claim| claim.var().state(&mut state.key).reserved.excludes(step)) {
            return Err(Error::Busy);
        }
        let ready = state.enqueue(scope, claims, job, bytes, ticket);
        self.crowded.store(state.is_crowded(), Ordering::Relaxed);
        drop(state);
        if let Some(ready) = ready {
            self.dispatch(&mut [Some(ready)]);
        }
        Ok(())
    }

    /// Runs `read`, which must not panic, as a reader of `vars` on behalf of the top level, provided
    /// that they are good and no write is queued on them. This takes no task and no lock.
    #[inline]
    pub(crate) fn read_now<'a, T>(
        &'static self,
        vars: impl Iterator<Item = &'a Var> + Clone,
        read: impl FnOnce() -> T,
    ) -> Option<T> {
        let entered = vars.clone().take_while(|var| var.gate().enter()).count();
        let result = (entered == vars.clone().count()).then(read);
        vars.take(entered).filter(|var| var.gate().leave()).for_each(|var| self.end_read(var));
        result
    }

    #[cold]
    fn end_read(&'static self, var: &Var) {
        let mut ready = ReadyList::new();
        self.state.lock().end_read(var, &mut ready);
        self.dispatch(&mut ready);
    }

    /// Whether work that the two scopes queue now belongs to the same one.
    pub(crate) fn is_same(&self, a: &Scope, b: &Scope) -> bool {
        a.0.as_ref().map(Arc::as_ptr) == b.0.as_ref().map(Arc::as_ptr) || {
            let key = &mut self.state.lock().key;
            a.current(key).map(Arc::as_ptr) == b.current(key).map(Arc::as_ptr)
        }
    }

    /// How many writes have been queued on `var`, as `scope` sees it.
    pub(crate) fn version(&self, scope: &Scope, var: &Var) -> Result<u64> {
        let mut state = self.state.lock();
        let var = state.resolve(scope, var)?;
        Ok(var.state(&mut state.key).version)
    }
}
