//! The functions of Julia's Base, with their errors, and dot expressions made of them.

use std::f64::consts::PI;

use crate::base::{DType, Error, Result};
use crate::builtins::Compiled;
use crate::builtins::elementwise::{gelu, swish, whole};
use crate::kernels::expr::{Builder, Expr, Fault, Func, Func::*};

/// Compiles a dot expression from its words in postfix order:
///
/// | Word | Meaning |
/// |---|---|
/// | `array:T` | the next input array, of element type `T` |
/// | `scalar:T` | the next scalar, given as a `Float` if `T` is a floating-point type, else an `Int` |
/// | `irrational:Float64` | the next scalar, which takes the floating-point type that it meets |
/// | `NAME,N:T` | Base's function `NAME` of the last `N` values, whose result has type `T` |
/// | `literal_pow,P:T` | the last value to the literal power `P` |
/// | `let` | takes the last value away, and gives it the next index |
/// | `value,I:T` | the value with the index `I` |
/// | `when` | takes the last value away, a `Bool`; until the next `let`, functions fail only where it holds |
pub(super) fn compile_dot_expression(text: &str) -> Result<Compiled> {
    let builder = Builder::default();
    let (mut stack, mut scalars): (Vec<Expr>, _) = (Vec::new(), 0..);
    let mut scalar = |dtype| builder.scalar(scalars.next().unwrap_or_default(), dtype);
    let mut named = Vec::new();
    for word in text.split_whitespace() {
        if matches!(word, "let" | "when")
            && let Some(last) = stack.pop()
        {
            builder.fail_only_where((word == "when").then_some(last));
            named.extend((word == "let").then_some(last));
            continue;
        }
        let mut value = || {
            let (head, dtype) = word.rsplit_once(':')?;
            let dtype = DType::from_name(dtype)?;
            Some(match head.split_once(',') {
                None if head == "array" => builder.input(dtype),
                None if head == "scalar" => {
                    scalar(if dtype.is_float() { DType::F64 } else { DType::I64 }).cast(dtype)
                }
                None if head == "irrational" => scalar(DType::F64),
                None => return None,
                Some(("value", index)) => *named.get(index.parse::<usize>().ok()?)?,
                Some(("literal_pow", p)) => {
                    literal_power(stack.pop()?.cast(dtype), p.parse().ok()?)
                }
                Some((name, count)) => {
                    let args = stack.split_off(stack.len().checked_sub(count.parse().ok()?)?);
                    function(name, &args, dtype)?.cast(dtype)
                }
            })
        };
        let value =
            value().ok_or_else(|| Error::argument(format!("there is no kernel for {word}")))?;
        stack.push(value);
    }
    match stack[..] {
        [result] => {
            Ok(Compiled::new("broadcast", builder.finish(builder.with_every_guard(result))?))
        }
        _ => Err(Error::argument(format!("{text:?} is not one expression"))),
    }
}

