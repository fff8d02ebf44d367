//! In an inference run, elementwise steps that only feed each other become one formula, whose values
//! in between never reach memory. Each is rounded as before.

use std::collections::HashMap;
use std::sync::Arc;

use super::flow::{Flow, Inputs, rewrite};
use crate::builtins::elementwise::Fused;
use crate::graph::program::{Mode, Program, Value};
use crate::kernels::expr::{self, Kind, Node, Scalar};
use crate::operator::Op;

/// The most steps in one formula. Each input of theirs stays in memory until the last.
const MOST_STEPS: usize = 12;

pub(super) fn fuse(program: &mut Program, mode: Mode) {
    if mode.is_untracked() {
        rewrite(program, mode, |flow, y| {
            let joined = joinable(flow, y);
            let (formula, inputs) = (joined.len() > 1).then(|| join(flow, &joined))??;
            Some((Arc::new(formula) as Op, inputs))
        });
    }
}

/// `y` and the values that can be computed inside its formula, each before those that it reads.
fn joinable(flow: &Flow, y: Value) -> Vec<Value> {
    let (mut joined, mut read) = (Vec::new(), vec![y]);
    while joined.len() < MOST_STEPS {
        // A value that is broadcast would be computed many times. An error must name its own node.
        let fits = |&value: &Value| {
            let is_private = read.iter().filter(|&&own| own == value).count() == flow.reads(value);
            let step = flow.maker(value).filter(|_| is_private || value == y)?;
            let (program, _) = flow.formula(step)?;
            (!program.can_fail() && flow.shape(value) == flow.shape(y)).then_some((value, step))
        };
        let Some((value, step)) = read.iter().find_map(fits) else { break };
        read.retain(|&own| own != value);
        read.extend_from_slice(&step.inputs);
        joined.push(value);
    }
    joined
}

/// The formula for the first of `values` with the others inside it, and its inputs.
pub(super) fn join(flow: &Flow, values: &[Value]) -> Option<(Fused, Inputs)> {
    let mut whole = expr::Program { inputs: Vec::new(), nodes: Vec::new() };
    let (mut inputs, mut scalars) = (Inputs::new(), Vec::<Scalar>::new());
    // The node that has each value.
    let mut nodes = HashMap::new();
    for &value in values.iter().rev() {
        let step = flow.maker(value)?;
        let ((program, own_scalars), mut moved) = (flow.formula(step)?, Vec::new());
        for node in &program.nodes {
            let next = whole.nodes.len();
            let (position, kind) = match node.kind {
                Kind::Input(index) => {
                    (*nodes.entry(step.inputs[index]).or_insert(next), Kind::Input(inputs.len()))
                }
                Kind::Scalar(index) => (next, Kind::Scalar(scalars.len() + index)),
                kind => (next, kind),
            };
            if position == next {
                if let Kind::Input(index) = node.kind {
                    inputs.push(step.inputs[index]);
                    whole.inputs.push(node.dtype);
                }
                let args = node.args.iter().map(|&arg| moved[arg]).collect();
                whole.nodes.push(Node { dtype: node.dtype, kind, args });
            }
            moved.push(position);
        }
        scalars.extend(own_scalars);
        nodes.insert(value, *moved.last()?);
    }
    Some((Fused::of(whole, &scalars), inputs))
}
