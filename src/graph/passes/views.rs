//! A reshape shares the memory of its input, unless the caller holds either and could write to it.

use std::sync::Arc;

use smallvec::smallvec;

use super::flow::rewrite;
use crate::builtins::planned::View;
use crate::builtins::rearrange::Plan;
use crate::graph::program::{Mode, Program};
use crate::operator::Op;

pub(super) fn share(program: &mut Program, mode: Mode) {
    rewrite(program, mode, |flow, y| {
        let (x, Plan::Reshape(shape)) = flow.rearranged(y)? else { return None };
        let is_held = flow.is_given(x) || flow.is_head(x) || flow.is_head(y);
        (!is_held).then(|| (Arc::new(View(shape)) as Op, smallvec![x]))
    });
}
