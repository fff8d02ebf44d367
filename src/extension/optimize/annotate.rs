//! Noting on each node what inference found, as libraries expect to read it.

use std::sync::Arc;

use crate::base::Result;
use crate::graph::{Attrs, Edge, Graph, Inference, Node, Output};

const SHAPE: &str = "__ext_shape__";
const DTYPE: &str = "__ext_dtype__";

/// A node like `node`, with other inputs and annotations.
pub(super) fn remake(node: &Node, inputs: Vec<Output>, annotations: Attrs) -> Result<Arc<Node>> {
    let (name, origin) = (node.name.clone(), node.origin.clone());
    match &node.operation {
        Some(operation) => Node::apply(name, operation.clone(), inputs, annotations, origin),
        None => Ok(Node::variable(name, node.declared.clone(), annotations, origin)),
    }
}

/// The graph with each node's shapes and types. `unknown` stands for a shape that
/// inference did not find. If it found none, the graph gets no such notes at all.
pub(super) fn with_specs(inference: &Inference, unknown: &str) -> Result<Graph> {
    let topology = inference.graph().topology()?;
    let knows_any = (0..topology.nodes.len()).any(|node| inference.outputs(node).is_some());
    let mut nodes: Vec<Arc<Node>> = Vec::with_capacity(topology.nodes.len());
    let outputs = |edges: &[Edge], nodes: &[Arc<Node>]| {
        let output = |edge: &Edge| Output { node: nodes[edge.node].clone(), index: edge.index };
        edges.iter().map(output).collect()
    };
    for (position, node) in topology.nodes.iter().enumerate() {
        let mut notes = node.annotations.clone();
        notes.retain(|key, _| key != SHAPE && key != DTYPE);
        if let Some(specs) = inference.outputs(position) {
            let shapes = specs.iter().map(|spec| list(spec.shape.iter().map(usize::to_string)));
            notes.insert(SHAPE.to_owned(), list(shapes));
            let codes = specs.iter().map(|spec| (spec.dtype as u8).to_string());
            notes.insert(DTYPE.to_owned(), list(codes));
        } else if knows_any {
            let each = |text: &str| list((0..node.output_count()).map(|_| text.to_owned()));
            notes.insert(SHAPE.to_owned(), each(unknown));
            notes.insert(DTYPE.to_owned(), each("-1"));
        }
        nodes.push(remake(node, outputs(&topology.inputs[position], &nodes), notes)?);
    }
    Ok(Graph::new(outputs(&topology.heads, &nodes)))
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

/// The notes for a node whose outputs are these, taken from the notes on their own nodes.
pub(super) fn notes_for(outputs: &[Output]) -> Attrs {
    let shape = |output: &Output| {
        let mut rows = output.node.annotations.get(SHAPE)?.split('[').skip(2);
        Some(format!("[{}]", rows.nth(output.index)?.split(']').next()?))
    };
    let dtype = |output: &Output| {
        let codes = output.node.annotations.get(DTYPE)?.trim_matches(['[', ']']);
        codes.split(',').nth(output.index).map(str::to_owned)
    };
    let notes = [
        (SHAPE, outputs.iter().map(shape).collect::<Option<Vec<_>>>()),
        (DTYPE, outputs.iter().map(dtype).collect()),
    ];
    let known = notes.into_iter().filter_map(|(key, items)| Some((key, items?)));
    known.map(|(key, items)| (key.to_owned(), list(items.into_iter()))).collect()
}
