//! Random numbers from distributions whose parameters are arrays. Each element of those gives an array
//! of `shape`.

use std::collections::HashSet;

use rand::RngExt;
use rand_distr::{Gamma, Poisson};
use rand_xoshiro::Xoshiro256PlusPlus as Generator;

use super::order::as_indices;
use crate::base::{DType, Error, Result, Shape};
use crate::builtins::create::Values;
use crate::kernels::expr::Func;
use crate::lowering::{Value, map};
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::outline;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

macro_rules! entry {
    ($name:literal $parameters:tt $samples:ident $draw:expr) => {
        Entry {
            names: &[concat!("_sample_", $name), concat!("sample_", $name)],
            build: |name, attrs| sample(name, attrs, &$parameters, $draw),
            samples: $samples,
        }
    };
}

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    entry!("uniform" ["low", "high"] TWO uniform),
    entry!("normal" ["mu", "sigma"] TWO normal),
    entry!("exponential" ["lam"] ONE exponential),
    entry!("gamma" ["alpha", "beta"] TWO |p, dims| each(p, dims, |rng, p| gamma(rng, p[0], p[1]))),
    entry!("poisson" ["lam"] ONE |p, dims| each(p, dims, |rng, p| poisson(rng, p[0]))),
    entry!("negative_binomial" ["k", "p"] TWO |p, dims| each(p, dims, |rng, p| mixed(rng, p[0], (1.0 - p[1]) / p[1]))),
    entry!("generalized_negative_binomial" ["mu", "alpha"] TWO |p, dims| each(p, dims, |rng, p| match *p {
        [mean, 0.0] => poisson(rng, mean),
        _ => mixed(rng, p[1].recip(), p[0] * p[1]),
    })),
    Entry { names: &["_sample_multinomial", "sample_multinomial"], build: multinomial, samples: &[
        Sample::new("shape=2; get_prob=True; dtype=float64", &[&[2, 3]]).all_within(0.2, 0.4),
    ] },
    Entry { names: &["_sample_unique_zipfian"], build: zipfian, samples: &[Sample::new("range_max=9; shape=(2, 3)", &[])] },
];

const ONE: &[Sample] = &[Sample::new("shape=3", &[&[2]]).all_within(0.2, 0.9)];
const TWO: &[Sample] = &[Sample::new("shape=3", &[&[2], &[2]]).all_within(0.2, 0.9)];
const UNIT: Values = Values::Uniform { low: 0.0, high: 1.0 };

/// Makes an array of the given dimensions from parameters that broadcast to them.
type Draw = for<'a> fn(&[Value<'a>], &[usize]) -> Result<Value<'a>>;

fn shape(attrs: &AttrReader) -> Result<Vec<usize>> {
    Ok(attrs.or::<Option<_>>("shape", None)?.unwrap_or_default())
}

fn sample(name: &'static str, attrs: &AttrReader, parameters: &[&str], draw: Draw) -> Result<Op> {
    let choices = [
        ("None", DType::F32),
        ("float16", DType::F16),
        ("float32", DType::F32),
        ("float64", DType::F64),
    ];
    let (shape, dtype) = (shape(attrs)?, attrs.choice("dtype", Some(DType::F32), &choices)?);
    outline(name, parameters).random().constant().one(move |_, inputs| {
        let (own, wide) = (inputs[0].shape(), dtype.promote(DType::F32));
        let parameters =
            inputs.iter().map(|p| p.expect(&own)?.detached()?.cast(wide)?.trailing(shape.len()));
        draw(&parameters.collect::<Result<Vec<_>>>()?, &[&own, &shape[..]].concat())?.cast(dtype)
    })
}

fn uniform<'a>(p: &[Value<'a>], dims: &[usize]) -> Result<Value<'a>> {
    let (low, high, x) = (p[0], p[1], p[0].to.draw(p[0].dtype(), dims, UNIT)?);
    map!(low, high, x => low + (high - low) * x)
}

fn normal<'a>(p: &[Value<'a>], dims: &[usize]) -> Result<Value<'a>> {
    let x = p[0].to.draw(p[0].dtype(), dims, Values::Normal { mean: 0.0, deviation: 1.0 })?;
    let (mean, deviation) = (p[0], p[1]);
    map!(mean, deviation, x => mean + deviation * x)
}

