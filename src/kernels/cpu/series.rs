//! Functions of `f32` as Taylor series, in loops that vectorise. Each is within two units in the last place.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};
use std::f64::consts::{FRAC_1_PI, LN_2, PI};

use pulp::Simd;

use super::simd::{Bundle, dispatch, each};

/// `N` terms of the series `1/1!, sign/(1 + step)!, sign²/(1 + 2 step)!, …`.
const fn inverse_factorials<const N: usize>(step: usize, sign: f64) -> [f64; N] {
    let mut terms = [1.0; N];
    each!(i in N - 1, {
        terms[i + 1] = sign * terms[i];
        each!(k in step, { terms[i + 1] /= (2 + i * step + k) as f64 });
    });
    terms
}

/// The polynomial with these coefficients, lowest first. Taking them in pairs halves the chain of steps.
#[inline(always)]
fn polynomial<const N: usize>(terms: &[f64; N], x: f64) -> f64 {
    let pair = |i: usize| if i + 1 < N { x.mul_add(terms[i + 1], terms[i]) } else { terms[i] };
    let mut total = pair((N - 1) / 2 * 2);
    each!(i in (N - 1) / 2, { total = total.mul_add(x * x, pair(((N - 1) / 2 - 1 - i) * 2)) });
    total
}

/// The logarithm of 2, as a part whose small multiples are exact, and the rest.
const LN_2_PARTS: [f32; 2] = [0.693_359_4, (LN_2 - 0.693_359_375) as f32];

/// Adding this to an `f64` leaves a whole number in the low bits.
const WIDE_SHIFT: f64 = (3u64 << 51) as f64;

/// Cuts `exp(x)` into `2ⁿ (1 + rest)`. Gives `2ⁿ` times `power`, which is a power of two, and the rest.
#[inline(always)]
fn exponential_parts<S: Simd>(x: Bundle<S>, power: f32) -> [Bundle<S>; 2] {
    const TERMS: [f64; 7] = inverse_factorials(1, 1.0);
    /// Adding this leaves a whole number in the low bits.
    const SHIFT: f32 = 12_582_912.0;
    let shifted = x.mul_add(LOG2_E, SHIFT);
    let whole = shifted - SHIFT;
    let r = whole.mul_add(-LN_2_PARTS[1], whole.mul_add(-LN_2_PARTS[0], x));
    let rest = r.polynomial(TERMS.last_chunk::<6>().expect("there are more terms"));
    [shifted.doublings_of(power), (r * rest).mul_add(r, r)]
}

/// `exp(x)`, for `x` that is not positive.
#[inline(always)]
pub(super) fn decay<S: Simd>(x: Bundle<S>) -> Bundle<S> {
    /// The power of two is this much too large at first, so that subnormal results have one too.
    const LIFT: f32 = (1u128 << 64) as f32;
    /// Here all the bits of that are zero.
    const LEAST: f32 = -191.0 * LN_2 as f32;
    let [lifted, near] = exponential_parts(x.if_below(LEAST, LEAST, x), LIFT);
    lifted.mul_add(near, lifted) * LIFT.recip()
}

/// Sets each element of `y` to a formula of those of the inputs. It may use what `y` held, by a name of its own.
macro_rules! formula {
    ($y:expr, |$old:pat_param $(, $x:ident)*| $body:expr) => {
        dispatch!(|simd: _S| Bundle::update(
            simd,
            $y,
            [$($x),*],
            #[inline(always)]
            |$old, [$($x),*]| $body
        ))
    };
}

pub(super) use formula;

pub(super) fn expm1(x: &[f32], y: &mut [f32]) {
    formula!(y, |_, x| {
        let bounded = x.filled(89.0).if_below(x, 89.0, x.if_below(-20.0, -20.0, x));
        // A quarter of the power of two cannot overflow.
        let [quarter, near] = exponential_parts(bounded, 0.25);
        let far = quarter.mul_add(near, quarter - 0.25) * 4.0;
        x.abs().if_below(0.34, near.abs().signed(x), far)
    });
}

/// `scale * x` above zero and `scale * alpha * expm1(x)` elsewhere, or its gradient if there is a `dy`.
pub(crate) fn elu(x: &[f32], dy: Option<&[f32]>, [scale, alpha]: [f32; 2], y: &mut [f32]) {
    let Some(dy) = dy else {
        expm1(x, y);
        return formula!(y, |bent, x| x.filled(0.0).if_below(x, x * scale, bent * (scale * alpha)));
    };
    formula!(y, |_, x, dy| dy * x.filled(0.0).if_below(x, scale, decay(x) * (scale * alpha)));
}

