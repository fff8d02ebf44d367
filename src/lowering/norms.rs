//! Normalising values.

use super::{Value, map};
use crate::base::Result;
use crate::builtins::layers::normalize::LayerNorm;
use crate::builtins::layers::root_mean_square::RootMeanSquare;

impl Value<'_> {
    /// `√(offset + weight * mean(x²))` along `axes`, which remain with length 1. Use it in place of a
    /// formula with squares, which would overflow.
    pub(crate) fn root_mean_square(
        self,
        axes: &[usize],
        [offset, weight]: [f64; 2],
    ) -> Result<Self> {
        self.to.call(RootMeanSquare::along(axes, [offset, weight]), &[self])
    }

    /// The mean along `axes`, which remain with length 1, and each element's distance from it.
    pub(crate) fn centred(self, axes: &[usize]) -> Result<[Self; 2]> {
        let (x, mean) = (self, self.mean(axes, true)?);
        Ok([mean, map!(x, mean => x - mean)?])
    }

    /// Gives values whose mean along `axes` is zero a variance of one, and then scales and shifts them.
    /// `scale` and `shift` broadcast.
    pub(crate) fn rescale(
        self,
        axes: &[usize],
        [scale, shift]: [Self; 2],
        eps: f64,
    ) -> Result<Self> {
        let (x, deviation) = (self, self.root_mean_square(axes, [eps, 1.0])?);
        map!(x, deviation, scale, shift => x / deviation * scale + shift)
    }

    /// Normalises along `axes`, and then scales and shifts as `rescale` does.
    pub(crate) fn standardize(self, axes: &[usize], affine: [Self; 2], eps: f64) -> Result<Self> {
        let (first, [scale, shift]) = (self.rank() - axes.len(), affine);
        // A file cannot hold the kernel's scale and shift if a length is free.
        if self.to.keeps_calls || axes.is_empty() || !axes.iter().copied().eq(first..self.rank()) {
            return self.centred(axes)?[1].rescale(axes, affine, eps);
        }
        let [one, zero] = [1.0, 0.0].map(|value| self.to.full(scale.dtype(), &[], value));
        let x = self.layer_norm(first, [one?, zero?], eps)?;
        map!(x, scale, shift => x * scale + shift)
    }

    /// Normalises over `axis` and all later axes, to which `scale` and `shift` broadcast.
    pub(crate) fn layer_norm(
        self,
        axis: usize,
        [scale, shift]: [Self; 2],
        eps: f64,
    ) -> Result<Self> {
        let (shape, rank) = (self.shape(), self.rank());
        if scale.rank().max(shift.rank()) > rank - axis {
            return self.standardize(&Vec::from_iter(axis..rank), [scale, shift], eps);
        }
        let dtype = self.dtype().promote(scale.dtype());
        let lane = |x: Self| x.cast(dtype)?.broadcast(&shape[axis..])?.flatten();
        let op = LayerNorm { name: "layer_norm", axis: -1, eps, returns_statistics: false };
        let inputs = [self.cast(dtype)?.merged(axis..rank)?, lane(scale)?, lane(shift)?];
        self.to.call(op, &inputs)?.reshape(&shape)
    }

    /// Normalises each of `groups` groups of the channels, which are the second axis. `scale` and
    /// `shift` have a number for each channel.
    pub(crate) fn group_norm(self, groups: usize, affine: [Self; 2], eps: f64) -> Result<Self> {
        let x = self.merged(2..self.rank())?.grouped(1, groups)?;
        let [scale, shift] =
            affine.map(|p| p.expect(&self.shape()[1..2])?.grouped(0, groups)?.trailing(1));
        x.standardize(&[2, 3], [scale?, shift?], eps)?.reshape(&self.shape())
    }
}
