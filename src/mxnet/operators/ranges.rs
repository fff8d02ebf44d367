//! Evenly spaced numbers, and the sizes of an array.

use crate::base::{DType, Error, Result};
use crate::kernels::expr::Func;
use crate::lowering::{Lowering, Value, map};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::outline;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["_arange"], build: range, samples: &[
        Sample::new("start=4", &[]),
        Sample::new("start=3; stop=-2; step=-2; repeat=2; dtype=int32", &[]),
    ] },
    Entry { names: &["_contrib_arange_like"], build: range_like, samples: &[
        Sample::images("axis=0"),
        Sample::images("start=1; step=0.5; repeat=2"),
    ] },
    Entry { names: &["shape_array"], build: shape, samples: &[Sample::unary("")] },
    Entry { names: &["size_array"], build: size, samples: &[Sample::unary("")] },
];

/// The step, and how often each number is repeated.
fn spacing(attrs: &AttrReader) -> Result<[f64; 2]> {
    attrs.ignore(&["ctx"]);
    match attrs.or::<usize>("repeat", 1)? {
        0 => Err(Error::argument("attribute repeat must be at least 1")),
        repeat => Ok([attrs.or("step", 1.0)?, repeat as f64]),
    }
}

fn spaced(to: &Lowering, count: usize, start: f64, [step, repeat]: [f64; 2]) -> Result<Value<'_>> {
    let at = to.positions(count)?.cast(DType::F64)?;
    map!(at; start, step, repeat => start + (at / repeat).map(Func::Floor) * step)
}

fn range(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (first, [step, repeat]): (f64, _) = (attrs.required("start")?, spacing(attrs)?);
    let (start, stop) = match (attrs.or("stop", None)?, attrs.or("infer_range", false)?) {
        (Some(stop), _) => (first, stop),
        (None, false) => (0.0, first),
        (None, true) => return Err(Error::argument("the range cannot be inferred; give a stop")),
    };
    let (count, dtype) = (((stop - start) / step).ceil() * repeat, attrs.or("dtype", DType::F32)?);
    if !count.is_finite() || count < 0.0 {
        return Err(Error::argument(format!("steps of {step} do not lead from {start} to {stop}")));
    }
    outline(name, &[""; 0])
        .one(move |to, _| spaced(to, count as usize, start, [step, repeat])?.cast(dtype))
}

fn range_like(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (start, spacing, axis) =
        (attrs.or("start", 0.0)?, spacing(attrs)?, attrs.or("axis", None)?);
    outline(name, &["data"]).one(move |to, x| {
        let shape = match axis {
            Some(axis) => [x[0].shape()[x[0].axis(axis)?]].into(),
            None => x[0].shape(),
        };
        spaced(to, shape.count(), start, spacing)?.cast(x[0].dtype())?.reshape(&shape)
    })
}

fn shape(name: &'static str, _: &AttrReader) -> Result<Op> {
    outline(name, &["data"]).one(|to, x| to.table([x[0].rank()], |axis| x[0].shape()[axis] as i64))
}

fn size(name: &'static str, _: &AttrReader) -> Result<Op> {
    outline(name, &["data"]).one(|to, x| to.vector(&[x[0].count() as i64]))
}
