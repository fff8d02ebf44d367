//! Making graphs: a constant, or an operator applied to other graphs.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Attrs, Constant, Graph, Node, Operation, Origin, Output, check_name, names};
use crate::base::{Error, Result};
use crate::operator::Op;

impl Graph {
    /// A node that holds `value`.
    #[cfg_attr(not(test), allow(dead_code, reason = "no file format has constants yet"))]
    pub(crate) fn constant(value: Constant, name: Option<&str>) -> Result<Graph> {
        let op: Op = Arc::new(value);
        Graph::apply(Operation::new(op.clone(), op.name(), Attrs::new()), name, &[])
    }

    /// `operation` applied to `inputs`. One that is `None`, or left off the end, becomes a variable
    /// named after the node and the argument.
    pub(crate) fn apply(
        operation: Operation,
        name: Option<&str>,
        inputs: &[Option<Graph>],
    ) -> Result<Graph> {
        let op = operation.op.clone();
        let compose = || {
            let signature = op.signature();
            let wanted = operation.input_count()?;
            if inputs.len() > wanted {
                signature.check_arity(inputs.len())?;
            }
            let (name, origin) = match name {
                Some(name) => (check_name(name)?, Origin::Named),
                None => (names::fresh(op.name()), Origin::Automatic),
            };
            let given = |index| inputs.get(operation.position(index)).and_then(Option::as_ref);
            let input = |(index, argument): (usize, Cow<str>)| match given(index) {
                Some(graph) => graph.only_head().map_err(|error| error.at(argument)),
                None => Ok(Node::implicit(&name, &argument, origin.clone())),
            };
            let inputs = signature.inputs().enumerate().map(input).collect::<Result<_>>()?;
            Node::apply(name, operation, inputs, Attrs::new(), origin)
        };
        compose().map(|node| Graph::of(&node)).map_err(|error| error.at(op.name()))
    }

    fn only_head(&self) -> Result<Output> {
        match self.heads() {
            [head] => Ok(head.clone()),
            heads => Err(Error::argument(format!(
                "the graph has {} outputs; pick one by its name or number",
                heads.len()
            ))),
        }
    }
}
