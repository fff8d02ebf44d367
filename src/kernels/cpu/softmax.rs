//! Softmax and its logarithm along one axis.

use num_traits::Float;
use rten_simd::SimdUnaryOp;

use super::reduce::{Lanes, fold_row};
use crate::base::Element;
use crate::pool::parallel_chunks;

/// Elements in one piece of parallel work, which is read several times while it is in cache.
const PIECE: usize = 1 << 13;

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

/// One value for each lane of `x`, which is whole matrices of `lanes`.
#[inline(always)]
fn fold<T: Copy>(x: &[T], lanes: Lanes, join: impl Fn(T, T) -> T + Copy) -> Vec<T> {
    let mut totals = Vec::with_capacity(x.len() / lanes.len);
    for matrix in x.chunks_exact(lanes.len * lanes.inner) {
        if lanes.inner == 1 {
            totals.push(fold_row(matrix, |x| x, join));
            continue;
        }
        let ((first, rows), start) = (matrix.split_at(lanes.inner), totals.len());
        totals.extend_from_slice(first);
        for row in rows.chunks_exact(lanes.inner) {
            totals[start..].iter_mut().zip(row).for_each(|(total, &x)| *total = join(*total, x));
        }
    }
    totals
}

/// `y = f(y, x, total)` at each element, with the total of the element's lane.
#[inline(always)]
fn update<T: Copy, S: Copy>(
    y: &mut [T],
    x: &[T],
    totals: &[S],
    lanes: Lanes,
    f: impl Fn(T, T, S) -> T,
) {
    let (inner, size) = (lanes.inner, lanes.len * lanes.inner);
    let matrices = y.chunks_exact_mut(size).zip(x.chunks_exact(size));
    for ((y, x), totals) in matrices.zip(totals.chunks_exact(inner)) {
        if let &[total] = totals {
            y.iter_mut().zip(x).for_each(|(y, &x)| *y = f(*y, x, total));
            continue;
        }
        for (y, x) in y.chunks_exact_mut(inner).zip(x.chunks_exact(inner)) {
            y.iter_mut().zip(x).zip(totals).for_each(|((y, &x), &total)| *y = f(*y, x, total));
        }
    }
}

/// Calls `body(start, part)` on parts of `y` that are whole matrices, in the best instructions that
/// the processor has.
#[inline(always)]
fn share<T: Send>(y: &mut [T], lanes: Lanes, body: impl Fn(usize, &mut [T]) + Sync) {
    let chunk = PIECE.next_multiple_of((lanes.len * lanes.inner).max(1));
    parallel_chunks(y, chunk, |index, part| {
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || body(index * chunk, part),
        )
    });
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
            let maxima = fold(x, lanes, |a, b| if a > b { a } else { b });
            update(y, x, &maxima, lanes, |_, x, max| shift(x, max));
            T::exp_all(y);
            let sums = fold(y, lanes, |a, b| a + b);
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
                let sums = fold(dy, lanes, |a, b| a + b);
                update(dx, dy, &sums, lanes, |weight, dy, sum| (dy - weight * sum) * scale);
            } else {
                // A lane of NaNs that a later call passes over has no gradient.
                let weigh = |y: T, x: T| if x == T::zero() { x } else { y * x };
                dx.iter_mut().zip(y).zip(dy).for_each(|((dx, &y), &dy)| *dx = weigh(y, dy));
                let sums = fold(dx, lanes, |a, b| a + b);
                update(dx, y, &sums, lanes, |term, y, sum| (term - weigh(y, sum)) * scale);
            }
        },
    );
}
