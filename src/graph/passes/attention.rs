//! In an inference run, a softmax between two stacks of products becomes one operator. It takes in a
//! formula on either side of the softmax, the scaling of the queries and the keys, and the moves that
//! split the heads and join them again.

use std::sync::Arc;

use smallvec::smallvec;

use super::flow::{Flow, Inputs, rewrite};
use super::formulas::join;
use super::terms::{Term, either};
use crate::base::Layout;
use crate::builtins::planned::{Adjustment, Attention};
use crate::builtins::product::Dot;
use crate::builtins::rearrange::Plan;
use crate::builtins::softmax::Softmax;
use crate::graph::program::{Mode, Program, Value};
use crate::kernels::expr::Func;
use crate::operator::Op;

/// Fewer queries than this do not repay packing the keys and the values.
const LEAST_QUERIES: usize = 4;

pub(super) fn fuse(program: &mut Program, mode: Mode) {
    if mode.fuses() {
        rewrite(program, mode, pattern);
    }
}

fn pattern(flow: &Flow, y: Value) -> Option<(Op, Inputs)> {
    let (mixed, result) = joined(flow, y)?;
    let ([weights, values], [false, values_flipped]) = product(flow, mixed)? else { return None };
    let softmax = |value| {
        let (step, last) = (flow.maker(value)?, flow.shape(value).rank() as isize - 1);
        let op = step.op_as::<Softmax>()?;
        (!op.log && op.scale == 1.0 && [-1, last].contains(&op.axis)).then_some(step.inputs[0])
    };
    let (after, scores) = adjusted(flow, weights, softmax)?;
    let (before, ([queries, keys], [false, keys_flipped])) =
        adjusted(flow, scores, |value| product(flow, value))?
    else {
        return None;
    };

    let scores = flow.shape(scores).clone();
    let rank = Some(scores.rank()).filter(|rank| scores[rank - 2] >= LEAST_QUERIES)?;
    let (mut scale, mut factors) = (1.0, Vec::new());
    let [queries, keys] = [queries, keys].map(|value| {
        let Some((x, factor)) = scaled(flow, value) else { return value };
        scale *= factor.number().unwrap_or(1.0);
        factors.extend(factor.value());
        x
    });
    let operand = |value, flipped: bool| {
        let ((origin, layout), mut axes) = (flow.origin(value), Vec::from_iter(0..rank));
        axes[rank - 2..].rotate_left(flipped.into());
        Some((origin, layout.permute(&axes).ok()?))
    };
    let whole_queries = (queries, Layout::dense(flow.shape(queries).clone()));
    let has_no_gaps =
        |layout: &Layout| layout.strides()[rank - 1] == 1 || layout.shape()[rank - 1] == 1;
    let q = operand(queries, false).filter(|(_, layout)| has_no_gaps(layout));
    let (q, k, v) = (
        q.unwrap_or(whole_queries),
        operand(keys, keys_flipped)?,
        operand(values, values_flipped)?,
    );

    let mut inputs: Inputs = smallvec![q.0, k.0, v.0];
    inputs.extend_from_slice(&factors);
    let adjustments = [before, after].map(|adjustment| {
        let [value, own] = adjustment?;
        let (formula, arguments) = join(flow, &[value]).expect("`adjusted` found the formula");
        let position = |argument: Value| {
            inputs.extend((argument != own).then_some(argument));
            (argument != own).then(|| inputs.len() - 1)
        };
        Some(Adjustment { formula, arguments: arguments.into_iter().map(position).collect() })
    });
    let op = Attention {
        layouts: [q.1, k.1, v.1, result],
        shape: flow.shape(y).clone(),
        scores,
        scale,
        factors: 3..3 + factors.len(),
        adjustments,
        inputs: inputs.len(),
    };
    Some((Arc::new(op), inputs))
}

/// The value that `y` is, or that it permutes without moving the last axis, and where that lies in `y`.
fn joined(flow: &Flow, y: Value) -> Option<(Value, Layout)> {
    let dense = flow.is_packable(y).then(|| Layout::dense(flow.shape(y).clone()))?;
    let Some((x, Plan::Permute(axes))) = flow.rearranged(y) else { return Some((y, dense)) };
    let mut inverse = vec![0; axes.len()];
    axes.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    (axes.last()? + 1 == axes.len()).then_some((flow.private(x)?, dense.permute(&inverse).ok()?))
}

/// The factors of a stack of products, and which of them are transposed.
fn product(flow: &Flow, value: Value) -> Option<([Value; 2], [bool; 2])> {
    let step = flow.maker(value)?;
    let op = step.op_as::<Dot>().filter(|op| op.batched)?;
    let factors = [step.inputs[0], step.inputs[1]];
    let fits = |x| flow.is_packable(x) && flow.shape(x).rank() == flow.shape(value).rank();
    factors.into_iter().all(fits).then_some((factors, op.transposed))
}

/// What `find` gives for `value`, or for an input of the formula that computes it. In that case this
/// also gives `value` and that input. Nothing else reads either.
fn adjusted<T>(
    flow: &Flow,
    value: Value,
    find: impl Fn(Value) -> Option<T>,
) -> Option<(Option<[Value; 2]>, T)> {
    let step = flow.maker(flow.private(value)?)?;
    let Some((program, _)) = flow.formula(step) else { return Some((None, find(value)?)) };
    step.inputs.iter().filter(|_| !program.can_fail()).find_map(|&x| {
        let found = find(flow.private(x)?).filter(|_| flow.spec(x) == flow.spec(value))?;
        Some((Some([value, x]), found))
    })
}

/// The array and the single number of which `value` is the product.
fn scaled(flow: &Flow, value: Value) -> Option<(Value, Term)> {
    let term = Term::Value(flow.private(value)?);
    let factors = flow.call(term, Func::Mul).or_else(|| {
        let [x, divisor] = flow.call(term, Func::Div)?;
        Some([x, Term::Number(divisor.number()?.recip())])
    })?;
    either(factors, |x: Term, factor: Term| {
        let is_single = factor.value().is_some_and(|factor| flow.shape(factor).count() == 1);
        let x = x.value().filter(|&x| flow.spec(x) == flow.spec(value))?;
        (is_single || factor.number().is_some()).then_some((x, factor))
    })
}
