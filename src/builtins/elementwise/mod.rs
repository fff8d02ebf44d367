//! Elementwise operators, each one fused kernel.
//!
//! Another operator queues an expression of its own through a [`Formula`].

#[cfg(feature = "julia")]
mod base;
mod formula;
mod fused;
#[cfg(test)]
mod tests;
mod typed;

use crate::base::Result;
use crate::ndarray::NDArray;
use crate::operator::Context;
pub(crate) use formula::{Formula, sign, whole};
pub(crate) use typed::{Elementwise, Excess, Kind, Number, Rule};
#[cfg(feature = "julia")]
pub(crate) use {base::compile_dot_expression, fused::Compiled};

/// Queues `target = a + b`, with broadcasting and promotion. `target` may be `a`.
pub(crate) fn add_into(cx: &Context, target: &NDArray, a: &NDArray, b: &NDArray) -> Result<()> {
    static ADD: Formula = Formula::new("add", |x, _| x[0] + x[1]);
    ADD.apply_into(cx, target, &[a.clone(), b.clone()], &[])
}
