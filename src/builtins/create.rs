//! New arrays of constants or random numbers.

use std::any::Any;
use std::sync::Arc;

use rand::{Rng, RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;
use smallvec::smallvec;

use crate::base::{DType, Element, Error, Result, Shape, Spec, TensorMut, with_dtype};
use crate::kernels::cuda::random;
use crate::kernels::fill;
use crate::operator::{AttrReader, Entry, Forward, Op, Operator, Signature, Specs, Traits, known};
use crate::pool::parallel_chunks;

/// Elements drawn from one generator. Changing it changes what every seed gives.
const STREAM: usize = 1 << 14;

pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["zeros_like"], build: |name, _| create(name, None, Values::Constant(0.0)) },
    Entry { names: &["ones_like"], build: |name, _| create(name, None, Values::Constant(1.0)) },
    Entry { names: &["_zeros"], build: |name, attrs| constant(name, attrs, 0.0) },
    Entry { names: &["_ones"], build: |name, attrs| constant(name, attrs, 1.0) },
    Entry {
        names: &["_full"],
        build: |name, attrs| constant(name, attrs, attrs.required("value")?),
    },
    Entry {
        names: &["_random_uniform", "random_uniform", "uniform"],
        build: |name, attrs| {
            let (low, high): (f64, f64) = (attrs.or("low", 0.0)?, attrs.or("high", 1.0)?);
            if low > high || low.is_nan() || high.is_nan() {
                return Err(Error::argument(format!(
                    "low is {low}, but must be at most high, {high}"
                )));
            }
            floats(name, attrs, Values::Uniform { low, high })
        },
    },
    Entry {
        names: &["_random_normal", "random_normal", "normal"],
        build: |name, attrs| {
            let (mean, deviation): (f64, f64) = (attrs.or("loc", 0.0)?, attrs.or("scale", 1.0)?);
            if deviation < 0.0 || deviation.is_nan() {
                return Err(Error::argument(format!(
                    "scale is {deviation}, but must be zero or more"
                )));
            }
            floats(name, attrs, Values::Normal { mean, deviation })
        },
    },
    Entry { names: &["_random_randint", "random_randint"], build: integers },
];

fn create(name: &'static str, spec: Option<Spec>, values: Values) -> Result<Op> {
    Ok(Arc::new(Create { name, spec, values }))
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

#[derive(Clone, Copy)]
enum Values {
    Constant(f64),
    Uniform { low: f64, high: f64 },
    Normal { mean: f64, deviation: f64 },
    Integers { low: i64, last: i64 },
}

struct Create {
    name: &'static str,
    /// `None` if the result is like an input.
    spec: Option<Spec>,
    values: Values,
}

/// What `op` makes, if it is one of these operators and takes no input.
pub(crate) fn created_spec(op: &Op) -> Option<&Spec> {
    (&**op as &dyn Any).downcast_ref::<Create>()?.spec.as_ref()
}

/// The operator that makes the values of `op` in an array of `spec`, if `op` is one of these.
pub(crate) fn creating(op: &Op, spec: Spec) -> Option<Op> {
    let &Create { name, values, .. } = (&**op as &dyn Any).downcast_ref()?;
    create(name, Some(spec), values).ok()
}

/// Fills `y` from generators that depend only on `seed` and the position.
fn draw<T: Element>(
    y: &mut TensorMut,
    seed: u64,
    next: impl Fn(&mut Xoshiro256PlusPlus) -> T + Sync,
) {
    parallel_chunks(y.slice_mut(), STREAM, |index, part| {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed.wrapping_add(index as u64));
        part.fill_with(|| next(&mut rng));
    });
}

fn draw_floats<T: Element>(y: &mut TensorMut, seed: u64, values: Values, digits: u32) {
    // With no more bits than the type holds, a draw from [0, 1) cannot round up to 1.
    let unit = 0.5f64.powi(digits as i32);
    draw(y, seed, |rng| match values {
        Values::Normal { mean, deviation } => {
            T::from_f64(mean + deviation * rng.sample::<f64, _>(StandardNormal))
        }
        Values::Uniform { low, high } => T::from_f64(
            low + (high - low) * ((rng.next_u64() >> (64 - digits)) as i64 as f64 * unit),
        ),
        _ => unreachable!("the values are not random floats"),
    });
}

impl Operator for Create {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        if self.spec.is_some() { Signature::new(&[]) } else { Signature::UNARY }
    }

    fn traits(&self) -> Traits {
        let random = !matches!(self.values, Values::Constant(_));
        Traits { differentiable: false, random, strided: !random, gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![self.spec.as_ref().map_or_else(|| known(inputs, 0), Ok)?.clone()])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (y, seed) = (&mut run.outputs[0], run.seed);
        if let Some(gpu) = run.gpu {
            return match self.values {
                Values::Constant(value) => fill(run.gpu, y, value),
                Values::Uniform { low, high } => random::uniform(gpu, y, seed, low, high),
                Values::Normal { mean, deviation } => random::normal(gpu, y, seed, mean, deviation),
                Values::Integers { low, last } => random::integers(gpu, y, seed, low, last),
            };
        }
        match (self.values, y.dtype()) {
            (Values::Constant(value), _) => fill(None, y, value)?,
            (Values::Integers { low, last }, DType::I64) => {
                draw(y, seed, |rng| rng.random_range(low..=last))
            }
            (Values::Integers { low, last }, dtype) => with_dtype!(dtype, T => {
                draw(y, seed, |rng| T::from_f64(rng.random_range(low..=last) as f64));
            }),
            (values, DType::F16) => {
                draw_floats::<half::f16>(y, seed, values, half::f16::MANTISSA_DIGITS)
            }
            (values, DType::F32) => draw_floats::<f32>(y, seed, values, f32::MANTISSA_DIGITS),
            (values, _) => draw_floats::<f64>(y, seed, values, f64::MANTISSA_DIGITS),
        }
        Ok(())
    }
}
