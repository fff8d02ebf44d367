//! What the engine asks of the work that it orders.

use std::sync::Arc;

use super::Completion;
use crate::base::Phase;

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
