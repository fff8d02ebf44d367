//! Elementwise operators, each one fused kernel.
//!
//! Another operator queues an expression of its own through a [`Formula`].

mod formula;
mod fused;
mod sloped;
#[cfg(test)]
mod tests;
mod typed;

use crate::base::Result;
use crate::ndarray::NDArray;
use crate::operator::Context;
pub(crate) use formula::{Formula, gelu, sign, swish, whole};
#[cfg(feature = "julia")]
pub(crate) use fused::Compiled;
pub(crate) use fused::Fused;
pub(crate) use typed::{Elementwise, Excess, Kind, Number, Rule};

/// Queues `target = a + b`, with broadcasting and promotion. `target` may be `a`.
pub(crate) fn add_into(cx: &Context, target: &NDArray, a: &NDArray, b: &NDArray) -> Result<()> {
    static ADD: Formula = Formula::new("add", |x, _| x[0] + x[1]);
    ADD.apply_into(cx, target, &[a.clone(), b.clone()], &[])
}
