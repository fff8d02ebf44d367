//! Inferring the outputs of one node, and saying where that failed.

use std::collections::BTreeMap;

use super::{Edge, Node, Topology};
use crate::base::{Error, Result, Spec, Storage};
use crate::operator::{Op, Specs};

pub(super) fn infer_op(op: &Op, inputs: &mut [Option<Spec>]) -> Result<Specs> {
    op.signature().check_arity(inputs.len())?;
    let mut specs = inputs.iter().flatten();
    if let Some(spec) = specs.find(|spec| spec.storage != Storage::Dense && !op.traits().sparse) {
        return Err(Error::argument(format!("takes dense arrays, not {spec}")));
    }
    op.infer(inputs)
}

/// Passes on the `outputs` inferred for `node`, if they are as many as it has and fit in memory.
pub(super) fn check(node: &Node, inputs: &[Option<Spec>], outputs: Specs) -> Result<Specs> {
    if (inputs.len(), outputs.len()) != (node.inputs.len(), node.output_count()) {
        return Err(Error::argument("its inputs or outputs have changed since the node was made"));
    }
    inputs.iter().flatten().try_for_each(|spec| spec.bytes().map(drop))?;
    outputs.iter().try_for_each(|y| Spec::new(y.dtype, y.shape.assuming(0)).bytes().map(drop))?;
    Ok(outputs)
}

/// A node and its inputs, as the place of an error.
pub(crate) fn describe(topology: &Topology, node: usize, inputs: &[Option<Spec>]) -> String {
    let input = |(&edge, spec): (&Edge, &Option<Spec>)| match spec {
        Some(spec) => format!("{} = {spec}", topology.output_name(edge)),
        None => format!("{} = ?", topology.output_name(edge)),
    };
    let mut files = BTreeMap::<&str, Vec<&str>>::new();
    for (edge, spec) in topology.inputs[node].iter().zip(inputs).take(8) {
        let Node { name, stored, .. } = &*topology.nodes[edge.node];
        if let Some((file, _)) = stored.get().filter(|(_, stored)| Some(stored) == spec.as_ref()) {
            files.entry(file).or_default().push(name);
        }
    }
    let note = |(file, names): (&str, Vec<&str>)| format!(" ({} as in {file})", names.join(", "));
    let notes: String = files.into_iter().map(note).collect();
    let inputs: Vec<String> = topology.inputs[node].iter().zip(inputs).take(8).map(input).collect();
    let separator = if inputs.is_empty() { "" } else { ", with " };
    format!("{}{separator}{}{notes}", topology.nodes[node], inputs.join(", "))
}
