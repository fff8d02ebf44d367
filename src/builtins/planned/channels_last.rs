//! Batches of `Float32` images with their channels last, and pooling them.

use smallvec::smallvec;

use crate::base::{DType, Result, Shape, Spec};
use crate::kernels::cpu::pooling::Pooling;
use crate::operator::{Forward, Operator, Specs, Traits, known};

/// The axes of a batch of images in the other order, from the usual one.
pub(crate) const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
/// The inverse of that.
pub(crate) const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];

/// `shape` with its axes in this order, after as many ones as make four of them.
pub(crate) fn permuted(shape: &Shape, axes: [usize; 4]) -> Shape {
    axes.map(|axis| (axis + shape.rank()).checked_sub(4).map_or(1, |axis| shape[axis])).into()
}

/// No window is all padding.
pub(crate) struct PoolingChannelsLast {
    pub(crate) name: &'static str,
    pub(crate) pooling: Pooling,
}

impl Operator for PoolingChannelsLast {
    fn name(&self) -> &str {
        self.name
    }

    fn traits(&self) -> Traits {
        Traits::BUILTIN
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let (shape, Pooling { y, x, .. }) = (&known(inputs, 0)?.shape, self.pooling);
        Ok(smallvec![Spec::new(DType::F32, [shape[0], y.output, x.output, shape[3]])])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let x = run.inputs[0];
        self.pooling.forward_channels_last(x.shape()[3], x.slice(), run.outputs[0].slice_mut());
        Ok(())
    }
}
