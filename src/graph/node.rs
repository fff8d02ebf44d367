//! Nodes: a variable, or an operator applied to the outputs of other nodes.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::{Operation, names};
use crate::base::{DType, Error, Result, Shape, Spec, Storage};
use crate::mxnet::FromAttr;
use crate::operator::Attrs;

/// Whether `key` is a note about a node, such as `__shape__`, and no attribute of its operator.
pub(crate) fn is_annotation(key: &str) -> bool {
    key.len() > 4 && key.starts_with("__") && key.ends_with("__")
}

/// A shape as MXNet spells it, with `None` for each open length. `None` if even its rank is open.
pub(super) fn open_dims(text: &str) -> Option<Vec<Option<usize>>> {
    let dims = Vec::<isize>::parse(text.trim())?;
    let dim = |&n: &isize| usize::try_from(n).ok().filter(|&n| n > 0);
    (!dims.is_empty()).then(|| dims.iter().map(dim).collect())
}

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
    /// Keys like `__shape__`.
    pub(crate) annotations: Attrs,
    pub(crate) origin: Origin,
    /// For a variable of a checkpoint, the array file and what that holds for it.
    pub(crate) stored: OnceLock<(Arc<str>, Spec)>,
}

impl Node {
    pub(crate) fn variable(name: String, annotations: Attrs, origin: Origin) -> Arc<Node> {
        let stored = OnceLock::new();
        Node { name, operation: None, inputs: Vec::new(), annotations, origin, stored }.share()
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
        let stored = OnceLock::new();
        Ok(Node { name, operation: Some(operation), inputs, annotations, origin, stored }.share())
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

    /// A variable's own name, or the node's and the output's: `fc1_output`.
    pub(crate) fn output_name(&self, index: usize) -> String {
        let output = self.operation.as_ref().map(|o| o.op.signature().outputs.get(index));
        output.map_or_else(|| self.name.clone(), |output| format!("{}_{output}", self.name))
    }

    /// The dimensions that a variable declares, with `None` for those that it leaves open.
    pub(crate) fn declared_dims(&self) -> Option<Vec<Option<usize>>> {
        open_dims(self.annotations.get("__shape__")?)
    }

    /// The shape that a variable declares, if it leaves nothing open.
    pub(crate) fn declared_shape(&self) -> Option<Shape> {
        self.declared_dims()?.into_iter().collect()
    }

    pub(crate) fn declared_storage(&self) -> Storage {
        let code = self.annotations.get("__storage_type__").and_then(|text| text.parse().ok());
        code.and_then(Storage::from_code).unwrap_or(Storage::Dense)
    }

    pub(crate) fn declared_dtype(&self) -> Option<DType> {
        DType::from_code(self.annotations.get("__dtype__")?.trim().parse().ok()?)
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
