//! Normalising each lane to a mean of zero and a variance of one.

use parking_lot::Mutex;

use super::along::{PIECE, by_parts};
use super::reduce::{Lanes, fold_row};
use super::simd::Real;
use super::squares::checked_sum;
use super::transpose::transpose;
use crate::base::Result;

/// The most terms along a lane, and the most lanes, that are summed before a total in `f64` takes them.
const TERMS: usize = 1024;
const ROWS: usize = 32;

#[inline(always)]
fn mean<T: Real, S: Real>(row: &[T], term: impl Fn(T) -> S + Copy) -> f64 {
    let mut total = 0.0;
    for part in row.chunks(TERMS) {
        total += fold_row(part, S::neg_zero(), term, |a, b| a + b).to_f64();
    }
    total / row.len() as f64
}

/// The mean and the standard deviation of each row, from sums in `S`.
#[inline(always)]
fn moments_in<T: Real, S: Real>(x: &[T], len: usize, eps: f64) -> Vec<(f64, f64)> {
    let (mut moments, cast) = (vec![(0.0, 0.0); x.len() / len], |x: T| S::from_f64(x.to_f64()));
    for (row, (centre, _)) in x.chunks_exact(len).zip(&mut moments) {
        // Differences lose no digits to a large offset, and leave a constant row exactly its value.
        let origin = if row[0].is_finite() { cast(row[0]) } else { S::zero() };
        *centre = origin.to_f64() + mean(row, |x| cast(x) - origin);
    }
    for (row, (centre, deviation)) in x.chunks_exact(len).zip(&mut moments) {
        let centre = cast(T::from_f64(*centre));
        *deviation = (checked_sum(mean(row, |x| (cast(x) - centre).powi(2))) + eps).sqrt();
    }
    moments
}

/// The same, in `f64` only for the rows whose squares may have overflowed or vanished.
#[inline(always)]
fn moments<T: Real>(x: &[T], len: usize, eps: f64) -> Vec<(f64, f64)> {
    let accurate = (T::min_positive_value() / T::epsilon()).sqrt().to_f64()..f64::INFINITY;
    let mut moments = moments_in::<T, T>(x, len, eps);
    for (row, moments) in x.chunks_exact(len).zip(&mut moments) {
        if !accurate.contains(&moments.1) {
            *moments = moments_in::<T, f64>(row, len, eps)[0];
        }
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
/// their order, whichever thread found each. `together` is as for `by_parts`.
#[inline(always)]
fn by_rows<T: Real, V: Send, const N: usize>(
    inputs: [&[T]; N],
    y: &mut [T],
    (lanes, together): (Lanes, usize),
    body: impl Fn([&[T]; N], &mut [T]) -> V + Sync,
) -> Result<Vec<V>> {
    let found = Mutex::new(Vec::new());
    by_parts(
        inputs,
        y,
        (lanes, together),
        #[inline(always)]
        |start, Lanes { len, inner, .. }, inputs, y| {
            let size = y.len();
            let (mut inputs, mut rows) = (inputs, &mut *y);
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
    )?;
    let mut found = found.into_inner();
    found.sort_unstable_by_key(|(start, _)| *start);
    Ok(found.into_iter().map(|(_, result)| result).collect())
}

/// Normalises `x`, then scales and shifts it. Gives each lane's mean and standard deviation.
pub(crate) fn layer_norm<T: Real>(
    [x, gamma, beta]: [&[T]; 3],
    y: &mut [T],
    lanes: Lanes,
    eps: f64,
) -> Result<impl Iterator<Item = (f64, f64)> + use<T>> {
    let len = lanes.len;
    let parts = by_rows(
        [x],
        y,
        (lanes, 1),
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
    )?;
    Ok(parts.into_iter().flatten())
}

/// Fills `dx`, and gives the gradients of the scale and of the shift, which are zeros if those are `frozen`.
pub(crate) fn layer_norm_backward<T: Real>(
    [x, gamma, dy]: [&[T]; 3],
    dx: &mut [T],
    lanes: Lanes,
    (eps, frozen): (f64, bool),
) -> Result<[Vec<f64>; 2]> {
    let len = lanes.len;
    let parts = by_rows(
        [x, dy],
        dx,
        // Each part has sums of its own, which take enough rows to repay.
        (lanes, (ROWS / lanes.inner.max(1)).min(lanes.outer / 8).max(1)),
        #[inline(always)]
        |[x, dy], dx| {
            let summed = if frozen { 0 } else { len };
            let (mut sums, mut room) = (vec![0.0; 2 * summed], vec![T::zero(); 2 * summed + len]);
            let (recent, terms) = room.split_at_mut(2 * summed);
            let (mut left, mut blocks, mut known) =
                (x.len() / len, x.chunks(PIECE.next_multiple_of(len)), Vec::new().into_iter());
            let rows = dx.chunks_exact_mut(len).zip(x.chunks_exact(len)).zip(dy.chunks_exact(len));
            for ((dx, x), dy) in rows {
                if known.len() == 0 {
                    known = moments(blocks.next().unwrap_or_default(), len, eps).into_iter();
                }
                let (centre, deviation) = known.next().expect("each row is in a block");
                let (centre, factor) = (T::from_f64(centre), T::from_f64(deviation.recip()));
                let z = |x: T| (x - centre) * factor;
                let (scales, shifts) = recent.split_at_mut(summed);
                for ((&x, &dy), (scale, shift)) in
                    x.iter().zip(dy).zip(scales.iter_mut().zip(shifts))
                {
                    (*scale, *shift) = (*scale + z(x) * dy, *shift + dy);
                }
                let parts = dx.iter_mut().zip(&mut *terms);
                for (((&x, &dy), &gamma), (dz, term)) in x.iter().zip(dy).zip(gamma).zip(parts) {
                    (*dz, *term) = (dy * gamma, dy * gamma * z(x));
                }
                let offset = T::from_f64(mean(dx, |x| x));
                let slope = T::from_f64(mean(terms, |x| x));
                for (dx, &x) in dx.iter_mut().zip(x) {
                    *dx = (*dx - offset - z(x) * slope) * factor;
                }
                left -= 1;
                if left.is_multiple_of(ROWS) {
                    for (sum, recent) in sums.iter_mut().zip(&mut *recent) {
                        *sum += std::mem::replace(recent, T::zero()).to_f64();
                    }
                }
            }
            sums
        },
    )?;
    let mut totals = vec![0.0; 2 * len];
    for sums in parts {
        totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
    }
    Ok([totals[..len].to_vec(), totals.split_off(len)])
}
