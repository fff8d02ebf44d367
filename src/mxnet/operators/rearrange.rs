//! The attributes and the plan of each operator that only moves elements.

use std::sync::Arc;

use crate::base::{Error, Layout, Result, Shape};
use crate::builtins::axes::{at_least, collapse, mark, position, resolve};
use crate::builtins::rearrange::{Plan, Rearrange, cut, unary};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::registry::{Entry, Sample};
use crate::mxnet::reshape::decode;
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["Reshape", "reshape"], build: reshape, samples: &[Sample::unary("shape=(-3, -1)")] },
    Entry { names: &["Flatten", "flatten"], build: flatten, samples: &[Sample::unary("")] },
    Entry { names: &["expand_dims"], build: expand_dims, samples: &[Sample::unary("axis=2")] },
    Entry { names: &["squeeze"], build: squeeze, samples: &[Sample::unary("")] },
    Entry { names: &["transpose"], build: transpose, samples: &[
        Sample::unary(""),
        Sample::unary("axes=(2, 0, 1, 3)"),
    ] },
    Entry { names: &["SwapAxis", "swapaxes"], build: swap_axes, samples: &[Sample::unary("dim1=0; dim2=2")] },
    Entry { names: &["slice", "crop"], build: slice, samples: &[
        Sample::unary("begin=(1, 0, None); end=(2, 1, None); step=(1, 1, -2)"),
    ] },
    Entry { names: &["slice_axis"], build: slice_axis, samples: &[
        Sample::unary("axis=2; begin=1; end=None"),
    ] },
    Entry { names: &["reverse", "flip"], build: reverse, samples: &[Sample::unary("axis=2")] },
    Entry { names: &["broadcast_to"], build: broadcast_to, samples: &[Sample::unary("shape=(0, 3, 0, 0)")] },
    Entry { names: &["broadcast_axis", "broadcast_axes"], build: broadcast_axis, samples: &[
        Sample::unary("axis=1; size=2"),
    ] },
    Entry { names: &["broadcast_like"], build: broadcast_like, samples: &[
        Sample::new("", &[&[1, 3, 1], &[2, 3, 2]]),
    ] },
    Entry { names: &["tile"], build: tile, samples: &[Sample::unary("reps=(2, 1, 2)")] },
    Entry { names: &["repeat"], build: repeat, samples: &[Sample::unary("repeats=2"), Sample::unary("repeats=3; axis=-2")] },
    Entry { names: &["reshape_like"], build: reshape_like, samples: &[
        Sample::new("", &[&[2, 6], &[2, 3, 2]]),
        Sample::new("lhs_begin=-1; rhs_begin=1; rhs_end=3", &[&[2, 6], &[1, 3, 2, 2]]),
    ] },
    Entry { names: &["slice_like"], build: slice_like, samples: &[
        Sample::new("", &[&[3, 4], &[2, 3]]),
        Sample::new("axes=(-1,)", &[&[2, 4], &[2, 3, 1]]),
    ] },
    Entry { names: &["Crop"], build: crop, samples: &[
        Sample::images("num_args=1; h_w=(1, 2); offset=(0, 1)"),
        Sample::new("num_args=2; center_crop=True", &[&[2, 1, 4, 3], &[2, 1, 1, 2]]),
    ] },
];

fn reshape(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let mut codes: Vec<isize> = attrs.or("shape", Vec::new())?;
    let mut reverse = attrs.or("reverse", false)?;
    // The first releases had `target_shape`, in which 0 is the length to work out.
    let target: Vec<isize> = attrs.or("target_shape", Vec::new())?;
    let keep_first = attrs.or("keep_highest", false)?;
    if codes.is_empty() {
        codes = target.iter().map(|&n| if n == 0 { -1 } else { n }).collect();
        codes.iter_mut().take(usize::from(keep_first)).for_each(|code| *code = 0);
        reverse = false;
    }
    if codes.is_empty() {
        return Err(Error::argument("attribute shape is required"));
    }
    unary(name, move |shape| decode(&codes, reverse, shape).map(Plan::Reshape))
}

fn flatten(name: &'static str, _: &AttrReader) -> Result<Op> {
    unary(name, |shape| {
        let (&batch, rest) = shape.split_first().unwrap_or((&1, &[]));
        Ok(Plan::Reshape([batch, rest.iter().product()].into()))
    })
}

fn expand_dims(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let axis = attrs.required("axis")?;
    unary(name, move |shape| {
        let mut dims = shape.to_vec();
        dims.insert(position(axis, shape.rank() + 1, shape)?, 1);
        Ok(Plan::Reshape(dims.into()))
    })
}

fn squeeze(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let axes: Option<Vec<isize>> = attrs.or("axis", None)?;
    unary(name, move |shape| {
        let marks = match &axes {
            Some(axes) => mark(axes, shape)?,
            None => shape.iter().map(|&n| n == 1).collect(),
        };
        if shape.iter().zip(&marks).any(|(&n, &marked)| marked && n != 1) {
            return Err(Error::shape(format!(
                "can drop only the dimensions of {shape} that are 1"
            )));
        }
        Ok(Plan::Reshape(at_least(1, collapse(shape, &marks, false))))
    })
}