/// Base's `name(args...)`, up to a cast to `result`, its type.
fn function<'a>(name: &str, args: &[Expr<'a>], result: DType) -> Option<Expr<'a>> {
    // `func` of `x`, with a `DomainError` where `outside` holds of it.
    let within = |name, func, x: Expr<'a>, outside: fn(Expr) -> Expr| {
        let x = x.cast(result);
        x.guard(outside(x), Fault::Domain(name)).map(func)
    };
    let log = |x| within("log", Log, x, |x| x.lt(0.0));
    let is_infinite: fn(Expr) -> Expr = |x| x.abs().eq(f64::INFINITY);
    Some(match (name, args) {
        (
            "identity" | "float" | "real" | "conj" | "+" | "*" | "&" | "|" | "xor" | "min" | "max",
            &[x],
        ) => x,
        ("convert", &[x]) => x.convert(result),
        ("zero", &[x]) => x.zero(),
        ("one", &[x]) => x.constant(1.0),
        ("+", &[a, b]) => a + b,
        ("-", &[x]) => -x,
        ("-", &[a, b]) => a - b,
        ("*", &[a, b]) => a * b,
        ("/", &[a, b]) | ("\\", &[b, a]) => a.cast(result) / b.cast(result),
        ("^", &[a, b]) => power(a, b, result),
        ("inv", &[x]) => 1.0 / x,
        ("fma", &[_, _, _]) if result.is_float() => Expr::apply(Fma, args),
        ("fma", &[a, b, c]) => a * b + c,
        ("muladd", &[a, b, c]) => a.convert(result) * b.convert(result) + c.convert(result),
        ("div" | "fld" | "rem" | "mod", &[a, b]) => division(name, a, b, result),
        ("min", &[a, b]) => promoted(a, b).min(promoted(b, a)),
        ("max", &[a, b]) => promoted(a, b).max(promoted(b, a)),
        ("clamp", &[x, low, high]) => {
            let [y, least, most] = [x, low, high].map(|value| value.convert(result));
            // No float lies between a bound and its rounding, and one type lets the loops be joined.
            let is_below = if x.dtype().is_float() { y.lt(least) } else { x.lt(low) };
            x.gt(high).select(most, is_below.select(least, y))
        }
        ("ifelse", &[condition, a, b]) => condition.select(a, b),
        ("abs", &[x]) => x.abs(),
        ("abs2", &[x]) => x * x,
        ("sign", &[x]) => x.map(Sign),
        ("signbit", &[x]) => signbit(x),
        ("copysign", &[a, b]) => (signbit(a) ^ signbit(b)).select(-a, a),
        ("flipsign", &[a, b]) => signbit(b).select(-a, a),
        ("relu", &[x]) => x.map(Relu),
        ("sigmoid", &[x]) => x.map(Sigmoid),
        ("gelu", &[x]) => gelu(x),
        ("swish", &[x]) => swish(x),
        ("softplus", &[x]) => x.map(Softplus),
        ("leakyrelu", &[x]) => leaky(x.cast(result), x.cast(result).constant(0.01)),
        ("leakyrelu", &[x, slope]) => leaky(x.cast(result), slope.cast(result)),

        ("==", &[a, b]) => a.eq(b),
        ("!=", &[a, b]) => a.ne(b),
        ("<", &[a, b]) | (">", &[b, a]) => a.lt(b),
        ("<=", &[a, b]) | (">=", &[b, a]) => a.le(b),
        ("iszero", &[x]) => x.eq(0.0),
        ("isone", &[x]) => x.eq(1.0),
        ("isnan", &[x]) => x.ne(x),
        ("isinf", &[x]) => is_infinite(x),
        ("isfinite", &[x]) => x.abs().lt(f64::INFINITY),
        ("!" | "~", &[x]) => !x,
        ("&", &[a, b]) => a & b,
        ("|", &[a, b]) => a | b,
        ("xor", &[a, b]) => a ^ b,

        ("floor", &[x]) => whole(x, Floor).convert(result),
        ("ceil", &[x]) => whole(x, Ceil).convert(result),
        ("trunc", &[x]) => whole(x, Trunc).convert(result),
        ("round", &[x]) => whole(x, RoundEven).convert(result),

        ("sqrt", &[x]) => within("sqrt", Sqrt, x, |x| x.lt(0.0)),
        ("cbrt", &[x]) => x.map(Cbrt),
        ("hypot", &[a, b]) => a.cast(result).with(Hypot, b.cast(result)),
        ("exp", &[x]) => x.exp(),
        ("exp2", &[x]) => x.map(Exp2),
        ("exp10", &[x]) => x.cast(result).constant(10.0).pow(x),
        ("expm1", &[x]) => x.map(Expm1),
        ("log", &[x]) => log(x),
        ("log", &[base, x]) => log(promoted(x, base)) / log(promoted(base, x)),
        ("log2", &[x]) => within("log2", Log2, x, |x| x.lt(0.0)),
        ("log10", &[x]) => within("log10", Log10, x, |x| x.lt(0.0)),
        ("log1p", &[x]) => within("log1p", Log1p, x, |x| x.lt(-1.0)),
        ("sin", &[x]) => within("sin", Sin, x, is_infinite),
        ("cos", &[x]) => within("cos", Cos, x, is_infinite),
        ("tan", &[x]) => within("tan", Tan, x, is_infinite),
        ("asin", &[x]) => within("asin", Asin, x, |x| x.abs().gt(1.0)),
        ("acos", &[x]) => within("acos", Acos, x, |x| x.abs().gt(1.0)),
        ("atan", &[x]) => x.map(Atan),
        ("atan", &[a, b]) => a.cast(result).with(Atan2, b.cast(result)),
        ("sinh", &[x]) => x.map(Sinh),
        ("cosh", &[x]) => x.map(Cosh),
        ("tanh", &[x]) => x.map(Tanh),
        ("asinh", &[x]) => x.map(Asinh),
        ("acosh", &[x]) => within("acosh", Acosh, x, |x| x.lt(1.0)),
        ("atanh", &[x]) => within("atanh", Atanh, x, |x| x.abs().gt(1.0)),
        ("deg2rad", &[x]) => x * (x.cast(result).constant(PI) / 180.0),
        ("rad2deg", &[x]) => x * (180.0 / x.cast(result).constant(PI)),
        _ => return None,
    })
}

