//! Convolutions and pooling of values, in any number of dimensions and with any padding.
//!
//! The data is a batch of channels of images. The tuned kernels take one or two dimensions with the
//! same padding at both ends, and everything else is brought into that form.

use super::{Value, map};
use crate::base::{Error, Result};
use crate::builtins::layers::convolution::{Convolution, Transposed};
use crate::builtins::layers::pooling::Pooling;
use crate::builtins::layers::window::Window;
use crate::kernels::cpu::pooling::{Divisor, Pool};
use crate::kernels::cpu::reduce::Fold;
use crate::kernels::cpu::window::Axis;

/// How a window slides along one axis. No number is above `window::LIMIT`, and only padding is zero.
#[derive(Clone, Copy)]
pub(crate) struct Slide {
    pub(crate) kernel: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    /// Before and after. A transposed convolution may have less than none.
    pub(crate) pads: [i64; 2],
    /// Whether a last window may hang over the end of the padding, if it starts before the padding.
    pub(crate) round_up: bool,
}

impl Slide {
    /// The distance from the first tap to the last, both included.
    pub(crate) fn span(&self) -> i64 {
        ((self.kernel - 1) * self.dilation + 1) as i64
    }

    /// How many windows there are over `len` inputs.
    pub(crate) fn windows(&self, len: usize) -> Result<usize> {
        let start = len as i64 + self.pads[0];
        let Ok(travel) = usize::try_from(start + self.pads[1] - self.span()) else {
            let message = format!("a window of {} does not fit in {len} elements", self.span());
            return Err(Error::shape(message));
        };
        let last = travel.div_ceil(self.stride);
        let hangs_over = self.round_up && ((last * self.stride) as i64) < start;
        Ok(1 + if hangs_over { last } else { travel / self.stride })
    }

    /// The input under a tap of a window, which may lie outside.
    pub(crate) fn source(&self, window: usize, tap: usize) -> i64 {
        (window * self.stride + tap * self.dilation) as i64 - self.pads[0]
    }

    fn is_even(&self) -> bool {
        self.pads[0] == self.pads[1] && self.pads[0] >= 0
    }

    fn unpadded(self) -> Slide {
        Slide { pads: [0, 0], ..self }
    }
}

/// The window of the tuned kernels.
fn window(slides: &[Slide]) -> Window {
    let mut axes = [Axis::UNIT; 2];
    for (axis, &Slide { kernel, stride, dilation, pads, .. }) in
        axes.iter_mut().rev().zip(slides.iter().rev())
    {
        *axis = Axis { kernel, stride, dilation, pad: pads[0] as usize, ..Axis::UNIT };
    }
    Window { rank: slides.len(), axes }
}

impl<'a> Value<'a> {
    /// The windows along `axis`, which becomes two axes: the windows, and the taps of each. A tap
    /// outside the data repeats the first one of its window that is inside.
    fn unfold(self, axis: usize, slide: Slide) -> Result<Self> {
        let len = self.shape()[axis];
        let source = |at: usize| {
            let (window, tap) = (at / slide.kernel, at % slide.kernel);
            let skipped = slide.source(window, 0).min(0).unsigned_abs() as usize;
            let inside = Some(slide.source(window, tap)).filter(|i| (0..len as i64).contains(i));
            inside.unwrap_or(slide.source(window, skipped.div_ceil(slide.dilation)))
        };
        self.take(axis, self.to.table([slide.windows(len)?, slide.kernel], source)?)
    }

    /// The windows along `axis` as in `unfold`, with zeros outside the data.
    pub(crate) fn windows(self, axis: usize, slide: Slide) -> Result<Self> {
        let len = self.shape()[axis];
        let past = slide.source(slide.windows(len)? - 1, slide.kernel - 1) + 1 - len as i64;
        let padded = self.pad(axis, [slide.pads[0], past], 0.0)?;
        padded.unfold(axis, slide.unpadded())
    }

