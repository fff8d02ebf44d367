//! `upsample`.

use super::{as_floats, layer, misfit};
use crate::base::{Error, Result};
use crate::lowering::{Filter, Value};
use crate::mxnet::attrs::AttrReader;
use crate::operator::Op;

pub(crate) struct Upsample {
    pub(crate) is_linear: bool,
    pub(crate) aligns_corners: bool,
    /// For every axis after the first two, if there is neither of the next.
    factor: Option<f64>,
    /// For the last axes.
    scales: Vec<f64>,
    sizes: Vec<usize>,
}

impl Upsample {
    pub(crate) fn read(attrs: &AttrReader) -> Result<Upsample> {
        let op = Upsample {
            is_linear: attrs.choice(
                "mode",
                Some(false),
                &[("nearest", false), ("linear", true)],
            )?,
            aligns_corners: attrs.or("align_corners", true)?,
            factor: attrs.optional("factor")?,
            scales: attrs.or("scale", Vec::new())?,
            sizes: attrs.or("size", Vec::new())?,
        };
        if op.factor.iter().len() + op.scales.len().min(1) + op.sizes.len().min(1) != 1 {
            return Err(Error::argument("it takes one of factor, scale and size"));
        }
        let numbers = op.scales.iter().copied().chain(op.factor);
        for number in numbers.chain(op.sizes.iter().map(|&len| len as f64)) {
            if !number.is_normal() || number < 0.0 {
                return Err(Error::argument(format!("{number} is no positive scale or size")));
            } else if !op.is_linear && number.fract() != 0.0 {
                return Err(Error::argument(format!("the nearest mode cannot scale by {number}")));
            }
        }
        Ok(op)
    }

    /// A factor and a term for each of the last axes of `rank`, which give its new length.
    pub(crate) fn rules(&self, rank: usize) -> Vec<(f64, usize)> {
        let all = self.factor.into_iter().flat_map(|factor| vec![factor; rank.saturating_sub(2)]);
        let scales = all.chain(self.scales.iter().copied()).map(|scale| (scale, 0));
        scales.chain(self.sizes.iter().map(|&len| (0.0, len))).collect()
    }

    fn resize<'a>(&self, given: Value<'a>) -> Result<Value<'a>> {
        let (rules, mut x) = (self.rules(given.rank()), given);
        if rules.is_empty() || rules.len() > x.rank() {
            let least = if rules.is_empty() { 3 } else { rules.len() };
            return Err(misfit("x", x, format_args!("have at least {least} dimensions")));
        }
        if self.is_linear && rules.len() + 2 != x.rank() {
            let message = format!(
                "x has size {}, so give one scale or size for each dimension but the last two",
                x.shape()
            );
            return Err(Error::shape(message));
        }
        // The last axis costs the most for each element, so it goes while those are fewest.
        for (axis, (factor, term)) in (x.rank() - rules.len()..x.rank()).zip(rules).rev() {
            let old = x.shape()[axis];
            let new = (old as f64 * factor) as usize + term;
            let (from, to) = (old as f64, new as f64);
            let place = |at: usize| match self.aligns_corners {
                true => at as f64 * (from - 1.0) / (to - 1.0).max(1.0),
                false => ((at as f64 + 0.5) * from / to - 0.5).clamp(0.0, from - 1.0),
            };
            x = match new.checked_rem(old) {
                _ if new == old => x,
                Some(_) if self.is_linear => {
                    x.interpolate(axis, (new, place), Filter::Linear, 1.0, false)?
                }
                Some(0) => x.repeat_each(axis, new / old)?,
                _ => {
                    return Err(misfit(
                        "x",
                        given,
                        format_args!("have a length that divides {new} in place of {old}"),
                    ));
                }
            };
        }
        Ok(x)
    }
}

pub(super) fn upsample(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let op = Upsample::read(attrs)?;
    layer(name, &["x"]).many(move |_, inputs| match op.is_linear {
        true => as_floats(inputs, |x| Ok(vec![op.resize(x[0])?])),
        false => Ok(vec![op.resize(inputs[0])?]),
    })
}
