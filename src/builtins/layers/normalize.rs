//! Normalisation without state: of each layer, or by the squares of neighbours.

use std::iter::repeat;
use std::slice::from_ref;

use smallvec::smallvec;

use super::float_data;
use super::pooling::Pooling;
use super::root_mean_square::RootMeanSquare;
use super::window::Window;
use crate::base::{DType, Result, Shape, Spec, Tensor, TensorMut, with_float};
use crate::builtins::axes::{lanes, resolve};
use crate::builtins::reduce::Reduce;
use crate::builtins::{Formula, sum_to};
use crate::kernels::cpu::divisive::Division;
use crate::kernels::cpu::layer_norm::{layer_norm, layer_norm_backward};
use crate::kernels::cpu::pooling::Pool;
use crate::kernels::cpu::reduce::{Fold, Lanes};
use crate::kernels::cpu::simd::Real;
use crate::kernels::cpu::window::Axis;
use crate::kernels::cuda::{Queue, normalize as on_gpu};
use crate::ndarray::NDArray;
use crate::operator::{
    Backward, Forward, Gradient, Names, Operator, Signature, Slot, Specs, To, Traits, expect, only,
};
use crate::storage::Scratch;

pub(crate) struct LayerNorm {
    pub(crate) name: &'static str,
    pub(crate) axis: isize,
    pub(crate) eps: f64,
    /// Whether it also returns the mean and the deviation, as constants.
    pub(crate) returns_statistics: bool,
}

/// Fills `to` with `values`, if it is wanted.
pub(super) fn put<T: Real>(to: Option<&mut TensorMut>, values: impl Iterator<Item = f64>) {
    if let Some(to) = to {
        to.slice_mut().iter_mut().zip(values).for_each(|(to, value)| *to = T::from_f64(value));
    }
}

/// Where a normalisation takes its means and deviations from.
pub(super) enum Moments {
    /// From the data, along these axes, with this much added to each variance.
    Measured(Vec<usize>, f64),
    /// The mean and the reciprocal of the deviation, which do not depend on the data.
    Fixed([NDArray; 2]),
}

/// The tangents of `gamma * (data - mean) / deviation + beta`, whose parameters run along `axis`.
/// With no `gamma`, that factor is left out.
pub(super) fn normalised_tangent(
    step: &Gradient,
    along: &[Option<NDArray>],
    (axis, gamma): (usize, Option<&NDArray>),
    moments: Moments,
) -> Result<Vec<NDArray>> {
    static TIMES: Formula = Formula::new("normalise", |x, _| x[0] * x[1]);
    static OVER: Formula = Formula::new("normalise", |x, _| x[0] / x[1]);
    static LESS: Formula = Formula::new("normalise", |x, _| x[0] - x[1]);
    let (cx, x, direction) = (step.cx, step.input(0)?, step.direction(along, 0)?);
    let times = |a: &NDArray, b: &NDArray| TIMES.apply(cx, &[a.clone(), b.clone()], &[]);
    let less = |a: &NDArray, b: &NDArray| LESS.apply(cx, &[a.clone(), b.clone()], &[]);
    let mut channels = Shape::from(&x.shape()[axis..]);
    channels[1..].fill(1);
    let by_channel = |array: &NDArray| cx.reshape(array, channels.clone());
    let (normalised, moved) = match moments {
        Moments::Fixed([mean, precision]) => {
            let precision = by_channel(&precision)?;
            (times(&less(x, &by_channel(&mean)?)?, &precision)?, times(&direction, &precision)?)
        }
        Moments::Measured(axes, eps) => {
            let mean = |array: &NDArray| {
                let op = Reduce::along(Fold::Sum, true, &axes, true);
                cx.invoke(op, from_ref(array), To::New).map(only)
            };
            let centred = less(x, &mean(x)?)?;
            let op = RootMeanSquare::along(&axes, [eps, 1.0]);
            let deviation = only(cx.invoke(op, from_ref(&centred), To::New)?);
            let scaled = |array: NDArray| OVER.apply(cx, &[array, deviation.clone()], &[]);
            let normalised = scaled(centred)?;
            // A move along the ones or along the result itself is normalised away.
            let stretch = times(&normalised, &mean(&times(&normalised, &direction)?)?)?;
            let rest = less(&less(&direction, &mean(&direction)?)?, &stretch)?;
            (normalised, scaled(rest)?)
        }
    };
    let shift = by_channel(&step.direction(along, 2)?)?;
    let Some(gamma) = gamma else { return step.sum_of(&[moved, shift]) };
    let stretch = times(&normalised, &by_channel(&step.direction(along, 1)?)?)?;
    step.sum_of(&[times(&moved, &by_channel(gamma)?)?, stretch, shift])
}

