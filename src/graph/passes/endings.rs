//! The steps after a product or a convolution that it can apply itself.

use super::flow::Flow;
use super::terms::{Term, either};
use crate::builtins::{Elementwise, Kind};
use crate::graph::program::Value;
use crate::kernels::expr::Func;

/// What is applied to a result, in this order.
pub(super) struct Ending {
    /// An array of the same shape.
    pub(super) addend: Option<Value>,
    pub(super) bounds: Option<[f64; 2]>,
}

impl Flow<'_> {
    fn kind(&self, value: Value) -> Option<(Kind, &[Value])> {
        let step = self.maker(value)?;
        Some((step.op_as::<Elementwise>()?.kind?, &step.inputs))
    }

    /// The two terms, if `value` is a sum of arrays.
    pub(super) fn sum(&self, value: Value) -> Option<[Value; 2]> {
        self.kind(value).filter(|(kind, _)| *kind == Kind::Add)?.1.try_into().ok()
    }

    /// Looks through the products with 1 that make floats of integers.
    pub(super) fn unscaled(&self, mut value: Value) -> Value {
        while let Some((Kind::Scale(1.0), &[x])) = self.kind(value)
            && self.private(x).is_some_and(|x| self.spec(x) == self.spec(value))
        {
            value = x;
        }
        value
    }

    /// What `value` is clamped from, and the bounds.
    fn clamped(&self, value: Value) -> Option<(Value, [f64; 2])> {
        if let Some((Kind::Clamp(bounds), &[x])) = self.kind(value) {
            return Some((x, bounds));
        }
        let [raised, high] = self.call(Term::Value(value), Func::Min)?;
        let [x, low] = self.call(raised, Func::Max).filter(|_| raised.value().is_none())?;
        Some((x.value()?, [low.number()?, high.number()?]))
    }

    /// What `find` gives for the value from which an ending leads to `value`, and that ending.
    pub(super) fn ending<T>(
        &self,
        value: Value,
        find: impl Fn(Value) -> Option<T>,
    ) -> Option<(T, Ending)> {
        let earlier =
            |x| Some(self.unscaled(self.private(x)?)).filter(|&x| self.spec(x) == self.spec(value));
        let (sum, bounds) = match self.clamped(self.unscaled(value)) {
            Some((x, [low, high])) if low <= high => (earlier(x)?, Some([low, high])),
            _ => (self.unscaled(value), None),
        };
        let (found, addend) = find(sum).map(|found| (found, None)).or_else(|| {
            either(self.sum(sum)?, |x, addend| {
                (self.spec(addend) == self.spec(value))
                    .then_some((find(earlier(x)?)?, Some(addend)))
            })
        })?;
        Some((found, Ending { addend, bounds }))
    }
}
