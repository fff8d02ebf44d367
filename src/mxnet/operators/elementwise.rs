//! MXNet's elementwise operators. A result has its inputs' type, even that of a comparison, and a
//! value outside a function's domain gives NaN.

use std::f64::consts::PI;

use smallvec::smallvec;

use crate::base::{DType, Error, Result};
use crate::builtins::elementwise::{Elementwise, Excess, Formula, Kind, Number, Rule, sign, whole};
use crate::kernels::expr::{Expr, Func::*};
use crate::mxnet::attrs::{AttrReader, FromAttr};
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::{Names, Op};

impl FromAttr for Number {
    const EXPECTED: &'static str = f64::EXPECTED;
    fn parse(text: &str) -> Option<Number> {
        let value = f64::parse(text)?;
        Some(Number { value, truncated: i64::parse(text).unwrap_or(value as i64) })
    }
}

/// A formula of its own, from the names of the arrays and then those of the scalars.
macro_rules! formula {
    ($name:expr, |$($x:ident),* $(; $($s:ident),*)?| $body:expr) => {{
        static FORMULA: Formula = Formula::new($name, |arrays, scalars| {
            let (&[$($x),*], &[$($($s),*)?]) = (arrays, scalars) else {
                unreachable!("the operator's signature fits its formula")
            };
            $body
        });
        &FORMULA
    }};
}

