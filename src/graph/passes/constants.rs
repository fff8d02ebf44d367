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
