//! The error function and the GELU in `f32`, in loops that vectorise.
//!
//! The polynomials are minimax fits of the relative error, which is under 10⁻⁷ for each. So a tail keeps
//! its digits, which it would not with a bound on the absolute error.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::series::decay;
use super::simd::{dispatch, each};

/// `erf(z) / z` in powers of `z²`, for `z` up to 1.
const NEAR: [f32; 7] = [
    FRAC_2_SQRT_PI,
    -0.376_126_26,
    0.112_835_854,
    -0.026_853_81,
    0.005_188_323,
    -0.000_801_014_83,
    7.853_690_5e-5,
];

/// `erfc(z) * exp(z²) / t` in powers of `t = 1 / (1 + 0.4 z)`, for `z` from 0 until `erfc` underflows.
const FAR: [f32; 9] = [
    0.225_640_61,
    0.226_334_66,
    0.202_658_43,
    0.190_394_49,
    0.086_758_256,
    0.077_887_27,
    0.092_743_255,
    -0.144_530_89,
    0.042_113_99,
];

#[inline(always)]
fn polynomial<const N: usize>(coefficients: &[f32; N], x: f32) -> f32 {
    let mut total = coefficients[N - 1];
    each!(i in N - 1, { total = total.mul_add(x, coefficients[N - 2 - i]) });
    total
}

/// `erfc(|z|)`, given `exp(-z²)`.
#[inline(always)]
fn tail(z: f32, bell: f32) -> f32 {
    let t = 1.0 / z.abs().mul_add(0.4, 1.0);
    bell * t * polynomial(&FAR, t)
}

/// Sets each element of `y` to `f(x, other, exp(-rate * x²))`.
#[inline(always)]
fn with_bell([x, other]: [&[f32]; 2], y: &mut [f32], rate: f32, f: impl Fn(f32, f32, f32) -> f32) {
    // Two short loops keep more vectors in flight than one long one.
    const BLOCK: usize = 1024;
    for ((y, x), other) in y.chunks_mut(BLOCK).zip(x.chunks(BLOCK)).zip(other.chunks(BLOCK)) {
        for (y, &x) in y.iter_mut().zip(x) {
            *y = decay(-rate * x * x);
        }
        for ((y, &x), &other) in y.iter_mut().zip(x).zip(other) {
            *y = f(x, other, *y);
        }
    }
}

pub(super) fn erf(x: &[f32], y: &mut [f32]) {
    dispatch!(|_: _S| with_bell(
        [x, x],
        y,
        1.0,
        #[inline(always)]
        |z, _, bell| {
            let (near, far) = (z * polynomial(&NEAR, z * z), (1.0 - tail(z, bell)).copysign(z));
            if z.abs() < 1.0 { near } else { far }
        }
    ));
}

/// The share of the normal distribution below `x`, given `exp(-x² / 2)`.
#[inline(always)]
fn below(x: f32, bell: f32) -> f32 {
    let beyond = 0.5 * tail(x * FRAC_1_SQRT_2, bell);
    if x < 0.0 { beyond } else { 1.0 - beyond }
}

/// The GELU of `x`, or its gradient if there is a `dy`.
pub(crate) fn gelu(x: &[f32], dy: Option<&[f32]>, y: &mut [f32]) {
    const PEAK: f32 = 0.5 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI;
    dispatch!(|_: _S| match dy {
        None => with_bell(
            [x, x],
            y,
            0.5,
            #[inline(always)]
            |x, _, bell| x * below(x, bell)
        ),
        Some(dy) => with_bell(
            [x, dy],
            y,
            0.5,
            #[inline(always)]
            |x, dy, bell| dy * (x * PEAK).mul_add(bell, below(x, bell))
        ),
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::cpu::simd::at_each_level;

    #[test]
    fn they_keep_their_digits_near_zero_and_in_the_tails() {
        let x: Vec<f32> = (-2400..=2400).map(|i| i as f32 / 200.0).chain([1e-20, -3e-7]).collect();
        let (ones, mut y) = (vec![1.0; x.len()], vec![0.0; x.len()]);
        let below = |x: f64| 0.5 * libm::erfc(-x / 2f64.sqrt());
        let density = |x: f64| (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt();
        // Rounding `x²` costs that many units in the last place of its exponential.
        let check = |y: &[f32], exact: &dyn Fn(f64) -> [f64; 2]| {
            for (&x, &y) in x.iter().zip(y) {
                let [wanted, scale] = exact(x.into());
                assert!((f64::from(y) - wanted).abs() <= 5e-7 * scale.abs(), "{y} at {x}");
            }
        };
        at_each_level(|| {
            erf(&x, &mut y);
            check(&y, &|x| [libm::erf(x); 2]);
            gelu(&x, None, &mut y);
            check(&y, &|x| [x * below(x), x * below(x) * (1.0 + x * x / 8.0)]);
            gelu(&x, Some(&ones), &mut y);
            let scale = |x: f64| (below(x) + x.abs() * density(x)) * (1.0 + x * x / 8.0);
            check(&y, &|x| [below(x) + x * density(x), scale(x)]);
            let mut edges = [0.0; 3];
            erf(&[f32::INFINITY, f32::NEG_INFINITY, f32::NAN], &mut edges);
            assert!(edges[..2] == [1.0, -1.0] && edges[2].is_nan());
        });
    }
}
