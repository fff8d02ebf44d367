//! Arithmetic notation for expressions.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use super::{Expr, Func};

/// An expression, or an `f64` that stands for a weak constant.
pub(crate) trait Operand<'a>: Copy {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;

    fn expr(self) -> Option<Expr<'a>> {
        None
    }
}

impl<'a> Operand<'a> for Expr<'a> {
    fn beside(self, _: Expr<'a>) -> Expr<'a> {
        self
    }

    fn expr(self) -> Option<Expr<'a>> {
        Some(self)
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.builder.constant(self)
    }
}

macro_rules! methods {
    (unary $($name:ident $func:ident),*) => {$(
        pub(crate) fn $name(self) -> Self {
            self.map(Func::$func)
        }
    )*};
    (binary $($name:ident $func:ident),*) => {$(
        pub(crate) fn $name(self, other: impl Operand<'a>) -> Self {
            self.with(Func::$func, other)
        }
    )*};
}

impl<'a> Expr<'a> {
    /// `func(self)`.
    pub(crate) fn map(self, func: Func) -> Self {
        Expr::apply(func, &[self])
    }

    /// `func(self, other)`.
    pub(crate) fn with(self, func: Func, other: impl Operand<'a>) -> Self {
        Expr::apply(func, &[self, other.beside(self)])
    }

    methods!(unary abs Abs, sqrt Sqrt, exp Exp, log Log);
    methods!(binary pow Pow, min Min, max Max, eq Eq, ne Ne, lt Lt, le Le);

    pub(crate) fn gt(self, other: impl Operand<'a>) -> Self {
        other.beside(self).lt(self)
    }

    pub(crate) fn ge(self, other: impl Operand<'a>) -> Self {
        other.beside(self).le(self)
    }

    /// `a` where `self` is true or not zero, and `b` elsewhere.
    pub(crate) fn select(self, a: impl Operand<'a>, b: impl Operand<'a>) -> Self {
        Expr::apply(Func::Select, &[self, a.beside(self), b.beside(self)])
    }

    /// `self` where `condition` holds, and zero elsewhere.
    pub(crate) fn only_if(self, condition: Self) -> Self {
        condition.select(self, 0.0)
    }

    /// The constant `value`, in the type of `self`.
    pub(crate) fn constant(self, value: f64) -> Self {
        self.builder.constant(value).cast(self.dtype())
    }

    /// Zero, in the type of `self`.
    pub(crate) fn zero(self) -> Self {
        self.constant(0.0)
    }
}

macro_rules! infix {
    ($($operator:ident $method:ident $func:ident),*) => {$(
        impl<'a, T: Operand<'a>> $operator<T> for Expr<'a> {
            type Output = Expr<'a>;
            fn $method(self, other: T) -> Expr<'a> {
                self.with(Func::$func, other)
            }
        }

        impl<'a> $operator<Expr<'a>> for f64 {
            type Output = Expr<'a>;
            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                self.beside(other).with(Func::$func, other)
            }
        }
    )*};
}

infix!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
infix!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl Neg for Expr<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.map(Func::Neg)
    }
}

impl Not for Expr<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.map(Func::Not)
    }
}