    /// Adds a number to each channel.
    fn biased(self, bias: Option<Self>) -> Result<Self> {
        let Some(bias) = bias else { return Ok(self) };
        let (y, bias) = (self, bias.expect(&self.shape()[1..2])?.trailing(self.rank() - 2)?);
        map!(y, bias => y + bias)
    }

    /// `weight` has the dimensions filters, channels in a group, and those of `slides`.
    pub(crate) fn convolve(
        self,
        weight: Self,
        bias: Option<Self>,
        groups: usize,
        slides: &[Slide],
    ) -> Result<Self> {
        let (mut x, filters) = (self, weight.shape()[0]);
        if let [first, rest @ ..] = slides
            && rest.len() >= 2
        {
            // The windows of the first axis join the batch, and their taps the channels.
            let windows = x.windows(2, *first)?.move_axis(2, 1)?;
            let shape = windows.shape();
            x = windows.splice(0..4, &[shape[0] * shape[1], shape[2] * shape[3]])?;
            let y = x.convolve(weight.merged(1..3)?, bias, groups, rest)?;
            return y.splice(0..1, &shape[..2])?.move_axis(1, 2);
        }
        let mut slides = slides.to_vec();
        for (axis, slide) in slides.iter_mut().enumerate().filter(|(_, slide)| !slide.is_even()) {
            (x, *slide) = (x.pad(2 + axis, slide.pads, 0.0)?, slide.unpadded());
        }
        x.tuned_convolution(weight, bias, [filters, groups], &slides, None)
    }

    fn tuned_convolution(
        self,
        weight: Self,
        bias: Option<Self>,
        [filters, groups]: [usize; 2],
        slides: &[Slide],
        transposed: Option<Transposed>,
    ) -> Result<Self> {
        if filters == 0 || !filters.is_multiple_of(groups) {
            return Err(Error::shape(format!("{filters} filters do not make {groups} groups")));
        }
        let (window, has_bias) = (window(slides), bias.is_some());
        let op = Convolution { name: "convolution", window, filters, groups, has_bias, transposed };
        let dtype = self.dtype().promote(weight.dtype());
        let inputs = [self, weight].into_iter().chain(bias).map(|x| x.cast(dtype));
        self.to.call(op, &inputs.collect::<Result<Vec<_>>>()?)
    }

    /// The transpose of a convolution. `weight` has the dimensions channels, filters in a group, and
    /// those of `slides`, whose padding is removed from the result.
    pub(crate) fn convolve_transposed(
        self,
        weight: Self,
        bias: Option<Self>,
        groups: usize,
        slides: &[Slide],
    ) -> Result<Self> {
        let (channels, each) = (weight.shape()[0], weight.shape()[1]);
        let (mut x, filters) = (self, each.saturating_mul(groups));
        if slides.len() <= 2 {
            let (sizes, whole) = ([filters, groups], Some(Transposed::Adjusted([0, 0])));
            if slides.iter().all(Slide::is_even) {
                return x.tuned_convolution(weight, bias, sizes, slides, whole);
            }
            let unpadded = Vec::from_iter(slides.iter().map(|slide| slide.unpadded()));
            x = x.tuned_convolution(weight, None, sizes, &unpadded, whole)?;
            for (axis, slide) in (2..).zip(slides) {
                x = x.pad(axis, slide.pads.map(|pad| -pad), 0.0)?;
            }
            return x.biased(bias);
        }
        // It is a convolution with the reversed kernel, over the data with zeros in between.
        let swapped = weight.splice(0..1, &[groups, channels / groups])?.move_axis(2, 1)?;
        let (mut weight, mut plain) = (swapped.splice(0..2, &[filters])?, Vec::new());
        for (axis, slide) in (2..).zip(slides) {
            let (len, gap) = (x.shape()[axis], slide.stride as i64 - 1);
            x = x.unsqueeze(axis + 1)?.pad(axis + 1, [0, gap], 0.0)?;
            x = x.splice(axis..axis + 2, &[len.saturating_mul(slide.stride)])?;
            let [before, after] = slide.pads.map(|pad| slide.span() - 1 - pad);
            plain.push(Slide { stride: 1, pads: [before, after - gap], ..*slide });
            weight = weight.reverse(axis)?;
        }
        x.convolve(weight, bias, groups, &plain)
    }

