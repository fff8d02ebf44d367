//! Batch normalisation.

use std::array::from_fn;

use smallvec::smallvec;

use super::float_data;
use super::normalize::{Moments, normalised_tangent, put};
use crate::base::{DType, Result, Shape, Spec, with_float};
use crate::builtins::axes::{lanes, resolve};
use crate::kernels::cpu::channels::{map_channels, sum_channels};
use crate::kernels::cpu::reduce::Lanes;
use crate::kernels::cpu::simd::Real;
use crate::kernels::cpu::squares::checked_sum;
use crate::kernels::cuda::normalize::{Batch, Statistics};
use crate::ndarray::NDArray;
use crate::operator::{
    Backward, Forward, Gradient, Operator, Signature, Slot, Specs, Traits, expect,
};

#[derive(Clone)]
pub(crate) struct BatchNorm {
    pub(crate) name: &'static str,
    /// The data, the scale and the shift, and as states the running mean and variance.
    pub(crate) signature: Signature<'static>,
    pub(crate) eps: f64,
    pub(crate) momentum: f64,
    pub(crate) fix_gamma: bool,
    pub(crate) use_global_stats: bool,
    /// With this, it also returns the mean and the spread, as constants.
    pub(crate) statistics: Option<Spread>,
    pub(crate) axis: isize,
}

/// How the spread of a channel is reported.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spread {
    Variance,
    /// The reciprocal of the standard deviation.
    Precision,
}

/// How one channel was normalised.
#[derive(Clone, Copy)]
struct Channel<T> {
    gamma: T,
    mean: T,
    /// The reciprocal of the standard deviation.
    precision: T,
    /// `precision` times gamma.
    factor: T,
}

/// The means, the precisions and the factors.
fn listed<T: Real>(channels: &[Channel<T>]) -> [Vec<T>; 3] {
    from_fn(|field| channels.iter().map(|c| [c.mean, c.precision, c.factor][field]).collect())
}

/// The mean and the variance of each channel, computed in the type that `widen` gives.
fn measure<T: Real, S: Real>(
    x: &[T],
    lanes: Lanes,
    widen: impl Fn(T) -> S + Sync,
) -> [Vec<f64>; 2] {
    let count = (lanes.outer * lanes.inner) as f64;
    let average = |sums: Vec<f64>| Vec::from_iter(sums.into_iter().map(|sum| sum / count));
    let means = average(sum_channels(lanes, [x], [], |[x], []| widen(x)));
    let centres = Vec::from_iter(means.iter().map(|&mean| S::from_f64(mean)));
    let square = |[x]: [T; 1], [centre]: [S; 1]| (widen(x) - centre).powi(2);
    let variances = average(sum_channels(lanes, [x], [&centres], square));
    [means, variances.into_iter().map(checked_sum).collect()]
}

impl BatchNorm {
    /// Whether it only reads its moving statistics.
    pub(crate) fn is_frozen(&self, is_train: bool) -> bool {
        !is_train || self.use_global_stats
    }

    /// Whether its one output is normalised along a convolution's channels.
    pub(crate) fn is_by_channel(&self) -> bool {
        self.axis == 1 && self.statistics.is_none()
    }

    /// The factor and the offset that add `bias` to a channel and then normalise it.
    pub(crate) fn fold<T: Real>(&self, bias: T, [gamma, beta, mean, variance]: [T; 4]) -> [T; 2] {
        let factor = self.channel(gamma, mean.to_f64(), variance.to_f64()).factor;
        [factor, (bias - mean) * factor + beta]
    }

    /// Whether a call takes its statistics from the batch.
    fn learns(&self, is_train: bool, lanes: Lanes) -> bool {
        !self.is_frozen(is_train) && lanes.outer * lanes.inner > 0
    }

    fn on_gpu(&self, is_train: bool, data: &Shape) -> Result<Batch> {
        let lanes = lanes(self.axis, data)?;
        Ok(Batch {
            lanes,
            eps: self.eps,
            momentum: self.learns(is_train, lanes).then_some(self.momentum),
            has_gamma: !self.fix_gamma,
            gives_variance: self.statistics == Some(Spread::Variance),
        })
    }

