//! Softmax and its logarithm.

use std::sync::Arc;

use smallvec::smallvec;

use super::axes::resolve;
use crate::base::{DType, Error, Result, Shape, Spec, with_float};
use crate::kernels::cpu::reduce::Lanes;
use crate::kernels::cpu::softmax::{softmax, softmax_backward};
use crate::kernels::cuda;
use crate::operator::{
    AttrReader, Backward, Entry, Forward, Op, Operator, Slot, Specs, Traits, known,
};

pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["softmax"], build },
    Entry { names: &["log_softmax"], build },
    Entry {
        names: &["SoftmaxActivation"],
        build: |name, attrs| {
            let axis = attrs.choice("mode", Some(-1), &[("instance", -1), ("channel", 1)])?;
            Ok(Arc::new(Softmax { name, axis, scale: 1.0, log: false }))
        },
    },
];

fn build(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let temperature = attrs.or::<Option<f64>>("temperature", None)?.unwrap_or(1.0);
    if !temperature.is_normal() || temperature < 0.0 {
        let message = format!("attribute temperature is {temperature}, but must be positive");
        return Err(Error::argument(message));
    }
    if attrs.or::<Option<DType>>("dtype", None)?.is_some() {
        return Err(Error::argument("attribute dtype must be None; add a Cast"));
    }
    if attrs.or("use_length", None)? == Some(true) {
        return Err(Error::argument("attribute use_length must be False; mask with -Inf instead"));
    }
    let (axis, log) = (attrs.or("axis", -1)?, name == "log_softmax");
    Ok(Arc::new(Softmax { name, axis, scale: temperature.recip(), log }))
}

struct Softmax {
    name: &'static str,
    axis: isize,
    scale: f64,
    log: bool,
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
