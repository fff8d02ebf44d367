//! One loop over a block for each function and element type. `Bool` is handled as `u8`.

use std::hint::select_unpredictable;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use elem_simd_math::ElementwiseMath;
use half::f16;
use pulp::Arch;
use rten_simd::SimdOp;
use rten_vecmath::{F16ToF32, F32ToF16};

use super::block::Loop;
use super::special::{digamma, erfinv, round_to_odd, zeta};
use crate::base::{DType, with_dtype};
use crate::kernels::cpu::gaussian::erf;
use crate::kernels::cpu::series::{expm1, power, sine, tanh};
use crate::kernels::cpu::simd::vectorise;
use crate::kernels::expr::Func;

/// Evaluates `$body` with `$t` naming the unsigned integer as wide as `$dtype`.
macro_rules! with_bits {
    ($dtype:expr, $t:ident => $body:expr) => {
        with_dtype!(@arms $dtype, $t, $body,
            U8 | I8 | Bool => u8, F16 => u16, F32 | I32 => u32, F64 | I64 => u64)
    };
}

/// Copies `len` elements from one address and stride to another.
pub(super) type Mover = unsafe fn(Arch, *const u8, isize, *mut u8, isize, usize);

pub(crate) fn mover(dtype: DType) -> Mover {
    /// # Safety
    /// Both pointers address `len` elements, their step apart, and they do not overlap.
    unsafe fn run<T: Copy>(
        arch: Arch,
        from: *const u8,
        from_step: isize,
        to: *mut u8,
        to_step: isize,
        len: usize,
    ) {
        let (from, to) = (from.cast::<T>(), to.cast::<T>());
        // SAFETY: the caller's promise.
        unsafe {
            match (from_step, to_step) {
                (1, 1) => to.copy_from_nonoverlapping(from, len),
                (0, 1) => {
                    let (value, to) = (*from, from_raw_parts_mut(to, len));
                    vectorise(
                        arch,
                        #[inline(always)]
                        move || to.iter_mut().for_each(|y| *y = value),
                    );
                }
                (-1, 1) => {
                    let cells = from_raw_parts_mut(to, len).iter_mut();
                    let values = from_raw_parts(from.add(1).sub(len), len).iter().rev();
                    vectorise(
                        arch,
                        #[inline(always)]
                        move || cells.zip(values).for_each(|(y, &x)| *y = x),
                    );
                }
                _ => (0..len as isize)
                    .for_each(|i| *to.offset(i * to_step) = *from.offset(i * from_step)),
            }
        }
    }
    with_bits!(dtype, T => run::<T>)
}

pub(super) fn identity(dtype: DType) -> Loop {
    with_bits!(dtype, T => |b| b.map1(|x: T| x))
}

/// The conversion from `F16` to `F32`, or from `F32` or `F64` to `F16`.
pub(super) fn half_cast(from: DType) -> Loop {
    match from {
        DType::F16 => |b| b.with(|y, x, _: &[()], _: &[()]| _ = F16ToF32::new(x, y).dispatch()),
        DType::F32 => |b| b.with(|y, x, _: &[()], _: &[()]| _ = F32ToF16::new(x, y).dispatch()),
        _ => |b| b.map1(|x| f16::from_f32(round_to_odd(x))),
    }
}

/// The conversion between two types other than `F16`.
pub(super) fn cast(from: DType, to: DType) -> Loop {
    macro_rules! with_primitive {
        ($dtype:expr, $t:ident => $body:expr) => {
            with_dtype!(@arms $dtype, $t, $body,
                F32 => f32, F64 => f64, I8 => i8, I32 => i32, I64 => i64, U8 | Bool | F16 => u8)
        };
    }
    with_primitive!(from, S => with_primitive!(to, T => {
        |b| b.map1(<S as num_traits::AsPrimitive<T>>::as_)
    }))
}

/// What a loop costs for each element, in additions.
const CHEAP: usize = 1;
const VECTORISED: usize = 6;
const SCALAR: usize = 40;

