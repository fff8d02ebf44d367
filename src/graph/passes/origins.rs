//! Where the elements of a rearranged value lie in the value that it was made from.

use super::flow::Flow;
use crate::base::Layout;
use crate::builtins::rearrange::{Plan, Rearrange};
use crate::graph::program::Value;

/// The most steps that `Flow::origin` looks through.
const MOST_STEPS: usize = 16;

impl Flow<'_> {
    /// The input and the plan of the step that computes `value`, if that only moves elements.
    pub(super) fn rearranged(&self, value: Value) -> Option<(Value, Plan)> {
        let step = self.maker(value)?;
        let (op, &[input]) = (step.op_as::<Rearrange>()?, &step.inputs[..]) else { return None };
        Some((input, (op.planner)(self.shape(input), self.shape(input)).ok()?))
    }

    /// The earliest value that has the elements of `value`, which is not empty, and their layout in it.
    /// No stride is negative.
    pub(super) fn origin(&self, value: Value) -> (Value, Layout) {
        let (mut first, mut moves) = (value, Vec::new());
        while let Some((input, plan)) = self.rearranged(first).filter(|_| moves.len() < MOST_STEPS)
        {
            moves.push((std::mem::replace(&mut first, input), plan));
        }
        let whole = |value| (value, Layout::dense(self.shape(value).clone()));
        moves.into_iter().rfold(whole(first), |(origin, layout), (result, plan)| {
            follow(&layout, plan).map_or_else(|| whole(result), |layout| (origin, layout))
        })
    }
}

/// The layout of what `plan` makes of the elements at `layout`, if strides can express it.
fn follow(layout: &Layout, plan: Plan) -> Option<Layout> {
    match plan {
        Plan::Reshape(shape) => layout.reshape(shape).ok()?,
        Plan::Permute(axes) => layout.permute(&axes).ok(),
        Plan::Repeat { from, to, result } => {
            layout.reshape(from).ok()??.broadcast_to(&to).ok()?.reshape(result).ok()?
        }
        Plan::Select(part) if part.shape().rank() == layout.shape().rank() => {
            let dense = Layout::dense(layout.shape().clone());
            let (mut layout, mut offset) = (layout.clone(), part.offset());
            for (axis, &unit) in dense.strides().iter().enumerate() {
                let len = part.shape()[axis];
                let stride = if len > 1 { part.strides()[axis] } else { unit };
                let step = (stride > 0 && stride % unit == 0).then(|| stride / unit)?;
                layout = layout.slice(axis, offset / unit as usize, len, step).ok()?;
                offset %= unit as usize;
            }
            Some(layout)
        }
        Plan::Select(_) => None,
    }
}
