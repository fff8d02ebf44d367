//! Checks the gradient of every registered operator against finite differences.
//!
//! Each operator needs at least one [`Sample`]. Its file exports `#[cfg(test)] fn samples()`, which
//! takes a line in [`samples`] below.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::base::{DType, Result, Shape};
use crate::builtins::REGISTRY;
use crate::ndarray::NDArray;
use crate::operator::{Arrays, Attrs, Context, Op, Registry, Seeds};

#[rustfmt::skip]
pub(crate) fn samples() -> impl Iterator<Item = Sample> {
    [
        super::samples::samples(),
        crate::builtins::elementwise::samples(),
        crate::builtins::layers::tests::samples(),
    ].into_iter().flatten()
}

/// One call of an operator in training mode, on random `Float64` inputs.
pub(crate) struct Sample {
    pub(crate) name: &'static str,
    pub(crate) attrs: Attrs,
    inputs: Vec<Input>,
    /// Why its gradient is not the derivative of its result, if so.
    unchecked: Option<&'static str>,
}

struct Input {
    shape: Shape,
    range: std::ops::Range<f64>,
    is_index: bool,
}

impl Sample {
    /// `attrs` reads `"kernel=(3, 3); no_bias=True"`. `shapes` has one for each argument and
    /// auxiliary state, whose values lie between -1 and 1.
    pub(crate) fn new(name: &'static str, attrs: &str, shapes: &[&[usize]]) -> Sample {
        let pairs = attrs.split(';').filter_map(|pair| pair.split_once('='));
        let attrs = pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect();
        let input =
            |&shape: &&[usize]| Input { shape: shape.into(), range: -1.0..1.0, is_index: false };
        Sample { name, attrs, inputs: shapes.iter().map(input).collect(), unchecked: None }
    }

    /// Draws the values of one input from another range.
    pub(crate) fn within(mut self, input: usize, low: f64, high: f64) -> Sample {
        self.inputs[input].range = low..high;
        self
    }

    /// Makes one input hold whole numbers below `count`, and leaves its gradient unchecked.
    pub(crate) fn indices(mut self, input: usize, count: usize) -> Sample {
        self.inputs[input].is_index = true;
        self.within(input, 0.0, count as f64)
    }

    /// For an operator such as a loss layer, whose gradient is by design not the derivative of its
    /// result. The gradient only has to be finite here, and the operator's own tests check it.
    pub(crate) fn unchecked(self, reason: &'static str) -> Sample {
        Sample { unchecked: Some(reason), ..self }
    }

    /// Values for each input, and its shape.
    pub(crate) fn draw(&self, rng: &mut Xoshiro256PlusPlus) -> Vec<(Vec<f64>, Shape)> {
        let mut draw = |input: &Input| {
            let value = rng.random_range(input.range.clone());
            if input.is_index { value.floor() } else { value }
        };
        (self.inputs.iter())
            .map(|input| {
                ((0..input.shape.count()).map(|_| draw(input)).collect(), input.shape.clone())
            })
            .collect()
    }

    fn arrays(&self, cx: &Context, values: &[Vec<f64>]) -> Result<Vec<NDArray>> {
        self.inputs.iter().zip(values).map(|(input, x)| cx.array(x, input.shape.clone())).collect()
    }

    /// The first disagreement, if there is one.
    pub(super) fn check(&self, registry: &Registry) -> Result<Option<String>> {
        self.check_through(registry, call)
    }

    /// The same for the derivative of its gradient, given its first output as that one's gradient.
    fn check_second(&self, registry: &Registry) -> Result<Option<String>> {
        self.check_through(registry, |cx, op, xs| {
            let (y, pullback) = cx.pullback(xs, |cx, xs| Ok(call(cx, op, xs)?.swap_remove(0)))?;
            Ok(pullback.back(cx, Some(&y))?.into_iter().flatten().collect())
        })
    }

