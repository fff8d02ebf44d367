//! `a x² + b x + c` of each element.

use std::sync::Arc;

use crate::base::{Result, with_float};
use crate::builtins::Formula;
use crate::mxnet::registry::{Entry, Sample};
use crate::ndarray::NDArray;
use crate::operator::{Backward, Forward, Gradient, Operator, Slot, Traits};

pub(super) const ENTRIES: &[Entry] = &[Entry {
    names: &["_contrib_quadratic"],
    build: |_, attrs| {
        Ok(Arc::new(Quadratic([attrs.or("a", 0.0)?, attrs.or("b", 0.0)?, attrs.or("c", 0.0)?])))
    },
    samples: &[Sample::new("a=2; b=-1; c=3", &[&[2, 3]])],
}];

struct Quadratic([f64; 3]);

impl Operator for Quadratic {
    fn name(&self) -> &str {
        "_contrib_quadratic"
    }

    fn traits(&self) -> Traits {
        Traits::FLOAT
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (x, y) = (run.inputs[0], &mut run.outputs[0]);
        with_float!(x.dtype(), T => {
            let [a, b, c] = self.0.map(|k| k as T);
            for (y, x) in y.slice_mut::<T>().iter_mut().zip(x.slice::<T>()) {
                *y = (a * x + b) * x + c;
            }
            Ok(())
        })
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Input(0)
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        let (x, dy) = (run.input(0), run.out_grad(0));
        let Some(dx) = &mut run.in_grads[0] else { return Ok(()) };
        with_float!(x.dtype(), T => {
            let [a, b, _] = self.0.map(|k| k as T);
            for ((dx, dy), x) in dx.slice_mut::<T>().iter_mut().zip(dy.slice::<T>()).zip(x.slice::<T>()) {
                *dx = dy * (2.0 * a * x + b);
            }
            Ok(())
        })
    }

    fn tangent(&self, step: &Gradient, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        static MOVED: Formula = Formula::new("quadratic", |x, s| x[1] * (x[0] * s[0] * 2.0 + s[1]));
        let inputs = [step.input(0)?.clone(), step.direction(along, 0)?];
        Ok(vec![MOVED.apply(step.cx, &inputs, &self.0[..2])?])
    }
}
