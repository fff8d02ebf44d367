//! A sliding window over one or two dimensions.

use crate::base::{Error, Result, Shape};
use crate::kernels::cpu::window::Axis;

/// The largest size, step or padding, which keeps the arithmetic on them from overflowing.
pub(crate) const LIMIT: usize = i32::MAX as usize;

/// A window whose axes do not yet know their inputs and outputs.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub(crate) rank: usize,
    /// Vertical, then horizontal.
    pub(crate) axes: [Axis; 2],
}

impl Window {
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
    pub(crate) fn shape(&self, leading: &[usize], sides: [usize; 2]) -> Shape {
        leading.iter().chain(&sides[2 - self.rank..]).copied().collect()
    }
}
