//! What the trials say of a graph's sizes.

use std::collections::BTreeSet;

use super::Dimension;
use super::nodes::Nodes;
use crate::base::{Error, Result, Shape, Spec};
use crate::graph::{Edge, Inference, Topology};
use crate::lowering::Lowered;
use crate::operator::Op;

/// A free dimension of one of the graph's inputs.
struct Free<'a> {
    edge: Edge,
    input: &'a str,
    axis: usize,
    name: &'a str,
}

pub(super) struct Trials<'a> {
    inferences: &'a [&'a Inference],
    free: Vec<Free<'a>>,
    failure: Option<String>,
    /// For each node, up to two of those that it follows and whose lengths the data decides.
    deciders: Vec<BTreeSet<usize>>,
}

/// The shape of one array in each trial.
pub(super) type Shapes = Vec<Shape>;

/// The length of `axis`, if it is the same in every trial.
pub(super) fn fixed(shapes: &Shapes, axis: usize) -> Option<usize> {
    Some(shapes[0][axis]).filter(|&len| shapes.iter().all(|shape| shape[axis] == len))
}

/// Whether an axis of one array is as long as an axis of another in every trial.
pub(super) fn agree(a: &Shapes, first: usize, b: &Shapes, second: usize) -> bool {
    a.iter().zip(b).all(|(a, b)| a.get(first).is_some() && a.get(first) == b.get(second))
}

pub(super) fn varies() -> Error {
    Error::argument("what it does depends on a length that is free; give the inputs fixed sizes")
}

impl<'a> Trials<'a> {
    pub(super) fn new(
        topology: &Topology,
        inferences: &'a [&'a Inference],
        inputs: impl Iterator<Item = (Edge, &'a str, &'a [Dimension])>,
        failure: Option<String>,
    ) -> Trials<'a> {
        let free = inputs.flat_map(|(edge, input, dims)| {
            let open = dims.iter().enumerate().filter(|(_, (len, _))| len.is_none());
            open.map(move |(axis, (_, name))| Free { edge, input, axis, name })
        });
        let mut deciders = Vec::<BTreeSet<usize>>::new();
        for (node, edges) in topology.inputs.iter().enumerate() {
            let own = inferences.iter().any(|trial| trial.assumed.contains(&node)).then_some(node);
            let all = edges.iter().flat_map(|edge| &deciders[edge.node]).copied().chain(own);
            deciders.push(BTreeSet::from_iter(all).into_iter().take(2).collect());
        }
        Trials { inferences, free: free.collect(), failure, deciders }
    }

    /// A trial has one length for all that the data decides. So a node after two of those must not
    /// have two lengths that vary, since they could be taken for each other.
    pub(super) fn check_distinct<'b>(
        &self,
        node: usize,
        inputs: impl Iterator<Item = &'b Shapes>,
    ) -> Result<()> {
        let varying = |x: &Shapes| (0..x[0].rank()).filter(|&at| fixed(x, at).is_none()).count();
        if self.deciders[node].len() > 1 && inputs.map(varying).sum::<usize>() > 1 {
            return Err(Error::argument("it combines several lengths that the data decides"));
        }
        Ok(())
    }

    /// Why the shape of a value is not known.
    pub(super) fn ignorance(&self) -> Error {
        let reason = self.failure.as_deref().unwrap_or("they follow a size that the data decides");
        Error::argument(format!("its sizes must be known to save it, but {reason}"))
    }

    pub(super) fn any_spec(&self, edge: Edge) -> Option<&Spec> {
        self.inferences.first()?.spec(edge)
    }

    /// The operator of a node, as inference has completed it.
    pub(super) fn op(&self, node: usize) -> Option<&Op> {
        self.inferences.first()?.op(node)
    }

    /// What a node lowers to in each trial, if it is a composite.
    pub(super) fn lowered(&self, node: usize) -> Option<Vec<&Lowered>> {
        self.inferences.iter().map(|inference| inference.lowered(node)).collect()
    }

    /// One trial cannot tell a free length from a fixed one.
    pub(super) fn shapes(&self, edge: Edge) -> Result<Shapes> {
        let shapes =
            self.inferences.iter().map(|inference| Some(inference.spec(edge)?.shape.clone()));
        let is_enough = |shapes: &Shapes| shapes.len() > usize::from(!self.free.is_empty());
        let shapes =
            shapes.collect::<Option<Shapes>>().filter(is_enough).ok_or_else(|| self.ignorance())?;
        if shapes.iter().all(|shape| shape.rank() == shapes[0].rank()) {
            Ok(shapes)
        } else {
            Err(varies())
        }
    }

    fn source(&self, shapes: &Shapes, axis: usize) -> Option<&Free<'a>> {
        self.free.iter().find(|free| {
            self.shapes(free.edge).is_ok_and(|own| agree(&own, free.axis, shapes, axis))
        })
    }

    /// One dimension of a value, as far as it is known.
    pub(super) fn dimension(&self, edge: Edge, axis: usize) -> Dimension {
        let Ok(shapes) = self.shapes(edge) else { return (None, String::new()) };
        let len = fixed(&shapes, axis).filter(|&len| len != Shape::UNKNOWN);
        (len, self.source(&shapes, axis).map_or("", |free| free.name).to_owned())
    }

    /// A vector with the length of `axis`, which is taken from one of the arrays `near` if it is free,
    /// or else is a multiple of a length of an input of the graph.
    pub(super) fn length(
        &self,
        nodes: &Nodes,
        shapes: &Shapes,
        axis: usize,
        near: &[(&str, &Shapes)],
    ) -> Option<String> {
        if let Some(len) = fixed(shapes, axis) {
            return Some(nodes.vector([len as i64]));
        }
        let same = |&(name, own): &(&'_ str, &Shapes)| {
            Some((name.to_owned(), (0..own[0].rank()).find(|&at| agree(own, at, shapes, axis))?))
        };
        let side = |(array, axis): (String, usize)| {
            nodes.op("Gather", &[&nodes.op("Shape", &[&array]), &nodes.vector([axis as i64])])
        };
        let multiple = |free: &Free| {
            let own = self.shapes(free.edge).ok()?;
            let factor = shapes[0][axis].checked_div(own[0][free.axis])?;
            let fits =
                own.iter().zip(shapes).all(|(own, shape)| own[free.axis] * factor == shape[axis]);
            let length = fits.then(|| side((free.input.to_owned(), free.axis)))?;
            Some(if factor == 1 {
                length
            } else {
                nodes.op("Mul", &[&length, &nodes.vector([factor as i64])])
            })
        };
        near.iter().find_map(same).map(side).or_else(|| self.free.iter().find_map(multiple))
    }
}
