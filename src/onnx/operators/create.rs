//! New arrays: constants, ranges and random numbers.

use crate::base::{DType, Error, Result};
use crate::builtins::create::Values;
use crate::lowering::{Value, map};
use crate::onnx::call::{Call, dims, length};
use crate::onnx::model::Attribute;
use crate::onnx::registry::{Entry, many, one};

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 12] = [
    one("Constant", "; value:tensor value_int:int value_ints:ints value_float:float value_floats:floats", constant),
    one("ConstantOfShape", "#shape; value:tensor", filled),
    one("Shape", "#x; start=0 end:int", shape),
    one("Size", "#x", |n| n.to.table([], |_| n[0].count() as i64)),
    one("Range", "#start #limit #delta; stash_type:type", range),
    one("EyeLike", "#x:2; dtype:type k=0", eye),
    one("RandomNormal", "; shape:ints! dtype:type seed:float mean=0.0 scale=1.0", |n| draw(n, normal(n))),
    one("RandomNormalLike", "#x; dtype:type seed:float mean=0.0 scale=1.0", |n| draw(n, normal(n))),
    one("RandomUniform", "; shape:ints! dtype:type seed:float low=0.0 high=1.0", |n| draw(n, uniform(n))),
    one("RandomUniformLike", "#x; dtype:type seed:float low=0.0 high=1.0", |n| draw(n, uniform(n))),
    one("Bernoulli", "p; dtype:type seed:float", bernoulli),
    many("Dropout", "x #ratio? #training_mode?; ratio=0.5 seed:int", dropout),
];

const UNIT: Values = Values::Uniform { low: 0.0, high: 1.0 };

fn constant<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    match Vec::from_iter(n.node.attributes.values())[..] {
        [Attribute::Tensor(value)] => n.to.constant(value.clone()),
        [&Attribute::Int(value)] => n.to.table([], |_| value),
        [&Attribute::Float(value)] => n.to.table([], |_| value),
        [Attribute::Ints(values)] => n.to.vector(values),
        [Attribute::Floats(values)] => n.to.table([values.len()], |at| values[at]),
        _ => Err(Error::argument("it must have one value")),
    }
}

fn filled<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let value = match n.attribute("value") {
        Some(Attribute::Tensor(value)) => n.to.constant(value.clone())?.reshape(&[])?,
        _ => n.to.table([], |_| 0f32)?,
    };
    value.broadcast(&dims(n[0])?)
}

fn shape<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (shape, rank) = (n[0].shape(), n[0].rank() as i64);
    let place = |at: i64| if at < 0 { at + rank } else { at }.clamp(0, rank) as usize;
    let (start, end) = (place(n.int("start")), place(n.maybe_int("end").unwrap_or(rank)));
    n.to.table([end.saturating_sub(start)], |at| shape[start + at] as i64)
}

fn range<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let count = if n[0].dtype().is_float() {
        let steps = (n[1].read_float()? - n[0].read_float()?) / n[2].read_float()?;
        steps.is_finite().then(|| steps.ceil() as usize)
    } else {
        let (span, step) =
            (n[1].read_int()? as i128 - n[0].read_int()? as i128, n[2].read_int()? as i128);
        (step != 0).then(|| {
            (span * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs()) as usize
        })
    };
    let steps = n.to.positions(count.ok_or_else(|| Error::argument("the range has no end"))?)?;
    let (start, delta) = (n[0].reshape(&[])?.widen()?, n[2].reshape(&[])?.widen()?);
    map!(steps, start, delta => start + steps * delta)?.cast(n[0].dtype())
}

fn eye<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let ([rows, columns], dtype) = (n[0].dims()?, n.dtype("dtype").unwrap_or(n[0].dtype()));
    let is_on = |at: usize| (at % columns) as i64 - (at / columns) as i64 == n.int("k");
    n.to.numbers(dtype, &[rows, columns], |at| is_on(at).into())
}

fn normal(n: &Call) -> Values {
    Values::Normal { mean: n.float("mean"), deviation: n.float("scale") }
}

fn uniform(n: &Call) -> Values {
    Values::Uniform { low: n.float("low"), high: n.float("high") }
}

fn draw<'a>(n: &Call<'a>, values: Values) -> Result<Value<'a>> {
    let (dtype, shape) = match n.get(0) {
        Some(like) => (like.dtype(), like.shape()),
        None => {
            (DType::F32, n.ints("shape").into_iter().flatten().map(length).collect::<Result<_>>()?)
        }
    };
    n.to.draw(n.dtype("dtype").unwrap_or(dtype), &shape, values)
}

fn bernoulli<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (p, draws) = (n[0], n.to.draw(DType::F32, &n[0].shape(), UNIT)?);
    map!(p, draws => draws.lt(p))?.cast(n.dtype("dtype").unwrap_or(p.dtype()))
}

fn dropout<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let (x, is_training) = (n[0], n.get(2).map_or(Ok(0), Value::read_int)? != 0);
    if !is_training {
        return Ok(vec![x, n.to.full(DType::Bool, &x.shape(), 1.0)?]);
    }
    let ratio = n.or_full(1, &[], n.float("ratio"))?.reshape(&[])?;
    let draws = n.to.draw(DType::F32, &x.shape(), UNIT)?;
    let kept = map!(draws, ratio => draws.ge(ratio))?;
    Ok(vec![map!(x, kept, ratio => (x / (1.0 - ratio)).only_if(kept).cast(x.dtype()))?, kept])
}