fn transpose(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let axes: Vec<isize> = attrs.or::<Option<_>>("axes", None)?.unwrap_or_default();
    unary(name, move |shape| {
        if axes.is_empty() {
            return Ok(Plan::Permute((0..shape.rank()).rev().collect()));
        }
        axes.iter().map(|&axis| resolve(axis, shape)).collect::<Result<_>>().map(Plan::Permute)
    })
}

fn swap_axes(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (first, second) = (attrs.or("dim1", 0)?, attrs.or("dim2", 0)?);
    unary(name, move |shape| {
        let mut axes: Vec<usize> = (0..shape.rank()).collect();
        axes.swap(resolve(first, shape)?, resolve(second, shape)?);
        Ok(Plan::Permute(axes))
    })
}

fn slice(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    type Ends = Vec<Option<isize>>;
    let (begin, end): (Ends, Ends) = (attrs.required("begin")?, attrs.required("end")?);
    let mut steps: Ends = attrs.or::<Option<_>>("step", None)?.unwrap_or_default();
    if steps.is_empty() {
        steps = vec![None; begin.len()];
    }
    if end.len() != begin.len() || steps.len() != begin.len() || steps.contains(&Some(0)) {
        return Err(Error::argument("begin, end and step must be as long, and no step may be 0"));
    }
    unary(name, move |shape| {
        let mut layout = Layout::dense(shape.clone());
        for (axis, step) in steps.iter().enumerate() {
            let axis = resolve(axis as isize, shape)?;
            layout = cut(&layout, axis, [begin[axis], end[axis]], step.unwrap_or(1))?;
        }
        Ok(Plan::Select(layout))
    })
}

fn slice_axis(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (axis, begin): (isize, isize) = (attrs.required("axis")?, attrs.required("begin")?);
    let end: Option<isize> = attrs.required("end")?;
    unary(name, move |shape| {
        let index = resolve(axis, shape)?;
        let n = shape[index] as isize;
        let [first, past] = [begin, end.unwrap_or(n)].map(|i| if i < 0 { i + n } else { i });
        if first < 0 || first > past || past > n {
            return Err(Error::shape(format!(
                "begin {begin} and end {} are no range within axis {axis} of shape {shape}",
                end.unwrap_or(n)
            )));
        }
        cut(&Layout::dense(shape.clone()), index, [Some(first), Some(past)], 1).map(Plan::Select)
    })
}

fn reverse(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let axes: Vec<isize> = attrs.required("axis")?;
    unary(name, move |shape| {
        let marks = mark(&axes, shape)?;
        let mut marked = (0..shape.rank()).filter(|&axis| marks[axis]);
        let flip = |layout, axis| cut(&layout, axis, [None; 2], -1);
        marked.try_fold(Layout::dense(shape.clone()), flip).map(Plan::Select)
    })
}

fn broadcast(from: &Shape, to: Shape) -> Result<Plan> {
    if from.rank() != to.rank() {
        return Err(Error::shape(format!("{from} and {to} must have as many dimensions")));
    }
    Ok(Plan::Repeat { from: from.clone(), result: to.clone(), to })
}

fn broadcast_to(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let wanted: Vec<usize> = attrs.or("shape", Vec::new())?;
    unary(name, move |shape| {
        let mut to = Shape::from(&wanted[..]);
        to.iter_mut().zip(shape.iter()).filter(|(n, _)| **n == 0).for_each(|(n, own)| *n = *own);
        broadcast(shape, to)
    })
}

fn broadcast_axis(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let axes: Vec<isize> = attrs.or("axis", Vec::new())?;
    let sizes: Vec<usize> = attrs.or("size", Vec::new())?;
    if axes.len() != sizes.len() {
        return Err(Error::argument("attributes axis and size must be as long"));
    }
    unary(name, move |shape| {
        let mut to = shape.clone();
        for (&axis, &size) in axes.iter().zip(&sizes) {
            to[resolve(axis, shape)?] = size;
        }
        broadcast(shape, to)
    })
}

fn broadcast_like(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let own: Option<Vec<isize>> = attrs.or("lhs_axes", None)?;
    let others: Option<Vec<isize>> = attrs.or("rhs_axes", None)?;
    if own.as_ref().map(Vec::len) != others.as_ref().map(Vec::len) {
        return Err(Error::argument("attributes lhs_axes and rhs_axes must be as long"));
    }
    let planner = Box::new(move |shape: &Shape, like: &Shape| {
        let (Some(own), Some(others)) = (&own, &others) else {
            return broadcast(shape, like.clone());
        };
        let mut to = shape.clone();
        for (&axis, &other) in own.iter().zip(others) {
            to[resolve(axis, shape)?] = like[resolve(other, like)?];
        }
        broadcast(shape, to)
    });
    Ok(Arc::new(Rearrange { name, arguments: &["lhs", "rhs"], planner }))
}

