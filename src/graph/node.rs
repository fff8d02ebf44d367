//! Nodes: a variable, or an operator applied to the outputs of other nodes.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::{Attrs, Declared, Operation, names};
use crate::base::{Error, Result, Spec};

/// Where a node's name comes from.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Origin {
    Automatic,
    Named,
    /// The file or library that described the node.
    Loaded(Arc<str>),
}

/// One result of a node.
#[derive(Clone)]
pub(crate) struct Output {
    pub(crate) node: Arc<Node>,
    pub(crate) index: usize,
}

impl Output {
    pub(crate) fn name(&self) -> String {
        self.node.output_name(self.index)
    }
}

pub(crate) struct Node {
    pub(crate) name: String,
    /// `None` for a variable.
    pub(crate) operation: Option<Operation>,
    /// The arguments, then the auxiliary states.
    pub(crate) inputs: Vec<Output>,
    /// A file's notes on the node, which are saved again but mean nothing here.
    pub(crate) annotations: Attrs,
    /// What a variable says of its values.
    pub(crate) declared: Declared,
    pub(crate) origin: Origin,
    /// For a variable of a checkpoint, the array file and what that holds for it.
    pub(crate) stored: OnceLock<(Arc<str>, Spec)>,
}

impl Node {
    pub(crate) fn variable(
        name: String,
        declared: Declared,
        annotations: Attrs,
        origin: Origin,
    ) -> Arc<Node> {
        let (inputs, stored) = (Vec::new(), OnceLock::new());
        Node { name, operation: None, inputs, annotations, declared, origin, stored }.share()
    }

    /// The variable for an input of the node `owner` that nobody gave.
    pub(crate) fn implicit(owner: &str, input: &str, origin: Origin) -> Output {
        let name = format!("{owner}_{input}");
        Output { node: Node::variable(name, Declared::default(), Attrs::new(), origin), index: 0 }
    }

    /// Checks that `inputs` suit the operator.
    pub(crate) fn apply(
        name: String,
        operation: Operation,
        inputs: Vec<Output>,
        annotations: Attrs,
        origin: Origin,
    ) -> Result<Arc<Node>> {
        operation.input_count()?;
        let signature = operation.op.signature();
        signature.check_arity(inputs.len())?;
        for (state, input) in signature.auxiliary.iter().zip(&inputs[signature.arguments.len()..]) {
            if input.node.operation.is_some() {
                return Err(Error::argument(format!(
                    "the auxiliary state {state} must be a variable, not {}",
                    input.name()
                )));
            }
        }
        let (operation, declared, stored) = (Some(operation), Declared::default(), OnceLock::new());
        Ok(Node { name, operation, inputs, annotations, declared, origin, stored }.share())
    }

    fn share(self) -> Arc<Node> {
        if self.origin != Origin::Automatic {
            names::reserve(&self.name);
        }
        Arc::new(self)
    }

    pub(crate) fn output_count(&self) -> usize {
        self.operation.as_ref().map_or(1, |operation| operation.op.signature().outputs.len())
    }

    pub(super) fn labels(&self) -> &[String] {
        self.operation.as_ref().map_or(&[], |operation| &operation.labels)
    }

    /// A variable's own name, the name in a file, or the node's and the output's: `fc1_output`.
    pub(crate) fn output_name(&self, index: usize) -> String {
        if let Some(label) = self.labels().get(index).filter(|label| !label.is_empty()) {
            return label.clone();
        }
        let output = self.operation.as_ref().map(|o| o.op.signature().outputs.get(index));
        output.map_or_else(|| self.name.clone(), |output| format!("{}_{output}", self.name))
    }
}

/// The node as the place of an error.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.operation {
            Some(operation) => write!(f, "node {} ({})", self.name, operation.op.name())?,
            None => write!(f, "variable {}", self.name)?,
        }
        match &self.origin {
            Origin::Loaded(source) => write!(f, " of {source}"),
            _ => Ok(()),
        }
    }
}

/// Frees the nodes that only this one holds in a loop, where the default would recurse.
impl Drop for Node {
    fn drop(&mut self) {
        let mut held = std::mem::take(&mut self.inputs);
        while let Some(input) = held.pop() {
            if let Some(mut node) = Arc::into_inner(input.node) {
                held.append(&mut node.inputs);
            }
        }
    }
}
