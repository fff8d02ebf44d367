//! Softmax and its logarithm.

use smallvec::smallvec;

use super::axes::{lanes, resolve};
use super::{Formula, sum_to};
use crate::base::{Error, Result, Spec, with_float};
use crate::kernels::cpu::softmax::{softmax, softmax_backward};
use crate::kernels::cuda;
use crate::ndarray::NDArray;
use crate::operator::{Backward, Forward, Gradient, Operator, Slot, Specs, Traits, known};

pub(crate) struct Softmax {
    pub(crate) name: &'static str,
    pub(crate) axis: isize,
    pub(crate) scale: f64,
    pub(crate) log: bool,
}

impl Operator for Softmax {
    fn name(&self) -> &str {
        self.name
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let data = known(inputs, 0)?;
        lanes(self.axis, &data.shape)?;
        if !data.dtype.is_float() {
            return Err(Error::argument(format!(
                "needs floating-point elements, not {}",
                data.dtype
            )));
        }
        Ok(smallvec![data.clone()])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (x, y) = (run.inputs[0], &mut run.outputs[0]);
        if let Some(gpu) = run.gpu {
            return cuda::softmax(
                gpu,
                (&x, None),
                y,
                lanes(self.axis, x.shape())?,
                self.scale,
                self.log,
            );
        }
        with_float!(x.dtype(), T => {
            softmax::<T>(x.slice(), y.slice_mut(), lanes(self.axis, x.shape())?, self.scale as T, self.log)
        })
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Output(0)
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        let (y, dy) = (run.output(0), run.out_grad(0));
        let (Some(dx), lanes) = (&mut run.in_grads[0], lanes(self.axis, y.shape())?) else {
            return Ok(());
        };
        if let Some(gpu) = run.gpu {
            return cuda::softmax(gpu, (&y, Some(&dy)), dx, lanes, self.scale, self.log);
        }
        with_float!(y.dtype(), T => {
            softmax_backward::<T>(y.slice(), dy.slice(), dx.slice_mut(), lanes, self.scale as T, self.log)
        })
    }

    /// The logarithms move by the direction, less its mean under the probabilities.
    fn tangent(&self, step: &Gradient, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        static WEIGHED: Formula = Formula::new("softmax", |x, _| x[0] * x[1]);
        static WEIGHED_LOG: Formula = Formula::new("softmax", |x, _| x[0].exp() * x[1]);
        static MOVED: Formula = Formula::new("softmax", |x, s| (x[0] - x[1]) * s[0]);
        let (cx, y, direction) = (step.cx, step.output(0)?, step.direction(along, 0)?);
        let weigh =
            |x| if self.log { &WEIGHED_LOG } else { &WEIGHED }.apply(cx, &[y.clone(), x], &[]);
        let mut means = y.shape().clone();
        means[resolve(self.axis, y.shape())?] = 1;
        let means = sum_to(cx, &weigh(direction.clone())?, &means)?;
        let moved = MOVED.apply(cx, &[direction, means], &[self.scale])?;
        Ok(vec![if self.log { moved } else { weigh(moved)? }])
    }
}
