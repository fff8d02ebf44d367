//! Making a graph in which some nodes have been replaced.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::{Graph, Node, Origin, Output};
use crate::base::{Error, Result};

/// Which nodes to replace.
pub(crate) enum Target {
    /// The one with this name, or with an output of this name.
    Name(String),
    /// Those of this operator.
    Kind(String),
}

impl Target {
    fn matches(&self, node: &Node) -> bool {
        node.operation.as_ref().is_some_and(|operation| match self {
            Target::Name(name) => {
                node.name == *name
                    || (0..node.output_count()).any(|index| node.output_name(index) == *name)
            }
            Target::Kind(kind) => operation.name == *kind || operation.op.name() == kind,
        })
    }

    /// Whether it is a kind that occurs in a branch, a loop or another subgraph of `node`.
    fn lies_inside(&self, node: &Node) -> bool {
        let (Target::Kind(kind), Some(operation)) = (self, &node.operation) else { return false };
        let mut inner =
            operation.subgraphs.iter().flat_map(Graph::topology).flat_map(|body| &body.nodes);
        operation.composite().is_some_and(|op| op.recipe.encloses(kind))
            || inner.any(|node| self.matches(node) || self.lies_inside(node))
    }
}

/// A copy of a graph in progress. It stops at each node that is to be replaced.
pub(crate) struct Replacement {
    graph: Graph,
    targets: Vec<Target>,
    /// How many outputs of each node must be there.
    used: Vec<usize>,
    /// What stands for the outputs of each node so far.
    outputs: Vec<Vec<Output>>,
    /// The nodes of the old graph and of the new.
    known: HashSet<usize>,
}

impl Replacement {
    /// A target that matches nothing is taken for a mistake.
    pub(crate) fn new(graph: &Graph, targets: Vec<Target>) -> Result<Replacement> {
        let topology = graph.topology()?;
        for target in &targets {
            let stays = |node: &&Arc<Node>| !targets.iter().any(|target| target.matches(node));
            if let Target::Kind(kind) = target
                && let Some(node) =
                    topology.nodes.iter().filter(stays).find(|node| target.lies_inside(node))
            {
                let message = format!(
                    "a {kind} node inside it cannot be replaced; pick the others by their names"
                );
                return Err(Error::argument(message).at(node));
            }
            match (target, topology.nodes.iter().filter(|node| target.matches(node)).count()) {
                (Target::Name(name), 0) => {
                    graph.find(name)?;
                    return Err(Error::argument(format!(
                        "{name} is a variable, and only an operator can be replaced"
                    )));
                }
                (Target::Name(name), count @ 2..) => {
                    return Err(Error::argument(format!("{count} nodes are named {name}")));
                }
                (Target::Kind(kind), 0) => {
                    let name = Target::Name(kind.clone());
                    if topology.nodes.iter().any(|node| name.matches(node)) {
                        return Err(Error::argument(format!(
                            "a String is a kind of node; to pick one by its name, give Symbol({kind:?})"
                        )));
                    }
                    let kinds: BTreeSet<_> = topology
                        .nodes
                        .iter()
                        .flat_map(|node| &node.operation)
                        .map(|o| o.op.name())
                        .collect();
                    return Err(Error::argument(format!(
                        "the graph has no {kind} node; its operators are: {}",
                        Vec::from_iter(kinds).join(", ")
                    )));
                }
                _ => {}
            }
        }
        let mut used = vec![0; topology.nodes.len()];
        let edges = topology.inputs.iter().flatten().chain(&topology.heads);
        edges.for_each(|edge| used[edge.node] = used[edge.node].max(edge.index + 1));
        let known = topology.nodes.iter().map(|node| Arc::as_ptr(node).addr()).collect();
        Ok(Replacement { graph: graph.clone(), targets, used, outputs: Vec::new(), known })
    }

    /// Goes on to the next node that is to be replaced, and gives the number of the first target that
    /// matches it, and its inputs.
    pub(crate) fn advance(&mut self) -> Result<Option<(usize, Vec<Graph>)>> {
        let topology = self.graph.topology()?;
        while let Some(node) = topology.nodes.get(self.outputs.len()) {
            let edges = topology.inputs[self.outputs.len()].iter();
            let inputs =
                Vec::from_iter(edges.map(|edge| self.outputs[edge.node][edge.index].clone()));
            if let Some(target) = self.targets.iter().position(|target| target.matches(node)) {
                return Ok(Some((
                    target,
                    inputs.into_iter().map(|input| Graph::new(vec![input])).collect(),
                )));
            }
            let is_same = |(new, old): (&Output, &Output)| {
                Arc::ptr_eq(&new.node, &old.node) && new.index == old.index
            };
            let copy = match node
                .operation
                .clone()
                .filter(|_| !inputs.iter().zip(&node.inputs).all(is_same))
            {
                Some(operation) => Node::apply(
                    node.name.clone(),
                    operation,
                    inputs,
                    node.annotations.clone(),
                    node.origin.clone(),
                ),
                None => Ok(node.clone()),
            };
            let copy = copy.map_err(|error| error.at(node))?;
            self.known.insert(Arc::as_ptr(&copy).addr());
            self.outputs.push(Graph::of(&copy).heads().to_vec());
        }
        Ok(None)
    }

    /// Puts `graph` in place of the node at which `advance` has stopped. If it is one new node with
    /// an automatic name, that takes over the names of the old one.
    pub(crate) fn put(&mut self, graph: &Graph) -> Result<()> {
        let (position, mut heads) = (self.outputs.len(), graph.heads().to_vec());
        let old = self
            .graph
            .topology()?
            .nodes
            .get(position)
            .ok_or_else(|| Error::runtime("nothing was asked"))?;
        if heads.len() < self.used[position] {
            let (wanted, given) = (self.used[position], heads.len());
            return Err(Error::argument(format!(
                "its output {wanted} is used, but its replacement has only {given}"
            ))
            .at(old));
        }
        let new = heads[0].node.clone();
        let is_new = heads.iter().all(|head| Arc::ptr_eq(&head.node, &new))
            && !self.known.contains(&Arc::as_ptr(&new).addr());
        if let Some(mut operation) =
            new.operation.clone().filter(|_| is_new && new.origin == Origin::Automatic)
        {
            operation.labels = vec![String::new(); new.output_count()];
            heads
                .iter()
                .zip(0..old.output_count())
                .for_each(|(head, index)| operation.labels[head.index] = old.output_name(index));
            let renamed = Node::apply(
                old.name.clone(),
                operation,
                new.inputs.clone(),
                new.annotations.clone(),
                Origin::Named,
            )?;
            heads.iter_mut().for_each(|head| head.node = renamed.clone());
        }
        self.known.extend(heads.iter().map(|head| Arc::as_ptr(&head.node).addr()));
        self.outputs.push(heads);
        Ok(())
    }

    /// The new graph, once `advance` has come to the end.
    pub(crate) fn finish(&self) -> Result<Graph> {
        let heads = self.graph.topology()?.heads.iter();
        let heads = heads.map(|head| Some(self.outputs.get(head.node)?[head.index].clone()));
        heads
            .collect::<Option<_>>()
            .map(Graph::new)
            .ok_or_else(|| Error::runtime("the replacement is unfinished"))
    }
}
