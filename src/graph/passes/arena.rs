//! In an inference run, neighbouring kernels that all lead to one value become a sequence: one task,
//! whose other values share an arena.
//!
//! Every step of a sequence feeds its result, so that result fails just when it would have before. The
//! steps themselves stay in the program, for runs that must show each call.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::base::{Device, Layout, Spec, Storage};
use crate::builtins::planned::{Operand, Part, Place, Sequence, View};
use crate::graph::program::{Mode, Program, Step, Value};
use crate::lowering::Composite;
use crate::operator::{ALWAYS_EAGER, Traits, is_plain_kernel};
use crate::storage::ALIGN;

pub(super) fn lay_out(program: &mut Program, mode: Mode) {
    if !mode.packs() {
        return;
    }
    let mut last_reads = vec![None; program.specs.len()];
    for (position, step) in program.steps.iter().enumerate() {
        step.inputs.iter().for_each(|&value| last_reads[value] = Some(position));
    }
    program.heads.iter().for_each(|&head| last_reads[head] = None);
    let mut end = program.steps.len();
    while let Some(last) = end.checked_sub(1) {
        let stays_inside = |step: &&Step| {
            is_plain(program, step) && last_reads[step.outputs[0]].is_some_and(|at| at <= last)
        };
        let can_end = is_plain(program, &program.steps[last]) && !is_view(&program.steps[last]);
        let earlier = program.steps[..last].iter().rev().take_while(stays_inside);
        let start = last - if can_end { earlier.count() } else { 0 };
        if start < last {
            let step = join(program, &program.steps[start..end]);
            program.sequences.push((start..end, step));
        }
        end = start;
    }
    program.sequences.reverse();
}

fn is_view(step: &Step) -> bool {
    step.op_as::<View>().is_some()
}

fn is_plain(program: &Program, step: &Step) -> bool {
    let &[output] = &step.outputs[..] else { return false };
    // A very large value keeps a call of its own, which reports a lack of memory at once.
    let fits = |&value: &Value| {
        program.specs[value].as_ref().is_some_and(|spec| {
            spec.storage == Storage::Dense
                && spec.bytes().is_ok_and(|bytes| bytes < ALWAYS_EAGER)
                && !step.op.traits().widens(spec.dtype, Device::Cpu)
        })
    };
    step.question.is_none()
        && step.op_as::<Composite>().is_none()
        && step.inputs.iter().chain([&output]).all(fits)
        && (is_view(step) || is_plain_kernel(&*step.op, program.spec(output).dtype))
}

/// The parts of an arena that are in use, in the order of their addresses, each with how many values
/// share it.
#[derive(Default)]
struct Arena {
    taken: Vec<(Range<usize>, usize)>,
    bytes: usize,
}

impl Arena {
    /// Takes the first gap that is large enough.
    fn take(&mut self, bytes: usize) -> Place {
        let (bytes, mut start, mut index) = (bytes.max(1).next_multiple_of(ALIGN), 0, 0);
        while let Some((next, _)) =
            self.taken.get(index).filter(|(next, _)| next.start < start + bytes)
        {
            (start, index) = (next.end, index + 1);
        }
        self.taken.insert(index, (start..start + bytes, 1));
        self.bytes = self.bytes.max(start + bytes);
        Place::Arena(start)
    }

    /// Counts one value more or fewer at `place`.
    fn count(&mut self, place: Place, change: isize) {
        let Place::Arena(start) = place else { return };
        let index = self.taken.partition_point(|(part, _)| part.start < start);
        self.taken[index].1 = self.taken[index].1.strict_add_signed(change);
        if self.taken[index].1 == 0 {
            self.taken.remove(index);
        }
    }
}

/// One step that does the work of `steps`.
fn join(program: &Program, steps: &[Step]) -> Step {
    let last = &steps[steps.len() - 1];
    let (mut arena, mut places) = (Arena::default(), HashMap::<Value, Place>::new());
    let (mut inputs, mut parts) = (Vec::new(), Vec::new());
    for step in steps {
        for &value in &step.inputs {
            places.entry(value).or_insert_with(|| {
                inputs.push(value);
                Place::Input(inputs.len() - 1)
            });
        }
        let output = step.outputs[0];
        let place = if is_view(step) {
            arena.count(places[&step.inputs[0]], 1);
            places[&step.inputs[0]]
        } else if output == last.outputs[0] {
            Place::Output
        } else {
            arena.take(program.spec(output).bytes().expect("the step is plain"))
        };
        places.insert(output, place);
        let operand = |value: &Value| {
            let Spec { dtype, shape, .. } = program.spec(*value).clone();
            Operand { place: places[value], dtype, layout: Layout::dense(shape) }
        };
        if !is_view(step) {
            let inputs = step.inputs.iter().map(operand).collect();
            parts.push(Part { op: step.op.clone(), inputs, output: operand(&output) });
        }
        step.releases.iter().for_each(|value| arena.count(places[value], -1));
    }
    let is_tiny = parts.iter().all(|part| {
        let operands = part.inputs.iter().chain([&part.output]);
        operands.map(|x| x.layout.shape().count()).sum::<usize>() <= Traits::BUILTIN.tiny
    });
    let output = program.spec(last.outputs[0]).clone();
    let op = Sequence { parts, inputs: inputs.len(), output, bytes: arena.bytes, is_tiny };
    Step {
        releases: steps.iter().flat_map(|step| &step.releases).copied().collect(),
        gives_head: last.gives_head,
        ..Step::new(&last.node, Arc::new(op), inputs.into(), last.outputs.clone())
    }
}
