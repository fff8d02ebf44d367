//! Making several pushes one step in the order of the program.
//!
//! A call that takes several tasks first reserves its variables, all or none. Until it has queued
//! the last task, another caller's write or reservation of one of them is refused with
//! [`Error::Busy`] before it has changed anything, and that caller tries again. Nobody waits while
//! the refusal is made, so a Julia task can be suspended in the middle of a step.

use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use super::{Engine, Scope, StepId, Var};
use crate::base::{Error, Result};

/// Variables that only one step may write, until this is dropped.
pub(crate) struct Reservation {
    pub(crate) step: StepId,
    engine: &'static Engine,
    vars: SmallVec<[Var; 4]>,
}

impl Engine {
    /// Reserves `vars` for `step`, or for a new step if that is none.
    pub(crate) fn reserve<'a>(
        &'static self,
        scope: &Scope,
        step: StepId,
        vars: impl IntoIterator<Item = &'a Var>,
    ) -> Result<Reservation> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let is_new = step == StepId::default();
        let step = if is_new { StepId(NEXT.fetch_add(1, Ordering::Relaxed)) } else { step };
        let mut state = self.state.lock();
        // A variable that `scope` may not use is refused by the push that names it.
        let mut vars: SmallVec<[Var; 4]> =
            vars.into_iter().filter_map(|var| state.resolve(scope, var).ok()).collect();
        if vars.iter().any(|var| var.state(&mut state.key).reserved.excludes(step)) {
            return Err(Error::Busy);
        }
        vars.retain(|var| std::mem::replace(&mut var.state(&mut state.key).reserved, step) != step);
        Ok(Reservation { step, engine: self, vars })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut state = self.engine.state.lock();
        self.vars.iter().for_each(|var| var.state(&mut state.key).reserved = StepId::default());
    }
}
