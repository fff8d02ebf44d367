//! Opening the scope of a running task, and deciding which variables the work in it may use.

use std::sync::Arc;

use super::guarded::{Guarded, Key};
use super::ledger::{Open, StandIn};
use super::scope::Frame;
use super::state::State;
use super::var::{Claim, Health};
use super::{Access, Claims, Completion, Job, Scope, Var};
use crate::base::{Error, Phase, Result};

/// How deep callbacks may nest. Each waiting level keeps a Julia task's stack mapped, and Linux
/// allows a process about 30,000 of those by default.
const MAX_DEPTH: usize = 16_384;

impl Completion {
    /// The scope for work that the task queues. The task completes only when that work has.
    /// `owner` identifies the operator, whose later calls may use the variables made here.
    pub(crate) fn scope(&mut self, job: &dyn Job, owner: u64) -> Result<Scope> {
        if let (None, Some(task)) = (&self.frame, self.task) {
            let name = job.name().to_owned();
            self.frame = Some(self.engine.state.lock().open(task, owner, name, job.phase())?);
        }
        Ok(Scope(self.frame.clone()))
    }
}

impl State {
    /// Opens the scope of the running task `task`.
    fn open(&mut self, task: usize, owner: u64, name: String, phase: Phase) -> Result<Arc<Frame>> {
        let parent = self.tasks[task].scope.clone();
        let depth = parent.0.as_ref().map_or(0, |frame| frame.depth) + 1;
        if depth > MAX_DEPTH {
            return Err(Error::runtime(format!(
                "{name}: operators are nested more than {MAX_DEPTH} deep; does the recursion end?"
            )));
        }
        let open = Guarded::new(Some(Open::default()));
        let frame = Arc::new(Frame { task, parent, owner, depth, name, phase, open });
        for claim in &self.tasks[task].claims.0 {
            Self::add_stand_in(&mut self.key, &frame, claim);
        }
        Ok(frame)
    }

    fn add_stand_in(key: &mut Key, frame: &Arc<Frame>, claim: &Claim) -> Var {
        let health = match claim.access {
            Access::Borrow => claim.var().state(key).health.clone(),
            _ => Health { failure: None, whole: true },
        };
        let var = Var::with_state(&Scope(Some(frame.clone())), health, claim.version, None);
        let stand_in = StandIn {
            _named: claim.named.clone(),
            var: var.clone(),
            writable: claim.access.writes(),
        };
        frame.state(key).stand_ins.insert(claim.named.id(), stand_in);
        var
    }

    /// Checks that `scope` may make `claims` and points them at its own variables. Returns the
    /// open scope that the task will belong to.
    #[inline]
    pub(super) fn admit(&mut self, scope: &Scope, claims: &mut Claims) -> Result<Scope> {
        if scope.is_top_level() && claims.0.iter().all(|claim| claim.named.maker().is_top_level()) {
            return Ok(Scope(None));
        }
        self.admit_each(scope, claims)
    }

    fn admit_each(&mut self, scope: &Scope, claims: &mut Claims) -> Result<Scope> {
        let frame = scope.current(&mut self.key);
        let mut index = 0;
        while let Some(claim) = claims.0.get_mut(index) {
            match self.admit_one(frame, claim) {
                Ok(()) => index += 1,
                // A running call of the same operator has it. The callback can take it later.
                Err(_) if claim.access == Access::Borrow => drop(claims.0.remove(index)),
                Err(error) => return Err(error),
            }
        }
        Ok(Scope(frame.cloned()))
    }

    /// The variable that stands for `var` when `scope` reads it.
    pub(super) fn resolve(&mut self, scope: &Scope, var: &Var) -> Result<Var> {
        let mut claim = Claim::new(var.clone(), Access::Read);
        let frame = scope.current(&mut self.key);
        self.admit_one(frame, &mut claim)?;
        Ok(claim.stand_in.unwrap_or(claim.named))
    }

    fn admit_one(&mut self, frame: Option<&Arc<Frame>>, claim: &mut Claim) -> Result<()> {
        let home = claim.named.maker().current(&mut self.key);
        if home.map(Arc::as_ptr) == frame.map(Arc::as_ptr) {
            return Ok(());
        }
        let Some(frame) = frame else {
            return Err(Error::argument(format!(
                "this array was made by a callback of {}, which is still running; call \
                 synchronize() before using it outside",
                home.map_or("", |home| &home.name)
            )));
        };
        let found = frame.state(&mut self.key).stand_ins.get(&claim.named.id());
        claim.stand_in = Some(match found {
            Some(found) if found.writable || !claim.access.writes() => found.var.clone(),
            Some(found) if claim.access == Access::Borrow => {
                claim.access = Access::Read;
                found.var.clone()
            }
            Some(_) => {
                return Err(Error::argument(format!(
                    "a callback of {} tried to write to an input or to an array in a field; \
                     those are read-only, so write to an output or to a copy",
                    frame.name
                )));
            }
            None if claim.access == Access::Order => {
                Self::add_stand_in(&mut self.key, frame, claim)
            }
            None => self.adopt(frame, &claim.named)?,
        });
        Ok(())
    }

    /// Borrows a variable that an earlier callback of the same operator made. This never waits,
    /// and refuses a value that a later part of the program wrote.
    fn adopt(&mut self, frame: &Arc<Frame>, var: &Var) -> Result<Var> {
        let task = &mut self.tasks[frame.task];
        let state = var.state(&mut self.key);
        let allowed = var.was_made_by(frame.owner) && state.stamp <= task.stamp;
        if !(allowed && state.queue.is_empty() && state.try_take(Access::Borrow)) {
            return Err(Error::argument(format!(
                "a callback of {} used an NDArray from outside; pass it in as an argument, or \
                 keep it in a field of the operator",
                frame.name
            )));
        }
        let claim = Claim { version: state.version, ..Claim::new(var.clone(), Access::Borrow) };
        let stand_in = Self::add_stand_in(&mut self.key, frame, &claim);
        task.claims.0.push(claim);
        Ok(stand_in)
    }
}