impl LayerNorm {
    fn run_forward<T: Real>(&self, run: &mut Forward) -> Result<()> {
        let lanes = lanes(self.axis, run.inputs[0].shape())?;
        let inputs = [0, 1, 2].map(|i| run.inputs[i].slice::<T>());
        let moments = layer_norm(inputs, run.outputs[0].slice_mut(), lanes, self.eps)?;
        if let [_, means, deviations] = run.outputs {
            // Lanes with no elements have no moments.
            let count = lanes.outer * lanes.inner;
            let moments: Vec<_> = moments.chain(repeat((f64::NAN, f64::NAN))).take(count).collect();
            put::<T>(Some(means), moments.iter().map(|moment| moment.0));
            put::<T>(Some(deviations), moments.iter().map(|moment| moment.1));
        }
        Ok(())
    }

    fn run_backward<T: Real>(&self, run: &mut Backward) -> Result<()> {
        let lanes = lanes(self.axis, run.input(0).shape())?;
        let inputs = [run.input(0), run.input(1), run.out_grad(0)].map(|a| a.slice::<T>());
        let settings = (self.eps, run.in_grads[1..].iter().all(Option::is_none));
        let sums = match &mut run.in_grads[0] {
            Some(dx) => layer_norm_backward(inputs, dx.slice_mut(), lanes, settings),
            None => {
                layer_norm_backward(inputs, &mut Scratch::new(inputs[0].len())?, lanes, settings)
            }
        }?;
        for (grad, sums) in run.in_grads[1..].iter_mut().zip(sums) {
            put::<T>(grad.as_mut(), sums.into_iter());
        }
        Ok(())
    }
}

impl Operator for LayerNorm {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        let outputs: &[_] =
            if self.returns_statistics { &["output", "mean", "std"] } else { &["output"] };
        Signature::new(&["data", "gamma", "beta"]).outputs(Names::Fixed(outputs))
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let data = float_data(inputs, 1)?;
        let (axis, mut moments) = (resolve(self.axis, &data.shape)?, data.clone());
        let parameter = Spec::new(data.dtype, [std::mem::replace(&mut moments.shape[axis], 1)]);
        expect(&mut inputs[1], "gamma", parameter.clone())?;
        expect(&mut inputs[2], "beta", parameter)?;
        Ok(if self.returns_statistics {
            smallvec![data, moments.clone(), moments]
        } else {
            smallvec![data]
        })
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        if let (Some(gpu), [x, gamma, beta]) = (run.gpu, run.inputs) {
            let lanes = lanes(self.axis, x.shape())?;
            return on_gpu::layer_norm(gpu, [x, gamma, beta], run.outputs, lanes, self.eps);
        }
        with_float!(run.inputs[0].dtype(), T => self.run_forward::<T>(run))
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        matches!(slot, Slot::Input(0 | 1))
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        if let Some(gpu) = run.gpu {
            let inputs = [&run.input(0), &run.input(1), &run.out_grad(0)];
            let lanes = lanes(self.axis, inputs[0].shape())?;
            return on_gpu::layer_norm_backward(gpu, inputs, run.in_grads, lanes, self.eps);
        }
        with_float!(run.input(0).dtype(), T => self.run_backward::<T>(run))
    }

    fn tangent(&self, step: &Gradient, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        let axis = resolve(self.axis, &step.input_spec(0).shape)?;
        let moments = Moments::Measured(vec![axis], self.eps);
        normalised_tangent(step, along, (axis, Some(step.input(1)?)), moments)
    }
}

