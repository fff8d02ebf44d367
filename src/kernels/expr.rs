//! Elementwise expressions, in the form that every back end evaluates.
//!
//! A [`Builder`] turns arithmetic on [`Expr`]s into a [`Program`], applying Julia's promotion rules
//! on the way. A program is fully typed: each conversion is a node, each function is total, and each
//! error is a [`Kind::Guard`]. It holds no shape and no scalar's value, so it can be cached.

mod builder;
mod derivative;
mod functions;
mod operators;
mod partials;

use smallvec::SmallVec;

use crate::base::{DType, Error};
pub(crate) use builder::{Builder, Expr};
pub(crate) use functions::Func;

/// A number that is given when a program runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar {
    Int(i64),
    Float(f64),
}

impl Scalar {
    pub(crate) fn dtype(self) -> DType {
        match self {
            Scalar::Int(_) => DType::I64,
            Scalar::Float(_) => DType::F64,
        }
    }

    /// The eight bytes of the `i64` or `f64`.
    pub(crate) fn to_bits(self) -> u64 {
        match self {
            Scalar::Int(value) => value.cast_unsigned(),
            Scalar::Float(value) => value.to_bits(),
        }
    }
}

/// The error that a guard raises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fault {
    /// The value is outside the domain of the named function.
    Domain(&'static str),
    /// An integer division has no result.
    Divide,
    /// The value has no exact form in this type.
    Inexact(DType),
}

impl Fault {
    /// The error for an element at which the guarded node was `value`.
    pub(crate) fn error(self, value: f64) -> Error {
        match self {
            Fault::Domain(function) => Error::Domain(function.to_owned(), value),
            Fault::Divide => Error::Divide,
            Fault::Inexact(dtype) => Error::Inexact(dtype, value),
        }
    }
}

/// What a node computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// An element of the input array with this index.
    Input(usize),
    /// The run-time scalar with this index. The node's type is `I64` or `F64`.
    Scalar(usize),
    /// The `f64` with these bits, rounded to the node's type.
    Const(u64),
    /// The argument converted as by Rust's `as`: integers wrap, and floats truncate and saturate,
    /// with zero for NaN. The target is never `Bool`.
    Cast,
    /// A function of arguments that all have one type, apart from the condition of `Select`. On
    /// `Float16` it is computed in `Float32`, and its result rounded.
    Apply(Func),
    /// The first argument. The call fails if the second, a `Bool`, is true at any element.
    Guard(Fault),
}

/// One value of a program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub(crate) dtype: DType,
    pub(crate) kind: Kind,
    /// The positions of earlier nodes.
    pub(crate) args: SmallVec<[usize; 3]>,
}

/// An expression over arrays and scalars, as nodes in the order of evaluation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    /// The element type of each input array. The nodes need not use them all.
    pub(crate) inputs: Vec<DType>,
    /// Never empty. The last one is the result, and it depends on all the others.
    pub(crate) nodes: Vec<Node>,
}

impl Program {
    /// The type of the result.
    pub(crate) fn dtype(&self) -> DType {
        self.nodes[self.nodes.len() - 1].dtype
    }

    /// Whether some values make it fail.
    pub(crate) fn can_fail(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.kind, Kind::Guard(_)))
    }
}
