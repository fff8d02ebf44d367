//! Operators that only move elements.

use crate::base::{Error, Result, Shape};
use crate::builtins::rearrange::cut;
use crate::lowering::{Value, check_rank, map};
use crate::onnx::call::{Call, axes, dims, exactly, length};
use crate::onnx::registry::{Entry, many, one};

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 16] = [
    one("Reshape", "x #shape; allowzero=0", reshape),
    one("Flatten", "x; axis=1", flatten),
    one("Squeeze", "x #axes?; axes:ints", squeeze),
    one("Unsqueeze", "x #axes?; axes:ints", unsqueeze),
    one("Transpose", "x; perm:ints", transpose),
    one("Expand", "x #shape", |n| n[0].broadcast(&n[0].shape().broadcast(&dims(n[1])?.into())?)),
    one("Tile", "x #repeats", tile),
    one("Concat", "parts*; axis:int!", concat),
    many("Split", "x #split?; axis=0 split:ints num_outputs:int", split),
    one("Slice", "x #starts? #ends? #axes? #steps?; starts:ints ends:ints axes:ints", slice),
    one("Pad", "x #pads? #value? #axes?; mode=constant/reflect/edge/wrap pads:ints value=0.0", pad),
    one("CenterCropPad", "x #shape; axes:ints", center),
    one("DepthToSpace", "x:4; blocksize:int! mode=DCR/CRD", depth_to_space),
    one("SpaceToDepth", "x:4; blocksize:int! mode=DCR/CRD", space_to_depth),
    one("Trilu", "x:2+ #k?; upper=1", triangle),
    one("ReverseSequence", "x:2+ #lengths:1; batch_axis=1 time_axis=0", reverse_sequences),
];

fn reshape<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    check_rank(n[1].count())?;
    let (old, wanted) = (n[0].shape(), n[1].read_ints()?);
    let dim = |(axis, &len): (usize, &i64)| match (len, old.get(axis)) {
        (0, Some(&same)) if !n.flag("allowzero") => Ok(same),
        (-1, _) => Ok(1),
        _ => length(len),
    };
    let mut shape = wanted.iter().enumerate().map(dim).collect::<Result<Shape>>()?;
    if let Some(open) = wanted.iter().position(|&len| len == -1) {
        shape[open] = old.count().checked_div(shape.count()).unwrap_or(1);
    }
    n[0].reshape(&shape)
}

fn flatten<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let rank = n[0].rank();
    let axis = if n.int("axis") == rank as i64 { rank } else { n.axis()? };
    n[0].merged(axis..rank)?.merged(0..axis)
}

fn squeeze<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let shape = n[0].shape();
    let chosen = n.list("axes", 1)?.filter(|list| !list.is_empty());
    let chosen = chosen.map(|list| axes(&list, shape.rank())).transpose()?;
    let stays =
        |axis: &usize| chosen.as_ref().map_or(shape[*axis] != 1, |chosen| !chosen.contains(axis));
    n[0].reshape(&Vec::from_iter((0..shape.rank()).filter(stays).map(|axis| shape[axis])))
}

fn unsqueeze<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (list, mut shape) = (n.needed_list("axes", 1)?, n[0].shape().to_vec());
    check_rank(list.len())?;
    let mut added = axes(&list, shape.len() + list.len())?;
    added.sort_unstable();
    added.into_iter().for_each(|axis| shape.insert(axis, 1));
    n[0].reshape(&shape)
}

fn transpose<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let rank = n[0].rank();
    n[0].permute(&n.ints("perm").map_or(Ok((0..rank).rev().collect()), |list| axes(&list, rank))?)
}

fn tile<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (shape, times) = (n[0].shape(), exactly(n[0].rank(), dims(n[1])?, "repeats")?);
    let pairs = || times.iter().copied().zip(shape.iter().copied());
    n[0].repeat_as(
        pairs().flat_map(|(_, len)| [1, len]).collect(),
        pairs().flat_map(|(times, len)| [times, len]).collect(),
        pairs().map(|(times, len)| times.saturating_mul(len)).collect(),
    )
}

/// An empty part need not have the others' shape.
fn concat<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let mut parts = n.rest(0);
    if parts.iter().any(|part| part.count() > 0) {
        parts.retain(|part| part.count() > 0);
    }
    Value::concat(&parts, parts[0].axis(n.int("axis"))?)
}

