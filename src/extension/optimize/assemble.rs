//! Putting a graph together again around the nodes that stand for its subgraphs.

use std::collections::HashMap;
use std::sync::Arc;

use super::annotate::remake;
use super::subgraph::{Subgraph, Use};
use crate::base::{Error, Result};
use crate::graph::{Attrs, Edge, Graph, Node, Operation, Origin, Output, Topology, post_order};

/// A subgraph that has passed review, with the node that will stand for it.
pub(super) struct Replacement {
    pub(super) name: String,
    pub(super) operation: Operation,
    pub(super) annotations: Attrs,
    pub(super) subgraph: Subgraph,
}

impl Replacement {
    /// The name of the output that `place` takes.
    pub(super) fn output_name(&self, place: Use) -> String {
        let output = self.operation.op.signature().outputs.iter().nth(self.subgraph.exits[&place]);
        format!("{}_{}", self.name, output.unwrap_or_default())
    }
}

/// A node of the new graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Kept(usize),
    Replacement(usize),
}

struct Assembly<'a> {
    topology: &'a Topology,
    replacements: Vec<Replacement>,
    replaced_by: Vec<Option<usize>>,
    built: HashMap<Part, Arc<Node>>,
}

/// The graph of `topology` in which each node is kept, or `replaced_by` one of `replacements`.
pub(super) fn assemble(
    topology: &Topology,
    replacements: Vec<Replacement>,
    replaced_by: Vec<Option<usize>>,
) -> Result<Graph> {
    Assembly { topology, replacements, replaced_by, built: HashMap::new() }.finish()
}

impl Assembly<'_> {
    /// Where the value that `place` uses comes from now.
    fn source(&self, place: Use, edge: Edge) -> (Part, usize) {
        match self.replaced_by[edge.node] {
            Some(r) => (Part::Replacement(r), self.replacements[r].subgraph.exits[&place]),
            None => (Part::Kept(edge.node), edge.index),
        }
    }

    fn sources(&self, user: Option<usize>, edges: &[Edge]) -> Vec<(Part, usize)> {
        edges.iter().enumerate().map(|(slot, &edge)| self.source((user, slot), edge)).collect()
    }

    fn inputs(&self, part: Part) -> Vec<(Part, usize)> {
        match part {
            Part::Kept(node) => self.sources(Some(node), &self.topology.inputs[node]),
            Part::Replacement(r) => {
                let inputs = self.replacements[r].subgraph.inputs.iter();
                inputs.map(|&(place, edge)| self.source(place, edge)).collect()
            }
        }
    }

    fn outputs(&self, sources: &[(Part, usize)]) -> Vec<Output> {
        let output =
            |&(part, index): &(Part, usize)| Output { node: self.built[&part].clone(), index };
        sources.iter().map(output).collect()
    }

    fn build(&self, part: Part, inputs: Vec<Output>) -> Result<Arc<Node>> {
        match part {
            Part::Kept(node) => {
                let node = &self.topology.nodes[node];
                remake(node, inputs, node.annotations.clone())
            }
            Part::Replacement(r) => {
                let Replacement { name, operation, annotations, .. } = &self.replacements[r];
                let signature = operation.op.signature();
                signature.check_arity(inputs.len()).map_err(|error| error.at(&operation.name))?;
                let inputs =
                    (0..inputs.len()).map(|i| inputs[operation.position(i)].clone()).collect();
                let node = Node::apply(
                    name.clone(),
                    operation.clone(),
                    inputs,
                    annotations.clone(),
                    Origin::Named,
                )?;
                let heads = operation.subgraphs[0].heads().len();
                if node.output_count() != heads {
                    return Err(Error::argument(format!("it must have {heads} outputs")).at(&node));
                }
                Ok(node)
            }
        }
    }

    fn finish(mut self) -> Result<Graph> {
        let heads = self.sources(None, &self.topology.heads);
        let parts = |sources: Vec<(Part, usize)>| sources.into_iter().rev().map(|(part, _)| part);
        for part in post_order(parts(heads.clone()), |part| part, |part| parts(self.inputs(part))).0
        {
            self.built.insert(part, self.build(part, self.outputs(&self.inputs(part)))?);
        }
        Ok(Graph::new(self.outputs(&heads)))
    }
}