    fn channel<T: Real>(&self, gamma: T, mean: f64, variance: f64) -> Channel<T> {
        let precision = T::from_f64((variance + self.eps).sqrt().recip());
        let factor = if self.fix_gamma { precision } else { precision * gamma };
        Channel { gamma, mean: T::from_f64(mean), precision, factor }
    }

    fn run_forward<T: Real>(&self, run: &mut Forward) -> Result<()> {
        let lanes = lanes(self.axis, run.inputs[0].shape())?;
        let [x, gamma, beta] = [0, 1, 2].map(|i| run.inputs[i].slice::<T>());
        let [means, variances]: [Vec<f64>; 2] = if self.learns(run.is_train, lanes) {
            let [mut means, mut variances] = measure(x, lanes, |x| x);
            // Squares in `Float32` may have overflowed, or vanished where they matter.
            if variances
                .iter()
                .any(|variance| !(1e-30..f64::INFINITY).contains(&(variance + self.eps)))
            {
                [means, variances] = measure(x, lanes, |x: T| x.to_f64());
            }
            for (moving, batch) in run.aux.iter_mut().zip([&means, &variances]) {
                for (moving, batch) in moving.slice_mut::<T>().iter_mut().zip(batch) {
                    let old = (*moving).to_f64();
                    *moving = T::from_f64(old * self.momentum + batch * (1.0 - self.momentum));
                }
            }
            [means, variances]
        } else {
            [0, 1].map(|i| {
                run.aux[i].as_tensor().slice::<T>().iter().map(|&moving| moving.to_f64()).collect()
            })
        };
        let channels =
            Vec::from_iter((0..lanes.len).map(|c| self.channel(gamma[c], means[c], variances[c])));
        let ([centres, _, factors], y) = (listed(&channels), run.outputs[0].slice_mut());
        map_channels(lanes, y, [x], [&centres, &factors, beta], |y, [x], [mean, factor, beta]| {
            *y = (x - mean) * factor + beta
        });
        put::<T>(run.outputs.get_mut(1), means.into_iter());
        let spread = |c: usize| {
            if self.statistics == Some(Spread::Variance) {
                variances[c]
            } else {
                channels[c].precision.to_f64()
            }
        };
        put::<T>(run.outputs.get_mut(2), (0..lanes.len).map(spread));
        if let Some(saved) = run.saved {
            saved.set(channels);
        }
        Ok(())
    }

    fn run_backward<T: Real>(&self, run: &mut Backward) -> Result<()> {
        let lanes = lanes(self.axis, run.input(0).shape())?;
        let (x, dy) = (run.input(0).slice::<T>(), run.out_grad(0).slice::<T>());
        let channels = run.saved.get::<Vec<Channel<T>>>().expect("forward saves its statistics");
        let [means, precisions, factors] = listed(&channels);
        let plain = sum_channels(lanes, [dy], [], |[dy], []| dy);
        let term = |[dy, x]: [T; 2], [mean, precision]: [T; 2]| dy * ((x - mean) * precision);
        let weighted = sum_channels(lanes, [dy, x], [&means, &precisions], term);
        match run.in_grads[0].as_mut().map(|dx| dx.slice_mut()) {
            None => {}
            Some(dx) if self.learns(run.is_train, lanes) => {
                let average = |sum: &f64| T::from_f64(sum / (lanes.outer * lanes.inner) as f64);
                let offsets = Vec::from_iter(plain.iter().map(average));
                let slopes = Vec::from_iter(
                    weighted.iter().zip(precisions).map(|(sum, p)| average(sum) * p),
                );
                let numbers = [&offsets[..], &means, &slopes, &factors];
                map_channels(
                    lanes,
                    dx,
                    [dy, x],
                    numbers,
                    |dx, [dy, x], [offset, mean, slope, factor]| {
                        *dx = (dy - offset - (x - mean) * slope) * factor
                    },
                );
            }
            Some(dx) => {
                map_channels(lanes, dx, [dy], [&factors], |dx, [dy], [factor]| *dx = dy * factor)
            }
        }
        let by_gamma = |c: usize| {
            if self.fix_gamma { 0.0 } else { weighted[c] }
        };
        put::<T>(run.in_grads[1].as_mut(), (0..lanes.len).map(by_gamma));
        put::<T>(run.in_grads[2].as_mut(), plain.into_iter());
        Ok(())
    }
}