    /// `pool` of each window by the tuned kernel, if that takes such windows.
    fn tuned_pooling(self, pool: Pool, slides: &[Slide]) -> Result<Option<Self>> {
        for (slide, &len) in slides.iter().zip(&self.shape()[2..]) {
            let hangs_over =
                slide.windows(len)? != Slide { round_up: false, ..*slide }.windows(len)?;
            if hangs_over || !slide.is_even() || slide.dilation > 1 || slide.pads[0] >= slide.span()
            {
                return Ok(None);
            }
        }
        let call = || {
            let window = Some(window(slides));
            let op =
                Pooling { name: "pooling", pool, window, round_up: false, pads_with_zeros: false };
            self.to.call(op, &[self])
        };
        (slides.len() <= 2 && self.dtype().is_float()).then(call).transpose()
    }

    pub(crate) fn max_pool(self, slides: &[Slide]) -> Result<Self> {
        let along =
            |x: Self, (axis, &slide)| x.unfold(axis, slide)?.reduce(Fold::Max, &[axis + 1], false);
        self.tuned_pooling(Pool::Max, slides)?
            .map_or_else(|| (2..).zip(slides).try_fold(self, along), Ok)
    }

    /// The element of `labels`, which has its shape, at the first maximum of each window.
    pub(crate) fn max_pool_labels(self, mut labels: Self, slides: &[Slide]) -> Result<Self> {
        let mut x = self;
        for (axis, &slide) in (2..self.rank()).zip(slides).rev() {
            let windows = x.unfold(axis, slide)?;
            let best = windows.locate(true, axis + 1, true)?;
            let chosen = |windows: Self| windows.pick(axis + 1, best)?.at(axis + 1, 0);
            (x, labels) = (chosen(windows)?, chosen(labels.unfold(axis, slide)?)?);
        }
        Ok(labels)
    }

    pub(crate) fn sum_pool(self, slides: &[Slide]) -> Result<Self> {
        let along = |x: Self, (axis, &slide)| x.windows(axis, slide)?.sum(&[axis + 1], false);
        self.tuned_pooling(Pool::Sum, slides)?
            .map_or_else(|| (2..).zip(slides).try_fold(self, along), Ok)
    }

    /// The mean of each window, which counts the padding or not, but never what overhangs that.
    pub(crate) fn mean_pool(self, slides: &[Slide], counts_padding: bool) -> Result<Self> {
        let divisor = if counts_padding { Divisor::Padded } else { Divisor::Inputs };
        if let Some(means) = self.tuned_pooling(Pool::Mean(divisor), slides)? {
            return Ok(means);
        }
        let sums = self.widen()?.sum_pool(slides)?;
        let mut counted =
            self.to.full(sums.dtype(), &[&[1, 1], &self.shape()[2..]].concat(), 1.0)?;
        let mut slides = slides.to_vec();
        for (axis, slide) in (2..).zip(&mut slides).filter(|_| counts_padding) {
            // Without its padding, the slide would let one more window start in what was padding.
            let len = counted.shape()[axis];
            let past = slide.source(slide.windows(len)? - 1, slide.kernel - 1) + 1 - len as i64;
            counted = counted.pad(axis, slide.pads, 1.0)?;
            *slide = Slide { pads: [0, past - slide.pads[1]], round_up: false, ..*slide };
        }
        let counts = counted.sum_pool(&slides)?;
        map!(sums, counts => sums / counts)?.cast(self.dtype())
    }
}
