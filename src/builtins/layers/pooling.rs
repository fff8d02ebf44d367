//! `Pooling` and `Pooling_v1`.

use std::sync::Arc;

use smallvec::smallvec;

use super::float_data;
use super::window::{Window, check_layout};
use crate::base::{Error, Result, Shape, Spec, with_float};
use crate::kernels::cpu::pooling::{self, Divisor, Pool, Winners};
use crate::kernels::cpu::window::Axis;
use crate::operator::{AttrReader, Backward, Forward, Op, Operator, Slot, Specs, Traits};

/// The older operator. Its padding is zeros, even to a maximum, whose gradient goes to every element
/// that equals it. Its mean divides by the whole kernel, even where that overhangs the padding.
pub(super) const V1: &str = "Pooling_v1";

pub(crate) struct Pooling {
    pub(crate) name: &'static str,
    pub(crate) pool: Pool,
    /// `None` pools each plane whole.
    pub(crate) window: Option<Window>,
    /// MXNet's `full` convention.
    pub(crate) round_up: bool,
}

pub(super) fn build(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    attrs.ignore(&["cudnn_off", "p_value", "kernel", "stride", "pad"]);
    let divisor = match attrs.or("count_include_pad", None)? {
        Some(false) => Divisor::Inputs,
        _ if name == V1 => Divisor::Kernel,
        _ => Divisor::Padded,
    };
    let pools = [("max", Pool::Max), ("avg", Pool::Mean(divisor)), ("sum", Pool::Sum)];
    Ok(Arc::new(Pooling {
        name,
        pool: attrs.choice("pool_type", Some(Pool::Max), &pools)?,
        round_up: attrs.choice(
            "pooling_convention",
            Some(false),
            &[("valid", false), ("full", true)],
        )?,
        window: if attrs.or("global_pool", false)? {
            check_layout(attrs)?;
            None
        } else {
            Some(Window::read(attrs, false)?)
        },
    }))
}

impl Pooling {
    fn is_old_maximum(&self) -> bool {
        self.name == V1 && self.pool == Pool::Max
    }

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
        self.name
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
            let (x, y) = (x.slice::<T>(), run.outputs[0].slice_mut());
            if self.is_old_maximum() {
                return pooling.max_with_zeros(x, y);
            }
            let winners = pooling.forward(x, y, run.saved.is_some())?;
            if let Some((saved, winners)) = run.saved.zip(winners) {
                saved.set(winners);
            }
            Ok(())
        })
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        self.is_old_maximum()
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        let dy = run.out_grad(0);
        let kept = self.is_old_maximum().then(|| (run.input(0), run.output(0)));
        let Some(dx) = &mut run.in_grads[0] else { return Ok(()) };
        let pooling = self.over(dx.shape())?;
        with_float!(dy.dtype(), T => {
            let (dy, dx) = (dy.slice::<T>(), dx.slice_mut());
            match kept {
                Some((x, y)) => pooling.backward_to_ties(x.slice(), y.slice(), dy, dx),
                None => pooling.backward(run.saved.get::<Winners<T>>().as_deref(), dy, dx),
            }
            Ok(())
        })
    }
}
