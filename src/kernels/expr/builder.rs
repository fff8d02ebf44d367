//! Building programs, with Julia's promotion rules.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use smallvec::SmallVec;

use super::functions::Class;
use super::{Fault, Func, Kind, Node, Program};
use crate::base::{DType, Error, Result};

/// The nodes of expressions under construction. Equal nodes are shared.
#[derive(Default)]
pub(crate) struct Builder {
    inputs: RefCell<Vec<DType>>,
    nodes: RefCell<Vec<Node>>,
    positions: RefCell<HashMap<Node, usize>>,
    /// The position of the condition under which a new guard can fail, if there is one.
    reached: Cell<Option<usize>>,
    /// The first misuse, which `finish` reports so that formulas need no `?`.
    error: RefCell<Option<Error>>,
}

/// A typed value in a [`Builder`].
#[derive(Clone, Copy)]
pub(crate) struct Expr<'a> {
    pub(super) builder: &'a Builder,
    pub(super) position: usize,
    /// A weak value takes the type of what it meets, as a literal does in mathematics: an integer
    /// takes any type, and a float any floating-point type.
    weak: bool,
}

impl Builder {
    pub(super) fn node(&self, dtype: DType, kind: Kind, args: &[Expr]) -> Expr<'_> {
        let node = Node { dtype, kind, args: args.iter().map(|arg| arg.position).collect() };
        let mut nodes = self.nodes.borrow_mut();
        let position = *self.positions.borrow_mut().entry(node).or_insert_with_key(|node| {
            nodes.push(node.clone());
            nodes.len() - 1
        });
        self.at(position)
    }

    /// An element of one more input array.
    pub(crate) fn input(&self, dtype: DType) -> Expr<'_> {
        self.inputs.borrow_mut().push(dtype);
        self.node(dtype, Kind::Input(self.inputs.borrow().len() - 1), &[])
    }

    /// Run-time scalar `index`, which is weak. `dtype` is `I64` or `F64`.
    pub(crate) fn scalar(&self, index: usize, dtype: DType) -> Expr<'_> {
        Expr { weak: true, ..self.node(dtype, Kind::Scalar(index), &[]) }
    }

    /// A weak constant, which is an integer if it can be.
    pub(crate) fn constant(&self, value: f64) -> Expr<'_> {
        let is_whole = ((value as i64) as f64).to_bits() == value.to_bits();
        let dtype = if is_whole && value < i64::MAX as f64 { DType::I64 } else { DType::F64 };
        Expr { weak: true, ..self.node(dtype, Kind::Const(value.to_bits()), &[]) }
    }

    /// Lets the guards that are made from now on fail only where `condition` holds.
    pub(crate) fn fail_only_where(&self, condition: Option<Expr>) {
        self.reached.set(condition.map(|condition| condition.position));
    }

    fn at(&self, position: usize) -> Expr<'_> {
        Expr { builder: self, position, weak: false }
    }

    /// For each node, whether `result` depends on it.
    fn needed(&self, result: Expr) -> Vec<bool> {
        let all = self.nodes.borrow();
        let mut needed = vec![false; all.len()];
        needed[result.position] = true;
        for (position, node) in all.iter().enumerate().rev() {
            if needed[position] {
                node.args.iter().for_each(|&arg| needed[arg] = true);
            }
        }
        needed
    }

    /// `result`, in a program that also fails where a value that it does not use would.
    pub(crate) fn with_every_guard<'a>(&'a self, result: Expr<'a>) -> Expr<'a> {
        let is_guard =
            |position: usize| matches!(self.nodes.borrow()[position].kind, Kind::Guard(_));
        let needed = self.needed(result);
        let unused = (0..needed.len()).filter(|&position| !needed[position] && is_guard(position));
        // A guard that never fails is the way to depend on another.
        unused.map(|at| self.at(at)).fold(result, |result, x| result.guard(x.lt(x), Fault::Divide))
    }

    /// The program that computes `result`.
    pub(crate) fn finish(&self, result: Expr) -> Result<Program> {
        if let Some(error) = &*self.error.borrow() {
            return Err(error.clone());
        }
        let (all, needed) = (self.nodes.borrow(), self.needed(result));
        let (mut nodes, mut moved) = (Vec::new(), Vec::with_capacity(all.len()));
        for (node, needed) in all.iter().zip(needed) {
            moved.push(nodes.len());
            if needed {
                nodes.push(Node { args: node.args.iter().map(|&a| moved[a]).collect(), ..*node });
            }
        }
        Ok(Program { inputs: self.inputs.borrow().clone(), nodes })
    }

    fn refuse(&self, func: Func, dtype: DType) {
        let error = Error::argument(format!("{func:?} is not defined for {dtype} elements"));
        self.error.borrow_mut().get_or_insert(error);
    }
}

/// The type that all of `values` promote to.
fn common_type(values: &[Expr]) -> DType {
    let join = |weak: bool| {
        values.iter().filter(|x| x.weak == weak).map(|x| x.dtype()).reduce(DType::promote)
    };
    match (join(false), join(true)) {
        (Some(strong), Some(DType::F64)) if !strong.is_float() => DType::F64,
        (strong, weak) => strong.or(weak).expect("a function has an argument"),
    }
}

impl<'a> Expr<'a> {
    pub(crate) fn dtype(self) -> DType {
        self.builder.nodes.borrow()[self.position].dtype
    }

