//! Convolution and pooling, which share the attributes of a window.

use std::sync::Arc;

use crate::base::{Error, Result, Shape};
use crate::builtins::layers::convolution::{Convolution, Transposed};
use crate::builtins::layers::pooling::Pooling;
use crate::builtins::layers::window::{LIMIT, Window};
use crate::kernels::cpu::pooling::{Divisor, Pool};
use crate::kernels::cpu::window::Axis;
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["Convolution", "Convolution_v1"], build: convolution, samples: &[
        Sample::new("kernel=(2, 3); num_filter=2; num_group=2; pad=(1, 1); stride=(2, 1)", &[&[1, 4, 3, 4], &[2, 2, 2, 3], &[2]]),
        Sample::new("kernel=(3,); num_filter=2; dilate=(2,); no_bias=True", &[&[2, 2, 7], &[2, 2, 3]]),
    ] },
    Entry { names: &["Deconvolution"], build: deconvolution, samples: &[
        Sample::new("kernel=(2, 3); num_filter=4; num_group=2; stride=(2, 2); pad=(0, 1); adj=(1, 0); no_bias=False", &[&[1, 2, 2, 3], &[2, 2, 2, 3], &[4]]),
        Sample::new("kernel=(3,); num_filter=1; target_shape=(5,)", &[&[2, 2, 4], &[2, 1, 3]]),
    ] },
    Entry { names: &["Pooling"], build: pooling, samples: POOLS },
    Entry { names: &["Pooling_v1"], build: pooling, samples: POOLS },
];

const POOLS: &[Sample] = &[
    Sample::images("kernel=(2, 2); pad=(1, 0)"),
    Sample::images("kernel=(2, 2); stride=(2, 2); pool_type=avg; pooling_convention=full"),
    Sample::images("global_pool=True; pool_type=sum"),
];

fn convolution(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    Ok(Arc::new(filters(name, attrs, false)?))
}

fn deconvolution(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let op = filters(name, attrs, true)?;
    let Window { rank, axes } = op.window;
    let (extra, target) = (sizes(attrs, "adj", rank, 0)?, sizes(attrs, "target_shape", rank, 0)?);
    let transposed = if target != [0; 2] {
        Transposed::Target(if rank == 1 { [1, target[1]] } else { target })
    } else if extra.iter().zip(axes).all(|(extra, axis)| *extra < axis.stride) {
        Transposed::Adjusted(extra)
    } else {
        let extra = op.window.shape(&[], extra);
        return Err(Error::argument(format!("adj is {extra}, but must be less than the stride")));
    };
    Ok(Arc::new(Convolution { transposed: Some(transposed), ..op }))
}

fn filters(name: &'static str, attrs: &AttrReader, no_bias: bool) -> Result<Convolution> {
    attrs.ignore(&["workspace", "cudnn_tune", "cudnn_off"]);
    let (filters, groups): (usize, usize) =
        (attrs.required("num_filter")?, attrs.or("num_group", 1)?);
    if filters == 0 || !filters.is_multiple_of(groups) {
        return Err(Error::argument(format!(
            "{filters} filters cannot be shared among {groups} groups"
        )));
    }
    let (window, has_bias) = (window(attrs, true)?, !attrs.or("no_bias", no_bias)?);
    Ok(Convolution { name, window, filters, groups, has_bias, transposed: None })
}

/// `Pooling_v1` pads with zeros, and its mean divides by the whole kernel.
fn pooling(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    attrs.ignore(&["cudnn_off", "p_value", "kernel", "stride", "pad"]);
    let is_old = name == "Pooling_v1";
    let divisor = match attrs.or("count_include_pad", None)? {
        Some(false) => Divisor::Inputs,
        _ if is_old => Divisor::Kernel,
        _ => Divisor::Padded,
    };
    let pools = [("max", Pool::Max), ("avg", Pool::Mean(divisor)), ("sum", Pool::Sum)];
    Ok(Arc::new(Pooling {
        name,
        pads_with_zeros: is_old,
        pool: attrs.choice("pool_type", Some(Pool::Max), &pools)?,
        round_up: attrs.choice(
            "pooling_convention",
            Some(false),
            &[("valid", false), ("full", true)],
        )?,
        window: if attrs.or("global_pool", false)? {
            check_layout(attrs)?;
            None
        } else {
            Some(window(attrs, false)?)
        },
    }))
}

fn window(attrs: &AttrReader, dilates: bool) -> Result<Window> {
    check_layout(attrs)?;
    let rank = attrs.required::<Vec<usize>>("kernel")?.len();
    if !(1..=2).contains(&rank) {
        return Err(Error::argument(format!("kernel has {rank} dimensions, but must have 1 or 2")));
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

/// A size for the vertical and the horizontal axis, none less than `least`, which is the default.
fn sizes(attrs: &AttrReader, key: &'static str, rank: usize, least: usize) -> Result<[usize; 2]> {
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
fn check_layout(attrs: &AttrReader) -> Result<()> {
    attrs.choice("layout", Some(()), &["NCHW", "NCW", "NCDHW", "None"].map(|name| (name, ())))
}
