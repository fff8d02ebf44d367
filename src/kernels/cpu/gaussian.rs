//! The error function and the GELU in `f32`, in loops that vectorise.
//!
//! The polynomials are minimax fits of the relative error, which is under 10⁻⁷ for each. So a tail keeps
//! its digits, which it would not with a bound on the absolute error.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use pulp::Simd;

use super::series::{decay, formula};
use super::simd::{Bundle, dispatch};

/// `erf(z) / z` in powers of `z²`, for `z` up to 1.
const NEAR: [f64; 7] = [
    std::f64::consts::FRAC_2_SQRT_PI,
    -0.376_126_26,
    0.112_835_854,
    -0.026_853_81,
    0.005_188_323,
    -0.000_801_014_83,
    7.853_690_5e-5,
];

/// `erfc(z) * exp(z²) / t` in powers of `t = 1 / (1 + 0.4 z)`, for `z` from 0 until `erfc` underflows.
const FAR: [f64; 9] = [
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

/// `erfc(scale * |x|)`, given `exp(-(scale * x)²)`.
#[inline(always)]
fn tail<S: Simd>(x: Bundle<S>, scale: f32, bell: Bundle<S>) -> Bundle<S> {
    let t = x.filled(1.0) / x.abs().mul_add(0.4 * scale, 1.0);
    bell * t * t.polynomial(&FAR)
}

pub(super) fn erf(z: &[f32], y: &mut [f32]) {
    formula!(y, |_, z| {
        let far = (z.filled(1.0) - tail(z, 1.0, decay(z * z * -1.0))).signed(z);
        z.abs().if_below(1.0, z * (z * z).polynomial(&NEAR), far)
    });
}

/// The share of the normal distribution below `x`, and `exp(-x² / 2)`.
#[inline(always)]
fn normal<S: Simd>(x: Bundle<S>) -> [Bundle<S>; 2] {
    let bell = decay(x * -0.5 * x);
    let beyond = tail(x, FRAC_1_SQRT_2, bell) * 0.5;
    [x.if_below(0.0, beyond, x.filled(1.0) - beyond), bell]
}

/// The GELU of `x`, or its gradient if there is a `dy`.
pub(crate) fn gelu(x: &[f32], dy: Option<&[f32]>, y: &mut [f32]) {
    const PEAK: f32 = 0.5 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI;
    let Some(dy) = dy else { return formula!(y, |_, x| x * normal(x)[0]) };
    formula!(y, |_, x, dy| {
        let [below, bell] = normal(x);
        dy * (x * PEAK).mul_add(bell, below)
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
