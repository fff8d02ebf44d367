//! Graphs of operators: composition, inference, and planned runs.
//!
//! A graph is an immutable list of outputs of shared nodes, so composing one costs the same however
//! deep its inputs are. Nothing here recurses over nodes.
//!
//! A node is a variable, a constant, or an operator applied to other nodes. To plan a run, inference
//! turns the nodes into a program, and the passes rewrite that. The graph itself never changes.
//!
//! Nothing here knows a model format. A front end makes each [`Operation`], and types what a file
//! declares of its variables.

mod compose;
mod declared;
mod deferred;
mod infer;
mod infer_node;
mod lower;
mod names;
mod node;
mod open;
mod operation;
mod passes;
mod plan;
mod program;
mod replace;
mod run;
mod segment;
#[cfg(test)]
pub(crate) mod tests;
mod topology;

use std::sync::{Arc, OnceLock};

use crate::base::{Error, Result};
pub(crate) use crate::lowering::Constant;
pub(crate) use declared::Declared;
pub(crate) use deferred::{Answer, Deferred, Question};
pub(crate) use infer::{Inference, OnUnsized};
pub(crate) use infer_node::describe;
pub(crate) use names::check_name;
pub(crate) use node::{Node, Origin, Output};
pub use operation::Attrs;
pub(crate) use operation::Operation;
pub(crate) use program::Host;
pub(crate) use replace::{Replacement, Target};
pub(crate) use run::Run;
pub(crate) use topology::{Edge, Topology, post_order};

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

    /// All the outputs of `node`.
    pub(crate) fn of(node: &Arc<Node>) -> Graph {
        let outputs = 0..node.output_count();
        Graph::new(outputs.map(|index| Output { node: node.clone(), index }).collect())
    }

    pub(crate) fn heads(&self) -> &[Output] {
        &self.0.heads
    }

    /// The nodes in order.
    pub(crate) fn topology(&self) -> Result<&Topology> {
        self.0.topology.get_or_init(|| Topology::new(self.heads())).as_ref().map_err(Error::clone)
    }

    /// The graph up to the output or variable called `name`, or else up to the node of that name.
    pub(crate) fn find(&self, name: &str) -> Result<Graph> {
        let nodes = &self.topology()?.nodes;
        let outputs = |node: &Arc<Node>| Graph::of(node).heads().to_vec();
        let may_have =
            |node: &&Arc<Node>| name.starts_with(&node.name) || !node.labels().is_empty();
        let mut found: Vec<Graph> = (nodes.iter().filter(may_have))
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
