//! The size that a normalisation divides by.

use smallvec::smallvec;

use super::float_data;
use crate::base::{Result, Shape, Spec};
use crate::builtins::Formula;
use crate::builtins::axes::{Marks, collapse, mark};
use crate::kernels::{cpu, cuda, fill};
use crate::ndarray::NDArray;
use crate::operator::{Forward, Gradient, Operator, Slot, Specs, Traits};

/// `√(offset + weight * mean(x²))` along `axes`, which remain with length 1. It is one operator because
/// `Float32` holds the root of any such mean, but neither the squares nor the gradient by their mean.
pub(crate) struct RootMeanSquare {
    pub(crate) axes: Vec<usize>,
    pub(crate) offset: f64,
    pub(crate) weight: f64,
}

impl RootMeanSquare {
    pub(crate) fn along(axes: &[usize], [offset, weight]: [f64; 2]) -> RootMeanSquare {
        RootMeanSquare { axes: axes.to_vec(), offset, weight }
    }

    fn marks(&self, shape: &Shape) -> Result<Marks> {
        mark(&Vec::from_iter(self.axes.iter().map(|&axis| axis as isize)), shape)
    }
}

impl Operator for RootMeanSquare {
    fn name(&self) -> &str {
        "root_mean_square"
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let Spec { dtype, shape, .. } = float_data(inputs, 0)?;
        Ok(smallvec![Spec::new(dtype, collapse(&shape, &self.marks(&shape)?, true))])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (x, y) = (&run.inputs[0], &mut run.outputs[0]);
        if x.shape().count() == 0 {
            return fill(run.gpu, y, f64::NAN);
        }
        let (marks, terms) = (self.marks(x.shape())?, x.shape().count() / y.shape().count());
        let numbers = [self.offset, self.weight / terms as f64];
        match run.gpu {
            Some(gpu) => cuda::root_of_squares(gpu, (x, &marks), y, numbers),
            None => cpu::squares::root_of_squares((x, &marks), y, numbers),
        }
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        true
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        /// A zero root becomes one, which makes the gradient there zero.
        static DIRECTED: Formula =
            Formula::new("root_mean_square", |x, s| x[0] / (x[1] + x[1].eq(0.0)) * (x[2] * s[0]));
        let (x, y) = (step.input(0)?, step.output(0)?);
        let share = self.weight * y.shape().count() as f64 / x.shape().count().max(1) as f64;
        let inputs = [x.clone(), y.clone(), step.out_grad(0)?];
        Ok(vec![Some(DIRECTED.apply(step.cx, &inputs, &[share])?)])
    }
}
