//! The outputs of a depthwise convolution.

use pulp::Simd;

use super::{Plane, ROWS, Read, pieces, reads};
use crate::base::Result;
use crate::kernels::cpu::conv::Geometry;
use crate::kernels::cpu::conv::output::Finish;
use crate::kernels::cpu::simd::{Real, Vector, dispatch, each, lanes};
use crate::kernels::cpu::work::{Shared, in_parallel};

/// `STRIDE` is the horizontal stride.
pub(crate) fn forward<T: Real, const STRIDE: usize>(
    g: &Geometry,
    input: &[T],
    weights: &[T],
    finish: Finish<T>,
    output: &mut [T],
) -> Result<()> {
    let (reads, area, output) = (&reads(g.x, lanes::<T>()), g.output_area(), Shared::new(output));
    in_parallel(g.batch * g.groups, pieces(g), |planes| {
        // SAFETY: no other piece has these planes.
        let output = unsafe { output.part(planes.start * area..planes.end * area) };
        dispatch!(|simd: S| {
            let (g, lanes, vectors) = (*g, Vector::<S, T>::LANES, reads.len() / g.x.kernel);
            let channels = (0..g.groups).cycle().skip(planes.start % g.groups);
            for ((index, channel), output) in
                planes.zip(channels).zip(output.chunks_exact_mut(area))
            {
                let plane = Plane::<S, T, STRIDE>::new(simd, &g, input, index);
                let filter = &weights[channel * g.taps()..][..g.taps()];
                let [factor, offset] =
                    finish.affine.map_or([T::one(), T::zero()], |table| table[channel]);
                let (factor, offset) = (Vector::splat(simd, factor), Vector::splat(simd, offset));
                let addend = finish.addend.map(|addend| addend[index * area..][..area].as_ptr());
                for top in (0..g.y.output.div_ceil(ROWS)).map(|block| block * ROWS) {
                    // From the right, so that lanes beyond the end of a row land on outputs yet to come.
                    for vector in (0..vectors).rev() {
                        let reads = &reads[vector * g.x.kernel..][..g.x.kernel];
                        plane.fetch_ahead(output.as_ptr(), top, vectors - 1 - vector);
                        // SAFETY: `reads` was planned for this geometry.
                        let mut sums = unsafe { plane.sums(top, reads, filter) };
                        each!(i in ROWS, { sums[i] = sums[i].mul_add(factor, offset) });
                        let start =
                            |row: usize| area.min((top + row) * g.x.output + vector * lanes);
                        if let Some(addend) = addend {
                            each!(i in ROWS, {
                                // SAFETY: the lanes that are read lie inside the plane.
                                sums[i] = sums[i] + unsafe { Vector::read_first(simd, addend.add(start(i)), lanes.min(area - start(i))) };
                            });
                        }
                        if let Some([least, greatest]) = finish.bounds {
                            let bounds =
                                [Vector::splat(simd, least), Vector::splat(simd, greatest)];
                            each!(i in ROWS, { sums[i] = sums[i].clamp(bounds) });
                        }
                        each!(i in ROWS, {
                            // SAFETY: the lanes that are written lie inside the plane.
                            unsafe { sums[i].write_first(output.as_mut_ptr().add(start(i)), lanes.min(area - start(i))) };
                        });
                    }
                }
            }
        });
        Ok(())
    })
}

impl<S: Simd, T: Real, const STRIDE: usize> Plane<'_, S, T, STRIDE> {
    /// One vector of each row of outputs from `top`.
    ///
    /// # Safety
    /// As for `read`.
    #[inline(always)]
    unsafe fn sums(&self, top: usize, reads: &[Read], filter: &[T]) -> [Vector<S, T>; ROWS] {
        let (simd, y) = (self.simd, self.y);
        let (mut sums, top) = ([Vector::splat(simd, T::zero()); ROWS], top * y.stride);
        if (y.kernel, y.stride, y.dilation) == (3, STRIDE, 1) {
            // The commonest window. Its rows overlap the next output's, and are read once for both.
            for (column, &read) in reads.iter().enumerate() {
                let mut weights = [sums[0]; 3];
                each!(tap in 3, { weights[tap] = Vector::splat(simd, filter[tap * reads.len() + column]) });
                // SAFETY: the caller's promise.
                unsafe {
                    let mut rows = [self.read(top, read), weights[0], weights[0]];
                    if STRIDE == 1 {
                        rows[1] = self.read(top + 1, read);
                    }
                    each!(i in ROWS, {
                        if STRIDE == 2 {
                            rows[1] = self.read(top + 2 * i + 1, read);
                        }
                        rows[2] = self.read(top + STRIDE * i + 2, read);
                        each!(tap in 3, { sums[i] = rows[tap].mul_add(weights[tap], sums[i]) });
                        rows = [rows[STRIDE], rows[2], rows[2]];
                    });
                }
            }
            return sums;
        }
        for (tap, weights) in filter.chunks_exact(reads.len()).enumerate() {
            for (&read, &weight) in reads.iter().zip(weights) {
                let (weight, top) = (Vector::splat(simd, weight), top + tap * y.dilation);
                // SAFETY: the caller's promise.
                each!(i in ROWS, { sums[i] = unsafe { self.read(top + i * y.stride, read) }.mul_add(weight, sums[i]) });
            }
        }
        sums
    }
}
