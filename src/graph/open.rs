//! Shapes that a graph leaves open, as the first state of an unrolled RNN does its batch.
//!
//! Operators infer only forwards. So the lengths that the graph already has are tried in the open
//! places, and followed through the readers until one alone fits. It is taken only if other lengths
//! near it fail, which means that the graph forces it.

use std::collections::{BTreeSet, HashMap};

use smallvec::smallvec;

use super::infer_node::{describe, infer_op};
use super::{Declared, Edge, Node, Topology};
use crate::base::{DType, Error, Result, Shape, Spec};
use crate::operator::Specs;

/// A node without inputs whose shape is not fully given.
pub(super) struct Open {
    pub(super) node: usize,
    dtype: DType,
    /// `None` if its rank is open too.
    dims: Option<Vec<Option<usize>>>,
}

impl Open {
    /// An operator that its front end marked as open.
    pub(super) fn operator(position: usize, node: &Node) -> Option<Open> {
        let Declared { dtype, dims, .. } = node.operation.as_ref()?.open.clone()?;
        Some(Open { node: position, dtype: dtype?, dims })
    }

    /// A variable, if it declares a shape with an open length.
    pub(super) fn variable(position: usize, node: &Node, dtype: DType) -> Option<Open> {
        let dims = node.declared.dims.clone().filter(|dims| dims.contains(&None))?;
        Some(Open { node: position, dtype, dims: Some(dims) })
    }

    pub(super) fn has_rank(&self) -> bool {
        self.dims.is_some()
    }

    fn is_open(&self, axis: usize) -> bool {
        self.dims.as_ref().is_none_or(|dims| dims[axis].is_none())
    }

    /// Its shape with the open lengths from the same axes of `like`, or else all `like`'s only one.
    fn filled(&self, like: &[usize]) -> Option<Shape> {
        let Some(dims) = &self.dims else { return Some(like.into()) };
        let lengths = dims.iter().zip(like.iter().cycle()).map(|(dim, &n)| dim.unwrap_or(n));
        (like.len() == 1 || like.len() == dims.len()).then(|| lengths.collect())
    }
}

/// A shape for each of some open nodes.
type Guess = Vec<Shape>;

/// Tries shapes for open nodes, and leaves the inference as it is.
pub(super) struct Search<'a> {
    topology: &'a Topology,
    /// The outputs of each node, where they are known.
    known: &'a [Option<Specs>],
    /// The nodes that count.
    live: &'a [bool],
    /// The known shapes, and each of their lengths alone.
    models: BTreeSet<&'a [usize]>,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        topology: &'a Topology,
        known: &'a [Option<Specs>],
        live: &'a [bool],
    ) -> Search<'a> {
        let specs = known.iter().flatten().flatten();
        let specs = specs.filter(|spec| !spec.shape.is_unsized());
        let models = specs.flat_map(|spec| spec.shape.chunks(1).chain([&spec.shape[..]]));
        Search { topology, known, live, models: models.collect() }
    }

    /// The specs that the graph forces on `open`, if it does so far. It is an error if none fits.
    pub(super) fn forced(&self, open: &[&Open]) -> Result<Option<Vec<Spec>>> {
        let guess = |like: &&[usize]| open.iter().map(|open| open.filled(like)).collect();
        let mut guesses: Vec<Guess> = Vec::new();
        for guess in self.models.iter().filter_map(guess) {
            if !guesses.contains(&guess) {
                guesses.push(guess);
            }
        }
        let Ok([guess]) = <[Guess; 1]>::try_from(self.survivors(open, guesses, 1)?) else {
            return Ok(None);
        };
        let is_forced = self.survivors(open, rivals(open, &guess), 0).is_err();
        let specs = open.iter().zip(guess).map(|(open, shape)| Spec::new(open.dtype, shape));
        Ok(is_forced.then(|| specs.collect()))
    }

    /// Follows `guesses` through the graph until only `enough` still fit, and returns those. If none
    /// does, the error is that of one that lasted longest.
    fn survivors(&self, open: &[&Open], guesses: Vec<Guess>, enough: usize) -> Result<Vec<Guess>> {
        let start = |guess: Guess| {
            let specs = |(open, shape): (&&Open, &Shape)| {
                (open.node, smallvec![Spec::new(open.dtype, shape.clone())])
            };
            (open.iter().zip(&guess).map(specs).collect(), guess)
        };
        let mut trials: Vec<(HashMap<usize, Specs>, Guess)> =
            guesses.into_iter().map(start).collect();
        let first = open.iter().map(|open| open.node).min().unwrap_or(0);
        for node in first..self.topology.nodes.len() {
            if trials.len() <= enough {
                break;
            }
            let mut errors = Vec::new();
            trials.retain_mut(|(specs, _)| {
                self.step(node, specs).map_err(|e| errors.push(e)).is_ok()
            });
            if trials.is_empty() {
                // A guess that failed on its element type had the right shape.
                let best = errors.iter().position(|error| !matches!(error, Error::Shape(_)));
                return Err(errors.swap_remove(best.unwrap_or(0)));
            }
        }
        Ok(trials.into_iter().map(|(_, guess)| guess).collect())
    }

    /// Adds the outputs of `node` to `guessed`, if it reads any of those and can tell.
    fn step(&self, node: usize, guessed: &mut HashMap<usize, Specs>) -> Result<()> {
        let edges = &self.topology.inputs[node];
        let Some(operation) = &self.topology.nodes[node].operation else { return Ok(()) };
        // A user's code is not shown shapes that the graph never has.
        let is_ours = operation.deferred().is_none() && operation.front_end.is_some();
        if !self.live[node]
            || !edges.iter().any(|edge| guessed.contains_key(&edge.node))
            || !is_ours
        {
            return Ok(());
        }
        let input = |edge: &Edge| {
            let specs = guessed.get(&edge.node).or(self.known[edge.node].as_ref())?;
            Some(specs[edge.index].clone())
        };
        let inputs: Vec<_> = edges.iter().map(input).collect();
        if inputs.iter().flatten().any(|spec| spec.shape.is_unsized()) {
            return Ok(());
        }
        let fits = inputs.iter().flatten().try_for_each(|spec| spec.bytes().map(drop));
        match fits.and_then(|()| infer_op(&operation.op, &mut inputs.clone())) {
            Ok(outputs) => drop(guessed.insert(node, outputs)),
            Err(error) if matches!(error, Error::Shape(_)) || !inputs.contains(&None) => {
                return Err(error.at(describe(self.topology, node, &inputs)));
            }
            Err(_) => {}
        }
        Ok(())
    }
}

/// The guesses that would fit too if `guess` only happened to: an open length of 1, which broadcasts,
/// and a doubled one, which meets the same bounds and divisors.
fn rivals(open: &[&Open], guess: &Guess) -> Vec<Guess> {
    let (mut rivals, mut doubled) = (Vec::new(), guess.clone());
    for (index, shape) in guess.iter().enumerate() {
        for axis in (0..shape.rank()).filter(|&axis| open[index].is_open(axis)) {
            doubled[index][axis] = shape[axis].saturating_mul(2);
            for length in [1, doubled[index][axis]] {
                let mut rival = guess.clone();
                rival[index][axis] = length;
                rivals.push(rival);
            }
        }
    }
    rivals.push(doubled);
    rivals.retain(|rival| rival != guess);
    rivals
}
