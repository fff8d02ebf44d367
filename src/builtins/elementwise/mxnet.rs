//! MXNet's elementwise operators. A result has its inputs' type, even that of a comparison, and a
//! value outside a function's domain gives NaN.

use std::f64::consts::PI;

use smallvec::smallvec;

use super::formula::Formula;
use super::typed::{Elementwise, Excess, Kind, Number, Rule};
use crate::base::{DType, Error, Result};
use crate::kernels::expr::{Expr, Func::*};
use crate::operator::{AttrReader, Entry, Names, Op};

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
    ($make:ident [$name:literal $(, $alias:literal)*] $($formula:tt)*) => {
        Entry {
            names: &[$name $(, $alias)*],
            build: |name, attrs| $make(Elementwise::unary(name, formula!($name, $($formula)*)), attrs),
        }
    };
}

#[rustfmt::skip]
pub(in crate::builtins) const ENTRIES: &[Entry] = &[
    entry!(unary ["_copy", "identity"] |x| x),
    entry!(constant ["BlockGrad", "stop_gradient"] |x| x),
    entry!(cast ["Cast", "cast"] |x| x),
    entry!(unary ["negative"] |x| -x),
    entry!(unary ["reciprocal"] |x| 1.0 / x),
    entry!(unary ["abs"] |x| x.abs()),
    entry!(unary ["sign"] |x| x.map(Sign).only_if(x.abs().gt(0.0) | x.lt(0.0))),
    entry!(unary ["round"] |x| whole(x, Round)),
    entry!(unary ["rint"] |x| rint(x)),
    entry!(unary ["ceil"] |x| whole(x, Ceil)),
    entry!(unary ["floor"] |x| whole(x, Floor)),
    entry!(unary ["trunc"] |x| whole(x, Trunc)),
    entry!(unary ["fix"] |x| whole(x, Trunc)),
    entry!(unary ["square"] |x| x * x),
    entry!(unary ["sqrt"] |x| x.sqrt()),
    entry!(unary ["rsqrt"] |x| 1.0 / x.sqrt()),
    entry!(unary ["cbrt"] |x| x.map(Cbrt)),
    entry!(unary ["rcbrt"] |x| 1.0 / x.map(Cbrt)),
    entry!(unary ["exp"] |x| x.exp()),
    entry!(unary ["expm1"] |x| x.map(Expm1)),
    entry!(unary ["log"] |x| x.log()),
    entry!(unary ["log2"] |x| x.map(Log2)),
    entry!(unary ["log10"] |x| x.map(Log10)),
    entry!(unary ["log1p"] |x| x.map(Log1p)),
    entry!(unary ["sin"] |x| x.map(Sin)),
    entry!(unary ["cos"] |x| x.map(Cos)),
    entry!(unary ["tan"] |x| x.map(Tan)),
    entry!(unary ["arcsin"] |x| x.map(Asin)),
    entry!(unary ["arccos"] |x| x.map(Acos)),
    entry!(unary ["arctan"] |x| x.map(Atan)),
    entry!(unary ["sinh"] |x| x.map(Sinh)),
    entry!(unary ["cosh"] |x| x.map(Cosh)),
    entry!(unary ["tanh"] |x| x.map(Tanh)),
    entry!(unary ["arcsinh"] |x| x.map(Asinh)),
    entry!(unary ["arccosh"] |x| x.map(Acosh)),
    entry!(unary ["arctanh"] |x| x.map(Atanh)),
    entry!(unary ["degrees"] |x| x * (180.0 / PI)),
    entry!(unary ["radians"] |x| x * (PI / 180.0)),
    entry!(unary ["erf"] |x| x.map(Erf)),
    entry!(unary ["erfinv"] |x| x.map(ErfInv)),
    entry!(unary ["gamma"] |x| x.map(Gamma)),
    entry!(unary ["gammaln"] |x| x.map(LogGamma)),
    entry!(unary ["logical_not"] |x| x.eq(0.0)),
    entry!(relu ["relu"] |x| x.map(Relu)),
    entry!(unary ["sigmoid"] |x| x.map(Sigmoid)),
    entry!(unary ["softsign"] |x| softsign(x)),
    entry!(hard_sigmoid ["hard_sigmoid"] |x; alpha, beta| (alpha * x + beta).max(0.0).min(1.0)),
    entry!(clip ["clip"] |x; low, high| x.gt(high).select(high, x.lt(low).select(low, x))),
    entry!(smooth ["smooth_l1"] |x; sigma| smooth_l1(x, sigma * sigma)),
    entry!(condition ["where"] |condition, x, y| condition.select(x, y)),
    Entry { names: &["Activation"], build: activation },
    Entry { names: &["add_n", "ElementWiseSum"], build: add_n },

    entry!(add ["elemwise_add", "_add", "_plus", "_Plus", "_grad_add"] |a, b| a + b),
    entry!(same ["elemwise_sub", "_sub", "_minus", "_Minus"] |a, b| a - b),
    entry!(same ["elemwise_mul", "_mul", "_Mul"] |a, b| a * b),
    entry!(same ["elemwise_div", "_div", "_Div"] |a, b| divide(a, b)),
    entry!(same ["_mod", "_Mod"] |a, b| modulo(a, b)),
    entry!(same ["_power", "_Power"] |a, b| a.pow(b)),
    entry!(same ["_maximum", "_Maximum"] |a, b| a.max(b)),
    entry!(same ["_minimum", "_Minimum"] |a, b| a.min(b)),
    entry!(same ["_hypot", "_Hypot"] |a, b| a.with(Hypot, b)),
    entry!(same ["_equal", "_Equal"] |a, b| a.eq(b)),
    entry!(same ["_not_equal", "_Not_Equal"] |a, b| a.ne(b)),
    entry!(same ["_greater", "_Greater"] |a, b| a.gt(b)),
    entry!(same ["_greater_equal", "_Greater_Equal"] |a, b| a.ge(b)),
    entry!(same ["_lesser", "_Lesser"] |a, b| a.lt(b)),
    entry!(same ["_lesser_equal", "_Lesser_Equal"] |a, b| a.le(b)),
    entry!(same ["_logical_and", "_Logical_And"] |a, b| a.ne(0.0) & b.ne(0.0)),
    entry!(same ["_logical_or", "_Logical_Or"] |a, b| a.ne(0.0) | b.ne(0.0)),
    entry!(same ["_logical_xor", "_Logical_Xor"] |a, b| a.ne(0.0) ^ b.ne(0.0)),

    entry!(broadcast_add ["broadcast_add", "broadcast_plus"] |a, b| a + b),
    entry!(broadcast ["broadcast_sub", "broadcast_minus"] |a, b| a - b),
    entry!(broadcast ["broadcast_mul"] |a, b| a * b),
    entry!(broadcast ["broadcast_div"] |a, b| divide(a, b)),
    entry!(broadcast ["broadcast_mod"] |a, b| modulo(a, b)),
    entry!(broadcast ["broadcast_power"] |a, b| a.pow(b)),
    entry!(broadcast ["broadcast_maximum"] |a, b| a.max(b)),
    entry!(broadcast ["broadcast_minimum"] |a, b| a.min(b)),
    entry!(broadcast ["broadcast_hypot"] |a, b| a.with(Hypot, b)),
    entry!(broadcast ["broadcast_equal"] |a, b| a.eq(b)),
    entry!(broadcast ["broadcast_not_equal"] |a, b| a.ne(b)),
    entry!(broadcast ["broadcast_greater"] |a, b| a.gt(b)),
    entry!(broadcast ["broadcast_greater_equal"] |a, b| a.ge(b)),
    entry!(broadcast ["broadcast_lesser"] |a, b| a.lt(b)),
    entry!(broadcast ["broadcast_lesser_equal"] |a, b| a.le(b)),
    entry!(broadcast ["broadcast_logical_and"] |a, b| a.ne(0.0) & b.ne(0.0)),
    entry!(broadcast ["broadcast_logical_or"] |a, b| a.ne(0.0) | b.ne(0.0)),
    entry!(broadcast ["broadcast_logical_xor"] |a, b| a.ne(0.0) ^ b.ne(0.0)),

    entry!(wrapping ["_plus_scalar", "_PlusScalar"] |x; s| x + s),
    entry!(wrapping ["_minus_scalar", "_MinusScalar"] |x; s| x - s),
    entry!(wrapping ["_rminus_scalar", "_RMinusScalar"] |x; s| s - x),
    entry!(scale ["_mul_scalar", "_MulScalar"] |x; s| x * s),
    entry!(scalar ["_div_scalar", "_DivScalar"] |x; s| divide(x, s)),
    entry!(scalar ["_rdiv_scalar", "_RDivScalar"] |x; s| divide(s, x)),
    entry!(scalar ["_mod_scalar", "_ModScalar"] |x; s| modulo(x, s)),
    entry!(scalar ["_rmod_scalar", "_RModScalar"] |x; s| modulo(s, x)),
    entry!(scalar ["_power_scalar", "_PowerScalar"] |x; s| x.pow(s)),
    entry!(scalar ["_rpower_scalar", "_RPowerScalar"] |x; s| s.pow(x)),
    entry!(scalar ["_maximum_scalar", "_MaximumScalar"] |x; s| x.max(s)),
    entry!(scalar ["_minimum_scalar", "_MinimumScalar"] |x; s| x.min(s)),
    entry!(scalar ["_hypot_scalar", "_HypotScalar"] |x; s| x.with(Hypot, s)),
    entry!(scalar ["_equal_scalar", "_EqualScalar"] |x; s| x.eq(s)),
    entry!(scalar ["_not_equal_scalar", "_NotEqualScalar"] |x; s| x.ne(s)),
    entry!(scalar ["_greater_scalar", "_GreaterScalar"] |x; s| x.gt(s)),
    entry!(scalar ["_greater_equal_scalar", "_GreaterEqualScalar"] |x; s| x.ge(s)),
    entry!(scalar ["_lesser_scalar", "_LesserScalar"] |x; s| x.lt(s)),
    entry!(scalar ["_lesser_equal_scalar", "_LesserEqualScalar"] |x; s| x.le(s)),
    entry!(scalar ["_logical_and_scalar", "_LogicalAndScalar"] |x; s| x.ne(0.0) & s.ne(0.0)),
    entry!(scalar ["_logical_or_scalar", "_LogicalOrScalar"] |x; s| x.ne(0.0) | s.ne(0.0)),
    entry!(scalar ["_logical_xor_scalar", "_LogicalXorScalar"] |x; s| x.ne(0.0) ^ s.ne(0.0)),
];