/// `y = x * (offset + weight * s) ^ -power`, where `s` sums the squares of `x`'s neighbours.
pub(crate) struct Divisive {
    pub(crate) name: &'static str,
    /// The first axis of a lane, and whether all the later ones belong to it too.
    pub(crate) axes: (usize, bool),
    /// How far along its lane an element's neighbours reach, if not all the way.
    pub(crate) radius: Option<usize>,
    pub(crate) offset: f64,
    pub(crate) weight: f64,
    pub(crate) power: f64,
}

impl Divisive {
    fn lanes(&self, data: &Shape) -> Lanes {
        let (first, to_end) = self.axes;
        Lanes::along(data, first..if to_end { data.rank() } else { first + 1 })
    }

    /// Fills `to` with the result, or with the gradient if there is a `dy`.
    fn fill(
        &self,
        gpu: Option<&Queue>,
        x: Tensor,
        dy: Option<Tensor>,
        to: &mut TensorMut,
    ) -> Result<()> {
        let (lanes, radius) = (self.lanes(x.shape()), self.radius);
        let numbers = [self.offset, self.weight, self.power];
        if let Some(gpu) = gpu {
            return on_gpu::divide(gpu, (&x, dy.as_ref()), to, (lanes, radius), numbers);
        }
        let division = Division { lanes, radius, numbers };
        with_float!(x.dtype(), T => match dy {
            None => division.forward::<T>(x.slice(), to.slice_mut()),
            Some(dy) => division.backward::<T>([x.slice(), dy.slice()], to.slice_mut()),
        })
    }
}

impl Operator for Divisive {
    fn name(&self) -> &str {
        self.name
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let (first, to_end) = self.axes;
        Ok(smallvec![float_data(inputs, if to_end && first == 1 { 1 } else { first + 1 })?])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        self.fill(run.gpu, run.inputs[0], None, &mut run.outputs[0])
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Input(0)
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        let (x, dy) = (run.input(0), run.out_grad(0));
        run.in_grads[0].as_mut().map_or(Ok(()), |dx| self.fill(run.gpu, x, Some(dy), dx))
    }

    fn tangent(&self, step: &Gradient, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        // As in the kernels, what is computed from the squares is in `Float64`.
        static TIMES: Formula = Formula::new("normalise", |x, _| x[0].cast(DType::F64) * x[1]);
        static MOVED: Formula = Formula::new("normalise", |x, s| {
            let (&[x, direction, squares, products], &[offset, weight, power]) = (x, s) else {
                unreachable!("these are what it is applied to")
            };
            let base = squares * weight + offset;
            let moved = direction - x * products * weight * power * 2.0 / base;
            (moved * base.pow(-power)).cast(x.dtype())
        });
        let (cx, shape) = (step.cx, &step.input_spec(0).shape);
        let Lanes { outer, len, inner } = self.lanes(shape);
        let as_image = |array: &NDArray| cx.reshape(array, [outer, 1, len, inner].into());
        let (x, direction) = (as_image(step.input(0)?)?, as_image(&step.direction(along, 0)?)?);
        let nearby_products = |other: &NDArray| {
            let products = TIMES.apply(cx, &[x.clone(), other.clone()], &[])?;
            let Some(pad) = self.radius.filter(|&radius| radius < len && inner > 0) else {
                return sum_to(cx, &products, &[outer, 1, 1, inner].into());
            };
            let axes = [Axis { kernel: 2 * pad + 1, pad, ..Axis::UNIT }, Axis::UNIT];
            let (name, window) = (self.name, Some(Window { rank: 2, axes }));
            let sums =
                Pooling { name, pool: Pool::Sum, window, round_up: false, pads_with_zeros: false };
            cx.invoke(sums, &[products], To::New).map(only)
        };
        let inputs =
            [x.clone(), direction.clone(), nearby_products(&x)?, nearby_products(&direction)?];
        let moved = MOVED.apply(cx, &inputs, &[self.offset, self.weight, self.power])?;
        Ok(vec![cx.reshape(&moved, shape.clone())?])
    }
}
