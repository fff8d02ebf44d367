//! Convolution, and its transpose.

use smallvec::smallvec;

use super::float_data;
use super::window::Window;
use crate::base::{Error, Result, Shape, Spec, with_float};
use crate::cuda::cudnn::Pass;
use crate::kernels::cpu::channels::{map_channels, sum_channels};
use crate::kernels::cpu::conv::{self, Finish, Geometry};
use crate::kernels::cpu::reduce::Lanes;
use crate::kernels::cpu::simd::Real;
use crate::kernels::cuda::Queue;
use crate::kernels::cuda::convolution::{MOST_ELEMENTS, add_bias, bias_gradient, convolve};
use crate::ndarray::NDArray;
use crate::operator::{
    Backward, Forward, Gradient, Operator, Signature, Slot, Specs, To, Traits, expect, only,
};

#[derive(Clone)]
pub(crate) struct Convolution {
    pub(crate) name: &'static str,
    pub(crate) window: Window,
    pub(crate) filters: usize,
    pub(crate) groups: usize,
    pub(crate) has_bias: bool,
    pub(crate) transposed: Option<Transposed>,
}

/// How a deconvolution picks among the sizes that a convolution would shrink to its input's.
#[derive(Clone, Copy)]
pub(crate) enum Transposed {
    /// It adds this much to the smallest.
    Adjusted([usize; 2]),
    /// It pads so as to give this one.
    Target([usize; 2]),
}

impl Convolution {
    pub(crate) fn is_transposed(&self) -> bool {
        self.transposed.is_some()
    }

    /// The convolution over `data`, or the one whose transpose runs over `data`.
    pub(crate) fn geometry(&self, data: &Shape) -> Result<Geometry> {
        let (image, groups) = (self.window.image(data)?, self.groups);
        if !data[1].is_multiple_of(groups) {
            return Err(Error::shape(format!(
                "the {} channels of data of shape {data} cannot be shared among {groups} groups",
                data[1]
            )));
        }
        let (batch, channels, filters) = (data[0], data[1] / groups, self.filters / groups);
        let Some(transposed) = self.transposed else {
            let [y, x] = self.window.over(data, false)?;
            return Ok(Geometry { batch, groups, channels, filters, y, x });
        };
        let mut axes = self.window.axes;
        for (i, axis) in axes.iter_mut().enumerate() {
            let unpadded = (image[i] - 1) * axis.stride + axis.reach() + 1;
            axis.output = image[i];
            (axis.input, axis.pad) = match transposed {
                Transposed::Adjusted(extra) => {
                    ((unpadded + extra[i]).saturating_sub(2 * axis.pad), axis.pad)
                }
                Transposed::Target(target) if target[i] <= unpadded => {
                    (target[i], (unpadded - target[i]).div_ceil(2))
                }
                Transposed::Target(_) => (0, 0),
            };
            if axis.input == 0 {
                return Err(Error::shape(format!(
                    "data of shape {data} is too small for its padding or the size asked for"
                )));
            }
        }
        Ok(Geometry { batch, groups, channels: filters, filters: channels, y: axes[0], x: axes[1] })
    }

    fn run_forward<T: Real>(&self, run: &mut Forward) -> Result<()> {
        let geometry = self.geometry(run.inputs[0].shape())?;
        let (x, weight) = (run.inputs[0].slice::<T>(), run.inputs[1].slice());
        let (bias, channels) =
            (run.inputs.get(2).map(|bias| bias.slice::<T>()), run.outputs[0].shape());
        let y = run.outputs[0].slice_mut();
        if self.transposed.is_none() {
            let affine: Option<Vec<_>> =
                bias.map(|bias| bias.iter().map(|&b| [T::one(), b]).collect());
            let finish = Finish { affine: affine.as_deref(), ..Finish::default() };
            return conv::forward(&geometry, x, weight, finish, y);
        }
        conv::input_gradient(&geometry, weight, x, y)?;
        if let Some(bias) = bias {
            let channels = Lanes::along(channels, 1..2);
            map_channels(channels, y, [], [bias], |y, [], [bias]| *y += bias);
        }
        Ok(())
    }

    fn run_backward<T: Real>(&self, run: &mut Backward) -> Result<()> {
        let (out_grad, inputs) = (run.out_grad(0), run.inputs);
        let (dy, kept) =
            (out_grad.slice::<T>(), |i: usize| inputs[i].expect("`keeps` asks for it"));
        if let Some(dx) = &mut run.in_grads[0] {
            let (geometry, weight) = (self.geometry(dx.shape())?, kept(1).slice());
            match self.transposed {
                None => conv::input_gradient(&geometry, weight, dy, dx.slice_mut())?,
                Some(_) => conv::forward(&geometry, dy, weight, Finish::default(), dx.slice_mut())?,
            }
        }
        if let Some(dw) = &mut run.in_grads[1] {
            let (geometry, x) = (self.geometry(kept(0).shape())?, kept(0).slice());
            let (large, small) = if self.transposed.is_none() { (x, dy) } else { (dy, x) };
            conv::weight_gradient(&geometry, large, small, dw.slice_mut())?;
        }
        if let Some(Some(db)) = run.in_grads.get_mut(2) {
            let sums = sum_channels(Lanes::along(out_grad.shape(), 1..2), [dy], [], |[dy], []| dy);
            db.slice_mut().iter_mut().zip(sums).for_each(|(db, sum)| *db = T::from_f64(sum));
        }
        Ok(())
    }

