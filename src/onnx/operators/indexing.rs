//! Reading and writing at indices.

use crate::base::{DType, Error, Result};
use crate::kernels::expr::Func;
use crate::lowering::{Value, map};
use crate::onnx::call::{Call, axes, length};
use crate::onnx::registry::{Entry, one};

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 8] = [
    one("Gather", "x #indices; axis=0", |n| n[0].gather(n.axis()?, n[1])),
    one("GatherElements", "x #indices; axis=0", |n| n[0].pick(n.axis()?, n[1])),
    one("GatherND", "x #indices:1+; batch_dims=0", gather_slices),
    one("Scatter", "x #indices updates; axis=0", |n| n[0].put(n[0].offsets_along(n.axis()?, n[1])?, n[2])),
    one("ScatterElements", "x #indices updates; axis=0 reduction=none/add/mul/max/min", |n| scatter(n, n[0].offsets_along(n.axis()?, n[1])?)),
    one("ScatterND", "x #indices:1+ updates; reduction=none/add/mul/max/min", scatter_slices),
    one("TensorScatter", "cache:2+ update:2+ #starts:1?; axis=-2 mode=linear/circular", update_cache),
    one("OneHot", "#indices #depth #values:1; axis=-1", one_hot),
];

/// The first input with its first axes as one, and the positions along that which the second names.
/// The two have their first `shared` axes in common.
fn slices<'a>(n: &Call<'a>, shared: usize) -> Result<[Value<'a>; 2]> {
    let (shape, last) = (n[1].shape(), n[1].rank() - 1);
    let count = shared.saturating_add(shape[last]);
    if shared > last || count > n[0].rank() {
        return Err(Error::shape(format!(
            "indices of shape {shape} do not fit shape {}",
            n[0].shape()
        )));
    }
    let batch = (0..shared).map(|axis| n.to.positions(shape[axis])?.trailing(last - 1 - axis));
    let indices = batch
        .chain((0..shape[last]).map(|axis| n[1].at(last, axis)))
        .collect::<Result<Vec<_>>>()?;
    Ok([n[0].merged(0..count)?, Value::offsets(&n[0].shape()[..count], &indices)?])
}

fn gather_slices<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let [x, positions] = slices(n, length(n.int("batch_dims"))?)?;
    x.take(0, positions)
}

fn scatter<'a>(n: &Call<'a>, offsets: Value<'a>) -> Result<Value<'a>> {
    let (x, updates) = (n[0], n[2].reshape(&offsets.shape())?);
    match n.text("reduction") {
        "add" => x.plus(updates.add_at(offsets, &x.shape())?),
        "mul" => x.put_with(offsets, updates, |a, b| map!(a, b => a * b)),
        "max" => x.put_with(offsets, updates, |a, b| map!(a, b => a.max(b))),
        "min" => x.put_with(offsets, updates, |a, b| map!(a, b => a.min(b))),
        _ => x.put(offsets, updates),
    }
}

fn scatter_slices<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let [x, positions] = slices(n, 0)?;
    n[2].expect(&[&positions.shape()[..], &x.shape()[1..]].concat())?;
    let len = x.merged(1..x.rank())?.shape()[1];
    let (slice, inside, len) =
        (positions.trailing(1)?, n.to.positions(len)?, n.to.vector(&[len as i64])?);
    scatter(n, map!(slice, len, inside => slice * len + inside)?)
}

fn update_cache<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (axis, shape) = (n.axis()?, n[1].expect_rank(n[0].rank())?.shape());
    let start = n.get(2).map_or_else(|| n.to.vector(&[0]), Ok)?.trailing(shape.rank() - 1)?;
    let step = n.to.positions(shape[axis])?.trailing(shape.rank() - 1 - axis)?;
    let len = n.to.vector(&[n[0].shape()[axis] as i64])?;
    let indices = match n.text("mode") {
        "circular" => map!(start, step, len => (start + step).with(Func::Rem, len)),
        _ => map!(start, step => start + step),
    };
    n[0].put(n[0].offsets_along(axis, indices?.broadcast(&shape)?)?, n[1])
}

fn one_hot<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (rank, depth) = (n[0].rank(), n[1].read_int()?);
    let axis = axes(&[n.int("axis")], rank + 1)?[0];
    let class = n.to.positions(length(depth)?)?.trailing(rank - axis)?;
    let (index, depth) = (n[0].cast(DType::I64)?.unsqueeze(axis)?, n.to.vector(&[depth])?);
    let [off, on] = n[2].expect(&[2])?.chunks(0)?;
    map!(index, depth, class, on, off => index.lt(0.0).select(index + depth, index).eq(class).select(on, off))
}
