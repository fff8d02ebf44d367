//! Inferring a composite node, which is done by lowering it.

use std::collections::{HashMap, HashSet};

use super::{Constant, Edge, Topology};
use crate::base::{Result, Spec};
use crate::lowering::{Composite, Known, Lowered};
use crate::operator::Specs;

/// What inference has found out about the composite nodes.
#[derive(Default)]
pub(super) struct Lowerings {
    pub(super) done: HashMap<usize, Lowered>,
    /// The nodes that cannot be lowered before a run has computed their inputs.
    pub(super) dynamic: HashSet<usize>,
    /// The outputs whose elements the shapes decide.
    pub(super) folded: HashMap<Edge, Constant>,
}

/// The elements of a value, if it is a constant's or among those that are `folded`.
pub(super) fn elements(
    topology: &Topology,
    folded: &HashMap<Edge, Constant>,
    edge: Edge,
) -> Option<Constant> {
    let own =
        topology.nodes[edge.node].operation.as_ref().and_then(|operation| operation.constant());
    own.or_else(|| folded.get(&edge)).cloned()
}

impl Lowerings {
    /// The outputs of `node` for these inputs, unless it is dynamic.
    pub(super) fn lower(
        &mut self,
        topology: &Topology,
        node: usize,
        op: &Composite,
        inputs: Vec<Spec>,
    ) -> Result<Option<Specs>> {
        let known =
            |(spec, &edge)| Known { spec, constant: elements(topology, &self.folded, edge) };
        let Some(lowered) =
            op.lower(inputs.into_iter().zip(&topology.inputs[node]).map(known).collect())?
        else {
            self.dynamic.insert(node);
            return Ok(None);
        };
        let mut specs = Specs::new();
        for (index, &output) in lowered.outputs.iter().enumerate() {
            let Known { spec, constant } = lowered.values[output].clone();
            self.folded.extend(constant.map(|constant| (Edge { node, index }, constant)));
            specs.push(spec);
        }
        self.done.insert(node, lowered);
        Ok(Some(specs))
    }
}