fn tile(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let reps: Vec<usize> = attrs.required("reps")?;
    unary(name, move |shape| {
        let rank = shape.rank().max(reps.len());
        let padded = |dims: &[usize]| [&vec![1; rank - dims.len()], dims].concat();
        let pairs: Vec<_> = padded(&reps).into_iter().zip(padded(shape)).collect();
        Ok(Plan::Repeat {
            from: pairs.iter().flat_map(|&(_, n)| [1, n]).collect(),
            to: pairs.iter().flat_map(|&(times, n)| [times, n]).collect(),
            result: pairs.iter().map(|&(times, n)| times.saturating_mul(n)).collect(),
        })
    })
}

fn repeat(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (times, axis): (usize, Option<isize>) =
        (attrs.required("repeats")?, attrs.or("axis", None)?);
    unary(name, move |shape| {
        let mut result = if axis.is_some() { shape.clone() } else { [shape.count()].into() };
        let axis = resolve(axis.unwrap_or(0), &result)?;
        let [from, to] =
            [1, times].map(|n| [&result[..=axis], &[n], &result[axis + 1..]].concat().into());
        result[axis] = result[axis].saturating_mul(times);
        Ok(Plan::Repeat { from, to, result })
    })
}

/// Some dimensions of the first input give way to some of the second's.
fn reshape_like(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let own = [attrs.or("lhs_begin", None)?, attrs.or("lhs_end", None)?];
    let others = [attrs.or("rhs_begin", None)?, attrs.or("rhs_end", None)?];
    let range = |ends: [Option<isize>; 2], shape: &Shape| {
        let rank = shape.rank() as isize;
        let [begin, end] = [ends[0].unwrap_or(0), ends[1].unwrap_or(rank)]
            .map(|i| if i < 0 { i + rank } else { i });
        let wrong =
            || Error::shape(format!("{begin} to {end} is no range of the axes of shape {shape}"));
        (0 <= begin && begin <= end && end <= rank)
            .then_some(begin as usize..end as usize)
            .ok_or_else(wrong)
    };
    let planner = Box::new(move |shape: &Shape, like: &Shape| {
        let (old, new) = (range(own, shape)?, range(others, like)?);
        Ok(Plan::Reshape([&shape[..old.start], &like[new], &shape[old.end..]].concat().into()))
    });
    Ok(Arc::new(Rearrange { name, arguments: &["lhs", "rhs"], planner }))
}

/// The part of `layout` that has `len` slices along `axis` from `start` on.
fn window(layout: Layout, axis: usize, start: usize, len: usize) -> Result<Layout> {
    if start.saturating_add(len) > layout.shape()[axis] {
        let shape = layout.shape();
        return Err(Error::shape(format!(
            "axis {axis} of shape {shape} has no {len} elements from {start} on"
        )));
    }
    layout.slice(axis, start, len, 1)
}

fn slice_like(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let axes: Vec<isize> = attrs.or("axes", Vec::new())?;
    let planner = Box::new(move |shape: &Shape, like: &Shape| {
        let all = Vec::from_iter(0..shape.rank().max(like.rank()) as isize);
        let part = |layout, &axis| {
            let axis = resolve(axis, shape)?;
            window(layout, axis, 0, like[resolve(axis as isize, like)?])
        };
        let axes = if axes.is_empty() { &all } else { &axes };
        axes.iter().try_fold(Layout::dense(shape.clone()), part).map(Plan::Select)
    });
    Ok(Arc::new(Rearrange { name, arguments: &["data", "shape_like"], planner }))
}

fn crop(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let arguments: &[&str] =
        attrs.choice("num_args", None, &[("1", &["arg0"][..]), ("2", &["arg0", "arg1"])])?;
    let (starts, sides): (Vec<usize>, Vec<usize>) =
        (attrs.or("offset", vec![0; 2])?, attrs.or("h_w", vec![0; 2])?);
    let centers = attrs.or("center_crop", false)?;
    if starts.len() != 2 || sides.len() != 2 || (arguments.len() == 1 && sides.contains(&0)) {
        return Err(Error::argument(
            "offset and h_w must have 2 numbers, and one input needs an h_w",
        ));
    }
    let planner = Box::new(move |shape: &Shape, like: &Shape| {
        if let Some(other) = [shape, like].into_iter().find(|shape| shape.rank() != 4) {
            return Err(Error::shape(format!("an array of shape {other} needs 4 dimensions")));
        }
        let part = |layout, axis: usize| {
            let len = if arguments.len() == 1 { sides[axis - 2] } else { like[axis] };
            window(
                layout,
                axis,
                if centers { shape[axis].saturating_sub(len) / 2 } else { starts[axis - 2] },
                len,
            )
        };
        (2..4).try_fold(Layout::dense(shape.clone()), part).map(Plan::Select)
    });
    Ok(Arc::new(Rearrange { name, arguments, planner }))
}
