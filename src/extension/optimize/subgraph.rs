//! Cutting a group of nodes out of a graph, with the names and the order that MXNet gives its
//! inputs and outputs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::annotate::{notes_for, remake};
use crate::base::Result;
use crate::graph::{Attrs, Edge, Graph, Node, Origin, Output, Topology};
use crate::mxnet::annotated;

/// One use of a value: input `slot` of a node, or with no node, head `slot` of the graph.
pub(super) type Use = (Option<usize>, usize);

/// A group of nodes as a graph of its own.
pub(super) struct Subgraph {
    pub(super) body: Graph,
    /// What feeds each of the body's variables, in their order.
    pub(super) inputs: Vec<(Use, Edge)>,
    /// Which head of the body each use outside the group takes.
    pub(super) exits: HashMap<Use, usize>,
}

/// The uses that cross into and out of a group.
#[derive(Clone, Default)]
pub(super) struct Border {
    entering: Vec<(Use, Edge)>,
    leaving: Vec<(Use, Edge)>,
}

/// Each group's border, in the order in which a depth-first walk from the heads comes back along
/// the edges.
pub(super) fn borders(topology: &Topology, groups: &[Vec<usize>]) -> Vec<Border> {
    let mut group_of = vec![None; topology.nodes.len()];
    for (group, members) in groups.iter().enumerate() {
        members.iter().for_each(|&member| group_of[member] = Some(group));
    }
    let uses = |user: Option<usize>| {
        let edges = user.map_or(&topology.heads, |node| &topology.inputs[node]);
        edges.iter().enumerate().rev().map(move |(slot, &edge)| ((user, slot), edge))
    };
    let mut borders = vec![Border::default(); groups.len()];
    let mut visited = vec![false; topology.nodes.len()];
    let mut stack: Vec<(Use, Edge)> = uses(None).collect();
    while let Some((place, edge)) = stack.pop() {
        if !std::mem::replace(&mut visited[edge.node], true) {
            stack.push((place, edge));
            stack.extend(uses(Some(edge.node)));
            continue;
        }
        let (from, to) = (group_of[edge.node], place.0.and_then(|user| group_of[user]));
        if let Some(group) = from.filter(|_| from != to) {
            borders[group].leaving.push((place, edge));
        }
        if let Some(group) = to.filter(|_| from != to) {
            borders[group].entering.push((place, edge));
        }
    }
    borders
}

pub(super) struct Cut {
    /// Whether a value crosses the border once, however often it is used.
    pub(super) merges_edges: bool,
    /// Whether each variable says if it is an auxiliary state.
    pub(super) notes_states: bool,
}

impl Cut {
    /// `source_name` gives the name that the value of a use has outside.
    pub(super) fn extract(
        &self,
        topology: &Topology,
        members: &[usize],
        border: &Border,
        source_name: &dyn Fn(Use, Edge) -> String,
    ) -> Result<Subgraph> {
        let mut states: HashSet<Edge> = HashSet::new();
        for &member in members {
            let operation = topology.nodes[member].operation.as_ref();
            let arguments = operation.map_or(0, |o| o.op.signature().arguments.len());
            states.extend(&topology.inputs[member][arguments..]);
        }
        let mut fed_by: HashMap<String, (Use, Edge)> = HashMap::new();
        let (mut latest, mut variables) = (HashMap::new(), HashMap::new());
        for &(place, edge) in &border.entering {
            // A state must be one variable, so that every use sees what was written to it.
            let is_state = states.contains(&edge);
            if !((self.merges_edges || is_state) && latest.contains_key(&edge)) {
                let stem = source_name(place, edge);
                let mut names = (0..).map(|number| format!("{stem}{number}"));
                let name = names.find(|name| !fed_by.contains_key(name)).unwrap_or_default();
                fed_by.insert(name.clone(), (place, edge));
                let notes = boundary_notes(topology, edge, self.notes_states.then_some(is_state));
                latest.insert(edge, annotated(name, notes, Origin::Named));
            }
            variables.insert(place, latest[&edge].clone());
        }

        let mut inner: HashMap<usize, Arc<Node>> = HashMap::new();
        for &member in members {
            let input = |(slot, edge): (usize, &Edge)| match inner.get(&edge.node) {
                Some(node) => Output { node: node.clone(), index: edge.index },
                None => Output { node: variables[&(Some(member), slot)].clone(), index: 0 },
            };
            let node = &topology.nodes[member];
            let inputs = topology.inputs[member].iter().enumerate().map(input).collect();
            inner.insert(member, remake(node, inputs, node.annotations.clone())?);
        }

        let (mut heads, mut exits, mut first) = (Vec::new(), HashMap::new(), HashMap::new());
        for &(place, edge) in &border.leaving {
            let merged = *first.entry(edge).or_insert(heads.len());
            let head = if self.merges_edges { merged } else { heads.len() };
            if head == heads.len() {
                heads.push(Output { node: inner[&edge.node].clone(), index: edge.index });
            }
            exits.insert(place, head);
        }
        let body = Graph::new(heads);
        let Topology { nodes, variables, .. } = body.topology()?;
        let inputs = variables.iter().map(|&variable| fed_by[&nodes[variable].name]).collect();
        Ok(Subgraph { body, inputs, exits })
    }
}

fn python(flag: bool) -> String {
    if flag { "True" } else { "False" }.to_owned()
}

/// What a library may ask of the variable that stands for `edge` inside a subgraph.
fn boundary_notes(topology: &Topology, edge: Edge, is_state: Option<bool>) -> Attrs {
    let source = &topology.nodes[edge.node];
    let mut notes = notes_for(&[Output { node: source.clone(), index: edge.index }]);
    notes.insert("isArg".to_owned(), python(source.operation.is_none()));
    if source.operation.is_none() {
        notes.insert("argName".to_owned(), source.name.clone());
    }
    notes.extend(is_state.map(|is_state| ("isAux".to_owned(), python(is_state))));
    notes
}
