//! What an operator's node holds.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Constant, Declared, Deferred, Graph};
use crate::base::{Error, Result};
use crate::lowering::Composite;
use crate::operator::Op;

/// An operator's attributes by name, as text.
pub type Attrs = BTreeMap<String, String>;

/// The most inputs, and the most outputs, of one node. Attributes in files set these counts.
const MOST_EDGES: usize = 1 << 16;

/// An operator, with what a file says about it.
#[derive(Clone)]
pub(crate) struct Operation {
    pub(crate) op: Op,
    /// What its format calls it.
    pub(crate) name: String,
    pub(crate) attrs: Attrs,
    /// The bodies of an operator that stands for a part of a graph.
    pub(crate) subgraphs: Vec<Graph>,
    /// Whatever else the front end that built the operator keeps, in a type of its own, by which it
    /// knows its nodes. `None` for a user's operator.
    pub(crate) front_end: Option<Arc<dyn Any + Send + Sync>>,
    /// What it creates, if the shape of that is left for its readers to decide.
    pub(crate) open: Option<Declared>,
    /// The names of its outputs, if a file gives them. One that is empty or missing is automatic.
    pub(crate) labels: Vec<String>,
}

impl Operation {
    /// An operation that belongs to no front end.
    pub(crate) fn new(op: Op, name: &str, attrs: Attrs) -> Operation {
        let (name, subgraphs, labels) = (name.to_owned(), Vec::new(), Vec::new());
        Operation { op, name, attrs, subgraphs, front_end: None, open: None, labels }
    }

    /// What the front end keeps, if that is a `T`.
    pub(crate) fn kept<T: Any>(&self) -> Option<&T> {
        self.front_end.as_deref()?.downcast_ref()
    }

    pub(crate) fn deferred(&self) -> Option<&Deferred> {
        (&*self.op as &dyn Any).downcast_ref()
    }

    pub(crate) fn constant(&self) -> Option<&Constant> {
        (&*self.op as &dyn Any).downcast_ref()
    }

    pub(crate) fn composite(&self) -> Option<&Composite> {
        (&*self.op as &dyn Any).downcast_ref()
    }

    /// Where input `index` of the signature stands in a call or a file.
    pub(crate) fn position(&self, index: usize) -> usize {
        self.op.positions().and_then(|positions| positions.get(index).copied()).unwrap_or(index)
    }

    /// The number of arguments and auxiliary states.
    pub(crate) fn input_count(&self) -> Result<usize> {
        let signature = self.op.signature();
        let inputs = signature.arguments.len().saturating_add(signature.auxiliary.len());
        let outputs = signature.outputs.len();
        if inputs > MOST_EDGES || outputs > MOST_EDGES || outputs == 0 {
            return Err(Error::argument(format!(
                "has {inputs} inputs and {outputs} outputs, but a node has at most {MOST_EDGES} \
                 of each, and at least one output"
            )));
        }
        Ok(inputs)
    }
}