/// An entry whose operator `$make` builds from its name, its formula and its attributes.
macro_rules! entry {
    ($make:ident $samples:ident [$name:literal $(, $alias:literal)*] $($formula:tt)*) => {
        Entry {
            names: &[$name $(, $alias)*],
            build: |name, attrs| $make(Elementwise::unary(name, formula!($name, $($formula)*)), attrs),
            samples: $samples,
        }
    };
}

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    entry!(unary ONE ["_copy", "identity"] |x| x),
    entry!(constant BLOCKED ["BlockGrad", "stop_gradient"] |x| x),
    entry!(cast CAST ["Cast", "cast"] |x| x),
    entry!(unary ONE ["negative"] |x| -x),
    entry!(unary ONE ["reciprocal"] |x| 1.0 / x),
    entry!(unary ONE ["abs"] |x| x.abs()),
    entry!(unary ONE ["sign"] |x| sign(x)),
    entry!(unary ONE ["round"] |x| whole(x, Round)),
    entry!(unary ONE ["rint"] |x| rint(x)),
    entry!(unary ONE ["ceil"] |x| whole(x, Ceil)),
    entry!(unary ONE ["floor"] |x| whole(x, Floor)),
    entry!(unary ONE ["trunc"] |x| whole(x, Trunc)),
    entry!(unary ONE ["fix"] |x| whole(x, Trunc)),
    entry!(unary ONE ["square"] |x| x * x),
    entry!(unary POSITIVE_ONE ["sqrt"] |x| x.sqrt()),
    entry!(unary POSITIVE_ONE ["rsqrt"] |x| 1.0 / x.sqrt()),
    entry!(unary ONE ["cbrt"] |x| x.map(Cbrt)),
    entry!(unary ONE ["rcbrt"] |x| 1.0 / x.map(Cbrt)),
    entry!(unary ONE ["exp"] |x| x.exp()),
    entry!(unary ONE ["expm1"] |x| x.map(Expm1)),
    entry!(unary POSITIVE_ONE ["log"] |x| x.log()),
    entry!(unary POSITIVE_ONE ["log2"] |x| x.map(Log2)),
    entry!(unary POSITIVE_ONE ["log10"] |x| x.map(Log10)),
    entry!(unary POSITIVE_ONE ["log1p"] |x| x.map(Log1p)),
    entry!(unary ONE ["sin"] |x| x.map(Sin)),
    entry!(unary ONE ["cos"] |x| x.map(Cos)),
    entry!(unary ONE ["tan"] |x| x.map(Tan)),
    entry!(unary ONE ["arcsin"] |x| x.map(Asin)),
    entry!(unary ONE ["arccos"] |x| x.map(Acos)),
    entry!(unary ONE ["arctan"] |x| x.map(Atan)),
    entry!(unary ONE ["sinh"] |x| x.map(Sinh)),
    entry!(unary ONE ["cosh"] |x| x.map(Cosh)),
    entry!(unary ONE ["tanh"] |x| x.map(Tanh)),
    entry!(unary ONE ["arcsinh"] |x| x.map(Asinh)),
    entry!(unary ABOVE_ONE ["arccosh"] |x| x.map(Acosh)),
    entry!(unary ONE ["arctanh"] |x| x.map(Atanh)),
    entry!(unary ONE ["degrees"] |x| x * (180.0 / PI)),
    entry!(unary ONE ["radians"] |x| x * (PI / 180.0)),
    entry!(unary ONE ["erf"] |x| x.map(Erf)),
    entry!(unary ONE ["erfinv"] |x| x.map(ErfInv)),
    entry!(unary ONE ["gamma"] |x| x.map(Gamma)),
    entry!(unary ONE ["gammaln"] |x| x.map(LogGamma)),
    entry!(unary ONE ["logical_not"] |x| x.eq(0.0)),
    entry!(relu ONE ["relu"] |x| x.map(Relu)),
    entry!(unary ONE ["sigmoid"] |x| x.map(Sigmoid)),
    entry!(unary ONE ["softsign"] |x| softsign(x)),
    entry!(hard_sigmoid HARD ["hard_sigmoid"] |x; alpha, beta| (alpha * x + beta).max(0.0).min(1.0)),
    entry!(clip CLIP ["clip"] |x; low, high| x.gt(high).select(high, x.lt(low).select(low, x))),
    entry!(smooth SMOOTH ["smooth_l1"] |x; sigma| smooth_l1(x, sigma * sigma)),
    entry!(condition WHERE ["where"] |condition, x, y| condition.select(x, y)),
    Entry { names: &["Activation"], build: activation, samples: &[
        Sample::new("act_type=relu", &[&[8]]),
        Sample::new("act_type=sigmoid", &[&[8]]),
        Sample::new("act_type=softrelu", &[&[8]]),
        Sample::new("act_type=softsign", &[&[8]]),
        Sample::new("act_type=tanh", &[&[8]]),
    ] },
    Entry { names: &["add_n", "ElementWiseSum"], build: add_n, samples: &[
        Sample::new("num_args=3", &[&[2, 3], &[2, 3], &[2, 3]]),
    ] },

    entry!(add TWO ["elemwise_add", "_add", "_plus", "_Plus", "_grad_add"] |a, b| a + b),
    entry!(same TWO ["elemwise_sub", "_sub", "_minus", "_Minus"] |a, b| a - b),
    entry!(same TWO ["elemwise_mul", "_mul", "_Mul"] |a, b| a * b),
    entry!(same TWO ["elemwise_div", "_div", "_Div"] |a, b| divide(a, b)),
    entry!(same TWO ["_mod", "_Mod"] |a, b| modulo(a, b)),
    entry!(same POSITIVE_TWO ["_power", "_Power"] |a, b| a.pow(b)),
    entry!(same TWO ["_maximum", "_Maximum"] |a, b| a.max(b)),
    entry!(same TWO ["_minimum", "_Minimum"] |a, b| a.min(b)),
    entry!(same TWO ["_hypot", "_Hypot"] |a, b| a.with(Hypot, b)),
    entry!(same TWO ["_equal", "_Equal"] |a, b| a.eq(b)),
    entry!(same TWO ["_not_equal", "_Not_Equal"] |a, b| a.ne(b)),
    entry!(same TWO ["_greater", "_Greater"] |a, b| a.gt(b)),
    entry!(same TWO ["_greater_equal", "_Greater_Equal"] |a, b| a.ge(b)),
    entry!(same TWO ["_lesser", "_Lesser"] |a, b| a.lt(b)),
    entry!(same TWO ["_lesser_equal", "_Lesser_Equal"] |a, b| a.le(b)),
    entry!(same TWO ["_logical_and", "_Logical_And"] |a, b| a.ne(0.0) & b.ne(0.0)),
    entry!(same TWO ["_logical_or", "_Logical_Or"] |a, b| a.ne(0.0) | b.ne(0.0)),
    entry!(same TWO ["_logical_xor", "_Logical_Xor"] |a, b| a.ne(0.0) ^ b.ne(0.0)),

    entry!(broadcast_add SPREAD ["broadcast_add", "broadcast_plus"] |a, b| a + b),
    entry!(broadcast SPREAD ["broadcast_sub", "broadcast_minus"] |a, b| a - b),
    entry!(broadcast SPREAD ["broadcast_mul"] |a, b| a * b),
    entry!(broadcast SPREAD ["broadcast_div"] |a, b| divide(a, b)),
    entry!(broadcast SPREAD ["broadcast_mod"] |a, b| modulo(a, b)),
    entry!(broadcast POSITIVE_SPREAD ["broadcast_power"] |a, b| a.pow(b)),
    entry!(broadcast SPREAD ["broadcast_maximum"] |a, b| a.max(b)),
    entry!(broadcast SPREAD ["broadcast_minimum"] |a, b| a.min(b)),
    entry!(broadcast SPREAD ["broadcast_hypot"] |a, b| a.with(Hypot, b)),
    entry!(broadcast SPREAD ["broadcast_equal"] |a, b| a.eq(b)),
    entry!(broadcast SPREAD ["broadcast_not_equal"] |a, b| a.ne(b)),
    entry!(broadcast SPREAD ["broadcast_greater"] |a, b| a.gt(b)),
    entry!(broadcast SPREAD ["broadcast_greater_equal"] |a, b| a.ge(b)),
    entry!(broadcast SPREAD ["broadcast_lesser"] |a, b| a.lt(b)),
    entry!(broadcast SPREAD ["broadcast_lesser_equal"] |a, b| a.le(b)),
    entry!(broadcast SPREAD ["broadcast_logical_and"] |a, b| a.ne(0.0) & b.ne(0.0)),
    entry!(broadcast SPREAD ["broadcast_logical_or"] |a, b| a.ne(0.0) | b.ne(0.0)),
    entry!(broadcast SPREAD ["broadcast_logical_xor"] |a, b| a.ne(0.0) ^ b.ne(0.0)),

    entry!(wrapping SCALAR ["_plus_scalar", "_PlusScalar"] |x; s| x + s),
    entry!(wrapping SCALAR ["_minus_scalar", "_MinusScalar"] |x; s| x - s),
    entry!(wrapping SCALAR ["_rminus_scalar", "_RMinusScalar"] |x; s| s - x),
    entry!(scale SCALAR ["_mul_scalar", "_MulScalar"] |x; s| x * s),
    entry!(scalar SCALAR ["_div_scalar", "_DivScalar"] |x; s| divide(x, s)),
    entry!(scalar SCALAR ["_rdiv_scalar", "_RDivScalar"] |x; s| divide(s, x)),
    entry!(scalar SCALAR ["_mod_scalar", "_ModScalar"] |x; s| modulo(x, s)),
    entry!(scalar SCALAR ["_rmod_scalar", "_RModScalar"] |x; s| modulo(s, x)),
    entry!(scalar POSITIVE_SCALAR ["_power_scalar", "_PowerScalar"] |x; s| x.pow(s)),
    entry!(scalar POSITIVE_SCALAR ["_rpower_scalar", "_RPowerScalar"] |x; s| s.pow(x)),
    entry!(scalar SCALAR ["_maximum_scalar", "_MaximumScalar"] |x; s| x.max(s)),
    entry!(scalar SCALAR ["_minimum_scalar", "_MinimumScalar"] |x; s| x.min(s)),
    entry!(scalar SCALAR ["_hypot_scalar", "_HypotScalar"] |x; s| x.with(Hypot, s)),
    entry!(scalar SCALAR ["_equal_scalar", "_EqualScalar"] |x; s| x.eq(s)),
    entry!(scalar SCALAR ["_not_equal_scalar", "_NotEqualScalar"] |x; s| x.ne(s)),
    entry!(scalar SCALAR ["_greater_scalar", "_GreaterScalar"] |x; s| x.gt(s)),
    entry!(scalar SCALAR ["_greater_equal_scalar", "_GreaterEqualScalar"] |x; s| x.ge(s)),
    entry!(scalar SCALAR ["_lesser_scalar", "_LesserScalar"] |x; s| x.lt(s)),
    entry!(scalar SCALAR ["_lesser_equal_scalar", "_LesserEqualScalar"] |x; s| x.le(s)),
    entry!(scalar SCALAR ["_logical_and_scalar", "_LogicalAndScalar"] |x; s| x.ne(0.0) & s.ne(0.0)),
    entry!(scalar SCALAR ["_logical_or_scalar", "_LogicalOrScalar"] |x; s| x.ne(0.0) | s.ne(0.0)),
    entry!(scalar SCALAR ["_logical_xor_scalar", "_LogicalXorScalar"] |x; s| x.ne(0.0) ^ s.ne(0.0)),
];

