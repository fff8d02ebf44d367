//! Normalising layers, batches and neighbourhoods. The arrays of a call have one floating-point type.

use super::function::{Argument, arguments};
use super::lanes::chunk;
use super::{Queue, Temporary, copy, fill};
use crate::base::{DType, Layout, Result, Tensor, TensorMut};
use crate::kernels::cpu::reduce::Lanes;

const SOURCE: &str = include_str!("normalize.cuh");

/// The lanes that `Channels` of the source makes of an array whose channels are the rows of these.
fn by_channel(Lanes { outer, len, inner }: Lanes) -> Lanes {
    match inner {
        1 => Lanes { outer: 1, len: outer, inner: len },
        _ => Lanes { outer: len, len: outer * inner, inner: 1 },
    }
}

/// Calls `function` on each part of each channel. It gets the channels' number and run after
/// `arguments`, and then room for its `f64`s. Gives those, and the lanes that they make.
fn partials(
    gpu: &Queue,
    function: &'static str,
    lanes: Lanes,
    arguments: &[Argument],
) -> Result<(Temporary, Lanes)> {
    /// `Moments` is the largest of the source's partial results.
    const MOST_NUMBERS: usize = 3;
    let channels = by_channel(lanes);
    let parts = Lanes { len: channels.len.div_ceil(chunk(channels)), ..channels };
    let mut results = gpu.temporary(DType::F64, [lanes.len, parts.len, MOST_NUMBERS])?;
    let rest = arguments![lanes.len, lanes.inner, &mut results.write()];
    gpu.for_parts((SOURCE, function), channels, chunk(channels), &[arguments, &rest].concat())?;
    Ok((results, parts))
}