macro_rules! comparison {
    ($func:expr, $t:ty) => {
        match $func {
            Func::Eq => Some::<Loop>(|b| b.map2(|x: $t, y| x == y)),
            Func::Ne => Some::<Loop>(|b| b.map2(|x: $t, y| x != y)),
            Func::Lt => Some::<Loop>(|b| b.map2(|x: $t, y| x < y)),
            Func::Le => Some::<Loop>(|b| b.map2(|x: $t, y| x <= y)),
            _ => None,
        }
    };
}

macro_rules! integer_loops {
    ($($name:ident: $t:ty),*) => {$(
        fn $name(func: Func) -> Option<(Loop, usize)> {
            const ZERO: $t = 0;
            fn power(mut base: $t, exponent: $t) -> $t {
                if exponent < ZERO && i64::from(base).unsigned_abs() != 1 {
                    return 0;
                }
                let (mut result, mut bits): ($t, _) = (1, i64::from(exponent).unsigned_abs());
                while bits > 0 {
                    result = result.wrapping_mul(if bits & 1 == 1 { base } else { 1 });
                    (base, bits) = (base.wrapping_mul(base), bits >> 1);
                }
                result
            }
            let cheap: Option<Loop> = match func {
                Func::Add => Some(|b| b.map2(<$t>::wrapping_add)),
                Func::Sub => Some(|b| b.map2(<$t>::wrapping_sub)),
                Func::Mul => Some(|b| b.map2(<$t>::wrapping_mul)),
                Func::Neg => Some(|b| b.map1(<$t>::wrapping_neg)),
                Func::Min => Some(|b| b.map2(<$t>::min)),
                Func::Max => Some(|b| b.map2(<$t>::max)),
                Func::Abs => Some(|b| b.map1(|x: $t| if x < ZERO { x.wrapping_neg() } else { x })),
                Func::Sign => Some(|b| b.map1(|x: $t| x.cmp(&0) as $t)),
                Func::Relu => Some(|b| b.map1(|x: $t| x.max(ZERO))),
                Func::And => Some(|b| b.map2(|x: $t, y| x & y)),
                Func::Or => Some(|b| b.map2(|x: $t, y| x | y)),
                Func::Xor => Some(|b| b.map2(|x: $t, y| x ^ y)),
                Func::Not => Some(|b| b.map1(|x: $t| !x)),
                _ => comparison!(func, $t),
            };
            let scalar: Option<Loop> = match func {
                Func::Quot => Some(|b| b.call2(|x: $t, y| if y == 0 { 0 } else { x.wrapping_div(y) })),
                Func::Rem => Some(|b| b.call2(|x: $t, y| x.checked_rem(y).unwrap_or(0))),
                Func::Pow => Some(|b| b.call2(power)),
                _ => None,
            };
            cheap.map(|run| (run, CHEAP)).or(scalar.map(|run| (run, SCALAR)))
        }
    )*};
}

integer_loops!(for_i8: i8, for_u8: u8, for_i32: i32, for_i64: i64);

