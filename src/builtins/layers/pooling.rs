//! The maximum, mean or sum of each window.

use smallvec::smallvec;

use super::float_data;
use super::window::Window;
use crate::base::{DType, Error, Layout, Result, Shape, Spec, with_float};
use crate::builtins::gather::Gather;
use crate::builtins::sum_to;
use crate::kernels::cpu::pooling::{self, Pool, Winners};
use crate::kernels::cpu::window::Axis;
use crate::kernels::cuda::pooling::{self as on_gpu, Choice};
use crate::kernels::fill;
use crate::ndarray::NDArray;
use crate::operator::{Backward, Forward, Gradient, Operator, Slot, Specs, To, Traits, only};

pub(crate) struct Pooling {
    pub(crate) name: &'static str,
    pub(crate) pool: Pool,
    /// `None` pools each plane whole.
    pub(crate) window: Option<Window>,
    /// Whether a last window may hang over the end of the padding.
    pub(crate) round_up: bool,
    /// Whether a maximum counts the padding as zeros. Its gradient then goes to every element that
    /// equals it.
    pub(crate) pads_with_zeros: bool,
}

impl Pooling {
    pub(crate) fn is_maximum_with_zeros(&self) -> bool {
        self.pads_with_zeros && self.pool == Pool::Max
    }

    pub(crate) fn over(&self, data: &Shape) -> Result<pooling::Pooling> {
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
        Traits { gpu: true, ..Traits::FLOAT }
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
        if let Some(gpu) = run.gpu {
            let flags = [self.is_maximum_with_zeros(), run.saved.is_some()];
            let winners = on_gpu::forward(gpu, pooling, (&x, &mut run.outputs[0]), flags)?;
            if let Some((saved, winners)) = run.saved.zip(winners) {
                saved.set(winners);
            }
            return Ok(());
        }
        with_float!(x.dtype(), T => {
            let (x, y) = (x.slice::<T>(), run.outputs[0].slice_mut());
            if self.is_maximum_with_zeros() {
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
        self.is_maximum_with_zeros()
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        let dy = run.out_grad(0);
        let kept = self.is_maximum_with_zeros().then(|| (run.input(0), run.output(0)));
        let Some(dx) = &mut run.in_grads[0] else { return Ok(()) };
        let pooling = self.over(dx.shape())?;
        if let Some(gpu) = run.gpu {
            let choice = Choice { ties: kept, winners: run.saved.get() };
            return on_gpu::backward(gpu, pooling, choice, &dy, dx);
        }
        with_float!(dy.dtype(), T => {
            let (dy, dx) = (dy.slice::<T>(), dx.slice_mut());
            match kept {
                Some((x, y)) => pooling.backward_to_ties(x.slice(), y.slice(), dy, dx),
                None => pooling.backward(run.saved.get::<Winners<T>>().as_deref(), dy, dx),
            }
            Ok(())
        })
    }

    /// A maximum moves with the elements that get its gradient, and the other kinds are linear.
    fn tangent(&self, step: &Gradient, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        if self.pool != Pool::Max {
            return step.linear(&step.record.op, along);
        }
        let (cx, data, pooled) = (step.cx, step.input_spec(0), &step.record.outputs[0].0.shape);
        let (pooling, len) = (self.over(&data.shape)?, data.shape.count());
        let (kept, places) = match self.is_maximum_with_zeros() {
            true => (vec![step.input(0)?.clone(), step.output(0)?.clone()], pooling.most_ties()),
            false => (Vec::new(), 1),
        };
        let spec = Spec::new(DType::I64, [pooled.count(), places]);
        let sources = step.recall(&kept, spec, move |run| {
            // A place that stays empty names the zero that is put after the direction.
            fill(run.gpu, &mut run.outputs[0], len as f64)?;
            if let Some(gpu) = run.gpu {
                let ties = run.inputs.get(..3).map(|kept| (kept[0], kept[1]));
                let choice = Choice { ties, winners: run.saved.and_then(|saved| saved.get()) };
                return on_gpu::list_sources(gpu, pooling, choice, &mut run.outputs[0]);
            }
            let sources = run.outputs[0].slice_mut::<i64>();
            with_float!(run.inputs[0].dtype(), T => {
                match (run.inputs, run.saved.and_then(|saved| saved.get::<Winners<T>>())) {
                    ([x, y, _], _) => pooling.list_ties::<T>(x.slice(), y.slice(), sources),
                    (_, winners) => pooling.list_winners(&winners.expect("forward saves them"), sources),
                }
                Ok(())
            })
        })?;
        let padded = cx.full(Spec::new(data.dtype, [len + 1]), step.record.device, 0.0)?;
        let front = padded.view(Layout::dense(data.shape.clone()));
        cx.assign(&front, &step.direction(along, 0)?)?;
        let moves = only(cx.invoke(Gather::ROWS, &[padded, sources], To::New)?);
        let sums = sum_to(cx, &moves, &[pooled.count(), 1].into())?;
        Ok(vec![cx.reshape(&sums, pooled.clone())?])
    }
}