/// Fills the `plain` and the `weighted` sums of each channel, if they are wanted, with `function`'s.
fn channel_sums(
    gpu: &Queue,
    (function, arguments): (&'static str, &[Argument]),
    (lanes, dtype): (Lanes, DType),
    [plain, weighted]: [Option<&mut TensorMut>; 2],
) -> Result<()> {
    if lanes.outer * lanes.inner == 0 || (plain.is_none() && weighted.is_none()) {
        return [plain, weighted].into_iter().flatten().try_for_each(|sums| fill(gpu, sums, 0.0));
    }
    let (sums, parts) = partials(gpu, function, lanes, arguments)?;
    let [plain, weighted] = [plain, weighted].map(|sums| Argument::output(sums, dtype));
    gpu.for_lanes((SOURCE, "add_sums"), parts, &arguments![plain, weighted, &sums.read()])
}

/// Fills the first of `outputs`, and the means and the deviations if they follow it.
pub(crate) fn layer_norm(
    gpu: &Queue,
    [x, gamma, beta]: [&Tensor; 3],
    outputs: &mut [TensorMut],
    lanes: Lanes,
    eps: f64,
) -> Result<()> {
    if lanes.len == 0 {
        return outputs.iter_mut().try_for_each(|moments| fill(gpu, moments, f64::NAN));
    }
    let [y, means, deviations] = [0, 1, 2].map(|i| Argument::output(outputs.get_mut(i), x.dtype()));
    let arguments = arguments![x, gamma, beta, y, means, deviations, eps];
    gpu.for_lanes((SOURCE, "layer_norm"), lanes, &arguments)
}

/// Fills those of the gradients of the data, the scale and the shift that are there.
pub(crate) fn layer_norm_backward(
    gpu: &Queue,
    [x, gamma, dy]: [&Tensor; 3],
    grads: &mut [Option<TensorMut>],
    lanes: Lanes,
    eps: f64,
) -> Result<()> {
    let ([dx, by_gamma, by_beta], dtype) = (grads, x.dtype()) else {
        unreachable!("it has 3 inputs")
    };
    let each_lane = || gpu.temporary(dtype, [lanes.outer, lanes.inner]);
    let (mut means, mut deviations) = (each_lane()?, each_lane()?);
    let dx = Argument::output(dx.as_mut(), dtype);
    let arguments = arguments![x, gamma, dy, dx, &mut means.write(), &mut deviations.write(), eps];
    gpu.for_lanes((SOURCE, "layer_norm_backward"), lanes, &arguments)?;
    let sums = ("layer_norm_sums", &arguments![x, dy, &means.read(), &deviations.read()][..]);
    channel_sums(gpu, sums, (lanes, dtype), [by_beta.as_mut(), by_gamma.as_mut()])
}

/// One call of a batch normalisation.
#[derive(Clone, Copy)]
pub(crate) struct Batch {
    /// The channels are their rows.
    pub(crate) lanes: Lanes,
    pub(crate) eps: f64,
    /// Present if it takes its statistics from the batch, which is then not empty.
    pub(crate) momentum: Option<f64>,
    pub(crate) has_gamma: bool,
    /// Whether a third output is the variance, or else the reciprocal of the deviation.
    pub(crate) gives_variance: bool,
}

/// For each channel, the gamma, the mean, the reciprocal of the deviation and the whole factor.
pub(crate) struct Statistics(Temporary);

impl Statistics {
    /// Copies one of those four.
    pub(crate) fn copy_row(&self, gpu: &Queue, row: usize, to: &mut TensorMut) -> Result<()> {
        let (all, count) = (self.0.read(), to.shape().count());
        copy(
            gpu,
            &all.view(&Layout::dense([4 * count].into()).slice(0, row * count, count, 1)?),
            to,
        )
    }
}

impl Batch {
    /// `moving` is the mean and the variance, which only a call that learns changes.
    pub(crate) fn forward(
        self,
        gpu: &Queue,
        [x, gamma, beta]: [&Tensor; 3],
        moving: &mut [TensorMut],
        outputs: &mut [TensorMut],
    ) -> Result<Statistics> {
        let (Lanes { len, inner, .. }, dtype) = (self.lanes, x.dtype());
        let mut statistics = gpu.temporary(dtype, [4, len])?;
        let [y, means, spreads] = [0, 1, 2].map(|i| Argument::output(outputs.get_mut(i), dtype));
        let settle = [
            &[0, 1].map(|i| Argument::from(&mut moving[i]))[..],
            &arguments![gamma, &mut statistics.write(), means, spreads, len],
            &arguments![self.eps, self.has_gamma, self.gives_variance],
        ]
        .concat();
        match self.momentum {
            Some(momentum) if len > 0 => {
                let (moments, parts) = partials(gpu, "batch_moments", self.lanes, &arguments![x])?;
                let arguments = [&arguments![&moments.read(), momentum], &settle[..]].concat();
                gpu.for_lanes((SOURCE, "learn_statistics"), parts, &arguments)?;
            }
            _ => gpu.for_each((SOURCE, "keep_statistics"), len, &settle)?,
        }
        let arguments = arguments![x, beta, &statistics.read(), y, len, inner];
        let channels = by_channel(self.lanes);
        gpu.for_parts((SOURCE, "batch_norm"), channels, chunk(channels), &arguments)?;
        Ok(Statistics(statistics))
    }

    /// Fills those of the gradients of the data, the scale and the shift that are there.
    pub(crate) fn backward(
        self,
        gpu: &Queue,
        [x, dy]: [&Tensor; 2],
        Statistics(statistics): &Statistics,
        grads: &mut [Option<TensorMut>],
    ) -> Result<()> {
        let [dx, by_gamma, by_beta] = grads else { unreachable!("it has 3 inputs") };
        let (Lanes { outer, len, inner }, dtype) = (self.lanes, x.dtype());
        // The gradient of the data needs both sums, whoever else does.
        let mut spares = [gpu.temporary(dtype, [len])?, gpu.temporary(dtype, [len])?];
        let (vector, statistics) = (Layout::dense([len].into()), statistics.read());
        let [plain, weighted] = spares.each_mut().map(Temporary::write);
        let mut plain = by_beta.as_mut().map_or(plain, |grad| grad.view(&vector));
        let scaled = by_gamma.as_mut().filter(|_| self.has_gamma);
        let mut weighted = scaled.map_or(weighted, |grad| grad.view(&vector));
        let sums = ("batch_norm_sums", &arguments![x, dy, &statistics][..]);
        channel_sums(gpu, sums, (self.lanes, dtype), [Some(&mut plain), Some(&mut weighted)])?;
        if let Some(dx) = dx {
            let samples = Argument::number(dtype, (outer * inner) as f64);
            let (plain, weighted) = (&plain.as_tensor(), &weighted.as_tensor());
            let (channels, learns) = (by_channel(self.lanes), self.momentum.is_some());
            let arguments =
                arguments![x, dy, &statistics, plain, weighted, dx, len, inner, samples, learns];
            gpu.for_parts((SOURCE, "batch_norm_backward"), channels, chunk(channels), &arguments)?;
        }
        by_gamma.as_mut().filter(|_| !self.has_gamma).map_or(Ok(()), |grad| fill(gpu, grad, 0.0))
    }
}

/// Writes `x * (offset + weight * s) ^ -power`, or its gradient if there is a `dy`. Here `s` sums the
/// squares that are at most `radius` from an element along its lane, or else all of that lane's.
pub(crate) fn divide(
    gpu: &Queue,
    (x, dy): (&Tensor, Option<&Tensor>),
    to: &mut TensorMut,
    (lanes, radius): (Lanes, Option<usize>),
    numbers: [f64; 3],
) -> Result<()> {
    let (dtype, count) = (x.dtype(), x.shape().count());
    let arrays = arguments![x, Argument::input(dy, dtype), to];
    let numbers = numbers.map(Argument::from);
    let Some(radius) = radius else {
        return gpu.for_lanes((SOURCE, "divide_lane"), lanes, &[arrays, numbers].concat());
    };
    let mut pulls = gpu.temporary(DType::F64, [if dy.is_some() { count } else { 0 }])?;
    let sizes = arguments![lanes.len, lanes.inner, radius.min(lanes.len)];
    let arguments = [&arrays[..], &arguments![&mut pulls.write()], &sizes, &numbers].concat();
    gpu.for_each((SOURCE, "divide_nearby"), count, &arguments)?;
    let arguments = [arguments![x, &pulls.read(), arrays[2]], sizes].concat();
    gpu.for_each((SOURCE, "pull_nearby"), pulls.read().shape().count(), &arguments)
}