pub(super) fn tanh(x: &[f32], y: &mut [f32]) {
    formula!(y, |_, x| {
        let [power, near] =
            exponential_parts(x.filled(10.0).if_below(x.abs(), 10.0, x.abs()) * 2.0, 1.0);
        let grown = power.mul_add(near, power - 1.0);
        (grown / (grown + 2.0)).signed(x)
    });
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
            let half_turns = wide.mul_add(FRAC_1_PI, shift) + WIDE_SHIFT;
            let back = shift - (half_turns - WIDE_SHIFT);
            let angle = back.mul_add(PI_REST, back.mul_add(PI, wide));
            let signed = f64::from_bits(angle.to_bits() ^ half_turns.to_bits() << 63);
            let value = (signed * polynomial(&TERMS, angle * angle)) as f32;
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

/// `x` to the power of `exponent`.
pub(super) fn power(x: &[f32], exponent: &[f32], y: &mut [f32]) {
    /// `log₂(m) / s` in powers of `s²`, where `s = (m - 1) / (m + 1)`.
    const LOGARITHM: [f64; 7] = {
        let mut terms = [0.0; _];
        each!(i in terms.len(), { terms[i] = 2.0 / LN_2 / (2 * i + 1) as f64 });
        terms
    };
    const GROWTH: [f64; 9] = inverse_factorials(1, 1.0);
    let is_plain = |x: f32, exponent: f32| {
        ((x.abs() >= f32::MIN_POSITIVE) | (x == 0.0)) & x.is_finite() & exponent.is_finite()
    };
    let cells = y.iter_mut().zip(x).zip(exponent);
    let is_done = dispatch!(|_: _S| {
        let mut is_done = true;
        for ((y, &x), &exponent) in cells {
            // The size of `x` is `2ⁿ m`, with `m` between the roots of a half and of two.
            let size = x.abs().to_bits();
            let n = size.wrapping_sub(FRAC_1_SQRT_2.to_bits()).cast_signed() >> 23;
            let m = f64::from(f32::from_bits(size.wrapping_sub(n.cast_unsigned() << 23)));
            let s = (m - 1.0) / (m + 1.0);
            let n = if x == 0.0 { f64::MIN } else { n.into() };
            let logarithm = s.mul_add(polynomial(&LOGARITHM, s * s), n);
            let doublings = (f64::from(exponent) * logarithm).clamp(-200.0, 200.0);
            let shifted = doublings + WIDE_SHIFT;
            let r = (doublings - (shifted - WIDE_SHIFT)) * LN_2;
            let near = r.mul_add(polynomial(&GROWTH, r), 1.0);
            let size = f64::from_bits(near.to_bits().wrapping_add(shifted.to_bits() << 52)) as f32;
            let [is_whole, is_even] = [exponent, 0.5 * exponent].map(|part| part.trunc() == part);
            let signed = if is_whole & !is_even { size.copysign(x) } else { size };
            *y = if (x < 0.0) & !is_whole { f32::NAN } else { signed };
            is_done &= is_plain(x, exponent);
        }
        is_done
    });
    if !is_done {
        for ((y, &x), &exponent) in y.iter_mut().zip(x).zip(exponent) {
            if !is_plain(x, exponent) {
                *y = x.powf(exponent);
            }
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
            let fall = |x: &[f32], y: &mut [f32]| formula!(y, |_, x| decay(x.abs() * -1.0));
            check(&|y| fall(&x, y), |x| (-x.abs()).exp());
            check(&|y| tanh(&x, y), f64::tanh);
            check(&|y| sine(&x, y, false), f64::sin);
            check(&|y| sine(&x, y, true), f64::cos);
        });
    }

    #[test]
    fn powers_match_the_wider_function_and_are_exact_where_they_can_be() {
        let spread =
            (0..1 << 12).map(|i: u32| f32::from_bits(i * 1_048_583)).filter(|x| !x.is_nan());
        let near_one = (-50..50).map(|i| 1.0 + i as f32 * 1e-4);
        let whole = (-30..=30).map(|i| i as f32);
        let x = Vec::from_iter(spread.chain(near_one).chain(whole).chain([
            -0.0,
            f32::INFINITY,
            f32::NAN,
        ]));
        let mut y = vec![0.0; x.len()];
        for exponent in
            [0.0, 0.5, 1.0, 2.0, 3.0, -1.0, 1.5, -7.3, 200.0, 1e4, 1e38, f32::INFINITY, f32::NAN]
        {
            at_each_level(|| {
                power(&x, &vec![exponent; x.len()], &mut y);
                for (&x, &y) in x.iter().zip(&y) {
                    let exact = f64::from(x).powf(exponent.into());
                    let allowed = u32::from(f64::from(exact as f32) != exact);
                    let is_near = y.to_bits().abs_diff((exact as f32).to_bits()) <= allowed;
                    assert!(is_near || y.is_nan() && exact.is_nan(), "{y} for {x}^{exponent}");
                }
            });
        }
    }
}
