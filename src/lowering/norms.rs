//! Normalising values.

use super::{Value, map};
use crate::base::Result;
use crate::builtins::layers::normalize::LayerNorm;

impl Value<'_> {
    /// The mean and the variance along `axes`, which remain with length 1.
    pub(crate) fn moments(self, axes: &[usize]) -> Result<[Self; 2]> {
        let (x, mean) = (self, self.mean(axes, true)?);
        Ok([mean, map!(x, mean => (x - mean) * (x - mean))?.mean(axes, true)?])
    }

    /// Standardises by these moments, and then scales and shifts. All of them broadcast.
    pub(crate) fn standardize(
        self,
        [mean, variance]: [Self; 2],
        [scale, shift]: [Self; 2],
        eps: f64,
    ) -> Result<Self> {
        let (x, factor) = (self, map!(scale, variance; eps => scale / (variance + eps).sqrt())?);
        map!(x, mean, factor, shift => (x - mean) * factor + shift)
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
            return self.standardize(
                self.moments(&Vec::from_iter(axis..rank))?,
                [scale, shift],
                eps,
            );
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
        x.standardize(x.moments(&[2, 3])?, [scale?, shift?], eps)?.reshape(&self.shape())
    }
}