const ONE: &[Sample] = &[Sample::new("", &[&[8]])];
const TWO: &[Sample] = &[Sample::new("", &[&[2, 3], &[2, 3]])];
const SPREAD: &[Sample] = &[Sample::new("", &[&[2, 1, 3], &[4, 1]])];
const SCALAR: &[Sample] = &[Sample::new("scalar=0.3", &[&[8]])];
const POSITIVE_ONE: &[Sample] = &[ONE[0].within(0, 0.2, 2.0)];
const POSITIVE_TWO: &[Sample] = &[TWO[0].within(0, 0.2, 2.0)];
const POSITIVE_SPREAD: &[Sample] = &[SPREAD[0].within(0, 0.2, 2.0)];
const POSITIVE_SCALAR: &[Sample] = &[SCALAR[0].within(0, 0.2, 2.0)];
const ABOVE_ONE: &[Sample] = &[ONE[0].within(0, 1.5, 3.0)];
const BLOCKED: &[Sample] = &[ONE[0].unchecked("its gradient is zero by definition")];
const CAST: &[Sample] = &[Sample::new("dtype=float64", &[&[5]])];
const CLIP: &[Sample] = &[Sample::new("a_min=-0.5; a_max=0.5", &[&[12]])];
const HARD: &[Sample] = &[Sample::new("alpha=1; beta=0.4", &[&[12]])];
const SMOOTH: &[Sample] = &[Sample::new("scalar=1.5", &[&[12]])];
const WHERE: &[Sample] = &[
    Sample::new("", &[&[2, 3], &[2, 3], &[2, 3]]).indices(0, 2),
    Sample::new("", &[&[6], &[6, 2], &[6, 2]]).indices(0, 2),
];

