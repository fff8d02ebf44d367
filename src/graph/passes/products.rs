//! In an inference run, a product with weights packs them, and applies the bias, the residual addition
//! and the ReLU, clip or GELU that follow it, in that order.

use std::sync::Arc;

use smallvec::smallvec;

use super::flow::{Flow, Inputs, rewrite};
use super::terms::either;
use crate::base::Layout;
use crate::builtins::layers::leaky_relu::{Leaky, Negative};
use crate::builtins::planned::FusedProduct;
use crate::builtins::product::{Dense, Dot};
use crate::builtins::rearrange::Plan;
use crate::graph::program::{Mode, Program, Value};
use crate::operator::Op;

/// A product with fewer rows only reads its weights, and gains nothing from a second copy of them.
const LEAST_ROWS: usize = 4;
/// Fewer columns would leave vectors empty.
const LEAST_COLUMNS: usize = 16;

pub(super) fn fuse(program: &mut Program, mode: Mode) {
    if mode.packs() {
        rewrite(program, mode, pattern);
    }
}

/// The data, the weights and perhaps the bias, and where the right operand lies in the weights.
struct Layer {
    name: &'static str,
    inputs: Inputs,
    matrix: Layout,
}

fn pattern(flow: &Flow, y: Value) -> Option<(Op, Inputs)> {
    let step = flow.maker(y).filter(|_| flow.is_packable(y) && flow.rearranged(y).is_none())?;
    let gelu = step.op_as().is_some_and(|op: &Leaky| op.negative == Negative::Gaussian);
    let before = if gelu { flow.private(step.inputs[0])? } else { y };
    let (Layer { name, mut inputs, matrix }, ending) = flow.ending(before, |y| biased(flow, y))?;
    let (has_bias, adds, bounds) = (inputs.len() == 3, ending.addend.is_some(), ending.bounds);
    inputs.extend(ending.addend);
    let shape = flow.shape(y).clone();
    Some((Arc::new(FusedProduct { name, matrix, shape, has_bias, adds, bounds, gelu }), inputs))
}

/// Looks through the reshapes that nothing else needs the input of.
fn unshaped(flow: &Flow, mut value: Value) -> Value {
    while let Some((input, Plan::Reshape(_))) = flow.rearranged(value)
        && flow.private(input).is_some()
    {
        value = input;
    }
    value
}

fn biased(flow: &Flow, y: Value) -> Option<Layer> {
    let y = unshaped(flow, y);
    product(flow, y).or_else(|| {
        either(flow.sum(y)?, |x, bias| {
            let mut layer = product(flow, unshaped(flow, flow.private(x)?))?;
            let columns = layer.matrix.shape()[1];
            let lasts = [x, bias].map(|value| flow.shape(value).last().copied());
            let fits = lasts == [Some(columns); 2] && flow.shape(bias).count() == columns;
            layer.inputs.push(bias);
            (fits && layer.inputs.len() == 3).then_some(layer)
        })
    })
}

fn product(flow: &Flow, y: Value) -> Option<Layer> {
    let step = flow.maker(y)?;
    let (name, is_transposed) = match step.op_as::<Dot>() {
        Some(&Dot { name, batched: false, transposed: [false, right], .. }) => (name, right),
        _ => (step.op_as::<Dense>()?.name, true),
    };
    step.inputs.iter().all(|&value| flow.is_packable(value)).then_some(())?;
    let (weights, matrix) = flow.origin(step.inputs[1]);
    let matrix = matrix.permute(if is_transposed { &[1, 0] } else { &[0, 1] }).ok()?;
    let columns = matrix.shape()[1];
    let mut inputs: Inputs = smallvec![step.inputs[0], weights];
    inputs.extend_from_slice(&step.inputs[2..]);
    let pays = columns >= LEAST_COLUMNS && flow.shape(y).count() / columns >= LEAST_ROWS;
    (pays && flow.is_given(weights)).then_some(Layer { name, inputs, matrix })
}
