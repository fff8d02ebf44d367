//! A graph's nodes in order, with positions in place of pointers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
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
        let roots = heads.iter().map(|head| &head.node);
        for node in post_order(roots, Arc::as_ptr, inputs_by_position).0 {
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

    /// Which nodes the outputs depend on, and with `labels` their gradients too.
    pub(crate) fn needed(&self, labels: bool) -> Vec<bool> {
        let mut live = vec![false; self.nodes.len()];
        self.heads.iter().for_each(|head| live[head.node] = true);
        for (position, node) in self.nodes.iter().enumerate().rev() {
            let Some(operation) = node.operation.as_ref().filter(|_| live[position]) else {
                continue;
            };
            for (argument, edge) in self.inputs[position].iter().enumerate() {
                live[edge.node] |= labels || !operation.op.is_label(argument);
            }
        }
        live
    }

    pub(crate) fn output_name(&self, edge: Edge) -> String {
        self.nodes[edge.node].output_name(edge.index)
    }
}

/// A library's operator may take a state before an argument.
fn inputs_by_position(node: &Arc<Node>) -> impl DoubleEndedIterator<Item = &Arc<Node>> {
    let mut order: Vec<usize> = (0..node.inputs.len()).collect();
    if let Some(operation) = &node.operation {
        order.sort_by_key(|&index| operation.position(index));
    }
    order.into_iter().map(|index| &node.inputs[index].node)
}

/// The nodes that `roots` depend on, depth first and each after its `inputs`, and those at which a
/// cycle closes. Nodes with one `key` are the same. It does not recurse, so any depth will do.
pub(crate) fn post_order<N: Copy, K: Eq + Hash, I: DoubleEndedIterator<Item = N>>(
    roots: impl DoubleEndedIterator<Item = N>,
    key: impl Fn(N) -> K,
    inputs: impl Fn(N) -> I,
) -> (Vec<N>, Vec<N>) {
    let (mut is_done, mut order, mut cycles) = (HashMap::new(), Vec::new(), Vec::new());
    let mut stack: Vec<_> = roots.rev().map(|root| (root, false)).collect();
    while let Some((node, expanded)) = stack.pop() {
        match is_done.entry(key(node)) {
            Entry::Vacant(entry) => {
                entry.insert(false);
                stack.push((node, true));
                stack.extend(inputs(node).rev().map(|input| (input, false)));
            }
            Entry::Occupied(mut entry) if expanded => {
                entry.insert(true);
                order.push(node);
            }
            Entry::Occupied(entry) => cycles.extend((!entry.get()).then_some(node)),
        }
    }
    (order, cycles)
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
