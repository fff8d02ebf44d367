//! Loops for kernels that work on each lane by itself, in several passes.

use std::array::from_fn;

use bytemuck::Pod;

use super::reduce::{Lanes, fold_row};
use super::simd::{best, copy_row, dispatch, each, prefetch, vectorise};
use super::work::Shared;
use crate::base::{Element, Result};
use crate::pool::{parallel_chunks, try_parallel_for};
use crate::storage::Scratch;

/// Elements in one piece of parallel work, which is read several times while it is in cache.
pub(super) const PIECE: usize = 1 << 13;
/// A matrix of this many elements is cut into strips, so that the threads share it and it stays in cache.
const LARGE: usize = 1 << 17;
/// The fewest columns in a strip.
const STRIP: usize = 64;
/// Strips of more rows would take too much memory for their copies.
const TALLEST: usize = 1 << 14;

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
        // With a length that the compiler knows, the totals stay in registers.
        if let Some(totals) = totals.as_mut_array::<STRIP>() {
            let mut held = *totals;
            for row in matrix.as_chunks::<STRIP>().0 {
                each!(i in STRIP, { held[i] = join(held[i], row[i]) });
            }
            *totals = held;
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
        if let Some(&totals) = totals.as_array::<STRIP>() {
            for (y, &x) in y.as_chunks_mut::<STRIP>().0.iter_mut().zip(x.as_chunks::<STRIP>().0) {
                each!(i in STRIP, { y[i] = f(y[i], x[i], totals[i]) });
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

/// Calls `body(start, part, inputs, y)` on parts of the arrays that are whole lanes, in the best
/// instructions that the processor has. `start` is where a part begins, and `part` gives its matrices.
/// Those are `together` of the arrays' own at least, or else copies of some columns of a large one.
#[inline(always)]
pub(super) fn by_parts<T: Element + Pod, const N: usize>(
    inputs: [&[T]; N],
    y: &mut [T],
    (lanes, together): (Lanes, usize),
    body: impl Fn(usize, Lanes, [&[T]; N], &mut [T]) + Sync,
) -> Result<()> {
    let Lanes { len, inner, .. } = lanes;
    let run = |start: usize, inner: usize, inputs: [&[T]; N], y: &mut [T]| {
        let part = Lanes { outer: y.len() / (len * inner), len, inner };
        vectorise(
            best(),
            #[inline(always)]
            || body(start, part, inputs, y),
        )
    };
    if len * inner < LARGE || inner < 2 * STRIP || len > TALLEST {
        let chunk = PIECE.next_multiple_of((together * len * inner).max(1));
        parallel_chunks(y, chunk, |index, y| {
            let start = index * chunk;
            run(start, inner, inputs.map(|x| &x[start..][..y.len()]), y);
        });
        return Ok(());
    }
    let most = (PIECE / len).max(1).next_multiple_of(STRIP);
    let (strips, y) = (inner.div_ceil(most), &Shared::new(y));
    try_parallel_for(y.len / (len * inner) * strips, |index| {
        let column = index % strips * most;
        let (start, width) = (index / strips * len * inner + column, most.min(inner - column));
        let mut room = Scratch::<T>::new((N + 1) * len * width)?;
        let (results, copies) = room.split_at_mut(len * width);
        for (x, copy) in inputs.iter().zip(copies.chunks_exact_mut(len * width)) {
            let x = &x[start..][..(len - 1) * inner + width];
            // SAFETY: both slices reach to the end of the last row, and the copy is this piece's own.
            unsafe { copy_rows([len, width], (x.as_ptr(), inner), (copy.as_mut_ptr(), width)) };
        }
        run(start, width, from_fn(|i| &copies[i * len * width..][..len * width]), results);
        // SAFETY: these columns of this matrix are inside `y`, and no other piece has them.
        unsafe { copy_rows([len, width], (results.as_ptr(), width), (y.first.add(start), inner)) };
        Ok(())
    })
}

/// Copies rows that are far apart on one side, which the processor does not foresee.
///
/// # Safety
/// Each pointer addresses that many rows, its pitch apart. Nothing else uses those of `to`.
unsafe fn copy_rows<T>([rows, width]: [usize; 2], from: (*const T, usize), to: (*mut T, usize)) {
    const AHEAD: usize = 8;
    let (far, pitch) = if from.1 > to.1 { from } else { (to.0.cast_const(), to.1) };
    let bytes = width * size_of::<T>();
    dispatch!(|simd: _S| for row in 0..rows {
        let next = far.wrapping_add((row + AHEAD) * pitch);
        (0..bytes).step_by(64).for_each(|at| prefetch(next.wrapping_byte_add(at)));
        // SAFETY: the caller's promise.
        unsafe {
            copy_row(simd, from.0.add(row * from.1).cast(), to.0.add(row * to.1).cast(), bytes)
        };
    });
}
