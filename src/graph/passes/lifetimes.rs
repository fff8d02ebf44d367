//! How long each value lives. Dropping one at its last reader lets its memory return to the pool,
//! still in cache, as soon as that step has run.

use crate::graph::program::{Mode, Program};

pub(super) fn mark(program: &mut Program, _: Mode) {
    let mut is_head = vec![false; program.specs.len()];
    program.heads.iter().for_each(|&head| is_head[head] = true);
    let mut read_later = is_head.clone();
    for step in program.steps.iter_mut().rev() {
        let values = step.inputs.iter().chain(&step.outputs).copied();
        step.releases =
            values.filter(|&value| !std::mem::replace(&mut read_later[value], true)).collect();
        step.gives_head = step.outputs.iter().any(|&value| is_head[value]);
    }
}
