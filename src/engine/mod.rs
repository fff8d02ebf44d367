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

mod completion;
mod dispatch;
mod fork;
mod line;
#[cfg(all(test, nativeops_loom))]
mod models;
mod origin;
mod pending;
mod scope;
mod state;
mod step;
#[cfg(test)]
mod testing;
#[cfg(all(test, not(nativeops_loom)))]
mod tests;
mod var;
mod wait;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::base::sync::Mutex;
use crate::base::{Error, Phase, Result, process};
use crate::pool::Pool;
use crate::trace::Ticket;
pub(crate) use completion::Completion;
pub(crate) use scope::Scope;
use state::{ReadyList, State};
pub(crate) use step::{Reservation, StepId};
pub(crate) use var::{Access, Claims, Var};
pub(crate) use wait::{Barrier, Blocking, Reading, Signal};

static ENGINE: OnceLock<Result<Engine>> = OnceLock::new();

/// The number of the last task that was queued to write. While it stays the same, so does every
/// variable's version, which a reader can thus check without the lock.
pub(crate) static WRITES: std::sync::atomic::AtomicU64 =
    std::sync::atomic::AtomicU64::new(u64::MAX);

/// The work of one task.
pub(crate) trait Job: Send + Sync {
    /// What failures and reports call it.
    fn name(&self) -> &str;

    fn phase(&self) -> Phase {
        Phase::Forward
    }

    /// Whether running it takes less than handing it to a worker. It then runs on whichever thread
    /// makes it ready.
    fn is_tiny(&self) -> bool;

    /// The memory that it pins while it is queued.
    fn bytes(&self) -> usize {
        0
    }

    /// Does the work, or starts it, without blocking. A job whose input has failed is run too, and
    /// normally answers with [`Completion::skip`].
    fn run(self: Arc<Self>, done: Completion);
}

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

    /// The process's engine, started on first use as the environment says.
    #[inline]
    pub(crate) fn global() -> Result<&'static Engine> {
        fork::check()?;
        let start = || {
            fork::watch_for_forks();
            process::unpinned(Engine::from_environment)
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

    /// Whether every call must finish before it returns.
    pub(crate) fn is_naive(&self) -> bool {
        self.naive
    }

    /// Whether a caller should go through [`Engine::pace`] before it queues more.
    pub(crate) fn needs_pacing(&self) -> bool {
        self.naive || self.crowded.load(Ordering::Relaxed)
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
    /// that they are good and no write is queued on them. This takes no task.
    #[inline]
    pub(crate) fn read_now<'a, T>(
        &'static self,
        vars: impl Iterator<Item = &'a Var> + Clone,
        read: impl FnOnce() -> T,
    ) -> Option<T> {
        let mut state = self.state.lock();
        let key = &mut state.key;
        if !vars
            .clone()
            .all(|var| var.maker().current(key).is_none() && var.state(key).is_settled())
        {
            return None;
        }
        vars.clone().for_each(|var| var.state(key).readers += 1);
        drop(state);
        let result = read();
        let (mut state, mut ready) = (self.state.lock(), ReadyList::new());
        vars.for_each(|var| state.end_read(var, &mut ready));
        drop(state);
        self.dispatch(&mut ready);
        Some(result)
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
