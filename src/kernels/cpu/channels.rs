//! Sums and maps over the channels of an array: the middle dimension of its `Lanes`.
//!
//! Each takes some arrays of those lanes, and some lists with a number for each channel. Vectors run
//! along a channel's neighbouring elements, or across the channels if those are few.

use std::array::from_fn;
use std::iter::repeat_n;

use super::reduce::{Lanes, fold_row};
use super::simd::{Real, best, vectorise};
use super::work::share;
use crate::pool::parallel_chunks;

/// Elements in one piece of parallel work.
const PIECE: usize = 1 << 15;
/// The most terms that are summed before a total in `f64` takes them, and the most columns in a strip.
const RUN: usize = 1024;

/// Whether vectors run across the channels. That takes a number for each element of a matrix, which
/// many matrices repay even if their runs are a few vectors long.
fn goes_across(lanes: Lanes) -> bool {
    lanes.inner < (2 * lanes.outer).clamp(32, 256)
}

/// Calls `f` on each element of `to` and those of `data` from `start` on, with the same `numbers`.
#[inline(always)]
fn along<T: Copy, S: Copy, U, const N: usize, const K: usize>(
    to: &mut [U],
    (data, start): ([&[T]; N], usize),
    numbers: [S; K],
    f: impl Fn(&mut U, [T; N], [S; K]),
) {
    let data: [_; N] = from_fn(|j| &data[j][start..][..to.len()]);
    for (i, to) in to.iter_mut().enumerate() {
        f(to, from_fn(|j| data[j][i]), numbers);
    }
}

/// The same, where each element has its own numbers, from `column` on.
#[inline(always)]
fn across<T: Copy, S: Copy, U, const N: usize, const K: usize>(
    to: &mut [U],
    (data, start): ([&[T]; N], usize),
    (numbers, column): (&[Vec<S>; K], usize),
    f: impl Fn(&mut U, [T; N], [S; K]),
) {
    let data: [_; N] = from_fn(|j| &data[j][start..][..to.len()]);
    let numbers: [_; K] = from_fn(|j| &numbers[j][column..][..to.len()]);
    for (i, to) in to.iter_mut().enumerate() {
        f(to, from_fn(|j| data[j][i]), from_fn(|j| numbers[j][i]));
    }
}

/// The numbers for each element of one matrix.
fn by_element<S: Copy, const K: usize>(numbers: [&[S]; K], inner: usize) -> [Vec<S>; K] {
    numbers.map(|list| match inner {
        1 => list.to_vec(),
        _ => list.iter().flat_map(|&number| repeat_n(number, inner)).collect(),
    })
}

/// For each channel, the sum of `term` of its elements and its numbers.
pub(crate) fn sum_channels<T: Real, S: Real, const N: usize, const K: usize>(
    lanes @ Lanes { outer, len, inner }: Lanes,
    data: [&[T]; N],
    numbers: [&[S]; K],
    term: impl Fn([T; N], [S; K]) -> S + Sync,
) -> Vec<f64> {
    let (mut sums, width) = (vec![0.0; len], len * inner);
    if outer * width == 0 {
        return sums;
    }
    if !goes_across(lanes) {
        let together = PIECE.div_ceil(outer * inner);
        parallel_chunks(&mut sums, together, |index, sums| {
            vectorise(
                best(),
                #[inline(always)]
                || {
                    let mut terms = [S::zero(); RUN];
                    for matrix in 0..outer {
                        for (sum, channel) in sums.iter_mut().zip(index * together..) {
                            for done in (0..inner).step_by(RUN) {
                                let terms = &mut terms[..RUN.min(inner - done)];
                                let from = (data, matrix * width + channel * inner + done);
                                along(terms, from, from_fn(|j| numbers[j][channel]), |to, x, s| {
                                    *to = term(x, s)
                                });
                                *sum += fold_row(terms, S::zero(), |x| x, |a, b| a + b).to_f64();
                            }
                        }
                    }
                },
            )
        });
        return sums;
    }
    // The matrices are summed in parts, whose number must not depend on the threads.
    let parts = (outer / 16).min(outer * width / PIECE).clamp(1, 16);
    let (numbers, mut columns) = (by_element(numbers, inner), vec![0.0; parts * width]);
    let rows = columns.chunks_exact_mut(width).enumerate();
    let mut strips = Vec::from_iter(rows.flat_map(|(part, row)| {
        row.chunks_mut(RUN).zip((0..).step_by(RUN)).map(move |strip| (part, strip))
    }));
    parallel_chunks(&mut strips, PIECE.div_ceil(outer / parts * width.min(RUN)), |_, strips| {
        vectorise(
            best(),
            #[inline(always)]
            || {
                for (part, (sums, column)) in strips {
                    for matrix in share(outer, parts, *part) {
                        let from = (data, matrix * width + *column);
                        across(sums, from, (&numbers, *column), |sum: &mut f64, x, s| {
                            *sum += term(x, s).to_f64()
                        });
                    }
                }
            },
        )
    });
    for row in columns.chunks_exact(width) {
        for (sum, run) in sums.iter_mut().zip(row.chunks_exact(inner)) {
            *sum += run.iter().sum::<f64>();
        }
    }
    sums
}

