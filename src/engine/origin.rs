//! Telling a caller which failures are those of its own call, so that it can say where it made it.
//!
//! This works in naive mode, where a caller waits for its call and so is still at that place.

use std::ops::Range;
use std::sync::Arc;

use super::{Engine, Scope};
use crate::base::Failure;

impl Engine {
    /// In naive mode, numbers that cover the tasks which `scope` has queued since it last asked.
    pub(crate) fn take_latest_tasks(&self, scope: &Scope) -> Option<Range<u64>> {
        if !self.is_naive() {
            return None;
        }
        let mut state = self.state.lock();
        let (end, frame) = (state.pushes, scope.current(&mut state.key));
        Some(std::mem::replace(&mut state.ledger(frame).taken, end)..end)
    }

    /// The failures that began in those `tasks` of `scope`.
    pub(crate) fn failures_of(&self, scope: &Scope, tasks: Range<u64>) -> Vec<Arc<Failure>> {
        let state = &mut *self.state.lock();
        let began_there =
            |failure: &&Arc<Failure>| failure.task.is_some_and(|n| tasks.contains(&n));
        match scope.current(&mut state.key) {
            Some(frame) => {
                frame.state(&mut state.key).failures.iter().filter(began_there).cloned().collect()
            }
            None => state.unseen.values().filter(began_there).cloned().collect(),
        }
    }
}
