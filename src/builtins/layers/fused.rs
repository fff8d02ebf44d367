//! A convolution with the layers after it applied to each sum before it is stored. It has no
//! gradient and no name in the registry: graphs use it for inference.

use super::batch_norm::BatchNorm;
use super::convolution::Convolution;
use crate::base::{Result, Spec, with_float};
use crate::kernels::cpu::conv::{self, Finish};
use crate::kernels::cpu::simd::Real;
use crate::operator::{Forward, Names, Operator, Signature, Specs, Traits};

/// Its inputs are the convolution's, then the batch norm's other four, then the addend.
pub(crate) struct FusedConvolution {
    /// It is not transposed.
    pub(crate) convolution: Convolution,
    /// It only scales and shifts channels.
    pub(crate) norm: Option<BatchNorm>,
    /// Whether an array like the output is added.
    pub(crate) adds: bool,
    pub(crate) bounds: Option<[f64; 2]>,
}

impl FusedConvolution {
    /// The number of the convolution's own inputs.
    fn own(&self) -> usize {
        self.convolution.signature().arguments.len()
    }

    fn run<T: Real>(&self, run: &mut Forward) -> Result<()> {
        let inputs: Vec<&[T]> = run.inputs.iter().map(|input| input.slice()).collect();
        let (own, rest) = inputs.split_at(self.own());
        let affine = |channel: usize| {
            let bias = own.get(2).map_or(T::zero(), |bias| bias[channel]);
            match &self.norm {
                None => [T::one(), bias],
                Some(norm) => norm.fold(bias, [0, 1, 2, 3].map(|i| rest[i][channel])),
            }
        };
        let affine: Vec<[T; 2]> = (0..run.outputs[0].shape()[1]).map(affine).collect();
        let finish = Finish {
            affine: Some(&affine[..]),
            addend: rest.last().copied().filter(|_| self.adds),
            bounds: self.bounds.map(|bounds| bounds.map(T::from_f64)),
        };
        let geometry = self.convolution.geometry(run.inputs[0].shape())?;
        conv::forward(&geometry, own[0], own[1], finish, run.outputs[0].slice_mut())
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
        self.convolution.infer(&mut inputs[..self.own()])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        with_float!(run.inputs[0].dtype(), T => self.run::<T>(run))
    }
}
