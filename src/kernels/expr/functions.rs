//! The functions that a program can apply, with their derivatives.

/// The types on which a function is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// Any type.
    Any,
    /// Integers and floats. `Bool` becomes `Int64`.
    Number,
    /// Floats. Other types become `Float64`.
    Float,
    /// Integers. `Bool` becomes `Int64`, and floats are refused.
    Integer,
    /// Integers and `Bool`. Floats are refused.
    Bits,
    /// Any type, with a `Bool` result.
    Comparison,
}

macro_rules! declare {
    ($y:ident, $dy:ident;
     $($(#[$doc:meta])* $name:ident($first:ident $(, $arg:ident)*): $class:ident => [$($partial:expr),*];)*) => {
        /// A total function of numbers. Floats follow IEEE 754 and C, and integers wrap.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Func {
            $($(#[$doc])* $name,)*
        }

        impl Func {
            /// Every function, with the number of its arguments.
            #[cfg(test)]
            pub(crate) const ALL: &[(Func, usize)] =
                &[$((Func::$name, [stringify!($first) $(, stringify!($arg))*].len()),)*];

            pub(super) fn class(self) -> Class {
                match self {
                    $(Func::$name => Class::$class,)*
                }
            }
        }
    };
}

// Hands the table to a macro: to `declare` here, and to another in `partials.rs`.
//
// A derivative uses the result `y` where it can, so that the input need not be kept.
//
// julia/broadcast/dual.jl reads this table for its dual numbers. So each entry is one line, and its
// derivatives are arithmetic and calls, which mean the same in both languages.
macro_rules! functions {
    ($reader:ident) => {
        $reader! {
            y, dy;
            Add(a, b): Number => [dy, dy];
            Sub(a, b): Number => [dy, -dy];
            Mul(a, b): Number => [dy * b, dy * a];
            Div(a, b): Float => [dy / b, -(dy / b) * y];
            Neg(x): Number => [-dy];
            /// `a * b + c`, rounded once.
            Fma(a, b, c): Float => [dy * b, dy * a, dy];
            /// The quotient, rounded towards zero. It is zero for a divisor of zero.
            Quot(a, b): Integer => [];
            /// The remainder with the sign of `a`. For integers it is zero for a divisor of zero.
            Rem(a, b): Number => [dy, -dy * RoundEven((a - y) / b)];
            /// For integers a negative power is rounded towards zero, and is zero for a base of zero.
            Pow(a, b): Number => [Annul(dy * b * Pow(a, b - 1.0), b), Annul(dy * y * Log(a), y)];
            /// NaN if either is, and -0 counts as less than 0.
            Min(a, b): Any => [Select(Le(a, b), dy, 0.0), Select(Le(a, b), 0.0, dy)];
            /// As for `Min`.
            Max(a, b): Any => [Select(Le(b, a), dy, 0.0), Select(Le(b, a), 0.0, dy)];
            Abs(x): Any => [dy * Sign(x)];
            /// -1, 1, or the argument itself if it is zero or NaN.
            Sign(x): Any => [];
            /// Zero if the argument is negative, and otherwise the argument.
            Relu(x): Any => [Select(Lt(0.0, y), dy, 0.0)];
            /// The first argument is a `Bool`, which picks the second if true and the third if false.
            Select(c, a, b): Any => [dy, Select(c, dy, 0.0), Select(c, 0.0, dy)];
            /// The product `a`, of which `b` is a factor: where that is zero, zero in place of NaN.
            Annul(a, b): Float => [Select(Eq(a, a) | Ne(b, 0.0), dy, 0.0)];

            Eq(a, b): Comparison => [];
            Ne(a, b): Comparison => [];
            Lt(a, b): Comparison => [];
            Le(a, b): Comparison => [];
            And(a, b): Bits => [];
            Or(a, b): Bits => [];
            Xor(a, b): Bits => [];
            /// Logical for `Bool`, and bitwise for integers.
            Not(x): Bits => [];

            Floor(x): Float => [];
            Ceil(x): Float => [];
            Trunc(x): Float => [];
            /// Rounds ties away from zero.
            Round(x): Float => [];
            RoundEven(x): Float => [];
            CopySign(a, b): Float => [dy * Sign(a) * Sign(y)];
            /// The float after `a` in the direction of `b`. Never applied to `Float16`.
            NextAfter(a, b): Float => [dy];

            Sqrt(x): Float => [dy / (2.0 * y)];
            Cbrt(x): Float => [dy / (3.0 * y * y)];
            Hypot(a, b): Float => [Annul(dy * a / y, y), Annul(dy * b / y, y)];
            Exp(x): Float => [dy * y];
            Exp2(x): Float => [dy * y * LN_2];
            Expm1(x): Float => [dy * Exp(x)];
            Log(x): Float => [dy / x];
            Log2(x): Float => [dy / (x * LN_2)];
            Log10(x): Float => [dy / (x * LN_10)];
            Log1p(x): Float => [dy / (1.0 + x)];
            Sin(x): Float => [dy * Cos(x)];
            Cos(x): Float => [-dy * Sin(x)];
            Tan(x): Float => [dy * (1.0 + y * y)];
            Asin(x): Float => [dy / Sqrt(1.0 - x * x)];
            Acos(x): Float => [-dy / Sqrt(1.0 - x * x)];
            Atan(x): Float => [dy / (1.0 + x * x)];
            Atan2(a, b): Float => [dy * b / (a * a + b * b), -dy * a / (a * a + b * b)];
            Sinh(x): Float => [dy * Cosh(x)];
            Cosh(x): Float => [dy * Sinh(x)];
            Tanh(x): Float => [dy * (1.0 - y * y)];
            Asinh(x): Float => [dy / Sqrt(x * x + 1.0)];
            Acosh(x): Float => [dy / Sqrt(x * x - 1.0)];
            Atanh(x): Float => [dy / (1.0 - x * x)];
            /// `1 / (1 + exp(-x))`.
            Sigmoid(x): Float => [dy * y * (1.0 - y)];
            /// `log(1 + exp(x))`, without overflow.
            Softplus(x): Float => [-dy * Expm1(-y)];
            Erf(x): Float => [dy * FRAC_2_SQRT_PI * Exp(-x * x)];
            ErfInv(x): Float => [dy * Exp(y * y) / FRAC_2_SQRT_PI];
            Gamma(x): Float => [dy * y * Digamma(x)];
            /// The logarithm of the absolute value of `Gamma`.
            LogGamma(x): Float => [dy * Digamma(x)];
            /// The derivative of `LogGamma`.
            Digamma(x): Float => [dy * Zeta(x, 2.0)];
            /// Hurwitz's sum of `(x + k)^-s` over all `k` from zero. NaN unless `s` is whole, from 2 to 99.
            Zeta(x, s): Float => [-dy * s * Zeta(x, s + 1.0)];
        }
    };
}

pub(super) use functions;

functions!(declare);