macro_rules! float_loops {
    ($($name:ident: $t:ty),*) => {$(
        fn $name(func: Func) -> Option<(Loop, usize)> {
            type Libm = libm::Libm<$t>;
            // Equal values are merged bit by bit, which orders the two zeros.
            macro_rules! extreme {
                ($x:ident, $y:ident, $order:tt, $tie:tt) => {{
                    let tie = <$t>::from_bits($x.to_bits() $tie $y.to_bits());
                    let either = if $x $order $y || $x.is_nan() { $x } else { $y };
                    if $x == $y { tie } else { either }
                }};
            }
            let cheap: Option<Loop> = match func {
                Func::Add => Some(|b| b.map2(|x: $t, y| x + y)),
                Func::Sub => Some(|b| b.map2(|x: $t, y| x - y)),
                Func::Mul => Some(|b| b.map2(|x: $t, y| x * y)),
                Func::Div => Some(|b| b.map2(|x: $t, y| x / y)),
                Func::Neg => Some(|b| b.map1(|x: $t| -x)),
                Func::Fma => Some(|b| b.map3(<$t>::mul_add)),
                Func::Min => Some(|b| b.map2(|x: $t, y| extreme!(x, y, <, |))),
                Func::Max => Some(|b| b.map2(|x: $t, y| extreme!(x, y, >, &))),
                Func::Abs => Some(|b| b.map1(<$t>::abs)),
                Func::Sign => Some(|b| b.map1(|x: $t| if x == 0.0 { x } else { x.signum() })),
                Func::Relu => Some(|b| b.map1(|x: $t| if x < 0.0 { 0.0 } else { x })),
                Func::Annul => Some(|b| b.map2(|x: $t, y| if x.is_nan() & (y == 0.0) { 0.0 } else { x })),
                Func::Floor => Some(|b| b.map1(<$t>::floor)),
                Func::Ceil => Some(|b| b.map1(<$t>::ceil)),
                Func::Trunc => Some(|b| b.map1(<$t>::trunc)),
                Func::Round => Some(|b| b.map1(<$t>::round)),
                Func::RoundEven => Some(|b| b.map1(<$t>::round_ties_even)),
                Func::CopySign => Some(|b| b.map2(<$t>::copysign)),
                Func::Sqrt => Some(|b| b.map1(<$t>::sqrt)),
                _ => comparison!(func, $t),
            };
            let scalar: Option<Loop> = match func {
                Func::Rem => Some(|b| {
                    // This is exact unless the quotient is huge or was rounded up, which leaves a NaN.
                    b.map2(|x: $t, y| {
                        let times = (x / y).trunc().abs();
                        let rest = times.mul_add(-y.abs(), x.abs());
                        if (times < <$t>::EPSILON.recip()) & (rest >= 0.0) { rest.copysign(x) } else { <$t>::NAN }
                    });
                    b.with(|out: &mut [$t], x: &[$t], y: &[$t], _: &[()]| {
                        let cells = out.iter_mut().zip(x).zip(y).filter(|((out, _), _)| out.is_nan());
                        cells.for_each(|((out, x), y)| *out = x % y);
                    });
                }),
                Func::Pow => Some(|b| b.call2(<$t>::powf)),
                Func::NextAfter => Some(|b| b.call2(Libm::nextafter)),
                Func::Cbrt => Some(|b| b.call1(<$t>::cbrt)),
                Func::Hypot => Some(|b| b.call2(<$t>::hypot)),
                Func::Expm1 => Some(|b| b.call1(<$t>::exp_m1)),
                Func::Log1p => Some(|b| b.call1(<$t>::ln_1p)),
                Func::Atan2 => Some(|b| b.call2(<$t>::atan2)),
                Func::Sinh => Some(|b| b.call1(<$t>::sinh)),
                Func::Cosh => Some(|b| b.call1(<$t>::cosh)),
                Func::Asinh => Some(|b| b.call1(Libm::asinh)),
                Func::Acosh => Some(|b| b.call1(|x| if x < 1.0 { <$t>::NAN } else { Libm::acosh(x) })),
                Func::Atanh => Some(|b| b.call1(Libm::atanh)),
                Func::Erf => Some(|b| b.call1(Libm::erf)),
                Func::ErfInv => Some(|b| b.call1(|x: $t| erfinv(x.into()) as $t)),
                Func::Gamma => Some(|b| b.call1(Libm::tgamma)),
                Func::LogGamma => Some(|b| b.call1(Libm::lgamma)),
                Func::Digamma => Some(|b| b.call1(|x: $t| digamma(x.into()) as $t)),
                Func::Zeta => Some(|b| b.call2(|x: $t, s| zeta(x.into(), s.into()) as $t)),
                _ => None,
            };
            cheap.map(|run| (run, CHEAP)).or(scalar.map(|run| (run, SCALAR)))
        }
    )*};
}

float_loops!(for_f32: f32, for_f64: f64);

/// The functions that SLEEF has within a unit in the last place for every argument. Its hyperbolic ones
/// and its `log1p` overflow too soon.
fn from_sleef<T: ElementwiseMath>(func: Func) -> Option<Loop> {
    Some(match func {
        Func::Exp2 => |b| b.sleef(T::exp2),
        Func::Log2 => |b| b.sleef(T::log2),
        Func::Log10 => |b| b.sleef(T::log10),
        Func::Tan => |b| b.sleef(T::tan),
        Func::Asin => |b| b.sleef(T::asin),
        Func::Acos => |b| b.sleef(T::acos),
        Func::Atan => |b| b.sleef(T::atan),
        _ => return None,
    })
}