/// `x` as Base's `promote` gives it beside `other`.
fn promoted<'a>(x: Expr<'a>, other: Expr<'a>) -> Expr<'a> {
    x.convert(x.dtype().promote(other.dtype()))
}

fn leaky<'a>(x: Expr<'a>, slope: Expr<'a>) -> Expr<'a> {
    x.gt(0.0).select(x, slope * x)
}

fn signbit(x: Expr) -> Expr {
    if x.dtype().is_float() { x.constant(1.0).with(CopySign, x).lt(0.0) } else { x.lt(0.0) }
}

/// `x` has the type of the result.
fn literal_power(x: Expr, p: i32) -> Expr {
    match p {
        0 => x.constant(1.0),
        1 => x,
        2 => x * x,
        3 => x * x * x,
        -1 => 1.0 / x,
        -2 => (1.0 / x) * (1.0 / x),
        _ if x.dtype().is_float() => x.cast(DType::F64).pow(f64::from(p)).cast(x.dtype()),
        _ => x.cast(DType::I64).pow(f64::from(p)).cast(x.dtype()),
    }
}

fn power<'a>(base: Expr<'a>, exponent: Expr<'a>, result: DType) -> Expr<'a> {
    if !result.is_float() {
        // Only 1 and -1 have negative powers, and each is its own inverse.
        let failed = exponent.lt(0.0) & base.ne(1.0) & (-base).ne(1.0);
        let exponent = exponent.guard(failed, Fault::Domain("an integer's power"));
        return base.cast(DType::I64).pow(exponent.cast(DType::I64).abs());
    }
    if !exponent.dtype().is_float() {
        // The float nearest to a huge exponent is even, so the sign comes from the integer.
        let value = base.cast(DType::F64).pow(exponent);
        let is_negative = signbit(base) & (exponent & 1.0).ne(0.0);
        return (is_negative & !signbit(value)).select(-value, value);
    }
    let (base, exponent) = (base.cast(result), exponent.cast(result));
    let failed = base.lt(0.0) & exponent.map(Floor).lt(exponent);
    base.guard(failed, Fault::Domain("a fractional power")).pow(exponent)
}

/// `div`, `fld`, `rem` or `mod`.
fn division<'a>(name: &str, a: Expr<'a>, b: Expr<'a>, result: DType) -> Expr<'a> {
    let (is_quotient, floors) = (matches!(name, "div" | "fld"), matches!(name, "fld" | "mod"));
    if is_quotient && matches!(result, DType::F16 | DType::F32) {
        let quotient = a.cast(result).cast(DType::F64) / b.cast(result);
        return quotient.map(if floors { Floor } else { Trunc });
    }
    // Any two integer types fit `Int64`, whatever their signs.
    let dtype = if result.is_float() { result } else { DType::I64 };
    let (signed, a, mut b) = (result != DType::U8, a.cast(dtype), b.cast(dtype));
    if !dtype.is_float() {
        let least = -2f64.powi(8 * result.size() as i32 - 1);
        let overflows = a.eq(least) & b.eq(-1.0);
        b = b.guard(
            if is_quotient && signed { b.eq(0.0) | overflows } else { b.eq(0.0) },
            Fault::Divide,
        );
    }
    let mut rest = a.with(Rem, b);
    let is_opposite = rest.ne(0.0) & (rest.lt(0.0) ^ b.lt(0.0));
    if floors {
        let same =
            if dtype.is_float() { (signbit(rest) ^ b.lt(0.0)).select(-rest, rest) } else { rest };
        rest = is_opposite.select(rest + b, same);
    }
    match (is_quotient, dtype.is_float()) {
        (false, _) => rest,
        (true, true) => ((a - rest) / b).map(Func::RoundEven),
        (true, false) if floors => a.with(Quot, b) - is_opposite,
        (true, false) => a.with(Quot, b),
    }
}