impl Operator for BatchNorm {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        self.signature
    }

    fn traits(&self) -> Traits {
        Traits {
            learns_states: true,
            freezes_states: self.use_global_stats,
            gpu: true,
            ..Traits::FLOAT
        }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let data = float_data(inputs, 1)?;
        let channels = data.shape[resolve(self.axis, &data.shape)?];
        // `Float16` data goes with `Float32` parameters, though its own type will do.
        let wide = Spec::new(data.dtype.promote(DType::F32), [channels]);
        for (input, name) in inputs.iter_mut().zip(self.signature().inputs()).skip(1) {
            let is_like_data = input.as_ref().is_some_and(|input| input.dtype == data.dtype);
            expect(
                input,
                &name,
                Spec::new(if is_like_data { data.dtype } else { wide.dtype }, [channels]),
            )?;
        }
        Ok(if self.statistics.is_some() {
            smallvec![data, wide.clone(), wide]
        } else {
            smallvec![data]
        })
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        if let (Some(gpu), [x, gamma, beta]) = (run.gpu, run.inputs) {
            let batch = self.on_gpu(run.is_train, x.shape())?;
            let statistics = batch.forward(gpu, [x, gamma, beta], run.aux, run.outputs)?;
            if let Some(saved) = run.saved {
                saved.set(statistics);
            }
            return Ok(());
        }
        with_float!(run.inputs[0].dtype(), T => self.run_forward::<T>(run))
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Input(0)
    }

    fn keeps_if_nested(&self, slot: Slot) -> bool {
        slot == Slot::Input(1) && !self.fix_gamma
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        if let Some((gpu, statistics)) = run.gpu.zip(run.saved.get::<Statistics>()) {
            let (x, dy) = (run.input(0), run.out_grad(0));
            let batch = self.on_gpu(run.is_train, x.shape())?;
            return batch.backward(gpu, [&x, &dy], &statistics, run.in_grads);
        }
        with_float!(run.input(0).dtype(), T => self.run_backward::<T>(run))
    }

    /// It does not look at the moving statistics, which later calls may have changed.
    fn tangent(&self, step: &Gradient, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        let Spec { dtype, shape, .. } = step.input_spec(0);
        let axis = resolve(self.axis, shape)?;
        let saved = |field: usize| {
            step.recall(&[], Spec::new(*dtype, [shape[axis]]), move |run| {
                let statistics = run.saved.and_then(|saved| saved.get::<Statistics>());
                if let Some((gpu, statistics)) = run.gpu.zip(statistics) {
                    return statistics.copy_row(gpu, field, &mut run.outputs[0]);
                }
                with_float!(run.outputs[0].dtype(), T => {
                    let channels = run.saved.and_then(|saved| saved.get::<Vec<Channel<T>>>());
                    let channels = channels.expect("forward saves its statistics");
                    let values = channels.iter().map(|c| [c.gamma, c.mean, c.precision][field]);
                    run.outputs[0].slice_mut().iter_mut().zip(values).for_each(|(y, x)| *y = x);
                    Ok(())
                })
            })
        };
        // It is kept wherever a gradient could follow it.
        let gamma = (!self.fix_gamma).then(|| step.input(1).cloned().or_else(|_| saved(0)));
        let moments = if self.learns(step.record.is_train, lanes(self.axis, shape)?) {
            Moments::Measured((0..shape.rank()).filter(|&other| other != axis).collect(), self.eps)
        } else {
            Moments::Fixed([saved(1)?, saved(2)?])
        };
        normalised_tangent(step, along, (axis, gamma.transpose()?.as_ref()), moments)
    }
}
