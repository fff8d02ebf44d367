//! `Pooling`.

use std::sync::Arc;

use smallvec::smallvec;

use super::float_data;
use super::window::{Window, check_layout};
use crate::base::{Error, Result, Shape, Spec, with_float};
use crate::kernels::cpu::pooling::{self, Pool, Winners};
use crate::kernels::cpu::window::Axis;
use crate::operator::{AttrReader, Backward, Forward, Op, Operator, Slot, Specs, Traits};

struct Pooling {
    pool: Pool,
    /// `None` pools each plane whole.
    window: Option<Window>,
    /// MXNet's `full` convention.
    round_up: bool,
}

pub(super) fn build(_: &'static str, attrs: &AttrReader) -> Result<Op> {
    attrs.ignore(&["cudnn_off", "p_value", "kernel", "stride", "pad"]);
    check_layout(attrs)?;
    let counts_padding = attrs.or("count_include_pad", None)?.unwrap_or(true);
    let pools = [("max", Pool::Max), ("avg", Pool::Mean { counts_padding }), ("sum", Pool::Sum)];
    Ok(Arc::new(Pooling {
        pool: attrs.choice("pool_type", Some(Pool::Max), &pools)?,
        round_up: attrs.choice(
            "pooling_convention",
            Some(false),
            &[("valid", false), ("full", true)],
        )?,
        window: if attrs.or("global_pool", false)? {
            None
        } else {
            Some(Window::read(attrs, false)?)
        },
    }))
}

impl Pooling {
    fn over(&self, data: &Shape) -> Result<pooling::Pooling> {
        let [y, x] = match self.window {
            Some(window) => window.over(data, self.round_up)?,
            None if data[2..].contains(&0) => {
                return Err(Error::shape(format!("data of shape {data} has nothing to pool")));
            }
            None => {
                let area = Shape::from(&data[2..]).count();
                [Axis::UNIT, Axis { input: area, kernel: area, ..Axis::UNIT }]
            }
        };
        Ok(pooling::Pooling { pool: self.pool, y, x })
    }
}

impl Operator for Pooling {
    fn name(&self) -> &str {
        "Pooling"
    }

    fn traits(&self) -> Traits {
        Traits::FLOAT
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let mut spec = float_data(inputs, 3)?;
        let pooling::Pooling { y, x, .. } = self.over(&spec.shape)?;
        match self.window {
            Some(window) => spec.shape = window.shape(&spec.shape[..2], [y.output, x.output]),
            None => spec.shape[2..].fill(1),
        }
        Ok(smallvec![spec])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (x, pooling) = (run.inputs[0], self.over(run.inputs[0].shape())?);
        with_float!(x.dtype(), T => {
            let winners = pooling.forward::<T>(x.slice(), run.outputs[0].slice_mut(), run.saved.is_some())?;
            if let Some((saved, winners)) = run.saved.zip(winners) {
                saved.set(winners);
            }
            Ok(())
        })
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        let dy = run.out_grad(0);
        let Some(dx) = &mut run.in_grads[0] else { return Ok(()) };
        let pooling = self.over(dx.shape())?;
        with_float!(dy.dtype(), T => {
            pooling.backward(run.saved.get::<Winners<T>>().as_deref(), dy.slice(), dx.slice_mut());
            Ok(())
        })
    }
}
