//! Convolution of `(batch, channel, height, width)` images, and its gradients.
//!
//! One register-tiled product (`product`) does most of the multiplying. It finds its operands through
//! tables of offsets, so neither an im2col matrix nor packed weights are built: `direct` and
//! `gradient` point it at a padded band of the image (`stage`), and `winograd` at transformed tiles.
//! `depthwise` and `dots` have loops of their own.
//! Workspace is a few such bands for each thread, whatever the batch.
//!
//! A planned graph may keep its images with the channels last instead, which `last` takes.

mod depthwise;
mod direct;
mod dots;
mod geometry;
mod gradient;
pub(crate) mod last;
mod leftover;
mod output;
mod product;
mod stage;
#[cfg(test)]
mod tests;
mod tile;
mod winograd;
mod work;

use super::simd::Real;
use crate::base::Result;
pub(crate) use geometry::Geometry;
pub(crate) use gradient::{input_gradient, weight_gradient};
pub(crate) use output::Finish;

/// Fills `output` with the cross-correlation of `input` and `weights`, put through `finish`.
pub(crate) fn forward<T: Real>(
    geometry: &Geometry,
    input: &[T],
    weights: &[T],
    finish: Finish<T>,
    output: &mut [T],
) -> Result<()> {
    // The depthwise loop runs down the rows, so it needs a few.
    if output.is_empty() {
        Ok(())
    } else if depthwise::applies(geometry) && geometry.y.output > 2 {
        let by_stride = [depthwise::forward::<T, 1>, depthwise::forward::<T, 2>];
        by_stride[geometry.x.stride - 1](geometry, input, weights, finish, output)
    } else if winograd::pays(geometry) {
        winograd::forward(geometry, false, input, weights, finish, output)
    } else {
        direct::forward(&geometry.simplified(), input, weights, finish, output)
    }
}
