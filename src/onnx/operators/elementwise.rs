//! Functions of each element, with broadcasting.

use crate::base::{DType, Error, Result, Spec};
use crate::kernels::expr::{Expr, Fault, Func};
use crate::lowering::{Constant, Value, map};
use crate::onnx::call::Call;
use crate::onnx::registry::{Entry, one};

/// An operator that is a formula of its inputs, and of attributes with these defaults.
macro_rules! formula {
    ($name:literal, $($x:ident),+ $(; $($key:ident = $default:literal),+)? => $formula:expr) => {
        one($name, concat!($(stringify!($x), " ",)+ ";" $($(, " ", stringify!($key), "=", stringify!($default))+)?), |n| {
            let &[$(Some($x)),+] = &n.inputs[..] else { unreachable!("the signature asks for them") };
            $($(let $key = n.float(stringify!($key));)+)?
            map!($($x),+ $(; $($key),+)? => $formula)
        })
    };
}

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 75] = [
    formula!("Abs", x => x.abs()),
    formula!("Acos", x => x.map(Func::Acos)),
    formula!("Acosh", x => x.map(Func::Acosh)),
    formula!("Asin", x => x.map(Func::Asin)),
    formula!("Asinh", x => x.map(Func::Asinh)),
    formula!("Atan", x => x.map(Func::Atan)),
    formula!("Atanh", x => x.map(Func::Atanh)),
    formula!("Ceil", x => x.map(Func::Ceil)),
    formula!("Cos", x => x.map(Func::Cos)),
    formula!("Cosh", x => x.map(Func::Cosh)),
    formula!("Erf", x => x.map(Func::Erf)),
    formula!("Exp", x => x.exp()),
    formula!("Expm1", x => x.map(Func::Expm1)),
    formula!("Floor", x => x.map(Func::Floor)),
    formula!("Log", x => x.log()),
    formula!("Log1p", x => x.map(Func::Log1p)),
    formula!("Neg", x => -x),
    formula!("Reciprocal", x => 1.0 / x),
    formula!("Round", x => x.map(Func::RoundEven)),
    formula!("Sign", x => x.map(Func::Sign)),
    formula!("Sin", x => x.map(Func::Sin)),
    formula!("Sinh", x => x.map(Func::Sinh)),
    formula!("Sqrt", x => x.sqrt()),
    formula!("Tan", x => x.map(Func::Tan)),
    formula!("Tanh", x => x.map(Func::Tanh)),

    one("Relu", "x", |n| n[0].relu()),
    formula!("Sigmoid", x => x.map(Func::Sigmoid)),
    formula!("Softplus", x => x.map(Func::Softplus)),
    formula!("Softsign", x => x / (1.0 + x.abs())).widened(),
    formula!("Mish", x => x * x.map(Func::Softplus).map(Func::Tanh)).widened(),
    formula!("HardSwish", x => x * (x / 6.0 + 0.5).max(0.0).min(1.0)).widened(),
    formula!("HardSigmoid", x; alpha = 0.2, beta = 0.5 => (alpha * x + beta).max(0.0).min(1.0)).widened(),
    formula!("LeakyRelu", x; alpha = 0.01 => x.gt(0.0).select(x, alpha * x)),
    formula!("PRelu", x, slope => x.gt(0.0).select(x, slope * x)),
    formula!("ThresholdedRelu", x; alpha = 1.0 => x.only_if(x.gt(alpha))),
    formula!("Elu", x; alpha = 1.0 => x.gt(0.0).select(x, alpha * x.map(Func::Expm1))).widened(),
    formula!("Celu", x; alpha = 1.0 => x.gt(0.0).select(x, alpha * (x / alpha).map(Func::Expm1))).widened(),
    formula!("Selu", x; alpha = 1.6732632, gamma = 1.050701 => gamma * x.gt(0.0).select(x, alpha * x.map(Func::Expm1))).widened(),
    formula!("Shrink", x; bias = 0.0, lambd = 0.5 => x.lt(-lambd).select(x + bias, (x - bias).only_if(x.gt(lambd))).cast(x.dtype())),
    one("Gelu", "x; approximate=none/tanh", gelu).widened(),
    one("GeGLU", "a b; approximate=none/tanh", |n| times(gelu(n)?, n[1])).widened(),
    one("Swish", "x; alpha=1.0", |n| n[0].swish(n.float("alpha"))).widened(),
    one("SwiGLU", "a b; alpha=1.0", |n| times(n[0].swish(n.float("alpha"))?, n[1])).widened(),
    one("Clip", "x #min? #max?; min:float max:float", clip),

    one("Add", "a b", |n| n[0].plus(n[1])),
    formula!("Sub", a, b => a - b),
    formula!("Mul", a, b => a * b),
    formula!("Div", a, b => if a.dtype().is_float() { a / b } else { a.with(Func::Quot, nonzero(b)) }),
    one("Mod", "a b; fmod=0", modulo),
    one("Pow", "x y", power),
    one("Sum", "terms*", |n| fold(n, Value::plus)),
    one("Max", "terms*", |n| fold(n, |a, b| map!(a, b => a.max(b)))),
    one("Min", "terms*", |n| fold(n, |a, b| map!(a, b => a.min(b)))),
    one("Mean", "terms*", mean).widened(),

    formula!("Equal", a, b => a.eq(b)),
    formula!("Less", a, b => a.lt(b)),
    formula!("LessOrEqual", a, b => a.le(b)),
    formula!("Greater", a, b => a.gt(b)),
    formula!("GreaterOrEqual", a, b => a.ge(b)),
    formula!("IsNaN", x => x.ne(x)),
    one("IsInf", "x; detect_negative=1 detect_positive=1", is_infinite),
    formula!("Where", condition, a, b => condition.select(a, b)),
    formula!("Not", x => !x),
    formula!("And", a, b => a & b),
    formula!("Or", a, b => a | b),
    formula!("Xor", a, b => a ^ b),
    formula!("BitwiseNot", x => !x),
    formula!("BitwiseAnd", a, b => a & b),
    formula!("BitwiseOr", a, b => a | b),
    formula!("BitwiseXor", a, b => a ^ b),
    one("BitShift", "x y; direction=LEFT/RIGHT", shift),

    one("Identity", "x", |n| Ok(n[0])),
    one("Cast", "x; to:type! saturate:int round_mode:text", |n| n[0].cast(n.dtype("to").unwrap_or(n[0].dtype()))),
    one("CastLike", "x #like; saturate:int round_mode:text", |n| n[0].cast(n[1].dtype())),
    one("BitCast", "x; to:type!", reinterpret),
];

