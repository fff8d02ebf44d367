//! Checks the gradient of every registered operator against finite differences.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::{Case, cases};
use crate::base::{DType, Result};
use crate::mxnet::REGISTRY;
use crate::mxnet::registry::Registry;
use crate::ndarray::NDArray;
use crate::operator::{Arrays, Context, Op, Seeds};

impl Case {
    fn arrays(&self, cx: &Context, values: &[Vec<f64>]) -> Result<Vec<NDArray>> {
        self.sample.inputs().zip(values).map(|((shape, _), x)| cx.array(x, shape)).collect()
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
            let arguments = self.sample.inputs().take(op.signature().arguments.len()).enumerate();
            for (input, _) in arguments.filter(|(_, (_, draw))| !draw.is_index) {
                let grad =
                    cx.to_vec::<f64>(grads[input].as_ref().expect("the input holds floats"))?;
                for (element, analytic) in grad.into_iter().enumerate() {
                    if let Some(reason) = self.sample.unchecked {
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
    for entry in REGISTRY.entries() {
        assert!(!entry.samples.is_empty(), "{} has no sample", entry.names[0]);
    }
}

#[test]
fn every_gradient_matches_finite_differences() {
    let fault = |case: Case| {
        let fault = case.check(&REGISTRY).unwrap_or_else(|error| Some(error.to_string()))?;
        Some(format!("{} {:?}: {fault}", case.name, case.attrs))
    };
    let faults: Vec<String> = cases().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_second_derivative_is_right_or_refused() {
    let (mut faults, mut refused) = (Vec::new(), Vec::new());
    for case in cases().filter(|case| case.sample.unchecked.is_none()) {
        match case.check_second(&REGISTRY) {
            Ok(None) => {}
            Err(error) if error.to_string().contains("no second derivative") => {
                refused.push(case.name)
            }
            fault => faults.push(format!("{} {:?}: {fault:?}", case.name, case.attrs)),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    for name in ["Convolution", "Deconvolution", "FullyConnected", "dot", "prod", "max", "norm"] {
        assert!(cases().any(|case| case.name == name) && !refused.contains(&name), "{name}");
    }
}
