//! Pooling regions of images to one size, and the transpose of that.

use super::function::{Argument, arguments};
use super::{Queue, fill};
use crate::base::{DType, Error, Result, Tensor, TensorMut};

const SOURCE: &str = include_str!("regions.cuh");

/// How regions are sampled, as `AlignRegions` describes.
pub(crate) struct Sampling {
    pub(crate) scale: f64,
    pub(crate) samples: usize,
    pub(crate) most_samples: usize,
    pub(crate) is_centered: bool,
    /// The error for a region in an image outside some batch, or else for one that cannot be sampled.
    pub(crate) misfit: fn(Option<(i64, usize)>) -> Error,
}

impl Sampling {
    /// Pools the images `from` to the cells `to`. If it is `transposed`, the cells are `from`.
    pub(crate) fn run(
        self,
        gpu: &Queue,
        [from, corners, images]: [&Tensor; 3],
        to: &mut TensorMut,
        transposed: bool,
    ) -> Result<()> {
        let (data, grid) =
            if transposed { (to.shape(), from.shape()) } else { (from.shape(), to.shape()) };
        let (batch, regions, count) = (data[0], grid[0], to.shape().count());
        let (cells, len) = (grid[2].max(grid[3]), data[2].max(data[3]));
        let mut weights = gpu.temporary(from.dtype(), [2 * regions, cells, len])?;
        let mut spans = gpu.temporary(DType::I64, [2 * regions, cells + 1, 2])?;
        fill(gpu, &mut weights.write(), 0.0)?;
        fill(gpu, &mut spans.write(), 0.0)?;
        let sizes = arguments![data[1], data[2], data[3], grid[2], grid[3]];
        let sides = arguments![&mut weights.write(), &mut spans.write(), cells, len];
        let run = |function, count, own: &[Argument]| {
            gpu.for_each((SOURCE, function), count, &[own, &sizes, &sides].concat())
        };
        let Sampling { scale, samples, most_samples, is_centered, misfit } = self;
        let report = Argument::report(gpu.report(move |code, image| {
            misfit((code == 0).then_some((image.to_bits() as i64, batch)))
        })?);
        let (samples, most) = (samples as f64, most_samples as f64);
        let own = arguments![corners, images, batch, scale, samples, most, is_centered, report];
        run("weigh_side", 2 * regions, &own)?;
        match transposed {
            false => run("align_regions", count, &arguments![from, images, to]),
            true => run("spread_regions", count, &arguments![from, images, to, regions]),
        }
    }
}
