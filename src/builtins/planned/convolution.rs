//! A convolution with the layers after it applied to each sum before it is stored.

use super::packing::packed_weights;
use super::{CHANNELS_FIRST, CHANNELS_LAST, permuted};
use crate::base::{Layout, Result, Spec, Tensor, with_float};
use crate::builtins::layers::batch_norm::BatchNorm;
use crate::builtins::layers::convolution::Convolution;
use crate::kernels::cpu::conv::{self, Finish};
use crate::kernels::cpu::simd::Real;
use crate::operator::{Forward, Names, Operator, Signature, Specs, Traits};

/// Its inputs are the convolution's, then the batch norm's other four, then the addend.
#[derive(Clone)]
pub(crate) struct FusedConvolution {
    /// It is not transposed.
    pub(crate) convolution: Convolution,
    /// It only scales and shifts channels.
    pub(crate) norm: Option<BatchNorm>,
    /// Whether an array like the output is added.
    pub(crate) adds: bool,
    pub(crate) bounds: Option<[f64; 2]>,
    /// Whether the images have their channels last. They then hold `Float32`.
    pub(crate) channels_last: bool,
}

impl FusedConvolution {
    /// The number of the convolution's own inputs.
    fn own(&self) -> usize {
        self.convolution.signature().arguments.len()
    }

    /// The factor and the offset of each channel.
    fn affine<T: Real>(&self, inputs: &[Tensor]) -> Vec<[T; 2]> {
        let inputs: Vec<&[T]> = inputs.iter().map(|input| input.slice()).collect();
        let (own, rest) = inputs.split_at(self.own());
        let mut affine = vec![[T::one(), T::zero()]; self.convolution.filters];
        for (pair, &bias) in affine.iter_mut().zip(own.get(2).copied().unwrap_or_default()) {
            pair[1] = bias;
        }
        if let Some(norm) = &self.norm {
            for (channel, pair) in affine.iter_mut().enumerate() {
                *pair = norm.fold(pair[1], [0, 1, 2, 3].map(|i| rest[i][channel]));
            }
        }
        affine
    }

    fn finish<'a, T: Real>(&self, inputs: &[Tensor<'a>], affine: &'a [[T; 2]]) -> Finish<'a, T> {
        Finish {
            affine: Some(affine),
            addend: inputs.last().filter(|_| self.adds).map(Tensor::slice),
            bounds: self.bounds.map(|bounds| bounds.map(T::from_f64)),
        }
    }
}

impl Operator for FusedConvolution {
    fn name(&self) -> &str {
        self.convolution.name()
    }

    fn signature(&self) -> Signature<'_> {
        let count = self.own() + 4 * usize::from(self.norm.is_some()) + usize::from(self.adds);
        Signature::with_arguments(Names::Numbered("arg", count))
    }

    fn traits(&self) -> Traits {
        self.convolution.traits()
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let reorder = |spec: &mut Spec, axes| {
            if self.channels_last {
                spec.shape = permuted(&spec.shape, axes);
            }
        };
        let mut own = inputs[..self.own()].to_vec();
        own[0].iter_mut().for_each(|data| reorder(data, CHANNELS_FIRST));
        let mut outputs = self.convolution.infer(&mut own)?;
        reorder(&mut outputs[0], CHANNELS_LAST);
        Ok(outputs)
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (inputs, x, weights) = (run.inputs, run.inputs[0], run.inputs[1]);
        if self.channels_last {
            let geometry = self.convolution.geometry(&permuted(x.shape(), CHANNELS_FIRST))?;
            let (affine, outputs) = (self.affine(inputs), std::mem::take(&mut run.outputs));
            let pack = |layout: &Layout, width| packed_weights(run, layout, width);
            let (finish, y) = (self.finish(inputs, &affine), outputs[0].slice_mut());
            return conv::last::forward(&geometry, x.slice(), pack, finish, y);
        }
        let geometry = self.convolution.geometry(x.shape())?;
        with_float!(x.dtype(), T => {
            let (affine, y) = (self.affine::<T>(inputs), run.outputs[0].slice_mut());
            conv::forward(&geometry, x.slice(), weights.slice(), self.finish(inputs, &affine), y)
        })
    }
}
