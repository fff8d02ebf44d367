//! Cutting a run where a node needs a size that the data decides.
//!
//! The nodes before that one are planned and queued. The run then waits for the size, and plans the
//! rest in the same way. Most runs are a single segment.
//!
//! A *dynamic* node, whose calls depend on the elements of its inputs, cuts a run too. It belongs to
//! no plan, and is called between two segments.

use std::collections::HashMap;
use std::ops::Range;

use super::{Constant, Edge, Inference, Topology};

/// The nodes that one plan computes.
pub(super) struct Segment {
    /// Their positions. Every segment also has the constants.
    pub(super) nodes: Range<usize>,
    /// The nodes so far whose outputs later segments need, in order.
    pub(super) carried: Vec<usize>,
    /// Those of the outputs whose sizes they need.
    pub(super) awaited: Vec<Edge>,
    /// Those of the outputs that are constants.
    pub(super) folded: HashMap<Edge, Constant>,
    /// The dynamic node that follows it, if one does.
    pub(super) dynamic: Option<usize>,
}

/// Whether the node at `position` is a call, and so neither a variable nor a constant.
pub(super) fn is_call(topology: &Topology, position: usize) -> bool {
    topology.nodes[position].operation.as_ref().is_some_and(|o| o.constant().is_none())
}

impl Segment {
    /// The segment from `start` on, which is as long as `inference` allows.
    pub(super) fn new(topology: &Topology, inference: &Inference, start: usize) -> Segment {
        let (live, count) = (&inference.live, topology.nodes.len());
        let is_unknown = |&node: &usize| live[node] && inference.outputs(node).is_none();
        let end = (start..count).find(is_unknown).unwrap_or(count);
        let later = (end..count).filter(|&node| live[node]);
        let read: Vec<Edge> = later.flat_map(|node| &topology.inputs[node]).copied().collect();
        let is_awaited = |edge: &Edge| edge.node < end && inference.is_unsized(*edge);
        let mut awaited: Vec<Edge> = read.iter().copied().filter(is_awaited).collect();
        // A result that is listed twice is copied.
        let heads = &topology.heads;
        let repeated = |(i, head): (usize, &Edge)| {
            (is_awaited(head) && heads[..i].contains(head)).then_some(*head)
        };
        awaited.extend(heads.iter().enumerate().filter_map(repeated));
        let mut carried = Vec::new();
        let dynamic = Some(end).filter(|end| inference.lowerings.dynamic.contains(end));
        if !awaited.is_empty() || dynamic.is_some() {
            let needed = read.iter().chain(heads).map(|edge| edge.node);
            carried
                .extend(needed.filter(|&node| node < end && live[node] && is_call(topology, node)));
            carried.sort_unstable();
            carried.dedup();
        }
        let folded = inference.lowerings.folded.iter();
        let folded = folded.filter(|(edge, _)| carried.binary_search(&edge.node).is_ok());
        let folded = folded.map(|(&edge, constant)| (edge, constant.clone())).collect();
        Segment { nodes: start..end, carried, awaited, folded, dynamic }
    }

    pub(super) fn is_last(&self) -> bool {
        self.awaited.is_empty() && self.dynamic.is_none()
    }

    /// Where the next segment starts.
    pub(super) fn next_start(&self) -> usize {
        self.nodes.end + usize::from(self.dynamic.is_some())
    }

    /// The outputs of the carried nodes, in order.
    pub(super) fn carried_outputs(&self, topology: &Topology) -> impl Iterator<Item = Edge> {
        let outputs = |&node: &usize| {
            (0..topology.nodes[node].output_count()).map(move |index| Edge { node, index })
        };
        self.carried.iter().flat_map(outputs)
    }
}