const RELU: Option<Kind> = Some(Kind::Clamp([0.0, f64::INFINITY]));

/// Rounds with `func`. Integers stay as they are, even those that no float holds.
pub(super) fn whole(x: Expr, func: crate::kernels::expr::Func) -> Expr {
    if x.dtype().is_float() { x.map(func) } else { x }
}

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

#[cfg(test)]
pub(in crate::builtins) fn samples() -> Vec<crate::builtins::Sample> {
    use crate::builtins::Sample;
    let mut samples = vec![
        Sample::new("Cast", "dtype=float64", &[&[5]]),
        Sample::new("BlockGrad", "", &[&[5]]).unchecked("its gradient is zero by definition"),
        Sample::new("clip", "a_min=-0.5; a_max=0.5", &[&[12]]),
        Sample::new("hard_sigmoid", "alpha=1; beta=0.4", &[&[12]]),
        Sample::new("smooth_l1", "scalar=1.5", &[&[12]]),
        Sample::new("add_n", "num_args=3", &[&[2, 3], &[2, 3], &[2, 3]]),
        Sample::new("where", "", &[&[2, 3], &[2, 3], &[2, 3]]).indices(0, 2),
        Sample::new("where", "", &[&[6], &[6, 2], &[6, 2]]).indices(0, 2),
        Sample::new("arccosh", "", &[&[5]]).within(0, 1.5, 3.0),
    ];
    for kind in ["relu", "sigmoid", "softrelu", "softsign", "tanh"] {
        samples.push(Sample::new("Activation", &format!("act_type={kind}"), &[&[8]]));
    }
    let positive = ["sqrt", "log", "power"];
    for name in ENTRIES.iter().map(|entry| entry.names[0]) {
        let sample = match name {
            _ if samples.iter().any(|sample| sample.name == name) => continue,
            _ if name.ends_with("_scalar") => Sample::new(name, "scalar=0.3", &[&[8]]),
            _ if name.starts_with("broadcast_") => Sample::new(name, "", &[&[2, 1, 3], &[4, 1]]),
            _ if name.starts_with("elemwise_") || name.starts_with('_') && name != "_copy" => {
                Sample::new(name, "", &[&[2, 3], &[2, 3]])
            }
            _ => Sample::new(name, "", &[&[8]]),
        };
        let is_positive = positive.iter().any(|part| name.contains(part));
        samples.push(if is_positive { sample.within(0, 0.2, 2.0) } else { sample });
    }
    samples
}
