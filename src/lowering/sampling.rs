//! Reading values between their elements.

use super::{Value, check_steps, map};
use crate::base::{DType, Error, Result};
use crate::kernels::expr::Func;

/// How much an element counts for a place at some distance from it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Filter {
    Linear,
    /// Keys' cubic, with this coefficient.
    Cubic(f64),
}

impl Filter {
    fn radius(self) -> f64 {
        if self == Filter::Linear { 1.0 } else { 2.0 }
    }

    fn weight(self, distance: f64) -> f64 {
        match (self, distance.abs()) {
            (Filter::Linear, d) => (1.0 - d).max(0.0),
            (Filter::Cubic(a), d @ ..=1.0) => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            (Filter::Cubic(a), d @ ..2.0) => (((d - 5.0) * d + 8.0) * d - 4.0) * a,
            _ => 0.0,
        }
    }

    /// `weight` of each element, none of which is beyond the radius.
    fn weights(self, distance: Value) -> Result<Value> {
        let Filter::Cubic(a) = self else { return map!(distance => 1.0 - distance) };
        let d = distance;
        map!(d; a => {
            let near = ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0;
            d.le(1.0).select(near, (((d - 5.0) * d + 8.0) * d - 4.0) * a)
        })
    }
}

/// What lies outside an image.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Beyond {
    Zeros,
    Edge,
    /// A reflection in mirrors that stand this far outside the first and the last element.
    Mirror(f64),
}

/// Positions along one axis, each with a weight. The last axis lists those that make one result.
#[derive(Clone, Copy)]
pub(crate) struct Taps<'a> {
    positions: Value<'a>,
    weights: Value<'a>,
}

impl<'a> Value<'a> {
    /// The slices along `axis` at `count` places between them. The filter is `stretch` times as wide
    /// as usual. Where it overhangs, it counts the edge instead, or nothing if it `excludes` that.
    pub(crate) fn interpolate(
        self,
        axis: usize,
        (count, place): (usize, impl Fn(usize) -> f64),
        filter: Filter,
        stretch: f64,
        excludes: bool,
    ) -> Result<Self> {
        let (last, reach) = (self.shape()[axis] as f64 - 1.0, (filter.radius() * stretch).ceil());
        let taps = (2.0 * reach) as usize;
        check_steps(taps)?;
        // The taps come before the places, so that the loops over the last axis are long.
        let source = |at: usize| place(at % count).floor() + 1.0 - reach + (at / count) as f64;
        let weight = |at: usize| match excludes && !(0.0..=last).contains(&source(at)) {
            true => 0.0,
            false => filter.weight((source(at) - place(at % count)) / stretch),
        };
        let sources = self.to.table([taps, count], |at| source(at).min(last).max(0.0) as i64)?;
        let weights = self.to.numbers(self.dtype(), &[taps, count], weight)?;
        let total = weights.sum(&[0], true)?;
        let weights = map!(weights, total => weights / total.eq(0.0).select(1.0, total))?;
        let (x, weights) = (self.take(axis, sources)?, weights.trailing(self.rank() - 1 - axis)?);
        map!(x, weights => (x * weights).only_if(weights.ne(0.0)))?.sum(&[axis], false)
    }

    /// The taps for these places along an axis of `len` elements. No filter means the nearest one.
    pub(crate) fn taps(
        self,
        len: usize,
        filter: Option<Filter>,
        beyond: Beyond,
    ) -> Result<Taps<'a>> {
        let last = len as f64 - 1.0;
        let fold_in = |x: Self| match beyond {
            Beyond::Zeros => Ok(x),
            Beyond::Mirror(margin) if last + margin > 0.0 => {
                let span = last + 2.0 * margin;
                map!(x; margin, span, last => {
                    let folded = span - ((x + margin).abs().with(Func::Rem, 2.0 * span) - span).abs();
                    (folded - margin).max(0.0).min(last)
                })
            }
            _ => map!(x; last => x.max(0.0).min(last)),
        };
        let is_cubic = matches!(filter, Some(Filter::Cubic(_)));
        let place = if is_cubic { self } else { fold_in(self)? }.trailing(1)?;
        let (sources, weights) = match filter {
            None => {
                (map!(place => place.map(Func::RoundEven))?, self.to.full(self.dtype(), &[], 1.0)?)
            }
            Some(filter) => {
                let (radius, dtype) = (filter.radius(), self.dtype());
                let steps = self
                    .to
                    .numbers(dtype, &[2 * radius as usize], |at| at as f64 + 1.0 - radius)?;
                let sources = map!(place, steps => place.map(Func::Floor) + steps)?;
                let distance = map!(place, sources, steps => steps.le(0.0).select(place - sources, sources - place))?;
                (fold_in(sources)?, filter.weights(distance)?)
            }
        };
        let is_inside = map!(sources; last => sources.ge(0.0) & sources.le(last))?;
        Ok(Taps {
            positions: map!(sources, is_inside => sources.only_if(is_inside).cast(DType::I64))?,
            weights: map!(weights, is_inside => weights.only_if(is_inside))?,
        })
    }

    /// Samples each image of a batch at places of its own. There are taps for each of the images'
    /// axes, with the batch first and then the axes of the result's images.
    pub(crate) fn sample(self, taps: &[Taps<'a>]) -> Result<Self> {
        let (shape, rank) = (self.shape(), self.rank());
        if taps.len() + 2 != rank {
            return Err(Error::shape(format!(
                "{} coordinates do not fit shape {shape}",
                taps.len()
            )));
        }
        let places = taps[0].positions.rank() - 1;
        let mut offsets = self.to.positions(shape[0])?.trailing(places)?;
        let mut weights = self.to.full(self.dtype(), &[1], 1.0)?;
        for (taps, &len) in taps.iter().zip(&shape[2..]) {
            let (a, b, len) = (
                offsets.trailing(1)?,
                taps.positions.unsqueeze(places)?,
                self.to.vector(&[len as i64])?,
            );
            offsets = map!(a, len, b => a * len + b)?.merged(places..places + 2)?;
            let (a, b) = (weights.trailing(1)?, taps.weights.unsqueeze(places)?);
            weights = map!(a, b => a * b)?.merged(places..places + 2)?;
        }
        let pixels = self.move_axis(1, rank - 1)?.merged(0..rank - 1)?;
        let (x, weights) = (pixels.take(0, offsets)?, weights.trailing(1)?);
        map!(x, weights => x * weights)?.sum(&[places], false)?.move_axis(places, 1)
    }
}
