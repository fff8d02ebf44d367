//! Cutting a run where a node needs a size that the data decides.
//!
//! The nodes before that one are planned and queued. The run then waits for the size, and plans the
//! rest in the same way. Most runs are a single segment.

use std::ops::Range;

use super::{Edge, Inference, Topology};

/// The nodes that one plan computes.
pub(super) struct Segment {
    /// Their positions. Every segment also has the constants.
    pub(super) nodes: Range<usize>,
    /// The nodes so far whose outputs later segments need, in order.
    pub(super) carried: Vec<usize>,
    /// Those of the outputs whose sizes they need.
    pub(super) awaited: Vec<Edge>,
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
        if !awaited.is_empty() {
            let needed = read.iter().chain(heads).map(|edge| edge.node);
            carried
                .extend(needed.filter(|&node| node < end && live[node] && is_call(topology, node)));
            carried.sort_unstable();
            carried.dedup();
        }
        Segment { nodes: start..end, carried, awaited }
    }

    pub(super) fn is_last(&self) -> bool {
        self.awaited.is_empty()
    }
}