fn split<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let (axis, count) = (n.axis()?, n.node.outputs.len());
    let total = n[0].shape()[axis];
    let lengths = match n.list("split", 1)?.filter(|list| !list.is_empty()) {
        Some(list) => list.into_iter().map(length).collect::<Result<_>>()?,
        None => {
            let each = total.div_ceil(if n.maybe_int("num_outputs").is_some() {
                n.size("num_outputs")?
            } else {
                count
            });
            Vec::from_iter((0..count).map(|part| total.saturating_sub(part * each).min(each)))
        }
    };
    let (mut start, mut parts) = (0usize, Vec::new());
    for &len in &lengths {
        parts.push(n[0].slice(axis, start, len)?);
        start += len;
    }
    if start != total {
        return Err(Error::shape(format!(
            "the parts have {start} slices, but the whole has {total}"
        )));
    }
    Ok(parts)
}

fn slice<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let starts = n.needed_list("starts", 1)?;
    let count = starts.len();
    let ends = exactly(count, n.needed_list("ends", 2)?, "ends")?;
    let chosen = n.list("axes", 3)?.unwrap_or_else(|| (0..count as i64).collect());
    let chosen = axes(&exactly(count, chosen, "axes")?, n[0].rank())?;
    let steps = exactly(count, n.get(4).map_or(Ok(vec![1; count]), Value::read_ints)?, "steps")?;
    if steps.contains(&0) {
        return Err(Error::argument("a step is zero"));
    }
    n[0].part(|whole| {
        (0..count).try_fold(whole, |part, i| {
            // A start before the first element stands for that, even when the step is negative.
            let start = starts[i].max(-(part.shape()[chosen[i]] as i64));
            // A slice that goes backwards may mark its end with the largest number.
            let end = (steps[i] > 0 || ![i64::MAX, i32::MAX.into()].contains(&ends[i]))
                .then_some(ends[i] as isize);
            cut(&part, chosen[i], [Some(start as isize), end], steps[i] as isize)
        })
    })
}

fn pad<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let rank = n[0].rank();
    let chosen = n.get(3).map_or(Ok((0..rank).collect()), |list| axes(&list.read_ints()?, rank))?;
    let pads = exactly(2 * chosen.len(), n.needed_list("pads", 1)?, "pads")?;
    let filler = n.get(2).filter(|value| value.count() > 0);
    let filler = filler.map_or_else(|| n.to.full(n[0].dtype(), &[], n.float("value")), Ok)?;
    chosen.iter().enumerate().try_fold(n[0], |x, (i, &axis)| {
        let widths = [pads[i], pads[chosen.len() + i]];
        match n.text("mode") {
            "edge" => x.pad_from(axis, widths, |at, len| at.clamp(0, len - 1)),
            "wrap" => x.pad_from(axis, widths, i64::rem_euclid),
            "reflect" => x.pad_from(axis, widths, |at, len| {
                len - 1 - (at.rem_euclid((2 * len - 2).max(1)) - (len - 1)).abs()
            }),
            _ => x.pad_with(axis, widths, filler),
        }
    })
}

fn center<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let rank = n[0].rank();
    let chosen = n.ints("axes").map_or(Ok((0..rank).collect()), |list| axes(&list, rank))?;
    let lengths = exactly(chosen.len(), dims(n[1])?, "shape")?;
    chosen.into_iter().zip(lengths).try_fold(n[0], |x, (axis, len)| {
        let more = len as i64 - x.shape()[axis] as i64;
        x.pad(axis, [more / 2, more - more / 2], 0.0)
    })
}

fn depth_to_space<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (block, [_, depth, ..]) = (n.size("blocksize")?, n[0].dims::<4>()?);
    let channels = depth / (block * block);
    let blocks = match n.text("mode") {
        "DCR" => n[0].splice(1..2, &[block, block, channels])?.permute(&[0, 3, 4, 1, 5, 2]),
        _ => n[0].splice(1..2, &[channels, block, block])?.permute(&[0, 1, 4, 2, 5, 3]),
    };
    blocks?.merged(4..6)?.merged(2..4)
}

fn space_to_depth<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (block, [_, _, height, width]) = (n.size("blocksize")?, n[0].dims()?);
    let order = if n.text("mode") == "DCR" { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    n[0].splice(2..4, &[height / block, block, width / block, block])?.permute(&order)?.merged(1..4)
}

fn triangle<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (x, shape, rank) = (n[0], n[0].shape(), n[0].rank());
    let (row, column) =
        (n.to.positions(shape[rank - 2])?.trailing(1)?, n.to.positions(shape[rank - 1])?);
    let k = n.get(1).map_or_else(|| n.to.vector(&[0]), Ok)?.reshape(&[])?;
    match n.flag("upper") {
        true => map!(x, row, column, k => (column - row).ge(k).select(x, x.zero())),
        false => map!(x, row, column, k => (column - row).le(k).select(x, x.zero())),
    }
}

fn reverse_sequences<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let time = axes(&[n.int("time_axis"), n.int("batch_axis")], 2)?[0];
    n[0].move_axis(time, 0)?.reverse_sequences(n[1])?.move_axis(0, time)
}
