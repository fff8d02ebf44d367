//! Softmax and its logarithm along one axis.

use num_traits::Float;

use super::along::{by_matrices, fold, update};
use super::reduce::Lanes;
use super::simd::each;
use crate::base::Element;

/// A float with a fast exponential.
pub(crate) trait Exponential: Element + Float {
    /// `exp` of a number that is not positive.
    fn decay(self) -> Self;
}

impl Exponential for f32 {
    #[inline(always)]
    fn decay(self) -> f32 {
        super::series::decay(self)
    }
}

impl Exponential for f64 {
    fn decay(self) -> f64 {
        self.exp()
    }
}

/// The softmax of `scale * x` along `lanes`, or its logarithm. `scale` is positive. Infinite values
/// share all of their lane's weight.
pub(crate) fn softmax<T: Exponential>(x: &[T], y: &mut [T], lanes: Lanes, scale: T, log: bool) {
    by_matrices(
        y,
        lanes,
        #[inline(always)]
        |start, y| {
            let x = &x[start..][..y.len()];
            let shift =
                |x: T, max: T| if x == T::infinity() { T::zero() } else { (x - max) * scale };
            // A NaN may be missed here, but spoils the sum.
            let maxima = fold(x, lanes, T::neg_infinity(), |a, b| if a > b { a } else { b });
            if maxima.contains(&T::infinity()) {
                update(y, x, &maxima, lanes, |_, x, max| shift(x, max).decay());
            } else {
                update(
                    y,
                    x,
                    &maxima,
                    lanes,
                    #[inline(always)]
                    |_, x, max| ((x - max) * scale).decay(),
                );
            }
            let sums = fold(y, lanes, T::neg_zero(), |a, b| a + b);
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
    by_matrices(
        dx,
        lanes,
        #[inline(always)]
        |start, dx| {
            let (y, dy) = (&y[start..][..dx.len()], &dy[start..][..dx.len()]);
            if log {
                each!(i in dx.len(), { dx[i] = y[i].decay() });
                let sums = fold(dy, lanes, T::neg_zero(), |a, b| a + b);
                update(dx, dy, &sums, lanes, |weight, dy, sum| (dy - weight * sum) * scale);
            } else {
                // A lane of NaNs that a later call passes over has no gradient.
                let weigh = |y: T, x: T| if x == T::zero() { x } else { y * x };
                dx.iter_mut().zip(y).zip(dy).for_each(|((dx, &y), &dy)| *dx = weigh(y, dy));
                let sums = fold(dx, lanes, T::neg_zero(), |a, b| a + b);
                update(dx, y, &sums, lanes, |term, y, sum| (term - weigh(y, sum)) * scale);
            }
        },
    );
}
