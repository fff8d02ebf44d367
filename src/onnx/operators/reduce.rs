//! Operators that work along axes.

use crate::base::{DType, Result};
use crate::kernels::cpu::reduce::Fold;
use crate::lowering::{Value, map};
use crate::onnx::call::{Call, axes};
use crate::onnx::registry::{Entry, one};

const REDUCE: &str = "x #axes?; axes:ints keepdims=1 noop_with_empty_axes=0";
const LOCATE: &str = "x; axis=0 keepdims=1 select_last_index=0";
const RUNNING: &str = "x #axis; exclusive=0 reverse=0";

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 17] = [
    one("ReduceSum", REDUCE, |n| reduce(n, Value::sum)),
    one("ReduceMean", REDUCE, |n| reduce(n, Value::mean)),
    one("ReduceProd", REDUCE, |n| reduce(n, |x, axes, keep| x.reduce(Fold::Product, axes, keep))),
    one("ReduceMax", REDUCE, |n| reduce(n, |x, axes, keep| x.reduce(Fold::Max, axes, keep))),
    one("ReduceMin", REDUCE, |n| reduce(n, |x, axes, keep| x.reduce(Fold::Min, axes, keep))),
    one("ReduceL1", REDUCE, |n| reduce(n, |x, axes, keep| map!(x => x.abs())?.sum(axes, keep))),
    one("ReduceL2", REDUCE, |n| reduce(n, |x, axes, keep| as_floats(x)?.reduce(Fold::Norm2, axes, keep))),
    one("ReduceSumSquare", REDUCE, |n| reduce(n, |x, axes, keep| map!(x => x * x)?.sum(axes, keep))).widened(),
    one("ReduceLogSum", REDUCE, |n| reduce(n, |x, axes, keep| x.sum(axes, keep).and_then(|sum| map!(sum => sum.log())))).widened(),
    one("ReduceLogSumExp", REDUCE, |n| reduce(n, |x, axes, keep| as_floats(x)?.logsumexp(axes, keep))).widened(),
    one("ArgMax", LOCATE, |n| locate(n, true)),
    one("ArgMin", LOCATE, |n| locate(n, false)),
    one("CumSum", RUNNING, |n| running(n, 0.0, Value::cumsum)),
    one("CumProd", RUNNING, |n| running(n, 1.0, Value::cumprod)).widened(),
    one("Softmax", "x; axis:int", |n| over_lanes(n, |x, axis| x.softmax(axis, false))),
    one("LogSoftmax", "x; axis:int", |n| over_lanes(n, |x, axis| x.softmax(axis, true))),
    one("Hardmax", "x; axis:int", |n| over_lanes(n, hardmax)),
];

fn as_floats(x: Value) -> Result<Value> {
    if x.dtype().is_float() { Ok(x) } else { x.cast(DType::F64) }
}

fn reduce<'a>(
    n: &Call<'a>,
    fold: fn(Value<'a>, &[usize], bool) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    let chosen = match n.list("axes", 1)?.unwrap_or_default() {
        list if list.is_empty() && !n.flag("noop_with_empty_axes") => (0..n[0].rank()).collect(),
        list => axes(&list, n[0].rank())?,
    };
    fold(n[0], &chosen, n.flag("keepdims"))?.cast(n[0].dtype())
}

fn locate<'a>(n: &Call<'a>, largest: bool) -> Result<Value<'a>> {
    let (axis, keepdims) = (n.axis()?, n.flag("keepdims"));
    if !n.flag("select_last_index") {
        return n[0].locate(largest, axis, keepdims);
    }
    let found = n[0].reverse(axis)?.locate(largest, axis, keepdims)?;
    let last = n.to.table([], |_| n[0].shape()[axis] as i64 - 1)?;
    map!(last, found => last - found)
}

fn running<'a>(
    n: &Call<'a>,
    neutral: f64,
    scan: fn(Value<'a>, usize) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    let axis = n[0].axis(n[1].read_int()?)?;
    let turned = |x: Value<'a>| if n.flag("reverse") { x.reverse(axis) } else { Ok(x) };
    let delay = i64::from(n.flag("exclusive") && n[0].count() > 0);
    turned(scan(turned(n[0])?.pad(axis, [delay, -delay], neutral)?, axis)?)
}

/// Before version 13, a lane takes in all the later axes too.
fn over_lanes<'a>(
    n: &Call<'a>,
    apply: fn(Value<'a>, usize) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    let is_old = n.node.version < 13;
    let axis = n[0].axis(n.maybe_int("axis").unwrap_or(if is_old { 1 } else { -1 }))?;
    apply(if is_old { n[0].merged(axis..n[0].rank())? } else { n[0] }, axis)?.reshape(&n[0].shape())
}

fn hardmax(x: Value, axis: usize) -> Result<Value> {
    let (best, position) = (
        x.locate(true, axis, true)?,
        x.to.positions(x.shape()[axis])?.trailing(x.rank() - 1 - axis)?,
    );
    map!(best, position => best.eq(position))?.cast(x.dtype())
}
