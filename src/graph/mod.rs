//! Graphs of operators: composition, inference, and planned runs.
//!
//! A graph is an immutable list of outputs of shared nodes, so composing one costs the same however
//! deep its inputs are. Nothing here recurses over nodes.

mod deferred;
mod fuse;
mod infer;
mod names;
mod node;
mod open;
mod parameters;
mod plan;
mod run;
#[cfg(test)]
pub(crate) mod tests;
mod topology;

use std::sync::{Arc, OnceLock};

use crate::base::{Error, Result};
use crate::operator::Attrs;
pub(crate) use deferred::{Answer, Deferred, Question};
pub(crate) use infer::{Inference, describe};
pub(crate) use names::check_name;
pub(crate) use node::{Node, Operation, Origin, Output, is_annotation};
pub(crate) use parameters::check_parameters;
pub(crate) use plan::Host;
pub(crate) use run::Run;
pub(crate) use topology::{Edge, Topology};

struct Inner {
    heads: Vec<Output>,
    topology: OnceLock<Result<Topology>>,
    plans: plan::Plans,
}

/// A computation whose inputs are named variables.
#[derive(Clone)]
pub(crate) struct Graph(Arc<Inner>);

impl Graph {
    /// The graph with these outputs.
    pub(crate) fn new(heads: Vec<Output>) -> Graph {
        Graph(Arc::new(Inner { heads, topology: OnceLock::new(), plans: plan::Plans::default() }))
    }

    /// A named input. Variables of one name are one variable.
    pub(crate) fn variable(name: &str, annotations: Attrs) -> Result<Graph> {
        Ok(Graph::of(&Node::variable(check_name(name)?, annotations, Origin::Named)))
    }

    /// All the outputs of `node`.
    pub(crate) fn of(node: &Arc<Node>) -> Graph {
        let outputs = 0..node.output_count();
        Graph::new(outputs.map(|index| Output { node: node.clone(), index }).collect())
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
            let input = |(index, argument)| match given(index) {
                Some(graph) => graph.only_head().map_err(|error| error.at(argument)),
                None => {
                    let node =
                        Node::variable(format!("{name}_{argument}"), Attrs::new(), origin.clone());
                    Ok(Output { node, index: 0 })
                }
            };
            let inputs = signature.inputs().enumerate().map(input).collect::<Result<_>>()?;
            Node::apply(name, operation, inputs, Attrs::new(), origin)
        };
        compose().map(|node| Graph::of(&node)).map_err(|error| error.at(op.name()))
    }

    pub(crate) fn heads(&self) -> &[Output] {
        &self.0.heads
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

    /// The nodes in order.
    pub(crate) fn topology(&self) -> Result<&Topology> {
        self.0.topology.get_or_init(|| Topology::new(self.heads())).as_ref().map_err(Error::clone)
    }

    /// The graph up to the output or variable called `name`, or else up to the node of that name.
    pub(crate) fn find(&self, name: &str) -> Result<Graph> {
        let nodes = &self.topology()?.nodes;
        let outputs = |node: &Arc<Node>| Graph::of(node).heads().to_vec();
        let mut found: Vec<Graph> = (nodes.iter().filter(|node| name.starts_with(&node.name)))
            .flat_map(outputs)
            .filter(|output| output.name() == name)
            .map(|output| Graph::new(vec![output]))
            .collect();
        if found.is_empty() {
            found.extend(nodes.iter().filter(|node| node.name == name).map(Graph::of));
        }
        if found.len() > 1 {
            return Err(Error::argument(format!("{} outputs are named {name}", found.len())));
        }
        found.pop().ok_or_else(|| {
            let stem = name.strip_suffix("_output").unwrap_or(name);
            let operators = || nodes.iter().rev().filter(|node| node.operation.is_some());
            let alike = |node: &&Arc<Node>| node.name.contains(stem) || stem.contains(&node.name);
            let (label, near): (_, Vec<_>) = match operators().any(|node| alike(&node)) {
                true => ("similar", operators().filter(alike).take(6).collect()),
                false => ("the last ones", operators().take(6).collect()),
            };
            let near: Vec<String> = near.into_iter().map(|node| node.output_name(0)).collect();
            let hint = if near.is_empty() { String::new() } else { format!("; {label}: ") };
            Error::argument(format!(
                "the graph has no output named {name}{hint}{}",
                near.join(", ")
            ))
        })
    }
}