    /// If this selects between a value and a constant zero: the value, and where it is selected.
    pub(super) fn as_masked(self) -> Option<(Self, Self)> {
        let nodes = self.builder.nodes.borrow();
        let (Kind::Apply(Func::Select), &[condition, a, b]) =
            (nodes[self.position].kind, &nodes[self.position].args[..])
        else {
            return None;
        };
        let [a_is_zero, b_is_zero] = [a, b].map(|arg| nodes[arg].kind == Kind::Const(0));
        drop(nodes);
        let [condition, a, b] =
            [condition, a, b].map(|position| Expr { position, weak: false, ..self });
        b_is_zero.then_some((a, condition)).or_else(|| a_is_zero.then(|| (b, !condition)))
    }

    /// Converts as `Kind::Cast` does, and to `Bool` by comparing with zero. The result is not weak.
    pub(crate) fn cast(self, dtype: DType) -> Self {
        let kind = self.builder.nodes.borrow()[self.position].kind;
        match kind {
            _ if self.dtype() == dtype => Expr { weak: false, ..self },
            Kind::Const(_) if self.weak => self.builder.node(dtype, kind, &[]),
            _ if dtype == DType::Bool => self.ne(0.0).cast(dtype),
            _ => self.builder.node(dtype, Kind::Cast, &[self]),
        }
    }

    /// Converts as Julia's `convert` does: it fails unless an integer type holds the value exactly.
    pub(crate) fn convert(self, dtype: DType) -> Self {
        let from = self.dtype();
        let widens = !from.is_float() && from.size() < dtype.size();
        if from == dtype || from == DType::Bool || dtype.is_float() || widens {
            return self.cast(dtype);
        }
        let value = self.cast(from);
        value.guard(value.ne(value.cast(dtype)), Fault::Inexact(dtype)).cast(dtype)
    }

    /// The same value, in a program that fails with `fault` if `failed` is true at any element.
    pub(crate) fn guard(self, failed: Self, fault: Fault) -> Self {
        let (builder, failed) = (self.builder, failed.cast(DType::Bool));
        let failed = builder.reached.get().map_or(failed, |reached| builder.at(reached) & failed);
        builder.node(self.dtype(), Kind::Guard(fault), &[self, failed])
    }

    /// Applies `func` to `args`, converted to their common type.
    pub(crate) fn apply(func: Func, args: &[Self]) -> Self {
        let builder = args[0].builder;
        if let &[a, b] = args
            && let Some(result) = Expr::mixed(func, a, b)
        {
            return result;
        }
        let (condition, values) = args.split_at(usize::from(func == Func::Select));
        let dtype = match (func.class(), common_type(values)) {
            (Class::Number | Class::Integer, DType::Bool) => DType::I64,
            (Class::Float, dtype) if !dtype.is_float() => DType::F64,
            (Class::Integer | Class::Bits, dtype) if dtype.is_float() => {
                builder.refuse(func, dtype);
                dtype
            }
            (_, dtype) => dtype,
        };
        let converted: SmallVec<[Expr; 3]> = (condition.iter().map(|c| c.cast(DType::Bool)))
            .chain(values.iter().map(|value| value.cast(dtype)))
            .collect();
        if func.class() == Class::Comparison {
            return builder.node(DType::Bool, Kind::Apply(func), &converted);
        }
        let weak = values.iter().all(|value| value.weak);
        Expr { weak, ..builder.node(dtype, Kind::Apply(func), &converted) }
    }

    /// The cases in which Julia does not simply promote.
    fn mixed(func: Func, a: Self, b: Self) -> Option<Self> {
        use DType::{Bool, F16, F32, F64, I8, I32, I64, U8};
        if a.weak || b.weak {
            return None;
        }
        let both_as = |dtype| Expr::apply(func, &[a.cast(dtype), b.cast(dtype)]);
        let compares = func.class() == Class::Comparison;
        Some(match (func, a.dtype(), b.dtype()) {
            (Func::Mul, Bool, Bool) => a & b,
            // `false` is a strong zero: it annuls NaN in a product, and leaves -0 alone in a sum.
            (Func::Mul, Bool, F16 | F32 | F64) => a.select(b, b.zero().with(Func::CopySign, b)),
            (Func::Add, Bool, F16 | F32 | F64) => a.select(b + 1.0, b),
            (Func::Mul | Func::Add, F16 | F32 | F64, Bool) => Expr::apply(func, &[b, a]),
            // Comparisons are exact, where promotion would round or wrap.
            (_, I8, U8) | (_, U8, I8) if compares => both_as(I32),
            (_, I32, F16 | F32) | (_, F16 | F32, I32) if compares => both_as(F64),
            (_, F16 | F32 | F64, I64) if compares => a.compare_to_int(func, b, false),
            (_, I64, F16 | F32 | F64) if compares => b.compare_to_int(func, a, true),
            _ => return None,
        })
    }

    /// Compares a float with an `Int64` through the floats on either side of that, so that a scalar
    /// integer costs one comparison for each element. `flipped` puts the integer on the left.
    fn compare_to_int(self, func: Func, int: Self, flipped: bool) -> Self {
        let dtype = self.dtype().promote(DType::F32);
        let nearest = int.cast(dtype);
        let back = nearest.cast(DType::I64);
        let is_above = back.gt(int) | nearest.ge(i64::MAX as f64);
        let step = |towards: f64| nearest.with(Func::NextAfter, towards);
        let below = is_above.select(step(f64::NEG_INFINITY), nearest);
        let above = back.lt(int).select(step(f64::INFINITY), nearest);
        let bound = match (func, flipped) {
            (Func::Lt, false) | (Func::Le, true) => above,
            (Func::Le, false) | (Func::Lt, true) => below,
            _ => below.eq(above).select(nearest, f64::NAN),
        };
        let float = self.cast(dtype);
        Expr::apply(func, &if flipped { [bound, float] } else { [float, bound] })
    }
}
