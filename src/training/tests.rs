//! The optimisers against their textbook formulas, and what a failed gradient leaves behind.

use super::{Optimiser, Parameter};
use crate::base::{DType, Device, Error, Phase, Spec};
use crate::ndarray::NDArray;
use crate::operator::Context;

const PLAIN: Optimiser = Optimiser::Sgd { lr: 0.5, momentum: 0.0, weight_decay: 0.0 };
const ADAM: Optimiser =
    Optimiser::Adam { lr: 0.01, betas: [0.8, 0.95], eps: 1e-3, weight_decay: 0.2 };
const ALL: [Optimiser; 4] = [
    PLAIN,
    Optimiser::Sgd { lr: 0.1, momentum: 0.0, weight_decay: 0.3 },
    Optimiser::Sgd { lr: 0.1, momentum: 0.7, weight_decay: 0.3 },
    ADAM,
];

fn array(values: &[f64], dtype: DType) -> NDArray {
    let cx = Context::default();
    cx.convert(&cx.array(values, [values.len()]).unwrap(), dtype).unwrap()
}

fn values(array: &NDArray) -> Vec<f64> {
    let cx = Context::default();
    cx.to_vec(&cx.convert(array, DType::F64).unwrap()).unwrap()
}

fn parameter(optimiser: Optimiser, value: &NDArray, grad: &NDArray) -> Parameter {
    let state = optimiser.new_state(&Context::default(), value).unwrap();
    Parameter { name: "w".into(), value: value.clone(), grad: grad.clone(), state }
}

#[test]
fn many_small_parameters_take_the_steps_that_each_would_alone() {
    let cx = Context::default();
    let grads = Vec::from_iter((0..40).map(|i| array(&[f64::from(i) - 7.0; 3000], DType::F64)));
    for is_shared in [false, true] {
        let own = Vec::from_iter(grads.iter().map(|_| array(&[1.0; 3000], DType::F64)));
        let weights = if is_shared { vec![own[0].clone(); own.len()] } else { own };
        let parameters = weights.iter().zip(&grads).map(|(w, grad)| parameter(PLAIN, w, grad));
        PLAIN.queue(&cx, parameters.collect()).unwrap();
        for (w, grad) in weights.iter().zip(&grads) {
            let taken = if is_shared { &grads[..] } else { std::slice::from_ref(grad) };
            let wanted = reference(PLAIN, 1.0, taken.iter().map(|grad| values(grad)[0]));
            assert!(values(w) == [wanted; 3000]);
        }
    }
}

/// One weight after a step for each of `grads`.
fn reference(optimiser: Optimiser, mut w: f64, grads: impl Iterator<Item = f64>) -> f64 {
    let (mut m, mut v) = (0.0, 0.0);
    for (g, t) in grads.zip(1..) {
        match optimiser {
            Optimiser::Sgd { lr, momentum, weight_decay } => {
                m = momentum * m + g + weight_decay * w;
                w -= lr * m;
            }
            Optimiser::Adam { lr, betas: [a, b], eps, weight_decay } => {
                (m, v) = (a * m + (1.0 - a) * g, b * v + (1.0 - b) * g * g);
                let direction = m / (1.0 - a.powi(t)) / ((v / (1.0 - b.powi(t))).sqrt() + eps);
                w -= lr * (direction + weight_decay * w);
            }
        }
    }
    w
}

#[test]
fn steps_follow_the_formulas() {
    let cx = Context::default();
    let wave = |len: usize, t: usize| -> Vec<f64> {
        (0..len).map(|i| ((i * 37 + t * 101) % 251) as f64 / 128.0 - 1.0).collect()
    };
    for optimiser in ALL {
        for (dtype, tolerance) in [(DType::F64, 1e-13), (DType::F32, 1e-6), (DType::F16, 3e-3)] {
            for len in [0, 19, 70_001] {
                let (start, grads) = (wave(len, 0), [1, 2, 3].map(|t| wave(len, t)));
                let w = array(&start, dtype);
                let first = parameter(optimiser, &w, &w);
                for grad in &grads {
                    let grad = array(grad, DType::F32);
                    optimiser.queue(&cx, vec![Parameter { grad, ..first.clone() }]).unwrap();
                }
                for (i, got) in values(&w).into_iter().enumerate() {
                    let wanted = reference(optimiser, start[i], grads.iter().map(|g| g[i]));
                    assert!((got - wanted).abs() < tolerance, "{optimiser:?} {dtype} {i} of {len}");
                }
            }
        }
    }
}

