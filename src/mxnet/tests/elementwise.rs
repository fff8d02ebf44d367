//! The element types and shapes that the elementwise operators take.

use std::any::Any;

use super::{Case, cases};
use crate::base::{DType, Element, Result, with_dtype};
use crate::builtins::Elementwise;
use crate::graph::Attrs;
use crate::mxnet::operator;
use crate::ndarray::NDArray;
use crate::operator::Context;

fn vector<T: Element>(values: &[T]) -> NDArray {
    Context::default().array(values, [values.len()]).unwrap()
}

/// Whether `found` is what an array of `dtype` should hold for the `Float64` result `wanted`.
/// It is `None` for a number outside the range of an integer type.
fn agrees(found: f64, wanted: f64, dtype: DType) -> Option<bool> {
    let held = with_dtype!(dtype, T => T::from_f64(wanted).to_f64());
    let tolerance = match dtype {
        DType::F16 => 4e-3,
        DType::F32 | DType::F64 => 1e-6,
        DType::Bool => return [0.0, 1.0].contains(&wanted).then_some(found == wanted),
        _ => return (held == wanted.trunc()).then_some(found == held),
    };
    let is_close = held.is_finite() && (found - held).abs() <= tolerance * held.abs();
    Some(is_close || found == held || found.is_nan() && held.is_nan())
}

#[test]
fn every_operator_runs_on_every_type() -> Result<()> {
    const INPUTS: [[f64; 7]; 3] =
        [[0., 0., 1., 1., 2., 5., 3.], [0., 1., 0., 1., 3., 2., 3.], [1., 0., 1., 0., 4., 1., 2.]];
    let (cx, mut faults, mut checked) = (&Context::default(), Vec::new(), 0);
    let read = |y: &NDArray| cx.to_vec::<f64>(&cx.convert(y, DType::F64)?);
    for Case { name, mut attrs, .. } in cases() {
        // Every type holds these scalars as they are.
        for (key, whole) in [("scalar", "2"), ("a_min", "1"), ("a_max", "3")] {
            attrs.entry(key.into()).and_modify(|value| *value = whole.into());
        }
        let op = operator(name, &attrs)?;
        if !(&*op as &dyn Any).is::<Elementwise>() {
            continue;
        }
        checked += 1;
        for dtype in DType::ALL {
            // A `Bool` holds only the first four.
            let len = if dtype == DType::Bool { 4 } else { INPUTS[0].len() };
            let run = |dtype| {
                let inputs = INPUTS[..op.signature().arguments.len()].iter();
                let inputs = inputs.map(|x| cx.convert(&vector(&x[..len]), dtype));
                cx.call_one(&op, &inputs.collect::<Result<Vec<_>>>()?)
            };
            let y = run(dtype)?;
            let (found, wanted) = (read(&y)?, read(&run(DType::F64)?)?);
            let verdicts = found.iter().zip(&wanted).map(|(&a, &b)| agrees(a, b, y.dtype()));
            let verdicts: Vec<bool> = verdicts.flatten().collect();
            if verdicts.contains(&false) || verdicts.is_empty() && dtype != DType::Bool {
                faults.push(format!("{name} of {dtype} gives {found:?}, not {wanted:?}"));
            }
        }
    }
    assert!(checked > 100, "only {checked} operators are elementwise");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

#[test]
fn inputs_that_do_not_fit_are_refused_at_the_call() {
    let (two, three) = (vector(&[1.0f32; 2]), vector(&[1.0f32; 3]));
    for (name, inputs, message) in [
        ("elemwise_add", vec![two.clone(), vector(&[1.0f32])], "rhs has shape"),
        ("broadcast_add", vec![two.clone(), three.clone()], "do not broadcast"),
        ("broadcast_mul", vec![two.clone(), vector(&[1.0f64])], "convert it to Float32"),
        ("where", vec![three, two.clone(), two], "condition has shape"),
    ] {
        let op = operator(name, &Attrs::new()).unwrap();
        let error = Context::default().call(&op, &inputs).unwrap_err().to_string();
        assert!(error.starts_with(name) && error.contains(message), "{error}");
    }
}
