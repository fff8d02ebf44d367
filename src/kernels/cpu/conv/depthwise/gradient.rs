//! The gradients of a depthwise convolution.

use super::{Plane, ROWS, forward, pieces, reads};
use crate::base::Result;
use crate::kernels::cpu::conv::Geometry;
use crate::kernels::cpu::conv::output::Finish;
use crate::kernels::cpu::conv::work::CACHED_BYTES;
use crate::kernels::cpu::simd::{Real, Vector, dispatch, each, lanes};
use crate::kernels::cpu::work::{Shared, even_size, in_parallel};
use crate::storage::Scratch;

/// Runs `reverse` over the output's gradient, spread a stride apart. Many of the products are then of
/// zeros, but they fill whole vectors.
pub(crate) fn input_gradient<T: Real>(
    g: &Geometry,
    reverse: &Geometry,
    flipped: &[T],
    out_grad: &[T],
    in_grad: &mut [T],
) -> Result<()> {
    let in_grad = Shared::new(in_grad);
    let together = even_size(g.groups, CACHED_BYTES / 8 / size_of::<T>() / reverse.input_area());
    let runs = g.groups.div_ceil(together);
    in_parallel(g.batch * runs, pieces(g), |units| {
        let mut spread = Scratch::<T>::new(together * reverse.input_area())?;
        spread.fill(T::zero());
        for unit in units {
            let group = unit % runs * together;
            let (first, groups) = (unit / runs * g.groups + group, together.min(g.groups - group));
            let planes = out_grad[first * g.output_area()..].chunks(g.output_area());
            for (to, from) in spread.chunks_mut(reverse.input_area()).zip(planes) {
                for (to, from) in
                    to.chunks_mut(g.y.stride * reverse.x.input).zip(from.chunks(g.x.output))
                {
                    to.iter_mut().step_by(g.x.stride).zip(from).for_each(|(to, &from)| *to = from);
                }
            }
            // SAFETY: no other unit has these planes.
            let to =
                unsafe { in_grad.part(first * g.input_area()..(first + groups) * g.input_area()) };
            let run = Geometry { batch: 1, groups, ..*reverse };
            forward::<T, 1>(&run, &spread, &flipped[group * g.taps()..], Finish::default(), to)?;
        }
        Ok(())
    })
}

/// `STRIDE` is the horizontal stride.
pub(crate) fn weight_gradient<T: Real, const STRIDE: usize>(
    g: &Geometry,
    input: &[T],
    out_grad: &[T],
    weight_grad: &mut [T],
) -> Result<()> {
    let (reads, weight_grad) = (&reads(g.x, lanes::<T>()), Shared::new(weight_grad));
    in_parallel(g.groups, pieces(g), |channels| {
        // SAFETY: no other piece has these channels.
        let weight_grad =
            unsafe { weight_grad.part(channels.start * g.taps()..channels.end * g.taps()) };
        dispatch!(|simd: S| {
            let (g, lanes, area, zero) =
                (*g, Vector::<S, T>::LANES, g.output_area(), Vector::splat(simd, T::zero()));
            // A vector of sums for each tap.
            let mut totals = vec![zero; g.taps()];
            for (channel, filter) in channels.zip(weight_grad.chunks_exact_mut(g.taps())) {
                totals.fill(zero);
                for index in (0..g.batch).map(|image| image * g.groups + channel) {
                    let plane = Plane::<S, T, STRIDE>::new(simd, &g, input, index);
                    let grads = out_grad[index * area..][..area].as_ptr();
                    for top in (0..g.y.output).step_by(ROWS) {
                        let rows = ROWS.min(g.y.output - top);
                        for (reads, first) in reads.chunks(g.x.kernel).zip((0..).step_by(lanes)) {
                            plane.fetch_ahead(grads, top, first / lanes);
                            let (mut factors, len) = ([zero; ROWS], lanes.min(g.x.output - first));
                            each!(i in ROWS, {
                                if i < rows {
                                    // SAFETY: `len` elements from there are inside a row of the plane.
                                    factors[i] = unsafe { Vector::read_first(simd, grads.add((top + i) * g.x.output + first), len) };
                                }
                            });
                            for (tap, totals) in totals.chunks_mut(g.x.kernel).enumerate() {
                                let top = top * g.y.stride + tap * g.y.dilation;
                                for (&read, total) in reads.iter().zip(totals) {
                                    let mut sum = zero;
                                    each!(i in ROWS, {
                                        if i < rows {
                                            // SAFETY: `reads` was planned for this geometry.
                                            sum = unsafe { plane.read(top + i * g.y.stride, read) }.mul_add(factors[i], sum);
                                        }
                                    });
                                    *total = *total + sum;
                                }
                            }
                        }
                    }
                }
                for (to, total) in filter.iter_mut().zip(&totals) {
                    *to = total.total();
                }
            }
        });
        Ok(())
    })
}
