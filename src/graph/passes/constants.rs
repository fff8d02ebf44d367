//! Constants need no step: a run starts with them, as it does with its variables.

use crate::graph::Constant;
use crate::graph::program::{Mode, Program};

pub(super) fn bind(program: &mut Program, _: Mode) {
    program.steps.retain(|step| {
        let Some(constant) = step.op_as::<Constant>() else { return true };
        program.constants.push((step.outputs[0], constant.clone()));
        false
    });
}

/// Drops those that no step reads. Most have only served to fold others.
pub(super) fn prune(program: &mut Program, _: Mode) {
    let mut is_used = vec![false; program.specs.len()];
    let inputs = program.steps.iter().flat_map(|step| &step.inputs);
    inputs.chain(&program.heads).for_each(|&value| is_used[value] = true);
    program.constants.retain(|&(value, _)| is_used[value]);
}
