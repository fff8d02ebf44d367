//! A GELU or a layer norm that a file spells out as arithmetic becomes the one operator, which is
//! quicker and keeps less for its gradient.

use std::f64::consts::FRAC_1_SQRT_2;
use std::sync::Arc;

use smallvec::smallvec;

use super::flow::{Flow, Inputs, rewrite};
use super::terms::{Term, either};
use crate::base::DType;
use crate::builtins::layers::leaky_relu::{Leaky, Negative};
use crate::builtins::layers::normalize::LayerNorm;
use crate::builtins::reduce::Reduce;
use crate::graph::program::{Mode, Program, Value};
use crate::kernels::cpu::reduce::Fold;
use crate::kernels::expr::Func;
use crate::operator::Op;

pub(super) fn recognise(program: &mut Program, mode: Mode) {
    rewrite(program, mode, |flow, y| {
        let precision = match flow.spec(y).dtype {
            DType::F32 => f32::EPSILON.into(),
            DType::F64 => f64::EPSILON,
            _ => return None,
        };
        gelu(flow, y, precision).or_else(|| layer_norm(flow, y))
    });
}

/// `x * (1 + erf(x / √2)) / 2`, with the factors in any order.
fn gelu(flow: &Flow, y: Value, precision: f64) -> Option<(Op, Inputs)> {
    let (half, factors) = flow.factors(Term::Value(y));
    let x = either(factors.try_into().ok().filter(|_| half == 0.5)?, |x: Term, sum| {
        let [z] = either(flow.call(sum, Func::Add)?, |one: Term, erf| {
            flow.call(erf, Func::Erf).filter(|_| one == Term::Number(1.0))
        })?;
        let (scale, factors) = flow.factors(z);
        x.value().filter(|_| factors == [x] && (scale - FRAC_1_SQRT_2).abs() <= precision)
    })?;
    Some((Arc::new(Leaky { name: "gelu", negative: Negative::Gaussian }), smallvec![x]))
}

/// `(x - mean(x)) / sqrt(mean((x - mean(x))²) + eps) * gamma + beta`, along the last axis.
fn layer_norm(flow: &Flow, y: Value) -> Option<(Op, Inputs)> {
    either(flow.call(Term::Value(y), Func::Add)?, |scaled, beta: Term| {
        either(flow.call(scaled, Func::Mul)?, |standard, gamma: Term| {
            let [difference, deviation] = flow.call(standard, Func::Div)?;
            let (x, [sum]) = (centred(flow, difference)?, flow.call(deviation, Func::Sqrt)?);
            let eps = either(flow.call(sum, Func::Add)?, |variance, eps: Term| {
                let square: [Term; 2] = flow.call(Term::Value(mean(flow, variance)?), Func::Mul)?;
                eps.number().filter(|_| square.map(|side| centred(flow, side)) == [Some(x); 2])
            })?;
            let op: Op = Arc::new(LayerNorm {
                name: "layer_norm",
                axis: -1,
                eps,
                returns_statistics: false,
            });
            Some((op, smallvec![x, gamma.value()?, beta.value()?]))
        })
    })
}

/// `x`, if `term` is `x - mean(x)`.
fn centred(flow: &Flow, term: Term) -> Option<Value> {
    let [x, centre] = flow.call(term, Func::Sub)?;
    mean(flow, centre).filter(|&of| x == Term::Value(of))
}

/// `x`, if `term` is its mean along the last axis, which remains.
fn mean(flow: &Flow, term: Term) -> Option<Value> {
    let step = flow.maker(term.value()?)?;
    let op = step.op_as::<Reduce>().filter(|op| op.fold == Fold::Sum && op.mean && op.keepdims)?;
    let marks = op.marks(flow.shape(step.inputs[0])).ok()?;
    let (&last, others) = marks.split_last()?;
    (last && !others.contains(&true)).then_some(step.inputs[0])
}