/// Calls `f` on each element of `to`, with those of `data` there and its channel's numbers.
pub(crate) fn map_channels<T: Real, const N: usize, const K: usize>(
    lanes @ Lanes { len, inner, .. }: Lanes,
    to: &mut [T],
    data: [&[T]; N],
    numbers: [&[T]; K],
    f: impl Fn(&mut T, [T; N], [T; K]) + Sync + Copy,
) {
    let spread = goes_across(lanes).then(|| by_element(numbers, inner));
    let spread = spread.as_ref();
    let run = if spread.is_some() { len * inner } else { inner };
    parallel_chunks(to, PIECE, |index, mut part| {
        vectorise(
            best(),
            #[inline(always)]
            move || {
                let mut start = index * PIECE;
                let (mut column, mut channel) = (start % run, start / run % len);
                while let Some(to) = part.split_off_mut(..part.len().min(run - column).max(1)) {
                    match spread {
                        Some(spread) => across(to, (data, start), (spread, column), f),
                        None => along(to, (data, start), from_fn(|j| numbers[j][channel]), f),
                    }
                    (start, column) = (start + to.len(), 0);
                    channel = if channel + 1 == len { 0 } else { channel + 1 };
                }
            },
        )
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::cpu::simd::at_each_level;

    #[test]
    fn runs_of_any_length_match_a_plain_loop() {
        let shapes = [
            [0, 3, 2],
            [2, 0, 5],
            [3, 2, 0],
            [1, 1, 1],
            [70, 1500, 1],
            [50, 90, 31],
            [5, 300, 32],
            [3, 7, 2500],
        ];
        for [outer, len, inner] in shapes {
            let (lanes, channel) = (Lanes { outer, len, inner }, |i: usize| i / inner % len);
            let x = Vec::from_iter((0..outer * len * inner).map(|i| (i % 13) as f32));
            let weights = Vec::from_iter((0..len).map(|c| (c % 7) as f32 - 2.0));
            let terms = Vec::from_iter(x.iter().enumerate().map(|(i, x)| x * weights[channel(i)]));
            let mut sums = vec![0.0; len];
            terms.iter().enumerate().for_each(|(i, &term)| sums[channel(i)] += f64::from(term));
            at_each_level(|| {
                assert!(
                    sum_channels(lanes, [&x], [&weights], |[x], [w]| x * w) == sums,
                    "{lanes:?}"
                );
                let mut y = x.clone();
                map_channels(lanes, &mut y, [&x], [&weights], |y, [x], [w]| *y += x * (w - 1.0));
                assert!(y == terms, "{lanes:?}");
            });
        }
    }
}
