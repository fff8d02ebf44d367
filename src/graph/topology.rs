//! A graph's nodes in order, with positions in place of pointers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::{Declared, Node, Origin, Output};
use crate::base::{Error, Result};

/// Output `index` of the node at position `node`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Edge {
    pub(crate) node: usize,
    pub(crate) index: usize,
}

/// The nodes in MXNet's order: depth first from the heads, each after its inputs.
#[derive(Default)]
pub(crate) struct Topology {
    pub(crate) nodes: Vec<Arc<Node>>,
    /// The inputs of each node.
    pub(crate) inputs: Vec<Vec<Edge>>,
    pub(crate) heads: Vec<Edge>,
    /// The positions of the variables, auxiliary ones included.
    pub(crate) variables: Vec<usize>,
    /// For each node, whether it is a variable that some operator may write.
    pub(crate) is_auxiliary: Vec<bool>,
}

impl Topology {
    pub(super) fn new(heads: &[Output]) -> Result<Topology> {
        type Positions = HashMap<*const Node, usize>;
        let edges = |outputs: &[Output], positions: &Positions| -> Vec<Edge> {
            let edge = |o: &Output| Edge { node: positions[&Arc::as_ptr(&o.node)], index: o.index };
            outputs.iter().map(edge).collect()
        };
        let mut this = Topology::default();
        let mut positions = Positions::new();
        let mut by_name: HashMap<&str, usize> = HashMap::new();
        let mut stack: Vec<_> = heads.iter().rev().map(|head| (&head.node, false)).collect();
        while let Some((node, expanded)) = stack.pop() {
            if positions.contains_key(&Arc::as_ptr(node)) {
                continue;
            }
            if !expanded {
                stack.push((node, true));
                // A library's operator may take a state before an argument.
                let mut order: Vec<usize> = (0..node.inputs.len()).collect();
                if let Some(operation) = &node.operation {
                    order.sort_by_key(|&index| operation.position(index));
                }
                for &index in order.iter().rev() {
                    stack.push((&node.inputs[index].node, false));
                }
                continue;
            }
            let (position, inputs) = (this.nodes.len(), edges(&node.inputs, &positions));
            match &node.operation {
                Some(operation) => {
                    let states = &inputs[operation.op.signature().arguments.len()..];
                    states.iter().for_each(|state| this.is_auxiliary[state.node] = true);
                }
                None => match by_name.entry(&node.name) {
                    Entry::Occupied(first) => {
                        merge(&mut this.nodes[*first.get()], node)?;
                        positions.insert(Arc::as_ptr(node), *first.get());
                        continue;
                    }
                    Entry::Vacant(entry) => this.variables.push(*entry.insert(position)),
                },
            }
            positions.insert(Arc::as_ptr(node), position);
            this.nodes.push(node.clone());
            this.inputs.push(inputs);
            this.is_auxiliary.push(false);
        }
        this.heads = edges(heads, &positions);
        Ok(this)
    }

    pub(crate) fn output_name(&self, edge: Edge) -> String {
        self.nodes[edge.node].output_name(edge.index)
    }
}

/// Makes `kept` stand for `other` too, a second variable of the same name.
fn merge(kept: &mut Arc<Node>, other: &Arc<Node>) -> Result<()> {
    if let (Origin::Automatic, Origin::Loaded(source))
    | (Origin::Loaded(source), Origin::Automatic) = (&kept.origin, &other.origin)
    {
        return Err(Error::argument(format!(
            "{} names a variable of {source}, and one that was made before that was loaded; give \
             the node that made it a name, or make it again",
            kept.name
        )));
    }
    let is_bare = |node: &Node| node.annotations.is_empty() && node.declared == Declared::default();
    if is_bare(kept) && !is_bare(other) {
        *kept = other.clone();
    }
    Ok(())
}
