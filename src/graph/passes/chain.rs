//! Replacing a chain of steps by one. In a chain, each step alone reads the result of the one
//! before, so those results need never be made.

use smallvec::{SmallVec, smallvec};

use crate::base::Spec;
use crate::builtins::layers::batch_norm::BatchNorm;
use crate::graph::program::{Mode, Program, Step};
use crate::operator::Op;

/// What a program does with each of its values.
struct Uses {
    /// The position of the step that reads it, if that is its only use.
    only_reader: Vec<Option<usize>>,
    /// Whether the run may write it, as an auxiliary state.
    changes: Vec<bool>,
}

impl Uses {
    fn new(program: &Program, mode: Mode) -> Uses {
        let count = program.specs.len();
        let mut uses = Uses { only_reader: vec![None; count], changes: vec![false; count] };
        let mut is_used = vec![false; count];
        program.heads.iter().for_each(|&head| is_used[head] = true);
        for (position, step) in program.steps.iter().enumerate() {
            let arguments = step.op.signature().arguments.len();
            let is_frozen =
                step.op_as().is_some_and(|norm: &BatchNorm| norm.is_frozen(mode.is_train));
            for (index, &value) in step.inputs.iter().enumerate() {
                let is_first = !std::mem::replace(&mut is_used[value], true);
                uses.only_reader[value] = is_first.then_some(position);
                uses.changes[value] |= index >= arguments && !is_frozen;
            }
        }
        uses
    }

    /// A chain's replacement stands where its last step did, so it reads its inputs later.
    fn is_movable(&self, step: &Step) -> bool {
        step.question.is_none() && !step.inputs.iter().any(|&value| self.changes[value])
    }
}

/// The steps that a pattern has matched so far.
pub(super) struct Chain<'a> {
    /// `None` for those that earlier chains took.
    steps: &'a [Option<Step>],
    pub(super) specs: &'a [Option<Spec>],
    uses: &'a Uses,
    positions: SmallVec<[usize; 4]>,
    pub(super) last: &'a Step,
}

impl<'a> Chain<'a> {
    /// Adds the next step, if there is one and `matches` finds something in it.
    pub(super) fn follow<T>(&mut self, matches: impl FnOnce(&'a Step) -> Option<T>) -> Option<T> {
        let &[result] = &self.last.outputs[..] else { return None };
        let position = self.uses.only_reader[result]?;
        let next = self.steps[position].as_ref().filter(|step| self.uses.is_movable(step))?;
        let found = matches(next)?;
        self.positions.push(position);
        self.last = next;
        Some(found)
    }
}

/// Starts a chain at each step, and replaces it by the operator that `pattern` gives, unless that
/// matched a single step. The operator gets the inputs of the steps in order, less the results that
/// they pass on, and gives the outputs of the last.
pub(super) fn replace_chains(
    program: &mut Program,
    mode: Mode,
    pattern: impl Fn(&mut Chain) -> Option<Op>,
) {
    let (uses, specs) = (&Uses::new(program, mode), &program.specs);
    let mut steps: Vec<Option<Step>> = program.steps.drain(..).map(Some).collect();
    for start in 0..steps.len() {
        let Some(last) = steps[start].as_ref().filter(|step| uses.is_movable(step)) else {
            continue;
        };
        let mut chain = Chain { steps: &steps, specs, uses, positions: smallvec![start], last };
        let (op, positions) = (pattern(&mut chain), chain.positions);
        let (Some(op), &[_, .., end]) = (op, &positions[..]) else { continue };
        let joined = positions.iter().filter_map(|&position| steps[position].take()).reduce(join);
        steps[end] = joined.map(|step| Step { op, ..step });
    }
    program.steps = steps.into_iter().flatten().collect();
}

fn join(mut step: Step, next: Step) -> Step {
    step.inputs.extend(next.inputs.into_iter().filter(|value| !step.outputs.contains(value)));
    Step { outputs: next.outputs, ..step }
}