const RELU: Option<Kind> = Some(Kind::Clamp([0.0, f64::INFINITY]));

/// MXNet rounds ties down.
fn rint(x: Expr) -> Expr {
    let (down, up) = (whole(x, Floor), whole(x, Ceil));
    (x - down).le(up - x).select(down, up)
}

fn softsign(x: Expr) -> Expr {
    x / (1.0 + x.abs())
}

fn smooth_l1<'a>(x: Expr<'a>, scale: Expr<'a>) -> Expr<'a> {
    x.abs().gt(1.0 / scale).select(x.abs() - 0.5 / scale, 0.5 * scale * x * x)
}

fn divide<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    if a.dtype().is_float() || b.dtype().is_float() { a / b } else { a.with(Quot, b) }
}

/// The remainder with the sign of `b`, which is zero if `b` is.
fn modulo<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let rest = a.with(Rem, b);
    let b = b.cast(rest.dtype());
    (rest.ne(0.0) & (rest.lt(0.0) ^ b.lt(0.0))).select(rest + b, rest).only_if(b.ne(0.0))
}

fn unary(op: Elementwise, _: &AttrReader) -> Result<Op> {
    op.into_op()
}

fn constant(op: Elementwise, _: &AttrReader) -> Result<Op> {
    Elementwise { differentiable: false, ..op }.into_op()
}

