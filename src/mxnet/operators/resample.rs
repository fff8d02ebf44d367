//! `Pad` and `UpSampling`.

use std::sync::Arc;

use crate::base::{Error, Result};
use crate::builtins::layers::convolution::{Convolution, Transposed};
use crate::builtins::layers::resample::{Border, Nearest, Pad};
use crate::builtins::layers::window::Window;
use crate::kernels::cpu::window::Axis;
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["Pad", "pad"], build: pad, samples: &[
        Sample::images("mode=constant; pad_width=(0, 0, 1, 0, 1, 1, 0, 2)"),
        Sample::images("mode=edge; pad_width=(0, 0, 0, 0, 1, 1, 0, 2)"),
        Sample::images("mode=reflect; pad_width=(0, 0, 0, 0, 1, 1, 0, 2)"),
    ] },
    Entry { names: &["UpSampling"], build: upsampling, samples: &[
        Sample::new("scale=2; sample_type=nearest; num_args=2", &[&[1, 2, 2, 2], &[1, 1, 1, 1]]),
        Sample::new("scale=2; sample_type=bilinear; num_filter=2", &[&[1, 2, 2, 2], &[2, 1, 4, 4]]),
    ] },
];

fn pad(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let modes =
        [("constant", Border::Constant), ("edge", Border::Edge), ("reflect", Border::Reflect)];
    let (border, value) = (attrs.choice("mode", None, &modes)?, attrs.or("constant_value", 0.0)?);
    Ok(Arc::new(Pad { name, border, value, widths: attrs.required("pad_width")? }))
}

fn upsampling(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    const MOST: usize = 1 << 16;
    attrs.ignore(&["workspace"]);
    let (scale, inputs): (usize, usize) = (attrs.required("scale")?, attrs.or("num_args", 1)?);
    if ![scale, inputs].iter().all(|n| (1..=MOST).contains(n)) {
        return Err(Error::argument(format!(
            "scale is {scale} and num_args is {inputs}, but both must lie between 1 and {MOST}"
        )));
    }
    let sums =
        attrs.choice("multi_input_mode", Some(false), &[("concat", false), ("sum", true)])?;
    let channels = attrs.or("num_filter", 0)?;
    if attrs.choice("sample_type", None, &[("nearest", true), ("bilinear", false)])? {
        return Ok(Arc::new(Nearest { name, scale, inputs, sums }));
    }
    if channels == 0 {
        return Err(Error::argument("bilinear sampling needs num_filter, the number of channels"));
    }
    let axis = Axis { kernel: 2 * scale - scale % 2, stride: scale, pad: scale / 2, ..Axis::UNIT };
    Ok(Arc::new(Convolution {
        name,
        window: Window { rank: 2, axes: [axis; 2] },
        filters: channels,
        groups: channels,
        has_bias: false,
        transposed: Some(Transposed::Adjusted([0; 2])),
    }))
}