    fn forward_on_gpu(&self, gpu: &Queue, run: &mut Forward) -> Result<()> {
        let (x, weight, y) = (&run.inputs[0], &run.inputs[1], &mut run.outputs[0]);
        let (pass, others) = match self.transposed {
            None => (Pass::Output, [x, weight]),
            Some(_) => (Pass::Input, [weight, x]),
        };
        convolve(gpu, (&self.geometry(x.shape())?, pass), others, y, MOST_ELEMENTS)?;
        run.inputs.get(2).map_or(Ok(()), |bias| add_bias(gpu, bias, y))
    }

    fn backward_on_gpu(&self, gpu: &Queue, run: &mut Backward) -> Result<()> {
        let (dy, inputs) = (run.out_grad(0), run.inputs);
        let kept = |i: usize| inputs[i].expect("`keeps` asks for it");
        if let Some(dx) = &mut run.in_grads[0] {
            let weight = kept(1);
            let (pass, others) = match self.transposed {
                None => (Pass::Input, [&weight, &dy]),
                Some(_) => (Pass::Output, [&dy, &weight]),
            };
            convolve(gpu, (&self.geometry(dx.shape())?, pass), others, dx, MOST_ELEMENTS)?;
        }
        if let Some(dw) = &mut run.in_grads[1] {
            let x = kept(0);
            let others = if self.transposed.is_none() { [&x, &dy] } else { [&dy, &x] };
            convolve(gpu, (&self.geometry(x.shape())?, Pass::Weight), others, dw, MOST_ELEMENTS)?;
        }
        if let Some(Some(db)) = run.in_grads.get_mut(2) {
            bias_gradient(gpu, &dy, db)?;
        }
        Ok(())
    }
}

impl Operator for Convolution {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["data", "weight", "bias"][..2 + usize::from(self.has_bias)])
    }

    fn traits(&self) -> Traits {
        Traits { tiny: 512, gpu: true, needs_cudnn: true, half_on_gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let Spec { dtype, shape, .. } = float_data(inputs, 0)?;
        let Geometry { batch, groups, channels, filters, y, x } = self.geometry(&shape)?;
        let weight = self.window.shape(&[groups * filters, channels], [y.kernel, x.kernel]);
        expect(&mut inputs[1], "weight", Spec::new(dtype, weight))
            .map_err(|error| error.at(format_args!("for data of shape {shape}")))?;
        if self.has_bias {
            expect(&mut inputs[2], "bias", Spec::new(dtype, [self.filters]))?;
        }
        let sides =
            if self.transposed.is_none() { [y.output, x.output] } else { [y.input, x.input] };
        Ok(smallvec![Spec::new(dtype, self.window.shape(&[batch, self.filters], sides))])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        if let Some(gpu) = run.gpu {
            return self.forward_on_gpu(gpu, run);
        }
        with_float!(run.inputs[0].dtype(), T => self.run_forward::<T>(run))
    }

    fn keeps(&self, slot: Slot, wanted: &[bool]) -> bool {
        matches!(slot, Slot::Input(index @ (0 | 1)) if wanted[1 - index])
    }

    fn backward(&self, run: &mut Backward) -> Result<()> {
        if let Some(gpu) = run.gpu {
            return self.backward_on_gpu(gpu, run);
        }
        with_float!(run.out_grad(0).dtype(), T => self.run_backward::<T>(run))
    }

    /// It is linear in the data and in the weight, and so moves by the sum of two convolutions.
    fn tangent(&self, step: &Gradient, along: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        let (cx, mut terms) = (step.cx, Vec::new());
        for (index, direction) in along.iter().enumerate() {
            let Some(direction) = direction.clone() else { continue };
            let convolve = |inputs: [NDArray; 2]| {
                cx.invoke(Convolution { has_bias: false, ..self.clone() }, &inputs, To::New)
                    .map(only)
            };
            terms.push(match index {
                0 => convolve([direction, step.input(1)?.clone()])?,
                1 => convolve([step.input(0)?.clone(), direction])?,
                _ => cx.reshape(&direction, self.window.shape(&[self.filters], [1, 1]))?,
            });
        }
        step.sum_of(&terms)
    }
}
