//! Softmax and its logarithm along one axis.

use num_traits::Float;
use rten_simd::SimdUnaryOp;

use super::along::{fold, share, update};
use super::reduce::Lanes;
use crate::base::Element;

/// A float with a fast exponential.
pub(crate) trait Exponential: Element + Float {
    fn exp_all(values: &mut [Self]);
}

impl Exponential for f32 {
    fn exp_all(values: &mut [f32]) {
        rten_vecmath::Exp {}.map_mut(values);
    }
}

impl Exponential for f64 {
    fn exp_all(values: &mut [f64]) {
        values.iter_mut().for_each(|x| *x = x.exp());
    }
}

/// The softmax of `scale * x` along `lanes`, or its logarithm. `scale` is positive. Infinite values
/// share all of their lane's weight.
pub(crate) fn softmax<T: Exponential>(x: &[T], y: &mut [T], lanes: Lanes, scale: T, log: bool) {
    share(
        y,
        lanes,
        #[inline(always)]
        |start, y| {
            let x = &x[start..][..y.len()];
            let shift =
                |x: T, max: T| if x == T::infinity() { T::zero() } else { (x - max) * scale };
            // A NaN may be missed here, but spoils the sum.
            let maxima = fold(x, lanes, |x| x, |a, b| if a > b { a } else { b });
            update(y, x, &maxima, lanes, |_, x, max| shift(x, max));
            T::exp_all(y);
            let sums = fold(y, lanes, |x| x, |a, b| a + b);
            if log {
                let both: Vec<_> = maxima.into_iter().zip(sums.into_iter().map(T::ln)).collect();
                update(y, x, &both, lanes, |_, x, (max, log)| shift(x, max) - log);
            } else {
                update(y, x, &sums, lanes, |y, _, sum| y / sum);
            }
        },
    );
}

/// The gradient of `softmax`, from its result `y` and that result's gradient `dy`.
pub(crate) fn softmax_backward<T: Exponential>(
    y: &[T],
    dy: &[T],
    dx: &mut [T],
    lanes: Lanes,
    scale: T,
    log: bool,
) {
    share(
        dx,
        lanes,
        #[inline(always)]
        |start, dx| {
            let (y, dy) = (&y[start..][..dx.len()], &dy[start..][..dx.len()]);
            if log {
                dx.copy_from_slice(y);
                T::exp_all(dx);
                let sums = fold(dy, lanes, |x| x, |a, b| a + b);
                update(dx, dy, &sums, lanes, |weight, dy, sum| (dy - weight * sum) * scale);
            } else {
                // A lane of NaNs that a later call passes over has no gradient.
                let weigh = |y: T, x: T| if x == T::zero() { x } else { y * x };
                dx.iter_mut().zip(y).zip(dy).for_each(|((dx, &y), &dy)| *dx = weigh(y, dy));
                let sums = fold(dx, lanes, |x| x, |a, b| a + b);
                update(dx, y, &sums, lanes, |term, y, sum| (term - weigh(y, sum)) * scale);
            }
        },
    );
}
