//! `_foreach`, which runs a subgraph on each slice along the first axis. The loop is unrolled.

use std::sync::Arc;

use super::attrs::AttrReader;
use super::nodes::Registered;
use crate::base::{Error, Result};
use crate::graph::{Attrs, Graph, Operation};
use crate::lowering::{Composite, Lowering, Recipe, Value};

pub(super) const NAME: &str = "_foreach";

/// Its inputs are the sequences, the first states, and whatever else the body reads.
struct Foreach {
    /// Its outputs are those to collect, and then the next states.
    body: Graph,
    /// Which of the body's variables each input is.
    places: Vec<usize>,
    sequences: usize,
    states: usize,
}

pub(super) fn operation(attrs: Attrs, subgraphs: &[Graph]) -> Result<Operation> {
    let [body] = subgraphs else { return Err(Error::argument("it must have one subgraph")) };
    let topology = body.topology()?;
    for node in &topology.nodes {
        let operation = node.operation.as_ref();
        if operation.is_some_and(|o| o.deferred().is_some()) {
            return Err(Error::argument("a Julia operator cannot run inside a loop").at(node));
        } else if operation.is_some_and(|o| o.open.as_ref().is_some_and(|open| open.dims.is_some()))
        {
            return Err(Error::argument("a shape cannot be left open inside a loop").at(node));
        }
    }
    let (inputs, outputs) = (topology.variables.len(), topology.heads.len());
    let recipe = AttrReader::read_all(&attrs, |attrs| {
        attrs.ignore(&["num_args", "num_outputs"]);
        let [sequences, states, others] = ["in_data_locs", "in_state_locs", "remain_locs"]
            .map(|key| attrs.required::<Vec<usize>>(key));
        let (sequences, states) = (sequences?, states?);
        let places = [&sequences[..], &states, &others?].concat();
        let mut sorted = places.clone();
        sorted.sort_unstable();
        let collected = outputs.checked_sub(states.len());
        if sequences.is_empty()
            || !sorted.into_iter().eq(0..inputs)
            || collected != Some(attrs.required("num_out_data")?)
        {
            return Err(Error::argument(format!(
                "its attributes do not fit a subgraph of {inputs} inputs and {outputs} outputs"
            )));
        }
        Ok(Foreach { body: body.clone(), places, sequences: sequences.len(), states: states.len() })
    })?;
    let op =
        Arc::new(Composite { name: NAME.to_owned(), inputs, outputs, recipe: Arc::new(recipe) });
    Ok(Operation { front_end: Some(Arc::new(Registered)), ..Operation::new(op, NAME, attrs) })
}

impl Foreach {
    /// The body's outputs for `inputs`, which are in the order of the loop's own.
    fn turn<'a>(&'a self, to: &'a Lowering, inputs: &[Value<'a>]) -> Result<Vec<Value<'a>>> {
        let topology = self.body.topology()?;
        let mut values = vec![Vec::new(); topology.nodes.len()];
        self.places
            .iter()
            .zip(inputs)
            .for_each(|(&place, &x)| values[topology.variables[place]].push(x));
        for (position, node) in topology.nodes.iter().enumerate() {
            let Some(operation) = &node.operation else { continue };
            let inputs = Vec::from_iter(
                topology.inputs[position].iter().map(|edge| values[edge.node][edge.index]),
            );
            let outputs = match operation.composite() {
                Some(composite) => composite.recipe.lower(to, &inputs),
                None => to.call_op(operation.op.clone(), &inputs),
            };
            values[position] = outputs.map_err(|error| error.at(node))?;
        }
        Ok(topology.heads.iter().map(|head| values[head.node][head.index]).collect())
    }
}

impl Recipe for Foreach {
    fn lower<'a>(&'a self, to: &'a Lowering, inputs: &[Value<'a>]) -> Result<Vec<Value<'a>>> {
        let slices = inputs[..self.sequences]
            .iter()
            .map(|x| x.unstack(x.axis(0)?))
            .collect::<Result<Vec<_>>>()?;
        let steps = slices[0].len();
        if steps == 0 || slices.iter().any(|other| other.len() != steps) {
            return Err(Error::shape("its sequences must have one length, which is not zero"));
        }
        let (mut now, mut turns) = (inputs.to_vec(), Vec::new());
        let states = self.sequences..self.sequences + self.states;
        for step in 0..steps {
            for (x, all) in now.iter_mut().zip(&slices) {
                // MXNet has no array without dimensions.
                *x = if all[step].rank() == 0 { all[step].flatten()? } else { all[step] };
            }
            let mut outputs = self.turn(to, &now)?;
            let next = outputs.split_off(outputs.len() - self.states);
            now[states.clone()].copy_from_slice(&next);
            turns.push(outputs);
        }
        let joined = (0..turns[0].len())
            .map(|kind| Value::stack(&Vec::from_iter(turns.iter().map(|turn| turn[kind])), 0));
        joined.chain(now[states].iter().copied().map(Ok)).collect()
    }
}
