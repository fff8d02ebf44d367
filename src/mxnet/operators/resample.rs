//! Padding and resizing images.

use std::sync::Arc;

use crate::base::{Error, Result};
use crate::builtins::layers::convolution::{Convolution, Transposed};
use crate::builtins::layers::resample::{Border, Nearest, Pad};
use crate::builtins::layers::window::{LIMIT, Window};
use crate::kernels::cpu::window::Axis;
use crate::lowering::{Filter, Value, map};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::{data, outline};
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
    Entry { names: &["_contrib_BilinearResize2D"], build: resize, samples: &[
        Sample::new("height=3; width=2", &[&[2, 1, 2, 3]]),
        Sample::new("scale_height=1.5; scale_width=2; align_corners=False", &[&[2, 1, 2, 2]]),
        Sample::new("mode=like", &[&[2, 1, 2, 3], &[2, 1, 1, 4]]),
    ] },
    Entry { names: &["_contrib_AdaptiveAvgPooling2D"], build: adaptive, samples: &[
        Sample::images(""),
        Sample::new("output_size=(3, 2)", &[&[2, 1, 2, 5]]),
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

/// How `BilinearResize2D` chooses a side.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Given,
    /// It scales an even side, and the distance between the ends of an odd one.
    OddScale,
    Like,
    /// It adds `step` unless halving the side leaves `remainder`.
    Parity {
        remainder: usize,
        step: isize,
    },
}

fn resize(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let parity = |remainder, step| Side::Parity { remainder, step };
    let modes = [
        ("size", Side::Given),
        ("odd_scale", Side::OddScale),
        ("like", Side::Like),
        ("to_even_down", parity(0, -1)),
        ("to_even_up", parity(0, 1)),
        ("to_odd_down", parity(1, -1)),
        ("to_odd_up", parity(1, 1)),
    ];
    let (mode, aligns) =
        (attrs.choice("mode", Some(Side::Given), &modes)?, attrs.or("align_corners", true)?);
    let sizes: [usize; 2] = [attrs.or("height", 1)?, attrs.or("width", 1)?];
    let scales: [Option<f64>; 2] =
        [attrs.or("scale_height", None)?, attrs.or("scale_width", None)?];
    if scales.contains(&None)
        && (mode == Side::OddScale || (mode == Side::Given && scales[0].is_some()))
    {
        return Err(Error::argument("attributes scale_height and scale_width must both be given"));
    }
    let outline = outline(name, &["data"]).optional("like", mode == Side::Like);
    outline.completing(|inputs| data::<4>(inputs).map(drop)).one(move |_, inputs| {
        let like: [usize; 4] = inputs[inputs.len() - 1].dims()?;
        (0..2).rev().try_fold(inputs[0], |x, side| {
            let len = x.shape()[2 + side];
            let scaled = |len: usize| (len as f32 * scales[side].unwrap_or(1.0) as f32) as usize;
            let count = match mode {
                Side::Given if scales[0].is_none() => sizes[side],
                Side::OddScale if len % 2 == 1 => scaled(len - 1).saturating_add(1),
                Side::Given | Side::OddScale => scaled(len),
                Side::Like => like[2 + side],
                Side::Parity { remainder, step } => {
                    len.saturating_add_signed(if len % 2 == remainder { 0 } else { step })
                }
            };
            check_sides(len, count)?;
            let place = |at: usize| match (count, aligns) {
                (1, _) => 0.0,
                (_, true) => at as f64 * (len - 1) as f64 / (count - 1) as f64,
                _ => (at as f64 + 0.5) * len as f64 / count as f64 - 0.5,
            };
            if count == len {
                Ok(x)
            } else {
                x.interpolate(2 + side, (count, place), Filter::Linear, 1.0, false)
            }
        })
    })
}

fn check_sides(from: usize, to: usize) -> Result<()> {
    let fits = [from, to].iter().all(|side| (1..=LIMIT).contains(side));
    if fits {
        Ok(())
    } else {
        Err(Error::shape(format!("cannot make a side of {to} from one of {from}")))
    }
}

fn adaptive(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let sides = match attrs.or::<Vec<usize>>("output_size", Vec::new())?[..] {
        [] => [1, 1],
        [side] => [side; 2],
        [height, width] => [height, width],
        _ => return Err(Error::argument("attribute output_size must have at most 2 lengths")),
    };
    let outline = outline(name, &["data"]).completing(|inputs| data::<4>(inputs).map(drop));
    outline.one(move |_, x| bin_means(bin_means(x[0], 3, sides[1])?, 2, sides[0]))
}

/// The means over `count` equal stretches of `axis`, each widened to whole elements.
fn bin_means(x: Value, axis: usize, count: usize) -> Result<Value> {
    let len = x.shape()[axis];
    check_sides(len, count)?;
    if len.is_multiple_of(count) {
        return x.grouped(axis, count)?.mean(&[axis + 1], false);
    }
    let (taps, bin) =
        (len / count + 2, |at: usize| at * len / count..((at + 1) * len).div_ceil(count));
    let sources =
        x.to.table([count, taps], |at| (bin(at / taps).start + at % taps).min(len - 1) as i64)?;
    let weight = |at: usize| {
        if at % taps < bin(at / taps).len() { (bin(at / taps).len() as f64).recip() } else { 0.0 }
    };
    let (x, weights) = (
        x.take(axis, sources)?,
        x.to.numbers(x.dtype(), &[count, taps], weight)?.trailing(3 - axis)?,
    );
    map!(x, weights => (x * weights).only_if(weights.ne(0.0)))?.sum(&[axis + 1], false)
}
