//! Elementwise formulas as ONNX's nodes, a function at a time.

use std::f64::consts::{LN_2, LN_10};

use super::nodes::{Nodes, int};
use super::translate::Translation;
use crate::base::{DType, Element, Error, Result, with_dtype};
use crate::builtins::elementwise::{Elementwise, Fused, Rule};
use crate::kernels::expr::{Func, Kind, Program, Scalar};

/// A value of a program. A number becomes a constant once its type is final.
#[derive(Clone)]
enum Term {
    Named(String),
    Number(Scalar),
}

impl Term {
    fn name(&self, nodes: &Nodes, dtype: DType) -> String {
        match *self {
            Term::Named(ref name) => name.clone(),
            Term::Number(Scalar::Int(value)) if dtype == DType::I64 => nodes.table([], |_| value),
            Term::Number(Scalar::Int(value)) => nodes.number(dtype, value as f64),
            Term::Number(Scalar::Float(value)) => nodes.number(dtype, value),
        }
    }
}

impl Translation<'_> {
    pub(super) fn elementwise(&self, op: &Elementwise) -> Result<String> {
        let mut inputs = Vec::from_iter(self.inputs.iter().map(|input| input.name.clone()));
        if op.rule == Rule::Condition {
            inputs[0] = self.nodes.unsqueeze(&inputs[0], self.x().rank()..self.y.rank());
        }
        let (program, scalars) = op.program(|index| self.inputs[index].dtype)?;
        evaluate(self.nodes, program, &inputs, &scalars)
    }

    /// `ops` has the operator of each trial.
    pub(super) fn fused(&self, ops: &[&Fused]) -> Result<String> {
        let inputs = Vec::from_iter(self.inputs.iter().map(|input| input.name.clone()));
        let scalars = self.constant(|trial| Ok(ops[trial].program().1))?;
        evaluate(self.nodes, ops[0].program().0, &inputs, scalars)
    }
}

fn evaluate(
    nodes: &Nodes,
    program: &Program,
    inputs: &[String],
    scalars: &[Scalar],
) -> Result<String> {
    // ONNX has no way to fail, so the condition of a guard is left out.
    let mut is_needed = vec![false; program.nodes.len()];
    is_needed[program.nodes.len() - 1] = true;
    for (at, node) in program.nodes.iter().enumerate().rev() {
        let count = if matches!(node.kind, Kind::Guard(_)) { 1 } else { node.args.len() };
        node.args[..count].iter().for_each(|&arg| is_needed[arg] |= is_needed[at]);
    }
    let mut terms: Vec<Term> = Vec::new();
    for (node, is_needed) in program.nodes.iter().zip(is_needed) {
        let own = |arg: usize| program.nodes[arg].dtype;
        terms.push(match (node.kind, node.args.first().map(|&arg| (&terms[arg], own(arg)))) {
            _ if !is_needed => Term::Named(String::new()),
            (Kind::Input(index), _) => Term::Named(inputs[index].clone()),
            (Kind::Scalar(index), _) => Term::Number(scalars[index]),
            (Kind::Const(bits), _) => Term::Number(Scalar::Float(f64::from_bits(bits))),
            (Kind::Cast, Some((&Term::Number(Scalar::Float(value)), from)))
                if node.dtype.is_float() =>
            {
                Term::Number(Scalar::Float(with_dtype!(from, T => T::from_f64(value).to_f64())))
            }
            (Kind::Cast, Some((term, from))) => {
                Term::Named(nodes.cast(&term.name(nodes, from), from, node.dtype))
            }
            (Kind::Apply(func), _) => {
                let args =
                    Vec::from_iter(node.args.iter().map(|&arg| terms[arg].name(nodes, own(arg))));
                Term::Named(apply(
                    nodes,
                    func,
                    own(node.args[node.args.len() - 1]),
                    &Vec::from_iter(args.iter().map(String::as_str)),
                )?)
            }
            (_, first) => first.expect("a guard has an argument").0.clone(),
        });
    }
    Ok(terms[terms.len() - 1].name(nodes, program.dtype()))
}

/// `func` of arguments that hold `dtype`.
fn apply(nodes: &Nodes, func: Func, dtype: DType, args: &[&str]) -> Result<String> {
    use Func::*;
    let (x, number) = (args[0], |value| nodes.number(dtype, value));
    let (of, with) =
        (|op, x: &str| nodes.op(op, &[x]), |op, a: &str, b: &str| nodes.op(op, &[a, b]));
    let signed = |size: &str| with("Mul", &of("Sign", x), size);
    Ok(match func {
        Add | Sub | Mul | Div | Neg | Pow | Min | Max | Abs | Sign | Relu | Floor | Ceil | Sqrt
        | Exp | Log | Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh
        | Atanh | Sigmoid | Softplus | Erf => nodes.op(&format!("{func:?}"), args),
        And | Or | Xor | Not if dtype == DType::Bool => nodes.op(&format!("{func:?}"), args),
        And | Or | Xor | Not => nodes.op(&format!("Bitwise{func:?}"), args),
        Quot => nodes.op("Div", args),
        Rem => nodes.emit("Mod", args, &[("fmod", int(1))]),
        Fma => with("Add", &with("Mul", x, args[1]), args[2]),
        Select if dtype == DType::Bool => {
            with("Or", &with("And", x, args[1]), &with("And", &of("Not", x), args[2]))
        }
        Select => nodes.op("Where", args),
        Eq => nodes.op("Equal", args),
        Ne => of("Not", &nodes.op("Equal", args)),
        Lt => nodes.op("Less", args),
        Le => with("Or", &nodes.op("Less", args), &nodes.op("Equal", args)),
        RoundEven => of("Round", x),
        Trunc => signed(&of("Floor", &of("Abs", x))),
        Round => {
            let (size, whole) = (of("Abs", x), of("Floor", &of("Abs", x)));
            signed(&with(
                "Add",
                &whole,
                &of("Floor", &with("Mul", &with("Sub", &size, &whole), &number(2.0))),
            ))
        }
        CopySign => nodes.op(
            "Where",
            &[&with("Less", args[1], &number(0.0)), &of("Neg", &of("Abs", x)), &of("Abs", x)],
        ),
        Cbrt => signed(&with("Pow", &of("Abs", x), &number(1.0 / 3.0))),
        Hypot => of("Sqrt", &with("Add", &with("Mul", x, x), &with("Mul", args[1], args[1]))),
        Exp2 => with("Pow", &number(2.0), x),
        // These two forms keep their precision near zero.
        Expm1 => with(
            "Mul",
            &of("Tanh", &with("Mul", x, &number(0.5))),
            &with("Add", &of("Exp", x), &number(1.0)),
        ),
        Log1p => {
            let sum = with("Add", x, &number(1.0));
            let lost = with("Div", &with("Sub", x, &with("Sub", &sum, &number(1.0))), &sum);
            let is_small = with("Less", &of("Abs", x), &number(0.5));
            with("Add", &of("Log", &sum), &nodes.op("Where", &[&is_small, &lost, &number(0.0)]))
        }
        Log2 => with("Div", &of("Log", x), &number(LN_2)),
        Log10 => with("Div", &of("Log", x), &number(LN_10)),
        _ => {
            return Err(Error::argument(format!("ONNX has no operator for the function {func:?}")));
        }
    })
}
