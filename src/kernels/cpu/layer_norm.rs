//! Normalising each lane to a mean of zero and a variance of one. The sums along a lane are taken in `f64`.

use parking_lot::Mutex;

use super::along::by_matrices;
use super::reduce::{Lanes, fold_row};
use super::simd::Real;
use super::transpose::transpose;
use crate::base::Element;

#[inline(always)]
fn mean<T: Real>(row: &[T], term: impl Fn(T) -> f64) -> f64 {
    fold_row(row, -0.0, term, |a, b| a + b) / row.len() as f64
}

/// The mean and the standard deviation of each row.
#[inline(always)]
fn moments<T: Real>(x: &[T], len: usize, eps: f64) -> Vec<(f64, f64)> {
    let mut moments = Vec::with_capacity(x.len() / len);
    for row in x.chunks_exact(len) {
        moments.push((mean(row, Element::to_f64), 0.0));
    }
    for (row, (centre, deviation)) in x.chunks_exact(len).zip(&mut moments) {
        let centre = T::from_f64(*centre);
        *deviation = (mean(row, |x| (x - centre).to_f64().powi(2)) + eps).sqrt();
    }
    moments
}

/// Writes the transpose of each matrix of `from`.
fn turn<T: Real>(from: &[T], to: &mut [T], [rows, columns]: [usize; 2]) {
    for (from, to) in from.chunks_exact(rows * columns).zip(to.chunks_exact_mut(rows * columns)) {
        transpose([rows, columns], (from, columns), (to, rows));
    }
}

/// Calls `body` on parts of the inputs and of `y` in which each lane is a row, and gives its results in
/// their order, whichever thread found each.
#[inline(always)]
fn by_rows<T: Real, V: Send, const N: usize>(
    inputs: [&[T]; N],
    y: &mut [T],
    lanes: Lanes,
    body: impl Fn([&[T]; N], &mut [T]) -> V + Sync,
) -> Vec<V> {
    let (Lanes { len, inner, .. }, found) = (lanes, Mutex::new(Vec::new()));
    by_matrices(
        y,
        lanes,
        #[inline(always)]
        |start, y| {
            let size = y.len();
            let (mut inputs, mut rows) = (inputs.map(|x| &x[start..][..size]), &mut *y);
            let mut turned = vec![T::zero(); if inner > 1 { (N + 1) * size } else { 0 }];
            for (index, part) in turned.chunks_exact_mut(size).enumerate() {
                match inputs.get_mut(index) {
                    None => rows = part,
                    Some(x) => {
                        turn(x, part, [len, inner]);
                        *x = part;
                    }
                }
            }
            let result = body(inputs, rows);
            turn(turned.get(N * size..).unwrap_or_default(), y, [inner, len]);
            found.lock().push((start, result));
        },
    );
    let mut found = found.into_inner();
    found.sort_unstable_by_key(|(start, _)| *start);
    found.into_iter().map(|(_, result)| result).collect()
}

/// Normalises `x`, then scales and shifts it. Gives each lane's mean and standard deviation.
pub(crate) fn layer_norm<T: Real>(
    [x, gamma, beta]: [&[T]; 3],
    y: &mut [T],
    lanes: Lanes,
    eps: f64,
) -> impl Iterator<Item = (f64, f64)> + use<T> {
    let len = lanes.len;
    let parts = by_rows(
        [x],
        y,
        lanes,
        #[inline(always)]
        |[x], y| {
            let moments = moments(x, len, eps);
            let rows = y.chunks_exact_mut(len).zip(x.chunks_exact(len));
            for ((y, x), &(mean, deviation)) in rows.zip(&moments) {
                let (mean, factor) = (T::from_f64(mean), T::from_f64(deviation.recip()));
                for (((y, &x), &gamma), &beta) in y.iter_mut().zip(x).zip(gamma).zip(beta) {
                    *y = (x - mean) * factor * gamma + beta;
                }
            }
            moments
        },
    );
    parts.into_iter().flatten()
}

/// Fills `dx`, and gives the gradients of the scale and of the shift.
pub(crate) fn layer_norm_backward<T: Real>(
    [x, gamma, dy]: [&[T]; 3],
    dx: &mut [T],
    lanes: Lanes,
    eps: f64,
) -> [Vec<f64>; 2] {
    let len = lanes.len;
    let parts = by_rows(
        [x, dy],
        dx,
        lanes,
        #[inline(always)]
        |[x, dy], dx| {
            let (mut sums, mut terms) = (vec![0.0; 2 * len], vec![T::zero(); len]);
            let (scales, shifts) = sums.split_at_mut(len);
            let rows = dx.chunks_exact_mut(len).zip(x.chunks_exact(len)).zip(dy.chunks_exact(len));
            for (((dx, x), dy), (centre, deviation)) in rows.zip(moments(x, len, eps)) {
                let (centre, factor) = (T::from_f64(centre), T::from_f64(deviation.recip()));
                let z = |x: T| (x - centre) * factor;
                let sums = scales.iter_mut().zip(&mut *shifts);
                for ((&x, &dy), (scale, shift)) in x.iter().zip(dy).zip(sums) {
                    (*scale, *shift) = (*scale + (z(x) * dy).to_f64(), *shift + dy.to_f64());
                }
                let parts = dx.iter_mut().zip(&mut terms);
                for (((&x, &dy), &gamma), (dz, term)) in x.iter().zip(dy).zip(gamma).zip(parts) {
                    (*dz, *term) = (dy * gamma, dy * gamma * z(x));
                }
                let offset = T::from_f64(mean(dx, Element::to_f64));
                let slope = T::from_f64(mean(&terms, Element::to_f64));
                for (dx, &x) in dx.iter_mut().zip(x) {
                    *dx = (*dx - offset - z(x) * slope) * factor;
                }
            }
            sums
        },
    );
    let mut totals = vec![0.0; 2 * len];
    for sums in parts {
        totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
    }
    [totals[..len].to_vec(), totals.split_off(len)]
}
