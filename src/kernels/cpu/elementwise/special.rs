//! Scalar functions that neither the standard library nor libm has.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

/// Winitzki's approximation, refined by Halley's method.
pub(super) fn erfinv(x: f64) -> f64 {
    const A: f64 = 0.147;
    let size = x.abs();
    if size >= 1.0 {
        return if size == 1.0 { x * f64::INFINITY } else { f64::NAN };
    }
    let log = (-size * size).ln_1p();
    let half = 2.0 / (PI * A) + log / 2.0;
    let mut y = ((half * half - log / A).sqrt() - half).max(0.0).sqrt();
    for _ in 0..3 {
        // Near one, only the complement keeps its precision.
        let excess = if size < 0.5 { libm::erf(y) - size } else { (1.0 - size) - libm::erfc(y) };
        y -= excess / (FRAC_2_SQRT_PI * (-y * y).exp() + y * excess);
    }
    y.copysign(x)
}

/// Reflection to a positive argument, recurrence to a large one, and the asymptotic series there.
pub(super) fn digamma(mut x: f64) -> f64 {
    if x <= 0.0 {
        let fraction = x - x.round();
        return if fraction == 0.0 {
            f64::NAN
        } else {
            digamma(1.0 - x) - PI / (PI * fraction).tan()
        };
    }
    let mut sum = 0.0;
    while x < 12.0 {
        sum -= 1.0 / x;
        x += 1.0;
    }
    let terms = [691.0 / 32760.0, 1.0 / 132.0, 1.0 / 240.0, 1.0 / 252.0, 1.0 / 120.0, 1.0 / 12.0];
    sum + x.ln() - 0.5 / x - terms.iter().fold(0.0, |rest, term| (term - rest) / (x * x))
}

/// Hurwitz's function, by the same three steps as `digamma`.
pub(super) fn zeta(mut x: f64, s: f64) -> f64 {
    if !(2.0..100.0).contains(&s) || s.fract() != 0.0 {
        return f64::NAN;
    }
    if x <= 0.0 {
        let fraction = x - x.floor();
        if fraction == 0.0 || fraction == 1.0 {
            return if fraction == 0.0 { f64::NAN } else { x.powf(-s) };
        }
        let negative_terms = zeta(1.0 - fraction, s) - zeta(1.0 - x, s);
        return zeta(fraction, s) + (-1f64).powf(s) * negative_terms;
    }
    let mut sum = 0.0;
    while x < 16.0 + 2.0 * s {
        sum += x.powf(-s);
        x += 1.0;
    }
    // Euler and Maclaurin's corrections divide by these: (2k)! over Bernoulli's number 2k.
    let divisors = [12.0, -720.0, 30240.0, -1209600.0, 47900160.0, -1307674368000.0 / 691.0];
    let (mut tail, mut factor, mut next) = (0.5, s / x, s + 1.0);
    for divisor in divisors {
        tail += factor / divisor;
        (factor, next) = (factor * next * (next + 1.0) / (x * x), next + 2.0);
    }
    sum + x.powf(1.0 - s) / (s - 1.0) + tail * x.powf(-s)
}

/// Narrows so that rounding the result to `f16` gives what rounding `x` would.
pub(super) fn round_to_odd(x: f64) -> f32 {
    let nearest = x as f32;
    if f64::from(nearest) == x || nearest.to_bits() & 1 == 1 || !nearest.is_finite() {
        return nearest;
    }
    if f64::from(nearest) < x { nearest.next_up() } else { nearest.next_down() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn erfinv_inverts_erf_over_its_whole_range() {
        for y in [1e-300, 1e-9, 1e-3, 0.3, 0.6, 1.0, 2.0] {
            assert!((erfinv(libm::erf(-y)) / y + 1.0).abs() < 1e-14, "{y}");
        }
        assert!((libm::erfc(erfinv(1.0 - f64::EPSILON)) / f64::EPSILON - 1.0).abs() < 1e-13);
        assert_eq!((erfinv(0.0), erfinv(-1.0)), (0.0, f64::NEG_INFINITY));
        assert!(erfinv(1.5).is_nan() && erfinv(f64::NAN).is_nan());
    }

    #[test]
    fn zeta_takes_its_known_values() {
        let apery = 1.202_056_903_159_594_2;
        for (x, s, y) in [
            (1.0, 2.0, PI * PI / 6.0),
            (0.5, 3.0, 7.0 * apery),
            (-0.5, 2.0, PI * PI / 2.0 + 4.0),
            (-1.5, 3.0, 7.0 * apery - 8.0 - 8.0 / 27.0),
        ] {
            assert!((zeta(x, s) - y).abs() < 1e-14, "{x} {s}");
        }
        assert!(zeta(-2.0, 2.0).is_nan() && zeta(f64::INFINITY, 2.0) == 0.0);
    }

    #[test]
    fn digamma_takes_its_known_values() {
        let (euler, two_logs) = (std::f64::consts::EULER_GAMMA, 4f64.ln());
        for (x, y) in [(1.0, -euler), (0.5, -euler - two_logs), (-0.5, 2.0 - euler - two_logs)] {
            assert!((digamma(x) - y).abs() < 1e-14, "{x}");
        }
        assert!(digamma(-2.0).is_nan() && digamma(f64::NEG_INFINITY).is_nan());
    }
}