fn exponential<'a>(p: &[Value<'a>], dims: &[usize]) -> Result<Value<'a>> {
    let (rate, x) = (p[0], p[0].to.draw(p[0].dtype(), dims, UNIT)?);
    map!(rate, x => -(-x).map(Func::Log1p) / rate)
}

/// Draws one number at a time. `next` gives `None` for parameters that make no distribution.
fn each<'a>(
    parameters: &[Value<'a>],
    dims: &[usize],
    next: fn(&mut Generator, &[f64]) -> Option<f64>,
) -> Result<Value<'a>> {
    let results = parameters[0].to.draw_on_host(
        "sample",
        parameters,
        &[dims],
        move |rng, inputs, outputs| {
            let count = outputs[0].len() / inputs[0].len();
            for (at, ys) in outputs[0].chunks_mut(count).enumerate() {
                let own = Vec::from_iter(inputs.iter().map(|all| all[at]));
                let invalid =
                    || Error::argument(format!("the parameters {own:?} give no distribution"));
                ys.iter_mut()
                    .try_for_each(|y| next(rng, &own).map(|x| *y = x).ok_or_else(invalid))?;
            }
            Ok(())
        },
    );
    Ok(results?[0])
}

fn gamma(rng: &mut Generator, shape: f64, scale: f64) -> Option<f64> {
    if scale == 0.0 { Some(0.0) } else { Some(rng.sample(Gamma::new(shape, scale).ok()?)) }
}

fn poisson(rng: &mut Generator, mean: f64) -> Option<f64> {
    if mean == 0.0 { Some(0.0) } else { Some(rng.sample(Poisson::new(mean).ok()?)) }
}

/// A Poisson count whose mean has a gamma distribution.
fn mixed(rng: &mut Generator, shape: f64, scale: f64) -> Option<f64> {
    let mean = gamma(rng, shape, scale)?;
    poisson(rng, mean)
}

fn multinomial(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let (shape, dtype) = (shape(attrs)?, attrs.or("dtype", DType::I32)?);
    let outputs: &[&str] =
        if attrs.or("get_prob", false)? { &["output0", "output1"] } else { &["output"] };
    outline(name, &["data"]).outputs(outputs).random().many(move |to, inputs| {
        let (axis, own) = (inputs[0].axis(-1)?, inputs[0].shape());
        let (rows, classes, count) =
            (inputs[0].merged(0..axis)?.widen()?, own[axis], Shape::from(&shape[..]).count());
        let bounds = rows.cumsum(1)?.slice(1, 0, classes.saturating_sub(1))?.unsqueeze(1)?;
        let x = to.draw(rows.dtype(), &[rows.shape()[0], count, 1], UNIT)?;
        let drawn = map!(bounds, x => bounds.le(x).cast(DType::I64))?.sum(&[2], false)?;
        let (chance, dims) = (rows.pick(1, drawn)?, [&own[..axis], &shape].concat());
        let results = [
            as_indices(drawn, classes, dtype)?,
            map!(chance => chance.log())?.cast(inputs[0].dtype())?,
        ];
        results.iter().map(|y| y.reshape(if dims.is_empty() { &[1] } else { &dims })).collect()
    })
}

/// Rows of distinct, roughly log-uniform integers, and how many draws each row took.
fn zipfian(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let range: usize = attrs.required("range_max")?;
    let (rows, count) = match shape(attrs)?[..] {
        [rows, count] if (1..=range).contains(&count) => (rows, count),
        _ => {
            return Err(Error::argument(
                "shape must have two lengths, the second from 1 to range_max",
            ));
        }
    };
    outline(name, &[""; 0]).outputs(&["output0", "output1"]).random().constant().many(
        move |to, _| {
            let results = to.draw_on_host(
                "sample",
                &[],
                &[&[rows, count], &[rows]],
                move |rng, _, outputs| {
                    for row in 0..rows {
                        let mut seen = HashSet::new();
                        while seen.len() < count {
                            let x = (range as f64).powf(rng.random()).round() - 1.0;
                            outputs[0][row * count + seen.len()] = x;
                            outputs[1][row] += 1.0;
                            seen.insert(x as usize);
                        }
                    }
                    Ok(())
                },
            );
            results?.iter().map(|y| y.cast(DType::I64)).collect()
        },
    )
}
