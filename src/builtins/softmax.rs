//! Softmax and its logarithm.

use smallvec::smallvec;

use super::axes::resolve;
use crate::base::{Error, Result, Shape, Spec, with_float};
use crate::kernels::cpu::reduce::Lanes;
use crate::kernels::cpu::softmax::{softmax, softmax_backward};
use crate::kernels::cuda;
use crate::operator::{Backward, Forward, Operator, Slot, Specs, Traits, known};

pub(crate) struct Softmax {
    pub(crate) name: &'static str,
    pub(crate) axis: isize,
    pub(crate) scale: f64,
    pub(crate) log: bool,
}

impl Softmax {
    fn lanes(&self, shape: &Shape) -> Result<Lanes> {
        let axis = resolve(self.axis, shape)?;
        Ok(Lanes::along(shape, axis..axis + 1))
    }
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
        self.lanes(&data.shape)?;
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
            return cuda::softmax(gpu, (&x, None), y, self.lanes(x.shape())?, self.scale, self.log);
        }
        with_float!(x.dtype(), T => {
            softmax::<T>(x.slice(), y.slice_mut(), self.lanes(x.shape())?, self.scale as T, self.log);
            Ok(())
        })
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Output(0)
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        let (y, dy) = (run.output(0), run.out_grad(0));
        let (Some(dx), lanes) = (&mut run.in_grads[0], self.lanes(y.shape())?) else {
            return Ok(());
        };
        if let Some(gpu) = run.gpu {
            return cuda::softmax(gpu, (&y, Some(&dy)), dx, lanes, self.scale, self.log);
        }
        with_float!(y.dtype(), T => {
            softmax_backward::<T>(y.slice(), dy.slice(), dx.slice_mut(), lanes, self.scale as T, self.log);
            Ok(())
        })
    }
}
