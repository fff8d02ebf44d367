//! Scopes: the work that a running task queues.

use std::sync::Arc;

use super::guarded::{Guarded, Key};
use super::ledger::Open;
use crate::base::Phase;

/// Who queues a task: the top-level program (the default), or a running task.
///
/// Once a scope's task has completed, its variables and any late work pass to the scope around it.
#[derive(Clone, Default)]
pub(crate) struct Scope(pub(super) Option<Arc<Frame>>);

pub(super) struct Frame {
    pub(super) task: usize,
    pub(super) parent: Scope,
    /// Identifies the operator across its calls.
    pub(super) owner: u64,
    pub(super) depth: usize,
    pub(super) name: String,
    pub(super) phase: Phase,
    /// `None` once the task has completed.
    pub(super) open: Guarded<Option<Open>>,
}

impl Drop for Frame {
    // A chain of frames can be thousands long, too long to drop by recursion.
    fn drop(&mut self) {
        let mut next = self.parent.0.take();
        while let Some(mut frame) = next.and_then(Arc::into_inner) {
            next = frame.parent.0.take();
        }
    }
}

impl Scope {
    pub(crate) fn is_top_level(&self) -> bool {
        self.0.is_none()
    }

    /// This scope's frame and those around it, innermost first.
    pub(super) fn ancestors(&self) -> impl Iterator<Item = &Arc<Frame>> {
        std::iter::successors(self.0.as_ref(), |frame| frame.parent.0.as_ref())
    }

    /// The innermost of them that is still open, or `None` for the top level.
    #[inline]
    pub(super) fn current(&self, key: &mut Key) -> Option<&Arc<Frame>> {
        self.ancestors().find(|frame| frame.open.get(key).is_some())
    }
}

impl Frame {
    pub(super) fn state<'a>(&'a self, key: &'a mut Key) -> &'a mut Open {
        self.open.get(key).as_mut().expect("a scope stays open while it has work")
    }
}
