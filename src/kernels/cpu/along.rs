//! Loops for kernels that work on each lane by itself, in several passes.

use super::reduce::{Lanes, fold_row};
use super::simd::{best, vectorise};
use crate::pool::parallel_chunks;

/// Elements in one piece of parallel work, which is read several times while it is in cache.
const PIECE: usize = 1 << 13;

/// One value for each lane of `x`, which is whole matrices of `lanes`.
#[inline(always)]
pub(super) fn fold<T: Copy>(
    x: &[T],
    lanes: Lanes,
    neutral: T,
    join: impl Fn(T, T) -> T + Copy,
) -> Vec<T> {
    let mut totals = vec![neutral; x.len() / lanes.len];
    let matrices = x.chunks_exact(lanes.len * lanes.inner);
    for (matrix, totals) in matrices.zip(totals.chunks_exact_mut(lanes.inner)) {
        if let [total] = totals {
            *total = fold_row(matrix, neutral, |x| x, join);
            continue;
        }
        for row in matrix.chunks_exact(lanes.inner) {
            totals.iter_mut().zip(row).for_each(|(total, &x)| *total = join(*total, x));
        }
    }
    totals
}

/// `y = f(y, x, total)` at each element, with the total of the element's lane.
#[inline(always)]
pub(super) fn update<T: Copy, S: Copy>(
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
            for (y, &x) in y.iter_mut().zip(x) {
                *y = f(*y, x, total);
            }
            continue;
        }
        for (y, x) in y.chunks_exact_mut(inner).zip(x.chunks_exact(inner)) {
            for ((y, &x), &total) in y.iter_mut().zip(x).zip(totals) {
                *y = f(*y, x, total);
            }
        }
    }
}

/// Calls `body(start, part)` on parts of `y` that are whole matrices, in the best instructions that
/// the processor has.
#[inline(always)]
pub(super) fn by_matrices<T: Send>(
    y: &mut [T],
    lanes: Lanes,
    body: impl Fn(usize, &mut [T]) + Sync,
) {
    let chunk = PIECE.next_multiple_of((lanes.len * lanes.inner).max(1));
    parallel_chunks(y, chunk, |index, part| {
        vectorise(
            best(),
            #[inline(always)]
            || body(index * chunk, part),
        )
    });
}
