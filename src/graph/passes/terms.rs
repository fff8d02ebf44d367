//! Reading elementwise arithmetic as one expression, however it is spread over steps.

use smallvec::SmallVec;

use super::flow::Flow;
use crate::base::DType;
use crate::builtins::elementwise::{Elementwise, Fused, Rule};
use crate::graph::program::{Step, Value};
use crate::kernels::expr::{Func, Kind, Program, Scalar};

/// How many multiplications deep `Flow::factors` looks.
const DEPTH: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Term {
    Value(Value),
    Number(f64),
    /// A node in the formula that computes a value.
    Inner(Value, usize),
}

impl Term {
    pub(super) fn value(self) -> Option<Value> {
        if let Term::Value(value) = self { Some(value) } else { None }
    }

    pub(super) fn number(self) -> Option<f64> {
        if let Term::Number(number) = self { Some(number) } else { None }
    }
}

/// What `find` gives for the pair in either order.
pub(super) fn either<T: Copy, F>([a, b]: [T; 2], find: impl Fn(T, T) -> Option<F>) -> Option<F> {
    find(a, b).or_else(|| find(b, a))
}

impl Flow<'_> {
    /// What an elementwise step computes, if its inputs broadcast as usual and it uses them all.
    pub(super) fn formula<'a>(&self, step: &'a Step) -> Option<(&'a Program, Vec<Scalar>)> {
        let (program, scalars) = match step.op_as::<Fused>() {
            Some(op) => (op.program().0, op.program().1.to_vec()),
            None => (step.op_as::<Elementwise>())
                .filter(|op| op.rule != Rule::Condition && op.differentiable)?
                .program(|index| self.spec(step.inputs[index]).dtype)
                .ok()?,
        };
        let used = program.nodes.iter().filter(|node| matches!(node.kind, Kind::Input(_))).count();
        (used == step.inputs.len()).then_some((program, scalars))
    }

    /// The arguments, if `term` is a call of `func`.
    pub(super) fn call<const N: usize>(&self, term: Term, func: Func) -> Option<[Term; N]> {
        let (Term::Value(value) | Term::Inner(value, _)) = term else { return None };
        let step = self.maker(value)?;
        let (program, scalars) = self.formula(step)?;
        let node = if let Term::Inner(_, node) = term { node } else { program.nodes.len() - 1 };
        let node = Some(&program.nodes[node]).filter(|node| node.kind == Kind::Apply(func))?;
        let argument = |&node: &usize| match (
            self.number(step, program, &scalars, node),
            program.nodes[node].kind,
        ) {
            (Some(number), _) => Term::Number(number),
            (_, Kind::Input(index)) => Term::Value(step.inputs[index]),
            _ => Term::Inner(value, node),
        };
        node.args.iter().map(argument).collect::<SmallVec<[Term; 3]>>()[..].try_into().ok()
    }

    fn number(
        &self,
        step: &Step,
        program: &Program,
        scalars: &[Scalar],
        node: usize,
    ) -> Option<f64> {
        let node = &program.nodes[node];
        let number = match node.kind {
            Kind::Input(index) => return self.numbers.get(&step.inputs[index]).copied(),
            Kind::Scalar(index) => match scalars[index] {
                Scalar::Int(whole) => return Some(whole as f64),
                Scalar::Float(number) => number,
            },
            Kind::Const(bits) => f64::from_bits(bits),
            Kind::Cast => self.number(step, program, scalars, node.args[0])?,
            _ => return None,
        };
        match node.dtype {
            DType::F32 => Some(f64::from(number as f32)),
            DType::F64 => Some(number),
            _ => None,
        }
    }

    /// `term` as a number times the product of other terms.
    pub(super) fn factors(&self, term: Term) -> (f64, Vec<Term>) {
        let (mut number, mut others, mut pending) = (1.0, Vec::new(), vec![(term, 0)]);
        while let Some((term, depth)) = pending.pop() {
            let call = |func| (depth < DEPTH).then(|| self.call::<2>(term, func)).flatten();
            if let Term::Number(factor) = term {
                number *= factor;
            } else if let Some(factors) = call(Func::Mul) {
                pending.extend(factors.map(|factor| (factor, depth + 1)));
            } else if let Some([dividend, Term::Number(divisor)]) = call(Func::Div) {
                number /= divisor;
                pending.push((dividend, depth + 1));
            } else {
                others.push(term);
            }
        }
        (number, others)
    }
}
