//! How values flow between steps, and replacing a step together with those that only serve it.

use std::collections::HashMap;

use smallvec::SmallVec;

use crate::base::{DType, Shape, Spec, Storage};
use crate::builtins::layers::batch_norm::BatchNorm;
use crate::graph::program::{Mode, Program, Step, Value};
use crate::operator::Op;

pub(super) type Inputs = SmallVec<[Value; 3]>;

/// What a program does with one value.
#[derive(Clone, Copy, Default)]
struct Use {
    /// The position of the step that computes it.
    maker: Option<usize>,
    /// How often it is an input or a result.
    reads: usize,
    is_head: bool,
    /// Whether the run may write it, as an auxiliary state.
    changes: bool,
}

pub(super) struct Flow<'a> {
    program: &'a mut Program,
    uses: Vec<Use>,
    /// The constants that are a single number.
    pub(super) numbers: HashMap<Value, f64>,
}

impl<'a> Flow<'a> {
    pub(super) fn new(program: &'a mut Program, mode: Mode) -> Flow<'a> {
        let mut uses = vec![Use::default(); program.specs.len()];
        for &head in &program.heads {
            uses[head] = Use { reads: uses[head].reads + 1, is_head: true, ..uses[head] };
        }
        for (position, step) in program.steps.iter().enumerate() {
            let arguments = step.op.signature().arguments.len();
            let is_frozen =
                step.op_as().is_some_and(|norm: &BatchNorm| norm.is_frozen(mode.is_train));
            for (index, &value) in step.inputs.iter().enumerate() {
                uses[value].reads += 1;
                uses[value].changes |= index >= arguments && !is_frozen;
            }
            step.outputs.iter().for_each(|&value| uses[value].maker = Some(position));
        }
        let numbers = (program.constants.iter())
            .filter(|(value, constant)| {
                uses[*value].reads > 0 && constant.spec().shape.count() == 1
            })
            .map(|(value, constant)| (*value, constant.floats()[0]))
            .collect();
        Flow { program, uses, numbers }
    }

    pub(super) fn steps(&self) -> &[Step] {
        &self.program.steps
    }

    pub(super) fn value_count(&self) -> usize {
        self.uses.len()
    }

    pub(super) fn spec(&self, value: Value) -> &Spec {
        self.program.spec(value)
    }

    pub(super) fn shape(&self, value: Value) -> &Shape {
        &self.spec(value).shape
    }

    /// Whether it is dense, holds `Float32` and is not empty, as the packed kernels need.
    pub(super) fn is_packable(&self, value: Value) -> bool {
        let Spec { dtype, shape, storage, .. } = self.spec(value);
        (*dtype, *storage) == (DType::F32, Storage::Dense)
            && !shape.is_unsized()
            && shape.count() > 0
    }

    pub(super) fn reads(&self, value: Value) -> usize {
        self.uses[value].reads
    }

    pub(super) fn is_head(&self, value: Value) -> bool {
        self.uses[value].is_head
    }

    pub(super) fn changes(&self, value: Value) -> bool {
        self.uses[value].changes
    }

    /// Whether the run starts with it.
    pub(super) fn is_given(&self, value: Value) -> bool {
        self.uses[value].maker.is_none()
    }

    /// The step that computes `value` and nothing else, if the value then stays as it is.
    pub(super) fn maker(&self, value: Value) -> Option<&Step> {
        let step = &self.program.steps[self.uses[value].maker?];
        (step.outputs.len() == 1 && step.question.is_none() && !self.changes(value)).then_some(step)
    }

    /// `value`, if it is read only once, so that its reader can do without it.
    pub(super) fn private(&self, value: Value) -> Option<Value> {
        (self.reads(value) == 1).then_some(value)
    }

    /// Whether `op` can compute `result` from `inputs`, which it reads later than their readers did.
    fn suits(&self, op: &Op, inputs: &[Value], result: Value) -> bool {
        let is_plain =
            |&value: &Value| !self.changes(value) && self.spec(value).storage == Storage::Dense;
        let mut specs = Vec::from_iter(inputs.iter().map(|&value| Some(self.spec(value).clone())));
        inputs.iter().all(is_plain)
            && op.infer(&mut specs).is_ok_and(|specs| specs[0] == *self.spec(result))
    }
}

/// Asks `pattern` about each value, the last first, for another operator and inputs to compute it
/// with. The steps whose results are then no longer read are dropped, so a pattern may only leave
/// out steps that it knows to have no effects.
pub(super) fn rewrite(
    program: &mut Program,
    mode: Mode,
    pattern: impl Fn(&Flow, Value) -> Option<(Op, Inputs)>,
) {
    let mut is_kept = vec![true; program.steps.len()];
    let mut flow = Flow::new(program, mode);
    for position in (0..is_kept.len()).rev() {
        let &[result] = &flow.program.steps[position].outputs[..] else { continue };
        let found =
            is_kept[position].then(|| flow.maker(result).and_then(|_| pattern(&flow, result)));
        let Some((op, inputs)) =
            found.flatten().filter(|(op, inputs)| flow.suits(op, inputs, result))
        else {
            continue;
        };
        inputs.iter().for_each(|&value| flow.uses[value].reads += 1);
        let step = &mut flow.program.steps[position];
        step.op = op;
        let mut unread = std::mem::replace(&mut step.inputs, inputs);
        while let Some(value) = unread.pop() {
            flow.uses[value].reads -= 1;
            if let Use { reads: 0, maker: Some(maker), .. } = flow.uses[value] {
                is_kept[maker] = false;
                unread.extend_from_slice(&flow.program.steps[maker].inputs);
            }
        }
    }
    let mut is_kept = is_kept.into_iter();
    program.steps.retain(|_| is_kept.next() == Some(true));
}
