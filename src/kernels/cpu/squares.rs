//! Roots of sums of squares. The squares are summed in `f64`, where that of no `f32` overflows or vanishes.

use super::reduce::{Fold, Lanes, fold_row, last_run, reduce_f64};
use super::simd::{Real, best, vectorise};
use crate::base::{Element, Result, Tensor, TensorMut, with_float};
use crate::pool::parallel_chunks;
use crate::storage::Scratch;

/// Elements read by one piece of parallel work.
const PIECE: usize = 1 << 16;
/// The fewest neighbouring columns that one piece takes, so that it reads whole cache lines.
const COLUMNS: usize = 256;

/// A term for `checked_sum`. That of an infinity is negative, which tells it from an overflow.
#[inline(always)]
pub(super) fn square<T: Real>(x: T) -> f64 {
    let x = Element::to_f64(x);
    if x.is_infinite() { f64::NEG_INFINITY } else { x * x }
}

/// A sum of squares, or NaN if even `f64` has overflowed. Dividing by infinity would hide that in zeros.
#[inline(always)]
pub(crate) fn checked_sum(sum: f64) -> f64 {
    if sum == f64::INFINITY { f64::NAN } else { sum.abs() }
}

/// Fills `sums` with those of the lanes from `lane` on.
#[inline(always)]
fn of_lanes<T: Real>(x: &[T], lanes: Lanes, mut lane: usize, mut sums: &mut [f64]) {
    let Lanes { len, inner, .. } = lanes;
    if inner == 1 {
        for (sum, row) in sums.iter_mut().zip(x[lane * len..].chunks_exact(len)) {
            *sum = fold_row(row, 0.0, square, |a, b| a + b);
        }
        return;
    }
    while let Some(part) = sums.split_off_mut(..sums.len().min(inner - lane % inner).max(1)) {
        part.fill(0.0);
        for row in x[lane / inner * len * inner..].chunks_exact(inner).take(len) {
            for (sum, &x) in part.iter_mut().zip(&row[lane % inner..]) {
                *sum += square(x);
            }
        }
        lane += part.len();
    }
}

/// The `count` sums of the squares along the `reduced` axes. `x` is not empty.
fn sums<T: Real>(x: &[T], dims: &[usize], reduced: &[bool], count: usize) -> Result<Scratch<f64>> {
    // The last run of reduced axes is summed as the squares are formed.
    let axes = last_run(dims, reduced);
    let lanes = Lanes::along(dims, axes.clone());
    let mut partial = Scratch::new(lanes.outer * lanes.inner)?;
    let chunk = (PIECE / lanes.len).max(lanes.inner.min(COLUMNS));
    parallel_chunks(&mut partial, chunk, |index, part| {
        vectorise(
            best(),
            #[inline(always)]
            || of_lanes(x, lanes, index * chunk, part),
        )
    });
    if partial.len() == count {
        return Ok(partial);
    }
    let (mut left, mut totals) = (dims.to_vec(), Scratch::new(count)?);
    left[axes].fill(1);
    reduce_f64(Fold::Sum, &partial, &left, reduced, &mut totals)?;
    Ok(totals)
}

/// Fills `to` with `√(offset + weight * s)`, where `s` is the sum of the squares of `from` along the
/// `reduced` axes. Both are contiguous and hold one type of float, and `from` is not empty.
pub(crate) fn root_of_squares(
    (from, reduced): (&Tensor, &[bool]),
    to: &mut TensorMut,
    [offset, weight]: [f64; 2],
) -> Result<()> {
    let (dims, count) = (from.shape(), to.shape().count());
    with_float!(from.dtype(), T => {
        let sums = sums(from.slice::<T>(), dims, reduced, count)?;
        parallel_chunks(to.slice_mut::<T>(), PIECE, |index, part| {
            for (y, sum) in part.iter_mut().zip(&sums[index * PIECE..]) {
                *y = T::from_f64((offset + weight * checked_sum(*sum)).sqrt());
            }
        });
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn squares_are_summed_along_any_axes() {
        let dims = [3, 1, 301, 2, 70];
        let x = Vec::from_iter((0..dims.iter().product()).map(|i: usize| (i % 23) as f32 - 9.0));
        for choice in 0..1 << dims.len() {
            let reduced = Vec::from_iter((0..dims.len()).map(|axis| choice >> axis & 1 == 1));
            let kept = (0..dims.len()).filter(|&axis| !reduced[axis]);
            let steps = Vec::from_iter(kept.map(|a| (dims[a], dims[a + 1..].iter().product())));
            let mut wanted = vec![0.0; steps.iter().map(|step| step.0).product()];
            for (i, &x) in x.iter().enumerate() {
                let digit = |at, &(len, step): &(usize, usize)| at * len + i / step % len;
                wanted[steps.iter().fold(0, digit)] += f64::from(x * x);
            }
            assert!(*sums(&x, &dims, &reduced, wanted.len()).unwrap() == wanted, "{reduced:?}");
        }
    }
}
