//! Waiting for a variable or for a scope's work.

use std::sync::Arc;

use super::ledger::Watch;
use super::{Access, Blocking, Claims, Completion, Engine, Job, Scope, Signal, Var};
use crate::base::sync::Mutex;
use crate::base::sync::atomic::Ordering;
use crate::base::{Error, Failure, Result};

enum Turn {
    Awaited,
    Held(Completion),
    Abandoned,
}

struct Reader {
    turn: Mutex<Turn>,
    signal: Signal,
}

impl Job for Reader {
    fn name(&self) -> &str {
        "wait"
    }

    fn is_tiny(&self) -> bool {
        true
    }

    fn run(self: Arc<Self>, done: Completion) {
        let mut turn = self.turn.lock();
        if matches!(*turn, Turn::Abandoned) {
            drop(turn);
            return done.finish(Ok(()));
        }
        *turn = Turn::Held(done);
        drop(turn);
        self.signal.raise();
    }
}

/// A place in a variable's queue. From its signal until it is dropped, no write can start.
pub(crate) struct Reading(Arc<Reader>);

impl Blocking for Reading {
    fn signal(&self) -> &Signal {
        &self.0.signal
    }
}

impl Reading {
    fn held<T>(&self, with: impl FnOnce(&Completion) -> Result<T>) -> Result<T> {
        match &*self.0.turn.lock() {
            Turn::Held(done) => with(done),
            _ => Err(Error::runtime("the array was read before its turn")),
        }
    }

    /// Succeeds if the value may be read now. A failure counts as seen from here on.
    pub(crate) fn check(&self) -> Result<()> {
        self.held(|done| done.spoiled().map_or(Ok(()), |failure| Err(done.engine.reveal(failure))))
    }

    /// Whether `check` would succeed. A failure stays unseen.
    #[cfg(feature = "julia")]
    pub(crate) fn is_good(&self) -> Result<bool> {
        self.held(|done| Ok(done.spoiled().is_none()))
    }

    /// Clears the variable's failure if its bytes are those of the last good write.
    pub(crate) fn recover(&self) -> Result<()> {
        self.held(|done| {
            let (Some(task), Some(failure)) = (done.task, done.spoiled()) else { return Ok(()) };
            let mut guard = done.engine.state.lock();
            let state = &mut *guard;
            let health = &mut state.tasks[task].claims.0[0].var().state(&mut state.key).health;
            if !health.whole {
                return Err(Error::argument(format!(
                    "cannot recover an array that was never written or was half written, because \
                     {} failed in {}; overwrite it instead",
                    failure.op, failure.phase
                )));
            }
            health.failure = None;
            Ok(())
        })
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        let turn = std::mem::replace(&mut *self.0.turn.lock(), Turn::Abandoned);
        if let Turn::Held(done) = turn {
            done.finish(Ok(()));
        }
    }
}

/// A wait for a scope's tasks.
pub(crate) struct Barrier(Arc<Signal>);

impl Blocking for Barrier {
    fn signal(&self) -> &Signal {
        &self.0
    }
}

impl Engine {
    /// Queues a read of `var` that the caller will carry out.
    pub(crate) fn read(&'static self, scope: &Scope, var: &Var) -> Result<Reading> {
        self.read_all(scope, [var])
    }

    /// Queues one read of all of `vars`, which sees them at the same point of the program.
    pub(crate) fn read_all<'a>(
        &'static self,
        scope: &Scope,
        vars: impl IntoIterator<Item = &'a Var>,
    ) -> Result<Reading> {
        let reader =
            Arc::new(Reader { turn: Mutex::new(Turn::Awaited), signal: Signal::default() });
        let mut claims = Claims::default();
        vars.into_iter().for_each(|var| claims.add(var, Access::Read));
        self.push(scope, claims, reader.clone())?;
        Ok(Reading(reader))
    }

    /// Whether `var` is good and has no write queued or running.
    pub(crate) fn is_settled(&self, scope: &Scope, var: &Var) -> Result<bool> {
        if scope.is_top_level() && var.maker().is_top_level() {
            return Ok(var.gate().is_open());
        }
        let mut state = self.state.lock();
        let var = state.resolve(scope, var)?;
        Ok(var.state(&mut state.key).is_settled())
    }

    /// A wait for everything that `scope` has queued so far.
    pub(crate) fn barrier(&self, scope: &Scope) -> Barrier {
        self.watch(scope, |tasks| tasks)
    }

    /// The wait that keeps a caller from running far ahead. A callback's calls are never held
    /// back for room, since the queue that is full may be waiting for that callback.
    pub(crate) fn pace(&self, scope: &Scope) -> Option<Barrier> {
        if self.naive {
            Some(self.barrier(scope))
        } else {
            (self.needs_pacing() && scope.is_top_level())
                .then(|| self.watch(scope, |tasks| tasks / 2))
        }
    }

    fn watch(&self, scope: &Scope, share: impl FnOnce(usize) -> usize) -> Barrier {
        let signal = Arc::new(Signal::default());
        let mut state = self.state.lock();
        let before = state.pushes;
        let frame = scope.current(&mut state.key);
        let ledger = state.ledger(frame);
        match share(ledger.tasks) {
            0 => signal.raised.store(true, Ordering::Release),
            left => ledger.watches.push(Watch { before, left, signal: signal.clone() }),
        }
        Barrier(signal)
    }

    /// Reports the oldest failure in `scope` that nobody has seen.
    pub(crate) fn report_unseen(&self, scope: &Scope) -> Result<()> {
        let mut state = self.state.lock();
        let failure = match scope.current(&mut state.key) {
            Some(frame) => {
                frame.state(&mut state.key).failures.iter().find(|f| !f.is_seen()).cloned()
            }
            None => state.unseen.pop_first().map(|(_, failure)| failure),
        };
        failure.iter().for_each(|failure| failure.set_seen(true));
        failure.map_or(Ok(()), |failure| Err(Error::Operator(failure)))
    }

    /// The error that tells a reader of `failure`, which counts as seen from here on.
    pub(crate) fn reveal(&self, failure: &Arc<Failure>) -> Error {
        let mut state = self.state.lock();
        failure.set_seen(true);
        state.unseen.remove(&failure.id);
        Error::Operator(failure.clone())
    }
}