fn cast(op: Elementwise, attrs: &AttrReader) -> Result<Op> {
    Elementwise { result: Some(attrs.required::<DType>("dtype")?), ..op }.into_op()
}

fn hard_sigmoid(op: Elementwise, attrs: &AttrReader) -> Result<Op> {
    let scalars = smallvec![attrs.or("alpha", 0.2.into())?, attrs.or("beta", 0.5.into())?];
    Elementwise { scalars, truncates: false, ..op }.into_op()
}

fn clip(op: Elementwise, attrs: &AttrReader) -> Result<Op> {
    let bounds: [Number; 2] = [attrs.required("a_min")?, attrs.required("a_max")?];
    let kind = Some(Kind::Clamp(bounds.map(|bound| bound.value)));
    Elementwise { scalars: bounds.into(), kind, excess: Excess::Bounds, ..op }.into_op()
}

fn smooth(op: Elementwise, attrs: &AttrReader) -> Result<Op> {
    Elementwise { scalars: smallvec![attrs.or("scalar", 1.0.into())?], ..op }.into_op()
}

fn scalar(op: Elementwise, attrs: &AttrReader) -> Result<Op> {
    let (scalar, truncates) = (attrs.or("scalar", 1.0.into())?, attrs.or("is_int", true)?);
    Elementwise { scalars: smallvec![scalar], truncates, ..op }.into_op()
}

fn wrapping(op: Elementwise, attrs: &AttrReader) -> Result<Op> {
    scalar(Elementwise { excess: Excess::Wraps, ..op }, attrs)
}

fn same(op: Elementwise, _: &AttrReader) -> Result<Op> {
    Elementwise { arguments: Names::Fixed(&["lhs", "rhs"]), ..op }.into_op()
}

fn broadcast(op: Elementwise, attrs: &AttrReader) -> Result<Op> {
    same(Elementwise { rule: Rule::Broadcast, ..op }, attrs)
}

fn relu(op: Elementwise, _: &AttrReader) -> Result<Op> {
    Elementwise { kind: RELU, ..op }.into_op()
}

fn scale(op: Elementwise, attrs: &AttrReader) -> Result<Op> {
    wrapping(Elementwise { kind: Some(Kind::Scale(attrs.or("scalar", 1.0)?)), ..op }, attrs)
}

fn add(op: Elementwise, attrs: &AttrReader) -> Result<Op> {
    same(Elementwise { kind: Some(Kind::Add), ..op }, attrs)
}

fn broadcast_add(op: Elementwise, attrs: &AttrReader) -> Result<Op> {
    add(Elementwise { rule: Rule::Broadcast, ..op }, attrs)
}

fn condition(op: Elementwise, _: &AttrReader) -> Result<Op> {
    Elementwise { arguments: Names::Fixed(&["condition", "x", "y"]), rule: Rule::Condition, ..op }
        .into_op()
}

fn activation(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    let choices = [
        ("relu", (formula!("Activation", |x| x.map(Relu)), RELU)),
        ("sigmoid", (formula!("Activation", |x| x.map(Sigmoid)), None)),
        ("softrelu", (formula!("Activation", |x| x.map(Softplus)), None)),
        ("softsign", (formula!("Activation", |x| softsign(x)), None)),
        ("tanh", (formula!("Activation", |x| x.map(Tanh)), None)),
    ];
    let (formula, kind) = attrs.choice("act_type", None, &choices)?;
    Elementwise { kind, ..Elementwise::unary(name, formula) }.into_op()
}

fn add_n(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    const MOST: usize = 1 << 16;
    static SUM: Formula = Formula::new("add_n", |x, _| x[1..].iter().fold(x[0], |sum, &x| sum + x));
    let count: usize = attrs.required("num_args")?;
    if !(1..=MOST).contains(&count) {
        return Err(Error::argument(format!("num_args is {count}, but must be from 1 to {MOST}")));
    }
    let kind = (count == 2).then_some(Kind::Add);
    Elementwise { arguments: Names::Numbered("arg", count), kind, ..Elementwise::unary(name, &SUM) }
        .into_op()
}