#[test]
fn a_failed_gradient_changes_nothing() {
    let cx = Context::default();
    let good = array(&[0.5, -2.0], DType::F64);
    let bad = cx.convert(&good, DType::I32).unwrap();
    for optimiser in ALL {
        let whole = array(&[1.0, 2.0, 3.0], DType::F64);
        let strided = whole.view(whole.layout().slice(0, 0, 2, 2).unwrap());
        let weights = [array(&[1.0, 3.0], DType::F64), strided, array(&[1.0, 3.0], DType::F64)];
        let parameters = weights.each_ref().map(|w| parameter(optimiser, w, &good));
        for failing in 0..3 {
            optimiser.queue(&cx, parameters.to_vec()).unwrap();
            let mut spoiled = parameters.to_vec();
            spoiled[failing].grad = bad.clone();
            optimiser.queue(&cx, spoiled).unwrap();
            optimiser.queue(&cx, parameters.to_vec()).unwrap();
            for w in &weights {
                let Err(Error::Operator(failure)) = cx.wait(w) else { panic!("no failure") };
                assert_eq!((&*failure.op, failure.phase), ("copy", Phase::Forward));
                cx.recover(w).unwrap();
            }
            parameters.iter().flat_map(|p| &p.state).for_each(|array| cx.wait(array).unwrap());
        }
        for w in &weights {
            for (got, (w, g)) in values(w).into_iter().zip([(1.0, 0.5), (3.0, -2.0)]) {
                assert!((got - reference(optimiser, w, [g; 3].into_iter())).abs() < 1e-13);
            }
        }
    }
}

#[test]
fn parameters_may_share_storage() {
    let cx = Context::default();
    let w = array(&[4.0, 8.0, f64::INFINITY], DType::F32);
    let view = |start, len, step| w.view(w.layout().slice(0, start, len, step).unwrap());
    let grad = array(&[1.0, 2.0, 3.0], DType::F32);
    let steps = [(view(2, 3, -1), grad.clone()), (view(0, 1, 1), view(0, 1, 1)), (w.clone(), grad)];
    PLAIN.queue(&cx, steps.iter().map(|(w, g)| parameter(PLAIN, w, g)).collect()).unwrap();
    assert_eq!(values(&w), [4.0 - 1.5 - 2.0 - 0.5, 8.0 - 1.0 - 1.0, f64::INFINITY]);
}

#[test]
fn mistakes_are_refused_before_anything_changes() {
    let cx = Context::default();
    let zeros = |dtype, len| cx.full(Spec::new(dtype, [len]), Device::Cpu, 0.0).unwrap();
    let w = array(&[1.0, 2.0], DType::F32);
    let good = parameter(ADAM, &w, &w);
    let with_moment = |array: NDArray| {
        let state = vec![good.state[0].clone(), array, good.state[2].clone()];
        Parameter { state, ..good.clone() }
    };
    let cases = [
        (Parameter { grad: zeros(DType::F32, 3), ..good.clone() }, "its gradient has shape (3,)"),
        (Parameter { value: zeros(DType::I32, 2), ..good.clone() }, "it holds Int32"),
        (Parameter { state: vec![], ..good.clone() }, "its state has 0 arrays"),
        (with_moment(zeros(DType::F32, 1)), "the state kept under its key has shape (1,)"),
        (with_moment(good.state[0].clone()), "each array of its state must be a copy"),
    ];
    for (bad, expected) in cases {
        let message = ADAM.queue(&cx, vec![good.clone(), bad]).unwrap_err().to_string();
        assert!(message.starts_with(&format!("Adam: parameter w: {expected}")), "{message}");
    }
    for optimiser in [
        Optimiser::Sgd { lr: f64::NAN, momentum: 0.0, weight_decay: 0.0 },
        Optimiser::Sgd { lr: 0.1, momentum: -0.5, weight_decay: 0.0 },
        Optimiser::Adam { lr: 0.1, betas: [0.9, 1.0], eps: 0.0, weight_decay: 0.0 },
    ] {
        assert!(optimiser.queue(&cx, vec![parameter(optimiser, &w, &w)]).is_err(), "{optimiser:?}");
    }
    assert_eq!(values(&w), [1.0, 2.0]);
}
