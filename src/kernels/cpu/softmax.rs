//! Softmax and its logarithm along one axis.

use std::mem::MaybeUninit;

use bytemuck::Pod;
use elem_simd_math::ElementwiseMath;
use num_traits::Float;

use super::along::{by_parts, fold, update};
use super::reduce::Lanes;
use super::series::{decay, formula};
use super::simd::{Bundle, dispatch};
use crate::base::{Element, Result};

/// A float with a fast exponential.
pub(crate) trait Exponential: Element + Float + Pod {
    /// Replaces each number, none of which is positive, with its `exp`.
    fn decay(values: &mut [Self]);
}

impl Exponential for f32 {
    fn decay(values: &mut [f32]) {
        formula!(values, |x| decay(x));
    }
}

impl Exponential for f64 {
    fn decay(values: &mut [f64]) {
        let mut results = [MaybeUninit::uninit(); 256];
        for values in values.chunks_mut(results.len()) {
            let results = &mut results[..values.len()];
            ElementwiseMath::exp(values, results).expect("the lengths are equal");
            // SAFETY: that has written them all.
            values.copy_from_slice(unsafe { results.assume_init_ref() });
        }
    }
}

/// The softmax of `scale * x` along `lanes`, or its logarithm. `scale` is positive. Infinite values
/// share all of their lane's weight.
pub(crate) fn softmax<T: Exponential>(
    x: &[T],
    y: &mut [T],
    lanes: Lanes,
    scale: T,
    log: bool,
) -> Result<()> {
    by_parts(
        [x],
        y,
        (lanes, 1),
        #[inline(always)]
        |_, lanes, [x], y| {
            let shift =
                move |x: T, max: T| if x == T::infinity() { T::zero() } else { (x - max) * scale };
            // A NaN may be missed here, but spoils the sum.
            let maxima = fold(x, lanes, T::neg_infinity(), |a, b| if a > b { a } else { b });
            update(y, x, &maxima, lanes, move |_, x, max| shift(x, max));
            T::decay(y);
            let sums = fold(y, lanes, T::neg_zero(), |a, b| a + b);
            if log {
                let both: Vec<_> = maxima.into_iter().zip(sums.into_iter().map(T::ln)).collect();
                update(y, x, &both, lanes, move |_, x, (max, log)| shift(x, max) - log);
            } else {
                let factors = Vec::from_iter(sums.into_iter().map(T::recip));
                update(y, x, &factors, lanes, |y, _, factor| y * factor);
            }
        },
    )
}

/// The gradient of `softmax`, from its result `y` and that result's gradient `dy`.
pub(crate) fn softmax_backward<T: Exponential>(
    y: &[T],
    dy: &[T],
    dx: &mut [T],
    lanes: Lanes,
    scale: T,
    log: bool,
) -> Result<()> {
    by_parts(
        [y, dy],
        dx,
        (lanes, 1),
        #[inline(always)]
        |_, lanes, [y, dy], dx| {
            if log {
                dx.copy_from_slice(y);
                T::decay(dx);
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
    )
}