fn vectorised_f64(func: Func) -> Option<Loop> {
    Some(match func {
        Func::Exp => |b| b.sleef(<f64 as ElementwiseMath>::exp),
        Func::Log => |b| b.sleef(<f64 as ElementwiseMath>::log),
        Func::Sin => |b| b.sleef(<f64 as ElementwiseMath>::sin),
        Func::Cos => |b| b.sleef(<f64 as ElementwiseMath>::cos),
        Func::Tanh => |b| b.sleef(<f64 as ElementwiseMath>::tanh),
        Func::Sigmoid => |b| b.sleef(elem_simd_math::f64::sigmoid),
        Func::Softplus => |b| b.sleef(elem_simd_math::f64::softplus),
        _ => return from_sleef::<f64>(func),
    })
}

/// The `f32` functions that are vectorised to within a few units in the last place.
fn vectorised_f32(func: Func) -> Option<Loop> {
    use rten_vecmath::{Exp, Ln, Ln1p, Sigmoid, Softplus};
    Some(match func {
        Func::Exp => |b| b.vecmath(Exp {}),
        Func::Erf => |b| b.slices(erf),
        Func::Expm1 => |b| b.slices(expm1),
        Func::Sin => |b| b.slices(|x, y| sine(x, y, false)),
        Func::Cos => |b| b.slices(|x, y| sine(x, y, true)),
        Func::Pow => |b| b.with(|y, x, exponent, _: &[()]| power(x, exponent, y)),
        Func::Log => |b| b.vecmath(Ln {}),
        Func::Log1p => |b| b.vecmath(Ln1p {}),
        Func::Sigmoid => |b| b.vecmath(Sigmoid {}),
        Func::Softplus => |b| b.vecmath(Softplus {}),
        Func::Tanh => |b| b.slices(tanh),
        _ => return from_sleef::<f32>(func),
    })
}

/// The loop for a `Select` together with the comparison that is its condition, if both work on `dtype`.
pub(super) fn choice(comparison: Func, dtype: DType) -> Option<Loop> {
    fn of<T: Copy + PartialOrd>(comparison: Func) -> Option<Loop> {
        Some(match comparison {
            Func::Eq => |b| b.choose(|x: T, y| x == y),
            Func::Ne => |b| b.choose(|x: T, y| x != y),
            Func::Lt => |b| b.choose(|x: T, y| x < y),
            Func::Le => |b| b.choose(|x: T, y| x <= y),
            _ => return None,
        })
    }
    match dtype {
        DType::F32 => of::<f32>(comparison),
        DType::F64 => of::<f64>(comparison),
        _ => None,
    }
}

/// The loop for Julia's `clamp`, whose upper bound may be rounded differently for its comparison.
pub(super) fn clamp(dtype: DType) -> Option<Loop> {
    #[inline(always)]
    fn of<T: Copy + PartialOrd>(x: T, low: T, high: T, above: T) -> T {
        select_unpredictable(high < x, above, select_unpredictable(x < low, low, x))
    }
    match dtype {
        DType::F32 => Some(|b| b.map4(of::<f32>)),
        DType::F64 => Some(|b| b.map4(of::<f64>)),
        _ => None,
    }
}

/// The loop for `func` on operands of `dtype`, and its cost. Only `Select` takes `F16`.
pub(super) fn function(func: Func, dtype: DType) -> (Loop, usize) {
    let found: Option<(Loop, usize)> = match (func, dtype) {
        (Func::Select, _) => Some((
            with_bits!(dtype, T => |b| b.map3(|c: u8, x: T, y: T| if c != 0 { x } else { y })),
            CHEAP,
        )),
        (Func::Not, DType::Bool) => Some((|b| b.map1(|x: u8| x ^ 1), CHEAP)),
        (_, DType::F32) => vectorised_f32(func).map(|run| (run, VECTORISED)).or(for_f32(func)),
        (_, DType::F64) => vectorised_f64(func).map(|run| (run, 3 * VECTORISED)).or(for_f64(func)),
        (_, DType::I8) => for_i8(func),
        (_, DType::U8 | DType::Bool) => for_u8(func),
        (_, DType::I32) => for_i32(func),
        (_, DType::I64) => for_i64(func),
        (_, DType::F16) => None,
    };
    found.unwrap_or_else(|| unreachable!("no program applies {func:?} to {dtype}"))
}
