//! What the engine keeps for a scope while it has work.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Signal, Var};
use crate::base::{Failure, Result};

/// A wait for `left` more of the tasks numbered below `before` to finish.
pub(super) struct Watch {
    pub(super) before: u64,
    pub(super) left: usize,
    pub(super) signal: Arc<Signal>,
}

/// The unfinished work of one scope.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) tasks: usize,
    pub(super) bytes: usize,
    pub(super) watches: Vec<Watch>,
    /// Tasks numbered below this have been matched with their callers (see `origin.rs`).
    pub(super) taken: u64,
}

/// What represents an outer variable inside a scope.
pub(super) struct StandIn {
    /// Keeps the outer variable's id from being reused.
    pub(super) _named: Var,
    pub(super) var: Var,
    pub(super) writable: bool,
}

#[derive(Default)]
pub(super) struct Open {
    pub(super) ledger: Ledger,
    pub(super) stand_ins: HashMap<usize, StandIn>,
    pub(super) failures: Vec<Arc<Failure>>,
    /// What the task reported, while it waits for the rest of its work.
    pub(super) reported: Option<Result<()>>,
}
