//! New arrays of constants or random numbers.

use std::sync::Arc;

use crate::base::{DType, Error, Result, Shape, Spec};
use crate::base::{Element, with_dtype};
use crate::builtins::create::{Create, Values};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["zeros_like"], build: |name, attrs| like(name, attrs, 0.0), samples: LIKE },
    Entry { names: &["ones_like"], build: |name, attrs| like(name, attrs, 1.0), samples: LIKE },
    Entry { names: &["_zeros"], build: |name, attrs| constant(name, attrs, 0.0), samples: PAIR },
    Entry { names: &["_ones"], build: |name, attrs| constant(name, attrs, 1.0), samples: PAIR },
    Entry { names: &["_full"], build: full, samples: &[Sample::new("shape=2; value=3", &[])] },
    Entry { names: &["_random_uniform", "random_uniform", "uniform"], build: uniform, samples: PAIR },
    Entry { names: &["_random_normal", "random_normal", "normal"], build: normal, samples: PAIR },
    Entry { names: &["_random_randint", "random_randint"], build: integers, samples: &[
        Sample::new("low=0; high=3", &[]),
    ] },
];

const LIKE: &[Sample] = &[Sample::unary("")];
const PAIR: &[Sample] = &[Sample::new("shape=2", &[])];

fn create(name: &'static str, spec: Option<Spec>, values: Values) -> Result<Op> {
    Ok(Arc::new(Create { name, spec, values }))
}

fn like(name: &'static str, attrs: &AttrReader, value: f64) -> Result<Op> {
    // GluonCV's CenterNet gives one, and MXNet passes over it.
    attrs.ignore(&["dtype"]);
    create(name, None, Values::Constant(value))
}

fn spec(attrs: &AttrReader, default: DType) -> Result<Spec> {
    // The device is the caller's choice, not the graph's.
    attrs.ignore(&["ctx"]);
    let dims: Option<Vec<usize>> = attrs.or("shape", None)?;
    let dtype = attrs.or("dtype", None)?.unwrap_or(default);
    Ok(Spec::new(dtype, dims.map_or([1].into(), Shape::from)))
}

fn constant(name: &'static str, attrs: &AttrReader, value: f64) -> Result<Op> {
    create(name, Some(spec(attrs, DType::F32)?), Values::Constant(value))
}

fn floats(name: &'static str, attrs: &AttrReader, values: Values) -> Result<Op> {
    let spec = spec(attrs, DType::F32)?;
    if !spec.dtype.is_float() {
        return Err(Error::argument(format!("draws floating-point numbers, not {}", spec.dtype)));
    }
    create(name, Some(spec), values)
}

/// `high` is left out of the range. As `None` it stands for one more than the type's largest value.
fn integers(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let spec = spec(attrs, DType::I32)?;
    let limit = |end| with_dtype!(spec.dtype, T => T::from_f64(end).to_f64()) as i64;
    let least = if spec.dtype == DType::Bool { 0 } else { limit(f64::MIN) };
    let (low, high): (i64, Option<i64>) = (attrs.required("low")?, attrs.required("high")?);
    match high.map_or(Some(limit(f64::MAX)), |high| high.checked_sub(1)) {
        Some(last)
            if !spec.dtype.is_float() && least <= low && low <= last && last <= limit(f64::MAX) =>
        {
            create(name, Some(spec), Values::Integers { low, last })
        }
        _ => Err(Error::argument(format!(
            "low and high must give a range of {} integers that is not empty",
            spec.dtype
        ))),
    }
}

fn full(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    constant(name, attrs, attrs.required("value")?)
}

fn uniform(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (low, high): (f64, f64) = (attrs.or("low", 0.0)?, attrs.or("high", 1.0)?);
    if low > high || low.is_nan() || high.is_nan() {
        return Err(Error::argument(format!("low is {low}, but must be at most high, {high}")));
    }
    floats(name, attrs, Values::Uniform { low, high })
}

fn normal(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (mean, deviation): (f64, f64) = (attrs.or("loc", 0.0)?, attrs.or("scale", 1.0)?);
    if deviation < 0.0 || deviation.is_nan() {
        return Err(Error::argument(format!("scale is {deviation}, but must be zero or more")));
    }
    floats(name, attrs, Values::Normal { mean, deviation })
}
