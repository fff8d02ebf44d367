//! What an operator's node holds.

use super::{Constant, Deferred, Graph};
use crate::base::{Error, Result};
use crate::mxnet::REGISTRY;
use crate::operator::{Attrs, Op};

/// The most inputs, and the most outputs, of one node. Attributes in files set these counts.
const MOST_EDGES: usize = 1 << 16;

/// An operator, with what a file says about it.
#[derive(Clone)]
pub(crate) struct Operation {
    pub(crate) op: Op,
    /// MXNet's name for it.
    pub(crate) name: String,
    pub(crate) attrs: Attrs,
    /// The bodies of an operator that stands for a part of a graph.
    pub(crate) subgraphs: Vec<Graph>,
}

impl Operation {
    pub(crate) fn new(op: Op, name: &str, attrs: Attrs) -> Operation {
        Operation { op, name: name.to_owned(), attrs, subgraphs: Vec::new() }
    }

    /// The built-in operator that has this name or alias.
    pub(crate) fn builtin(name: &str, attrs: Attrs) -> Result<Operation> {
        let op = REGISTRY.build(name, &attrs)?;
        Ok(Operation::new(op, REGISTRY.get(name).map_or(name, |entry| entry.names[0]), attrs))
    }

    pub(crate) fn deferred(&self) -> Option<&Deferred> {
        (&*self.op as &dyn std::any::Any).downcast_ref()
    }

    pub(crate) fn constant(&self) -> Option<&Constant> {
        (&*self.op as &dyn std::any::Any).downcast_ref()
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
