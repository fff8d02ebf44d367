//! Sums and maps over the channels of an array: the middle dimension of its `Lanes`.

use std::ops::Range;

use super::reduce::Lanes;
use super::simd::Real;
use crate::pool::parallel_chunks;

/// Elements in one piece of parallel work.
const PIECE: usize = 1 << 15;

/// For each channel, the sum of `term(channel, a, b)` over its elements of `a` and `b`.
pub(crate) fn sum_channels<T: Real, S: Real>(
    lanes: Lanes,
    [a, b]: [&[T]; 2],
    term: impl Fn(usize, T, T) -> S + Sync,
) -> Vec<f64> {
    /// The terms that are added in `S` before they join a total.
    const RUN: usize = 1024;
    let Lanes { outer, len, inner } = lanes;
    let mut sums = vec![0.0; len];
    let together = PIECE.div_ceil((outer * inner).max(1)).max(16 / inner.max(1));
    parallel_chunks(&mut sums, together, |index, sums| {
        for matrix in 0..outer {
            for (sum, channel) in sums.iter_mut().zip(index * together..) {
                let run = (matrix * len + channel) * inner..(matrix * len + channel + 1) * inner;
                for (a, b) in a[run.clone()].chunks(RUN).zip(b[run].chunks(RUN)) {
                    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
                    let mut parts = [S::zero(); 8];
                    for (a, b) in a.iter().zip(b) {
                        for lane in 0..8 {
                            parts[lane] += term(channel, a[lane], b[lane]);
                        }
                    }
                    let rest = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(channel, a, b));
                    let parts = &parts[..if a.is_empty() { 0 } else { 8 }];
                    *sum +=
                        rest.chain(parts.iter().copied()).map(|part| part.to_f64()).sum::<f64>();
                }
            }
        }
    });
    sums
}

/// Calls `body(channel, range, &mut to[range])` for each run of `to` that lies in one channel.
pub(crate) fn map_channels<T: Real>(
    lanes: Lanes,
    to: &mut [T],
    body: impl Fn(usize, Range<usize>, &mut [T]) + Sync,
) {
    let inner = lanes.inner.max(1);
    let runs = PIECE.div_ceil(inner);
    parallel_chunks(to, runs * inner, |index, part| {
        let channels = (0..lanes.len).cycle().skip(index * runs % lanes.len);
        for ((to, channel), run) in part.chunks_exact_mut(inner).zip(channels).zip(index * runs..) {
            body(channel, run * inner..(run + 1) * inner, to);
        }
    });
}

/// The indices of one lane's elements.
pub(crate) type Lane = std::iter::StepBy<Range<usize>>;

/// Calls `body(start, lane, part)` for each lane of `to`. `lane` counts from the beginning of `part`,
/// which is element `start` of `to`.
pub(crate) fn map_lanes<T: Real>(
    lanes: Lanes,
    to: &mut [T],
    body: impl Fn(usize, Lane, &mut [T]) + Sync,
) {
    let matrix = (lanes.len * lanes.inner).max(1);
    let chunk = PIECE.next_multiple_of(matrix);
    parallel_chunks(to, chunk, |index, piece| {
        for (i, part) in piece.chunks_exact_mut(matrix).enumerate() {
            for first in 0..lanes.inner {
                body(index * chunk + i * matrix, (first..matrix).step_by(lanes.inner), part);
            }
        }
    });
}
