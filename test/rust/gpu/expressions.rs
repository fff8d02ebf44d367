//! Generated elementwise kernels against the CPU's, for every function and element type.

use std::sync::Arc;

use super::{GPU, array, difference};
use crate::base::{DType, Device, Result, Spec};
use crate::kernels::cpu::elementwise::Plan;
use crate::kernels::cuda;
use crate::kernels::expr::{Builder, Expr, Fault, Func, Program};
use crate::ndarray::NDArray;
use crate::operator::{Context, Forward, Op, Operator, Signature, Specs, Traits, known};

const VALUES: [f64; 18] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.0,
    3.0,
    -7.0,
    0.25,
    -0.5,
    2.5,
    -3.5,
    100.0,
    200.0,
    1e30,
    -1e30,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

/// A program of two inputs with one shape.
struct Evaluate(Program);

impl Operator for Evaluate {
    fn name(&self) -> &str {
        "expression"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["a", "b"])
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::BUILTIN }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        Ok([Spec::new(self.0.dtype(), known(inputs, 0)?.shape.clone())].into())
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        match run.gpu {
            Some(gpu) => cuda::evaluate(gpu, &self.0, run.inputs, &[], &mut run.outputs[0]),
            None => Plan::new(&self.0).run(run.inputs, &[], &mut run.outputs[0]),
        }
    }
}

/// Runs an expression on every pair of `VALUES`, unless it is not defined for `dtype`.
fn compare(
    dtype: DType,
    build: impl for<'a> Fn(Expr<'a>, Expr<'a>) -> Expr<'a>,
) -> Result<Option<String>> {
    let builder = Builder::default();
    let Ok(program) = builder.finish(build(builder.input(dtype), builder.input(dtype))) else {
        return Ok(None);
    };
    let (op, count): (Op, _) = (Arc::new(Evaluate(program)), VALUES.len().pow(2));
    let on = |device| -> Result<NDArray> {
        let operand = |step: usize| {
            let values: Vec<f64> = (0..count).map(|i| VALUES[i / step % VALUES.len()]).collect();
            array(&values, [count], dtype, device)
        };
        Context::default().call_one(&op, &[operand(1)?, operand(VALUES.len())?])
    };
    Ok(difference(&on(GPU)?, &on(Device::Cpu)?))
}

pub(super) fn every_function_matches_the_cpu() -> Result<()> {
    let mut faults = Vec::new();
    for &(func, arity) in Func::ALL {
        for dtype in DType::ALL {
            let builder = Builder::default();
            let x = builder.input(dtype);
            // Integers would only be converted to `Float64` first.
            let widens =
                !dtype.is_float() && Expr::apply(func, &[x; 3][..arity]).dtype().is_float();
            if widens || (func, dtype) == (Func::NextAfter, DType::F16) {
                continue;
            }
            let fault = compare(dtype, |a, b| Expr::apply(func, &[a, b, a][..arity]))?;
            faults.extend(fault.map(|fault| format!("{func:?} {dtype}: {fault}")));
        }
    }
    // The reciprocal tells the two zeros apart.
    for func in [Func::Min, Func::Max] {
        faults.extend(compare(DType::F32, |a, b| 1.0 / a.with(func, b))?);
    }
    faults.extend(compare(DType::F32, |a, _| a.guard(a.lt(0.0), Fault::Domain("sqrt")).sqrt())?);
    faults.extend(compare(DType::I32, |a, b| a.guard(b.eq(0.0), Fault::Divide))?);
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

pub(super) fn every_conversion_matches_the_cpu() -> Result<()> {
    let (cx, mut faults) = (Context::default(), Vec::new());
    for (from, to) in DType::ALL.into_iter().flat_map(|from| DType::ALL.map(|to| (from, to))) {
        let mut found = vec![compare(from, |a, _| a.cast(to))?];
        // Every type holds the first four values, and most fail on the whole list.
        for values in [&[0.0, 1.0, 1.0, 0.0][..], &VALUES] {
            let reversed = |device| {
                let x = array(values, [values.len()], from, device)?;
                let x = x.view(x.layout().slice(0, values.len() - 1, values.len(), -1)?);
                let y = cx.allocate(Spec::new(to, [values.len()]), device)?;
                cx.assign(&y, &x).map(|()| y)
            };
            found.push(difference(&reversed(GPU)?, &reversed(Device::Cpu)?));
        }
        faults.extend(found.into_iter().flatten().map(|fault| format!("{from} to {to}: {fault}")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}
