//! The activations that do not vanish below zero.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use rand::RngExt;
use smallvec::smallvec;

use super::float_data;
use super::normalize::put;
use crate::base::{DType, Error, Layout, Result, Shape, Spec, Tensor, TensorMut, with_float};
use crate::builtins::Formula;
use crate::builtins::create::draw;
use crate::kernels::cpu::channels::{map_channels, sum_channels};
use crate::kernels::cpu::gaussian::gelu;
use crate::kernels::cpu::reduce::Lanes;
use crate::kernels::cpu::series::elu;
use crate::kernels::cpu::simd::Real;
use crate::kernels::cuda::{Queue, leaky};
use crate::kernels::expr::Func;
pub(crate) use crate::kernels::layers::Negative;
use crate::ndarray::NDArray;
use crate::operator::{
    Backward, Forward, Gradient, Operator, Signature, Slot, Specs, Traits, expect,
};
use crate::pool::parallel_chunks;

/// Elements in one piece of parallel work.
const PIECE: usize = 1 << 14;

pub(crate) struct Leaky {
    pub(crate) name: &'static str,
    pub(crate) negative: Negative,
}

/// `data` with the axes that `gamma` spans as its channels. A vector spans the channel axis.
fn channels(data: &Shape, gamma: &Shape) -> Result<Lanes> {
    let axes = if gamma.count() == 1 && gamma.rank() <= data.rank() {
        // Any one axis keeps the runs short enough to share out.
        let inner = data.last().copied().unwrap_or(1);
        return Ok(Lanes { outer: data.count() / inner.max(1), len: 1, inner });
    } else if gamma.rank() == 1 && data.rank() > 1 {
        1..2
    } else {
        let ones = |dims: &mut dyn Iterator<Item = &usize>| dims.take_while(|&&n| n == 1).count();
        ones(&mut gamma.iter())..gamma.rank() - ones(&mut gamma.iter().rev())
    };
    let spanned =
        if gamma.rank() == data.rank() { gamma.get(axes.clone()) } else { Some(&gamma[..]) };
    if spanned.is_none() || data.get(axes.clone()) != spanned {
        return Err(Error::shape(format!(
            "gamma has shape {gamma}, but must have one slope, or one for each channel of data of shape {data}"
        )));
    }
    Ok(Lanes::along(data, axes))
}

/// `value` where `x` is positive, and `slope` times it elsewhere.
fn leak<T: Real>(x: T, value: T, slope: T) -> T {
    if x > T::zero() { value } else { value * slope }
}

/// Sets each element of `to` to `f` of those of `a` and `b`.
fn map<T: Real>(a: &[T], b: &[T], to: &mut [T], f: impl Fn(T, T) -> T + Sync) {
    parallel_chunks(to, PIECE, |piece, to| {
        let pairs = a[piece * PIECE..].iter().zip(&b[piece * PIECE..]);
        to.iter_mut().zip(pairs).for_each(|(to, (&a, &b))| *to = f(a, b));
    });
}

/// Shares a kernel for `Float32`, which `T` is, between the threads.
fn in_pieces<T: Real>(
    x: Tensor,
    dy: Option<Tensor>,
    to: &mut [T],
    kernel: impl Fn(&[f32], Option<&[f32]>, &mut [f32]) + Sync,
) {
    let (x, dy) = (x.slice(), dy.map(|dy| dy.slice()));
    parallel_chunks(bytemuck::cast_slice_mut(to), PIECE, |piece, to| {
        kernel(&x[piece * PIECE..], dy.map(|dy| &dy[piece * PIECE..]), to);
    });
}

impl Leaky {
    /// Outside training, a random slope is the middle of its range.
    fn negative(&self, is_train: bool) -> Negative {
        match self.negative {
            Negative::Random { low, high } if !is_train => {
                Negative::Leaky { slope: (low + high) / 2.0 }
            }
            negative => negative,
        }
    }

    /// `apply` on a GPU.
    fn enqueue(
        &self,
        gpu: &Queue,
        inputs @ [data, gamma, dy]: [Option<Tensor>; 3],
        (is_train, seed): (bool, u64),
        to: &mut TensorMut,
    ) -> Result<()> {
        let kind = (self.negative(is_train), seed);
        let Some(gamma) = gamma else { return leaky::activate(gpu, kind, inputs, to) };
        let Lanes { outer, len, inner } = channels(to.shape(), gamma.shape())?;
        let [whole, column] =
            [[outer, len, inner], [1, len, 1]].map(|dims| Layout::dense(dims.into()));
        let [data, dy] = [data, dy].map(|array| array.map(|array| array.view(&whole)));
        leaky::activate(gpu, kind, [data, Some(gamma.view(&column)), dy], &mut to.view(&whole))
    }

