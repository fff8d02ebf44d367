//! Checks the gradient of every registered operator against finite differences.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::{Case, cases, parse_attrs};
use crate::autograd::Recording;
use crate::base::{DType, Result};
use crate::builtins::Formula;
use crate::kernels::expr::Func;
use crate::mxnet::REGISTRY;
use crate::mxnet::registry::{Registry, Sample};
use crate::ndarray::NDArray;
use crate::operator::{Arrays, Context, Op, Seeds};

impl Case {
    fn arrays(&self, cx: &Context, values: &[Vec<f64>]) -> Result<Vec<NDArray>> {
        self.sample.inputs().zip(values).map(|((shape, _), x)| cx.array(x, shape)).collect()
    }

    /// The first disagreement, if there is one.
    pub(super) fn check(&self, registry: &Registry) -> Result<Option<String>> {
        self.check_derivative(registry, 1)
    }

    /// The operator's results, or for a higher `order` the gradients of those of the order below.
    /// What they are weighted by depends on the inputs too.
    fn derivative(&self, cx: &Context, op: &Op, xs: &[NDArray], order: usize) -> Result<Arrays> {
        static WEIGHT: Formula = Formula::new("weight", |x, _| (x[0] + 1.0).map(Func::Tanh));
        if order == 0 {
            return call(cx, op, xs);
        }
        let recording = Recording::start(cx, xs)?;
        let ys = self.derivative(recording.context(), op, recording.inputs(), order - 1)?;
        let pullback = recording.finish(&ys)?;
        // Going back through a loss layer's own result would not give that result's derivative.
        let is_loss = order == 1 && self.sample.unchecked.is_some();
        let weigh = |y| WEIGHT.apply(cx, std::slice::from_ref(y), &[]).map(Some);
        let dys = if is_loss { &xs[..1] } else { &ys[..] }.iter().map(weigh);
        let dys = dys.collect::<Result<Vec<_>>>()?;
        Ok(cx.paced(|| pullback.queue(cx, &dys))?.into_iter().flatten().collect())
    }

    /// Compares `w · (J v)`, from the gradient of a pullback by its seed, with `(Jᵀ w) · v`. Unlike a
    /// nested gradient, this follows nothing of the forward call.
    fn check_transpose(&self) -> Result<Option<String>> {
        let (op, cx) = (REGISTRY.build(self.name, &self.attrs)?, &Context::default());
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let values: Vec<Vec<f64>> = self.draw(&mut rng).into_iter().map(|(x, _)| x).collect();
        let forward = |cx: &Context, xs: &[NDArray]| Ok(call(cx, &op, xs)?.swap_remove(0));
        let (y, pullback) = cx.pullback(&self.arrays(cx, &values)?, forward)?;
        if y.dtype() != DType::F64 || self.sample.unchecked.is_some() {
            return Ok(None);
        }
        let mut like = |x: &NDArray| {
            let values = (0..x.shape().count()).map(|_| rng.random_range(0.5..1.5));
            cx.array::<f64>(&Vec::from_iter(values), x.shape().clone())
        };
        let dot = |a: &NDArray, b: &NDArray| -> Result<f64> {
            Ok(cx.to_vec::<f64>(a)?.iter().zip(cx.to_vec::<f64>(b)?).map(|(a, b)| a * b).sum())
        };
        let w = [like(&y)?];
        for input in 0..op.signature().arguments.len() {
            let back = |cx: &Context, w: &[NDArray]| {
                Ok(pullback.back(cx, Some(&w[0]))?.swap_remove(input).expect("it holds floats"))
            };
            let (grad, push) = cx.pullback(&w, back)?;
            let v = like(&grad)?;
            let moved = push.back(cx, Some(&v))?.swap_remove(0).expect("it holds floats");
            let (found, wanted) = (dot(&w[0], &moved)?, dot(&grad, &v)?);
            let agrees = (found - wanted).abs() <= 1e-9 * (1.0 + wanted.abs());
            if !agrees {
                return Ok(Some(format!("along input {input} it gives {found}, not {wanted}")));
            }
        }
        Ok(None)
    }

    /// The first disagreement of a derivative of this order with differences of the order below.
    pub(super) fn check_derivative(
        &self,
        registry: &Registry,
        order: usize,
    ) -> Result<Option<String>> {
        const STEP: f64 = 1e-6;
        let call = |cx: &Context, op: &Op, xs: &[NDArray]| self.derivative(cx, op, xs, order - 1);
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
                    if let Some(reason) = self.sample.unchecked.filter(|_| order == 1) {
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

/// Calls that take other paths to a second derivative than the registry's samples do.
#[rustfmt::skip]
const MORE: &[(&str, Sample)] = &[
    ("Pad", Sample::images("mode=constant; constant_value=3; pad_width=(0, 0, 0, 0, 1, 1, 0, 2)")),
    ("Pooling", Sample::new("kernel=(2,); pad=(2,); pool_type=avg", &[&[1, 2, 3]])),
    ("Pooling", Sample::new("global_pool=True", &[&[2, 9, 2]])),
    ("LRN", Sample::images("nsize=9; alpha=0.5")),
    ("SoftmaxOutput", Sample::new("", &[&[2, 3], &[2, 3]]).unchecked("a loss")),
    ("SoftmaxOutput", Sample::new("out_grad=True; smooth_alpha=0.1", &[&[2, 2, 2], &[2]]).indices(1, 4).unchecked("a loss")),
    ("SoftmaxOutput", Sample::new("multi_output=True; use_ignore=True; ignore_label=1; normalization=valid", &[&[2, 2, 3], &[2, 3]]).indices(1, 2).unchecked("a loss")),
    ("MakeLoss", Sample::images("normalization=valid").unchecked("a loss")),
];

/// Fails with every sample for which `check` has a fault or an error.
fn check_all(check: impl Fn(&Case) -> Result<Option<String>>) {
    let more =
        MORE.iter().map(|(name, sample)| Case { name, attrs: parse_attrs(sample.attrs), sample });
    let fault = |case: Case| {
        let fault = check(&case).unwrap_or_else(|error| Some(error.to_string()))?;
        Some(format!("{} {:?}: {fault}", case.name, case.attrs))
    };
    let faults: Vec<String> = cases().chain(more).filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_gradient_matches_finite_differences() {
    check_all(|case| case.check(&REGISTRY));
}

#[test]
fn every_second_derivative_matches_finite_differences() {
    check_all(|case| case.check_derivative(&REGISTRY, 2));
}

#[test]
fn every_third_derivative_matches_finite_differences() {
    check_all(|case| case.check_derivative(&REGISTRY, 3));
}

#[test]
fn every_pullback_can_be_transposed() {
    check_all(Case::check_transpose);
}
