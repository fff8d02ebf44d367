//! A convolution whose taps are moved and weighted anew for each output.

use super::windows::Filters;
use crate::base::{Error, Result};
use crate::lowering::{Beyond, Filter, Slide, map};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[Entry { names: &["_contrib_ModulatedDeformableConvolution"], build: deformable, samples: &[
    Sample::new("kernel=(1, 2); num_filter=1", &[&[1, 1, 2, 2], &[1, 4, 2, 1], &[1, 2, 2, 1], &[1, 1, 1, 2], &[1]]),
] }];

const POINT: Slide = Slide { kernel: 1, stride: 1, dilation: 1, pads: [0, 0], round_up: false };

fn deformable(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    attrs.ignore(&["im2col_step"]);
    let (filters, sets): (_, usize) =
        (Filters::read(attrs, false)?, attrs.or("num_deformable_group", 1)?);
    let [down, across] = filters.slides()[..] else {
        return Err(Error::argument("kernel must have 2 dimensions"));
    };
    filters.outline(name, &["data", "offset", "mask"], false).one(move |to, inputs| {
        let [batch, channels, height, width] = inputs[0].dims()?;
        if channels.checked_rem(sets) != Some(0) {
            return Err(Error::shape(format!(
                "{channels} channels cannot be shared among {sets} deformable groups"
            )));
        }
        let (taps, rows, columns) =
            (down.kernel * across.kernel, down.windows(height)?, across.windows(width)?);
        // Each set of channels becomes an image of its own.
        let mask = inputs[2]
            .expect(&[batch, sets * taps, rows, columns])?
            .splice(0..2, &[batch * sets, 1, taps])?;
        let shifts = inputs[1]
            .expect(&[batch, sets * taps * 2, rows, columns])?
            .splice(0..2, &[batch * sets, taps, 2])?;
        let place = |axis: usize, len, dims: [usize; 3], source: &dyn Fn(usize) -> i64| {
            let (grid, shift) =
                (to.numbers(shifts.dtype(), &dims, |at| source(at) as f64)?, shifts.at(2, axis)?);
            map!(grid, shift => grid + shift)?.taps(len, Some(Filter::Linear), Beyond::Zeros)
        };
        let places = [
            place(0, height, [taps, rows, 1], &|at| {
                down.source(at % rows, at / rows / across.kernel)
            })?,
            place(1, width, [taps, 1, columns], &|at| {
                across.source(at % columns, at / columns % across.kernel)
            })?,
        ];
        let x = inputs[0].splice(0..2, &[batch * sets, channels / sets])?.sample(&places)?;
        let x = map!(x, mask => x * mask)?.splice(0..3, &[batch, channels * taps])?;
        x.convolve(
            inputs[3].merged(1..4)?.trailing(2)?,
            inputs.get(4).copied(),
            filters.groups,
            &[POINT; 2],
        )
    })
}
