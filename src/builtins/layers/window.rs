//! The attributes that describe a sliding window over one or two dimensions.

use crate::base::{Error, Result, Shape};
use crate::kernels::cpu::window::Axis;
use crate::operator::AttrReader;

/// MXNet's sizes are 32-bit, and the same limit keeps the arithmetic on them from overflowing.
const LIMIT: usize = i32::MAX as usize;

/// A window whose axes do not yet know their inputs and outputs.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub(crate) rank: usize,
    /// Vertical, then horizontal.
    pub(crate) axes: [Axis; 2],
}

/// A size for the vertical and the horizontal axis, none less than `least`, which is the default.
pub(super) fn sizes(
    attrs: &AttrReader,
    key: &'static str,
    rank: usize,
    least: usize,
) -> Result<[usize; 2]> {
    let given: Vec<usize> = attrs.or(key, Vec::new())?;
    let wrong =
        |must| Error::argument(format!("{key} is {}, but must {must}", Shape::from(&given[..])));
    if given.iter().any(|size| !(least..=LIMIT).contains(size)) {
        return Err(wrong(format!("lie between {least} and {LIMIT}")));
    }
    match (rank, &given[..]) {
        (_, []) => Ok([least; 2]),
        (1, &[x]) => Ok([least, x]),
        (2, &[y, x]) => Ok([y, x]),
        _ => Err(wrong(format!("have as many entries as kernel, {rank}"))),
    }
}

/// Refuses layouts other than the default one, in which channels come before positions.
pub(super) fn check_layout(attrs: &AttrReader) -> Result<()> {
    attrs.choice("layout", Some(()), &["NCHW", "NCW", "NCDHW", "None"].map(|name| (name, ())))
}

impl Window {
    pub(super) fn read(attrs: &AttrReader, dilates: bool) -> Result<Window> {
        check_layout(attrs)?;
        let rank = attrs.required::<Vec<usize>>("kernel")?.len();
        if !(1..=2).contains(&rank) {
            return Err(Error::argument(format!(
                "kernel has {rank} dimensions, but must have 1 or 2"
            )));
        }
        let (kernel, stride) = (sizes(attrs, "kernel", rank, 1)?, sizes(attrs, "stride", rank, 1)?);
        let dilation = if dilates { sizes(attrs, "dilate", rank, 1)? } else { [1; 2] };
        let pad = sizes(attrs, "pad", rank, 0)?;
        let axis = |i: usize| Axis {
            kernel: kernel[i],
            stride: stride[i],
            dilation: dilation[i],
            pad: pad[i],
            ..Axis::UNIT
        };
        Ok(Window { rank, axes: [axis(0), axis(1)] })
    }

    /// The height and width of `data`.
    pub(super) fn image(&self, data: &Shape) -> Result<[usize; 2]> {
        let image = match (self.rank, &data[..]) {
            (1, &[_, _, width]) => [1, width],
            (2, &[_, _, height, width]) => [height, width],
            (rank, _) => {
                return Err(Error::shape(format!(
                    "data has shape {data}, but a {rank}-dimensional window needs {} dimensions, \
                     with those for the channels and the batch",
                    rank + 2
                )));
            }
        };
        if data[1..].iter().any(|size| !(1..=LIMIT).contains(size)) {
            return Err(Error::shape(format!(
                "data has shape {data}, but its channels and sides must lie between 1 and {LIMIT}"
            )));
        }
        Ok(image)
    }

    /// The axes over `data`. With `round_up`, a last window may hang over the end of the padding.
    pub(super) fn over(&self, data: &Shape, round_up: bool) -> Result<[Axis; 2]> {
        let mut axes = self.axes;
        for (axis, input) in axes.iter_mut().zip(self.image(data)?) {
            let Some(travel) = (input + 2 * axis.pad).checked_sub(axis.reach() + 1) else {
                let span = self.shape(&[], self.axes.map(|axis| axis.reach() + 1));
                let pad = self.shape(&[], self.axes.map(|axis| axis.pad));
                return Err(Error::shape(format!(
                    "a window that spans {span} does not fit in data of shape {data} with padding {pad}"
                )));
            };
            axis.input = input;
            axis.output =
                1 + if round_up { travel.div_ceil(axis.stride) } else { travel / axis.stride };
        }
        Ok(axes)
    }

    /// `leading`, and then those of a height and a width that this window has.
    pub(super) fn shape(&self, leading: &[usize], sides: [usize; 2]) -> Shape {
        leading.iter().chain(&sides[2 - self.rank..]).copied().collect()
    }
}