    fn check_through(
        &self,
        registry: &Registry,
        call: fn(&Context, &Op, &[NDArray]) -> Result<Arrays>,
    ) -> Result<Option<String>> {
        const STEP: f64 = 1e-6;
        let (op, cx) = (registry.build(self.name, &self.attrs)?, &Context::default());
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut values: Vec<Vec<f64>> = self.draw(&mut rng).into_iter().map(|(x, _)| x).collect();
        let outputs = call(cx, &op, &self.arrays(cx, &values)?)?;
        outputs.iter().try_for_each(|y| cx.wait(y))?;
        if !op.traits().differentiable {
            return Ok(None);
        }
        for (index, y) in outputs.iter().enumerate().filter(|(_, y)| y.dtype().is_float()) {
            let weights: Vec<f64> =
                (0..y.shape().count()).map(|_| rng.random_range(0.5..1.5)).collect();
            let loss = |values: &[Vec<f64>]| -> Result<f64> {
                let y = &call(cx, &op, &self.arrays(cx, values)?)?[index];
                let y = cx.to_vec::<f64>(&cx.convert(y, DType::F64)?)?;
                Ok(y.iter().zip(&weights).map(|(y, weight)| y * weight).sum())
            };
            let forward = |cx: &Context, xs: &[NDArray]| Ok(call(cx, &op, xs)?.swap_remove(index));
            let (_, pullback) = cx.pullback(&self.arrays(cx, &values)?, forward)?;
            let grads = pullback.back(cx, Some(&cx.array(&weights, y.shape().clone())?))?;
            for input in (0..op.signature().arguments.len()).filter(|&i| !self.inputs[i].is_index) {
                let grad =
                    cx.to_vec::<f64>(grads[input].as_ref().expect("the input holds floats"))?;
                for (element, analytic) in grad.into_iter().enumerate() {
                    if let Some(reason) = self.unchecked {
                        assert!(analytic.is_finite(), "{} ({reason}) gave {analytic}", self.name);
                        continue;
                    }
                    let centre = values[input][element];
                    values[input][element] = centre + STEP;
                    let above = loss(&values)?;
                    values[input][element] = centre - STEP;
                    let numeric = (above - loss(&values)?) / (2.0 * STEP);
                    values[input][element] = centre;
                    let agrees = (analytic - numeric).abs() <= 1e-6 * (1.0 + numeric.abs());
                    if !agrees {
                        return Ok(Some(format!(
                            "output {index} by element {element} of input {input} is {analytic}, \
                             but finite differences give {numeric}"
                        )));
                    }
                }
            }
        }
        Ok(None)
    }
}

/// Calls `op` in training mode, with the same random numbers each time.
fn call(cx: &Context, op: &Op, inputs: &[NDArray]) -> Result<Arrays> {
    Context { seeds: Some(Arc::new(Seeds::new(1))), ..cx.with_training(true) }.call(op, inputs)
}

#[test]
fn every_operator_has_a_sample() {
    let sampled: Vec<&str> = samples().map(|sample| sample.name).collect();
    let missing =
        REGISTRY.entries().filter(|entry| !entry.names.iter().any(|n| sampled.contains(n)));
    let missing: Vec<&str> = missing.map(|entry| entry.names[0]).collect();
    assert!(missing.is_empty(), "add samples to {} for {missing:?}", file!());
}

#[test]
fn every_gradient_matches_finite_differences() {
    let fault = |sample: Sample| {
        let fault = sample.check(&REGISTRY).unwrap_or_else(|error| Some(error.to_string()))?;
        Some(format!("{} {:?}: {fault}", sample.name, sample.attrs))
    };
    let faults: Vec<String> = samples().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_second_derivative_is_right_or_refused() {
    let (mut faults, mut refused) = (Vec::new(), Vec::new());
    for sample in samples().filter(|sample| sample.unchecked.is_none()) {
        match sample.check_second(&REGISTRY) {
            Ok(None) => {}
            Err(error) if error.to_string().contains("no second derivative") => {
                refused.push(sample.name)
            }
            fault => faults.push(format!("{} {:?}: {fault:?}", sample.name, sample.attrs)),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    for name in ["Convolution", "Deconvolution", "FullyConnected", "dot", "prod", "max", "norm"] {
        assert!(samples().any(|sample| sample.name == name) && !refused.contains(&name), "{name}");
    }
}
