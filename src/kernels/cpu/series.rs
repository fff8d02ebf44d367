//! Functions of `f32` as Taylor series, in loops that vectorise. Each is within two units in the last place.

use std::f32::consts::LOG2_E;
use std::f64::consts::{FRAC_1_PI, LN_2, PI};

use super::simd::{dispatch, each};

/// `N` terms of the series `1/1!, sign/(1 + step)!, sign²/(1 + 2 step)!, …`.
const fn inverse_factorials<const N: usize>(step: usize, sign: f64) -> [f64; N] {
    let mut terms = [1.0; N];
    each!(i in N - 1, {
        terms[i + 1] = sign * terms[i];
        each!(k in step, { terms[i + 1] /= (2 + i * step + k) as f64 });
    });
    terms
}

/// The logarithm of 2, as a part whose small multiples are exact, and the rest.
const LN_2_PARTS: [f32; 2] = [0.693_359_4, (LN_2 - 0.693_359_375) as f32];

/// Cuts `exp(x)` into `2ⁿ (1 + rest)`. Gives `n`, in the bits of a float's exponent, and the rest.
#[inline(always)]
fn exponential_parts(x: f32) -> (u32, f32) {
    const TERMS: [f64; 7] = inverse_factorials(1, 1.0);
    /// Adding this leaves a whole number in the low bits.
    const SHIFT: f32 = 12_582_912.0;
    let shifted = x.mul_add(LOG2_E, SHIFT);
    let back = SHIFT - shifted;
    let r = back.mul_add(LN_2_PARTS[1], back.mul_add(LN_2_PARTS[0], x));
    let mut rest = TERMS[TERMS.len() - 1] as f32;
    each!(k in TERMS.len() - 2, { rest = rest.mul_add(r, TERMS[TERMS.len() - 2 - k] as f32) });
    (shifted.to_bits() << 23, (r * rest).mul_add(r, r))
}

/// `exp(x) - 1`, for `x` from -20 to 90.
#[inline(always)]
fn bounded_expm1(x: f32) -> f32 {
    let (power, near) = exponential_parts(x);
    // A quarter of the power of two, which cannot overflow.
    let quarter = f32::from_bits(power.wrapping_add(0.25f32.to_bits()));
    if power == 0 { near.copysign(x) } else { quarter.mul_add(near, quarter - 0.25) * 4.0 }
}

/// `exp(x)`, for `x` that is not positive.
#[inline(always)]
pub(super) fn decay(x: f32) -> f32 {
    /// The power of two is this much too large at first, so that subnormal results have one too.
    const LIFT: f32 = (1u128 << 64) as f32;
    /// Here all the bits of that are zero.
    const LEAST: f32 = -191.0 * LN_2 as f32;
    let (power, near) = exponential_parts(if x < LEAST { LEAST } else { x });
    let lifted = f32::from_bits(power.wrapping_add(LIFT.to_bits()));
    lifted.mul_add(near, lifted) * LIFT.recip()
}

/// Sets each element of `y` to `f` of that of `x`.
macro_rules! elementwise {
    ($($name:ident: |$x:ident| $body:expr;)*) => {$(
        pub(super) fn $name(x: &[f32], y: &mut [f32]) {
            dispatch!(|_: _S| {
                let x = &x[..y.len()];
                each!(i in y.len(), {
                    let $x = x[i];
                    y[i] = $body;
                })
            });
        }
    )*};
}

elementwise! {
    expm1: |x| bounded_expm1(x.clamp(-20.0, 89.0));
    tanh: |x| {
        let (power, near) = exponential_parts(2.0 * if x.abs() > 10.0 { 10.0 } else { x.abs() });
        let power = f32::from_bits(power.wrapping_add(1f32.to_bits()));
        let grown = power.mul_add(near, power - 1.0);
        (grown / (grown + 2.0)).copysign(x)
    };
}

/// The sine of `x`, or its cosine.
pub(super) fn sine(x: &[f32], y: &mut [f32], is_cosine: bool) {
    const TERMS: [f64; 7] = inverse_factorials(2, -1.0);
    /// What `PI` lacks.
    const PI_REST: f64 = 1.224_646_799_147_353_2e-16;
    /// Up to here, taking whole turns away in `f64` leaves enough digits.
    const LARGEST: f32 = 1e6;
    let (x, shift) = (&x[..y.len()], if is_cosine { 0.5 } else { 0.0 });
    let out = &mut *y;
    let is_done = dispatch!(|_: _S| {
        let mut is_done = true;
        each!(i in out.len(), {
            let wide = f64::from(x[i]);
            let half_turns = wide.mul_add(FRAC_1_PI, shift).round_ties_even();
            let back = shift - half_turns;
            let angle = back.mul_add(PI_REST, back.mul_add(PI, wide));
            let mut factor = 0f64;
            each!(k in TERMS.len(), { factor = factor.mul_add(angle * angle, TERMS[TERMS.len() - 1 - k]) });
            let is_even = (half_turns * 0.5).floor() == half_turns * 0.5;
            let value = (if is_even { angle } else { -angle } * factor) as f32;
            // A sum loses the sign of zero.
            out[i] = if value == 0.0 { x[i] } else { value };
            is_done &= x[i].abs() <= LARGEST;
        });
        is_done
    });
    if !is_done {
        for (y, x) in y.iter_mut().zip(x).filter(|(_, x)| x.abs() > LARGEST) {
            *y = if is_cosine { x.cos() } else { x.sin() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::cpu::simd::at_each_level;

    #[test]
    fn they_match_the_wider_functions() {
        let spread = (0..1 << 16).map(|i: u32| f32::from_bits(i * 65_537));
        let zeros = (1..2000).map(|k| (f64::from(k * 311) * PI / 2.0) as f32);
        let x: Vec<f32> = spread
            .chain(zeros)
            .chain([-0.0, -1.0, 88.7, 88.8, f32::MAX, f32::INFINITY, -f32::INFINITY])
            .collect();
        let check = |fill: &dyn Fn(&mut [f32]), exact: fn(f64) -> f64| {
            let mut y = vec![0.0; x.len()];
            fill(&mut y);
            for (&x, y) in x.iter().zip(y) {
                let wanted = exact(x.into()) as f32;
                let is_near = y.to_bits().abs_diff(wanted.to_bits()) <= 2;
                assert!(is_near || y.is_nan() && wanted.is_nan(), "{y} for {wanted} at {x}");
            }
        };
        at_each_level(|| {
            check(&|y| expm1(&x, y), f64::exp_m1);
            let fall = |y: &mut [f32]| y.iter_mut().zip(&x).for_each(|(y, x)| *y = decay(-x.abs()));
            check(&fall, |x| (-x.abs()).exp());
            check(&|y| tanh(&x, y), f64::tanh);
            check(&|y| sine(&x, y, false), f64::sin);
            check(&|y| sine(&x, y, true), f64::cos);
        });
    }
}