fn gelu<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    n[0].gelu(n.text("approximate") == "tanh")
}

fn times<'a>(a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
    map!(a, b => a * b)
}

/// A divisor, which is an error if it is an integer zero.
fn nonzero(x: Expr) -> Expr {
    if x.dtype().is_float() { x } else { x.guard(x.eq(0.0), Fault::Divide) }
}

fn clip<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let bound = |index, key, default| n.or_full(index, &[], n.maybe_float(key).unwrap_or(default));
    let (x, low, high) =
        (n[0], bound(1, "min", f64::NEG_INFINITY)?, bound(2, "max", f64::INFINITY)?);
    map!(x, low, high => x.max(low).min(high))
}

fn modulo<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (a, b) = (n[0], n[1]);
    if n.flag("fmod") {
        return map!(a, b => a.with(Func::Rem, nonzero(b)));
    }
    map!(a, b => {
        let rest = a.with(Func::Rem, nonzero(b));
        (rest.ne(0.0) & (rest.lt(0.0) ^ b.lt(0.0))).select(rest + b, rest)
    })
}

fn power<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (x, y) = (n[0], n[1]);
    match y.as_number() {
        Some(2.0) => map!(x => x * x),
        Some(3.0) => map!(x => x * x * x),
        _ if x.dtype().is_float() => map!(x, y => x.pow(y).cast(x.dtype())),
        _ => {
            map!(x, y => if y.dtype().is_float() { x.cast(DType::F64) } else { x }.pow(y).cast(x.dtype()))
        }
    }
}

fn fold<'a>(
    n: &Call<'a>,
    join: fn(Value<'a>, Value<'a>) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    n.rest(1).into_iter().try_fold(n[0], join)
}

fn mean<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (sum, count) = (fold(n, Value::plus)?, n.inputs.len() as f64);
    map!(sum; count => sum / count)
}

fn is_infinite<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let sought = |key, value| if n.flag(key) { value } else { f64::NAN };
    let (x, low, high) = (
        n[0],
        sought("detect_negative", f64::NEG_INFINITY),
        sought("detect_positive", f64::INFINITY),
    );
    map!(x; low, high => x.eq(low) | x.eq(high))
}

/// A shift by a negative number, or by all the bits, leaves only the sign of a shift to the right.
fn shift<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let (x, y) = (n[0].cast(DType::I64)?, n[1].cast(DType::I64)?);
    let shifted = match n.text("direction") {
        "LEFT" => map!(x, y => (x * y.constant(2.0).pow(y)).only_if(y.ge(0.0) & y.lt(64.0))),
        _ => map!(x, y => {
            let (is_short, unit) = (y.ge(0.0) & y.lt(63.0), y.constant(2.0).pow(y.max(0.0).min(62.0)));
            let is_down = is_short.select(x.with(Func::Rem, unit), x).lt(0.0);
            x.with(Func::Quot, unit).only_if(is_short) - is_down
        }),
    };
    shifted?.cast(n[0].dtype())
}

fn reinterpret<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let dtype = n.dtype("to").filter(|dtype| dtype.size() == n[0].dtype().size());
    let dtype = dtype.ok_or_else(|| Error::argument("the two types differ in size"))?;
    let source = n[0].read()?;
    n.to.constant(Constant::new(Spec::new(dtype, n[0].shape()), |bytes| {
        bytes.copy_from_slice(source.bytes());
        Ok(())
    })?)
}