    /// Fills `to` with the activation of `data`, or with its gradient if there is a `dy`.
    fn apply<T: Real>(
        &self,
        [data, gamma, dy]: [Option<Tensor>; 3],
        (is_train, seed): (bool, u64),
        to: &mut [T],
    ) -> Result<()> {
        let data = data.expect("it keeps its inputs");
        // The piecewise linear kinds treat a gradient just as they do the data.
        let (x, values) = (data.slice::<T>(), dy.unwrap_or(data).slice::<T>());
        match self.negative(is_train) {
            Negative::Leaky { slope } => {
                let slope = T::from_f64(slope);
                map(x, values, to, |x, value| leak(x, value, slope));
            }
            Negative::Random { low, high } => draw(to, seed, |i, rng| {
                leak(x[i], values[i], T::from_f64(low + (high - low) * rng.random::<f64>()))
            }),
            Negative::Parametric => {
                let gamma = gamma.expect("it keeps its inputs");
                let lanes = channels(data.shape(), gamma.shape())?;
                map_channels(lanes, to, [x, values], [gamma.slice()], |to, [x, value], [slope]| {
                    *to = leak(x, value, slope)
                });
            }
            Negative::Exponential { scale, alpha } if T::DTYPE == DType::F32 => {
                in_pieces(data, dy, to, |x, dy, to| elu(x, dy, [scale as f32, alpha as f32], to))
            }
            Negative::Exponential { scale, alpha } => {
                let (scale, alpha) = (T::from_f64(scale), T::from_f64(alpha));
                map(x, values, to, |x, value| match (x > T::zero(), dy) {
                    (true, _) => scale * value,
                    (false, None) => scale * alpha * x.exp_m1(),
                    (false, Some(_)) => scale * alpha * x.exp() * value,
                });
            }
            Negative::Gaussian if T::DTYPE == DType::F32 => in_pieces(data, dy, to, gelu),
            Negative::Gaussian => map(x, values, to, |x, value| {
                let z = x.to_f64() * FRAC_1_SQRT_2;
                let bend = if dy.is_some() { z * FRAC_2_SQRT_PI * (-z * z).exp() } else { 0.0 };
                value * T::from_f64(0.5 * (libm::erfc(-z) + bend))
            }),
        }
        Ok(())
    }

    fn run_backward<T: Real>(&self, run: &mut Backward) -> Result<()> {
        let (x, dy, gamma) = (run.input(0), run.out_grad(0), run.inputs.get(1).copied().flatten());
        if let Some(dx) = &mut run.in_grads[0] {
            let (inputs, call) = ([Some(x), gamma, Some(dy)], (run.is_train, run.seed));
            match run.gpu {
                Some(gpu) => self.enqueue(gpu, inputs, call, dx)?,
                None => self.apply::<T>(inputs, call, dx.slice_mut())?,
            }
        }
        if let Some(Some(by_gamma)) = run.in_grads.get_mut(1) {
            let lanes = channels(x.shape(), by_gamma.shape())?;
            if let Some(gpu) = run.gpu {
                return leaky::slope_gradient(gpu, [x, dy], lanes, by_gamma);
            }
            let term = |[x, dy]: [T; 2], []: [T; 0]| if x > T::zero() { T::zero() } else { x * dy };
            let sums = sum_channels(lanes, [x.slice(), dy.slice()], [], term);
            put::<T>(Some(by_gamma), sums.into_iter());
        }
        Ok(())
    }
}

impl Operator for Leaky {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(if self.negative == Negative::Parametric {
            &["data", "gamma"]
        } else {
            &["data"]
        })
    }

    fn traits(&self) -> Traits {
        Traits {
            random: matches!(self.negative, Negative::Random { .. }),
            gpu: true,
            ..Traits::FLOAT
        }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let data = float_data(inputs, 0)?;
        if let Some(gamma) = inputs.get_mut(1) {
            data.bytes()?;
            let each_channel = Shape::from([data.shape.get(1).copied().unwrap_or(1)]);
            let shape = gamma.as_ref().map_or(each_channel, |gamma| gamma.shape.clone());
            channels(&data.shape, &shape)?;
            expect(gamma, "gamma", Spec::new(data.dtype, shape))?;
        }
        Ok(smallvec![data])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (inputs, call) =
            ([0, 1, 2].map(|i| run.inputs.get(i).copied()), (run.is_train, run.seed));
        if let Some(gpu) = run.gpu {
            return self.enqueue(gpu, inputs, call, &mut run.outputs[0]);
        }
        with_float!(run.inputs[0].dtype(), T => self.apply::<T>(inputs, call, run.outputs[0].slice_mut()))
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        matches!(slot, Slot::Input(_))
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        with_float!(run.input(0).dtype(), T => self.run_backward::<T>(run))
    }

    fn tangent(&self, step: &Gradient, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        static PARAMETRIC: Formula =
            Formula::new("prelu", |x, _| x[0].gt(0.0).select(x[1], x[1] * x[2] + x[0] * x[3]));
        static EXPONENTIAL: Formula =
            Formula::new("elu", |x, s| x[0].gt(0.0).select(x[1], x[1] * s[1] * x[0].exp()) * s[0]);
        static GAUSSIAN: Formula = Formula::new("gelu", |x, _| {
            let z = x[0] * FRAC_1_SQRT_2;
            x[1] * 0.5 * (1.0 + z.map(Func::Erf) + z * FRAC_2_SQRT_PI * (-z * z).exp())
        });
        let (cx, x) = (step.cx, step.input(0)?);
        let data = [x.clone(), step.direction(along, 0)?];
        Ok(vec![match self.negative {
            Negative::Leaky { .. } | Negative::Random { .. } => return step.diagonal(along),
            Negative::Exponential { scale, alpha } => {
                EXPONENTIAL.apply(cx, &data, &[scale, alpha])?
            }
            Negative::Gaussian => GAUSSIAN.apply(cx, &data, &[])?,
            Negative::Parametric => {
                let slopes = [step.input(1)?.clone(), step.direction(along, 1)?];
                let Lanes { outer, len, inner } = channels(x.shape(), slopes[0].shape())?;
                let inputs = (data.iter().map(|x| cx.reshape(x, [outer, len, inner].into())))
                    .chain(slopes.iter().map(|slope| cx.reshape(slope, [len, 1].into())));
                let moved = PARAMETRIC.apply(cx, &inputs.collect::<Result<Vec<_>>>()?, &[])?;
                cx.reshape(&moved, x.shape().clone())?
            }
        }])
    }
}
