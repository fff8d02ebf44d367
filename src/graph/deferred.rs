//! Operators whose inference belongs to the host language.
//!
//! Rust never calls the host. Inference stops at such a node with a [`Question`], and goes on when
//! the host has answered with an operator for those very inputs.

use std::any::Any;

use crate::base::{Error, Result, Spec};
use crate::operator::{Names, Op, Operator, Signature, Specs};

/// Stands in a node for an operator that the host supplies once the inputs are known.
pub(crate) struct Deferred {
    pub(crate) name: String,
    pub(crate) arguments: Vec<String>,
    pub(crate) auxiliary: Vec<String>,
    pub(crate) outputs: Vec<String>,
    /// Whether the answer may differ from run to run, so that each run must ask again.
    pub(crate) volatile: bool,
    /// What the host knows the operator by.
    pub(crate) token: Box<dyn Any + Send + Sync>,
}

impl Operator for Deferred {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Listed(&self.arguments))
            .auxiliary(Names::Listed(&self.auxiliary))
            .outputs(Names::Listed(&self.outputs))
    }

    fn infer(&self, _: &mut [Option<Spec>]) -> Result<Specs> {
        Err(Error::argument(format!("{} is written in Julia, and cannot be used here", self.name)))
    }
}

/// A request for the operator of a deferred node.
#[derive(Clone)]
pub(crate) struct Question {
    /// The node's position in the topology.
    pub(crate) node: usize,
    /// Its arguments and auxiliary states, where they are known.
    pub(crate) inputs: Vec<Option<Spec>>,
    /// What an earlier answer inferred from them, if that still holds.
    pub(crate) outputs: Option<Specs>,
    /// The deferred operator, if it stands inside the node, as in a loop. The inputs are then its own.
    pub(crate) inner: Option<Op>,
}

/// The host's reply to a [`Question`].
pub(crate) enum Answer {
    /// The operator for these inputs, whose `infer` fills in those that are unknown.
    Op(Op),
    /// What the host inferred, where nothing is going to run.
    Specs { inputs: Vec<Option<Spec>>, outputs: Specs },
}
