//! Pooling over the planes of an image. Vectors run across planes, so any window is one plain loop.

use std::ops::Range;

use pulp::Simd;

use super::reduce::fold_row;
use super::simd::{Real, Vector, dispatch, lanes, prefetch};
use super::transpose::transpose;
use super::window::Axis;
use crate::base::{Error, Result};
use crate::pool::parallel_chunks;
use crate::storage::Scratch;

/// Inputs in one piece of parallel work.
const PIECE: usize = 1 << 15;
/// About how many pixels of each plane are transposed at once.
const BAND: usize = 1024;

/// What a window's values become.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pool {
    /// The first of the largest values, or NaN if there is one.
    Max,
    Sum,
    Mean(Divisor),
}

/// The positions of a window that a mean counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Divisor {
    Inputs,
    /// The inputs and the padding, but not what overhangs that.
    Padded,
    Kernel,
}

/// How many positions of the window of `output` lie in the input or its padding.
fn padded_len(axis: Axis, output: usize) -> usize {
    (axis.input + 2 * axis.pad).saturating_sub(output * axis.stride).min(axis.kernel)
}

/// Undilated windows over planes that are not empty.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pooling {
    pub(crate) pool: Pool,
    pub(crate) y: Axis,
    pub(crate) x: Axis,
}

/// Where in its plane each maximum was found, with the planes of a vector side by side.
pub(crate) struct Winners<T>(Scratch<T>);

impl Pooling {
    fn areas(&self) -> (usize, usize) {
        (self.y.input * self.x.input, self.y.output * self.x.output)
    }

    /// For each output along `axis`, its inputs and that axis's share of its weight.
    fn windows<T: Real>(&self, axis: Axis) -> Vec<(Range<usize>, T)> {
        let window = |output: usize| {
            let count = match self.pool {
                Pool::Max | Pool::Sum => 1,
                Pool::Mean(Divisor::Inputs) => axis.covered(output).len(),
                Pool::Mean(Divisor::Padded) => padded_len(axis, output),
                Pool::Mean(Divisor::Kernel) => axis.kernel,
            };
            (axis.covered(output), T::from_f64(count.max(1) as f64))
        };
        (0..axis.output).map(window).collect()
    }

    /// Fills `output`. With `remember`, max pooling returns what its gradient needs.
    pub(crate) fn forward<T: Real>(
        &self,
        input: &[T],
        output: &mut [T],
        remember: bool,
    ) -> Result<Option<Winners<T>>> {
        let ((area, pooled), lanes) = (self.areas(), lanes::<T>());
        let (ys, xs) = (self.windows::<T>(self.y), self.windows::<T>(self.x));
        if self.pool != Pool::Max && pooled == 1 && ys[0].0.len() * xs[0].0.len() == area {
            let planes = PIECE.div_ceil(area);
            parallel_chunks(output, planes, |index, output| {
                for (y, plane) in output.iter_mut().zip(input[index * planes * area..].chunks(area))
                {
                    *y = fold_row(plane, T::neg_zero(), |x| x, |a, b| a + b) / (ys[0].1 * xs[0].1);
                }
            });
            return Ok(None);
        }
        let remember = remember && self.pool == Pool::Max;
        if remember && area >= u32::MAX as usize {
            return Err(Error::argument("its gradient needs planes of fewer than 2^32 elements"));
        }
        let planes = PIECE.div_ceil(area).next_multiple_of(lanes);
        let len = if remember { output.len().next_multiple_of(lanes * pooled) } else { 0 };
        let mut winners = Scratch::<T>::new(len)?;
        let mut parts = winners.chunks_mut(planes * pooled);
        let mut pieces: Vec<_> =
            (input.chunks(planes * area).zip(output.chunks_mut(planes * pooled)))
                .map(|(input, output)| (input, output, parts.next(), Ok(())))
                .collect();
        parallel_chunks(&mut pieces, 1, |_, piece| {
            let (input, output, winners, result) = &mut piece[0];
            let winners = winners.as_deref_mut();
            *result = slide(self, [&ys, &xs], input, output, winners);
        });
        pieces.into_iter().try_for_each(|(.., result)| result)?;
        Ok(remember.then_some(Winners(winners)))
    }

    /// Like `forward`, for images whose `channels` lie side by side. No window is all padding.
    pub(crate) fn forward_channels_last(&self, channels: usize, input: &[f32], output: &mut [f32]) {
        let (ys, xs) = (&self.windows::<f32>(self.y), &self.windows::<f32>(self.x));
        let (len, line) = (xs.len() * channels, self.x.input * channels);
        let together = PIECE.div_ceil(line * self.y.kernel);
        assert_eq!(input.len(), output.len().div_ceil(ys.len() * len) * self.y.input * line);
        parallel_chunks(output, together * len, |piece, output| {
            dispatch!(|simd: S| {
                let (lanes, is_max) = (Vector::<S, f32>::LANES, self.pool == Pool::Max);
                let zero = Vector::splat(simd, 0.0);
                let start = if is_max { Vector::splat(simd, f32::NEG_INFINITY) } else { zero };
                let mut window = Vec::new();
                for (output, row) in output.chunks_exact_mut(len).zip(piece * together..) {
                    let (top, (lines, height)) =
                        (row / ys.len() * self.y.input, &ys[row % ys.len()]);
                    for (y, (columns, width)) in output.chunks_exact_mut(channels).zip(xs) {
                        window.clear();
                        for from in lines.clone().map(|y| (top + y) * line) {
                            window.extend(columns.clone().map(|x| from + x * channels));
                        }
                        for channel in (0..channels).step_by(lanes) {
                            let (count, mut total, mut nans) =
                                (lanes.min(channels - channel), start, zero);
                            for at in &window {
                                // SAFETY: the window covers pixels of the input, which have these channels.
                                let x = unsafe {
                                    Vector::read_first(
                                        simd,
                                        input.as_ptr().add(at + channel),
                                        count,
                                    )
                                };
                                total =
                                    if is_max { x.if_at_most(total, total, x) } else { total + x };
                                nans = x.if_at_most(x, nans, x);
                            }
                            let share = Vector::splat(simd, (height * width).recip());
                            let result = if is_max {
                                nans.if_at_most(nans, total, nans)
                            } else {
                                total * share
                            };
                            // SAFETY: the pixel has these channels.
                            unsafe { result.write_first(y.as_mut_ptr().add(channel), count) };
                        }
                    }
                }
            })
        });
    }

    /// Fills `output` with maxima in which the padding takes part, as zeros.
    pub(crate) fn max_with_zeros<T: Real>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.forward(input, output, false)?;
        let lengths = |axis: Axis| {
            Vec::from_iter((0..axis.output).map(|i| (axis.covered(i).len(), padded_len(axis, i))))
        };
        let (ys, xs) = (lengths(self.y), lengths(self.x));
        for (row, (height, padded_height)) in output.chunks_mut(xs.len()).zip(ys.iter().cycle()) {
            for (y, (width, padded_width)) in row.iter_mut().zip(&xs) {
                let padded = padded_height * padded_width;
                if padded == 0 {
                    *y = T::neg_infinity();
                } else if height * width < padded && *y < T::zero() {
                    *y = T::zero();
                }
            }
        }
        Ok(())
    }

    /// The pixels of `plane` in `window` that equal `maximum`.
    fn ties<T: Real>(&self, plane: &[T], window: usize, maximum: T) -> impl Iterator<Item = usize> {
        let (columns, width) = (self.x.covered(window % self.x.output), self.x.input);
        let rows = self.y.covered(window / self.x.output);
        let pixels = rows.flat_map(move |row| columns.clone().map(move |at| row * width + at));
        pixels.filter(move |&pixel| plane[pixel] == maximum)
    }

    /// The most inputs that a window covers.
    pub(crate) fn most_ties(&self) -> usize {
        self.y.kernel.min(self.y.input) * self.x.kernel.min(self.x.input)
    }

    /// Lists the inputs that equal each output, at the start of its `most_ties` places in `sources`.
    pub(crate) fn list_ties<T: Real>(&self, input: &[T], output: &[T], sources: &mut [i64]) {
        let (area, pooled) = self.areas();
        for (at, sources) in sources.chunks_exact_mut(self.most_ties()).enumerate() {
            let start = at / pooled * area;
            let ties = self.ties(&input[start..], at % pooled, output[at]);
            ties.zip(sources).for_each(|(pixel, source)| *source = (start + pixel) as i64);
        }
    }

    /// Lists the input that each maximum came from, where there is one.
    pub(crate) fn list_winners<T: Real>(&self, Winners(winners): &Winners<T>, sources: &mut [i64]) {
        let ((area, pooled), lanes) = (self.areas(), lanes::<T>());
        for (at, source) in sources.iter_mut().enumerate() {
            let (plane, window) = (at / pooled, at % pooled);
            let pixel =
                winners[(plane / lanes * pooled + window) * lanes + plane % lanes].to_index();
            if pixel < area {
                *source = (plane * area + pixel) as i64;
            }
        }
    }

    /// Fills `in_grad`, giving a window's whole gradient to each input that equals its output.
    pub(crate) fn backward_to_ties<T: Real>(
        &self,
        input: &[T],
        output: &[T],
        out_grad: &[T],
        in_grad: &mut [T],
    ) {
        let (area, pooled) = self.areas();
        let planes = PIECE.div_ceil(area);
        parallel_chunks(in_grad, planes * area, |index, in_grad| {
            in_grad.fill(T::zero());
            for (dx, plane) in in_grad.chunks_exact_mut(area).zip(index * planes..) {
                for window in 0..pooled {
                    let at = plane * pooled + window;
                    let ties = self.ties(&input[plane * area..], window, output[at]);
                    ties.for_each(|pixel| dx[pixel] += out_grad[at]);
                }
            }
        });
    }

    /// Fills `in_grad`. `winners` is what `forward` returned.
    pub(crate) fn backward<T: Real>(
        &self,
        winners: Option<&Winners<T>>,
        out_grad: &[T],
        in_grad: &mut [T],
    ) {
        let ((area, pooled), lanes) = (self.areas(), lanes::<T>());
        let (ys, xs) = (self.windows::<T>(self.y), self.windows::<T>(self.x));
        let planes = PIECE.div_ceil(area);
        parallel_chunks(in_grad, planes * area, |index, in_grad| {
            let overlaps = [self.y, self.x].iter().any(|axis| axis.kernel > axis.stride);
            in_grad.fill(T::zero());
            for (dx, plane) in in_grad.chunks_exact_mut(area).zip(index * planes..) {
                let dy = &out_grad[plane * pooled..][..pooled];
                if let Some(Winners(winners)) = winners {
                    let lane = plane % lanes;
                    for (&dy, winners) in
                        dy.iter().zip(winners[(plane - lane) * pooled..].chunks_exact(lanes))
                    {
                        // A window that lies wholly in the padding has no winner.
                        if let Some(dx) = dx.get_mut(winners[lane].to_index()) {
                            *dx = if overlaps { *dx + dy } else { dy };
                        }
                    }
                    continue;
                }
                for ((rows, height), dy) in ys.iter().zip(dy.chunks_exact(self.x.output)) {
                    for ((columns, width), &dy) in xs.iter().zip(dy) {
                        let share = dy / (*height * *width);
                        for row in rows.clone() {
                            dx[row * self.x.input..][columns.clone()]
                                .iter_mut()
                                .for_each(|dx| *dx += share);
                        }
                    }
                }
            }
        });
    }
}

/// Pools some planes.
fn slide<T: Real>(
    pooling: &Pooling,
    [ys, xs]: [&[(Range<usize>, T)]; 2],
    input: &[T],
    output: &mut [T],
    mut winners: Option<&mut [T]>,
) -> Result<()> {
    dispatch!(|simd: S| {
        let (Pooling { pool, y, x }, (area, pooled)) = (*pooling, pooling.areas());
        let (lanes, band) =
            (Vector::<S, T>::LANES, BAND.div_ceil(x.input * y.stride).min(y.output));
        let pixels =
            &mut *Scratch::<T>::new((band * y.stride + y.kernel).min(y.input) * x.input * lanes)?;
        let results = &mut *Scratch::<T>::new(band * x.output * lanes)?;
        // The cache lines of the next planes that are fetched at each window. The processor does not
        // foresee the transposition of short planes.
        let burst =
            if area <= BAND { (area * lanes * size_of::<T>()).div_ceil(64 * pooled) } else { 0 };
        let groups = input.chunks(lanes * area).zip(output.chunks_mut(lanes * pooled));
        for (group, (input, output)) in groups.enumerate() {
            let (planes, mut ahead) = (input.len() / area, input.as_ptr_range().end);
            for (index, ys) in ys.chunks(band).enumerate() {
                let (top, bottom) = (ys[0].0.start, ys[ys.len() - 1].0.end);
                let (skipped, done) = (top * x.input, index * band * x.output);
                transpose(
                    [planes, (bottom - top) * x.input],
                    (&input[skipped..], area),
                    (pixels, lanes),
                );
                let mut at = 0;
                for (rows, height) in ys {
                    for (columns, width) in xs {
                        for _ in 0..burst {
                            prefetch(ahead);
                            ahead = ahead.wrapping_byte_add(64);
                        }
                        let window = Window { pixels, skipped, width: x.input, rows, columns };
                        let result = if pool != Pool::Max {
                            window.sum(simd) * Vector::splat(simd, (*height * *width).recip())
                        } else if let Some(winners) = &mut winners {
                            let (best, winner) = window.max(simd);
                            winner.store(winners, (group * pooled + done + at) * lanes);
                            best
                        } else {
                            window.max(simd).0
                        };
                        result.store(results, at * lanes);
                        at += 1;
                    }
                }
                transpose([at, planes], (results, lanes), (&mut output[done..], pooled));
            }
        }
        Ok(())
    })
}

/// One window over `pixels`, which holds a vector for each pixel after the first `skipped`.
struct Window<'a, T> {
    pixels: &'a [T],
    skipped: usize,
    width: usize,
    rows: &'a Range<usize>,
    columns: &'a Range<usize>,
}

impl<T: Real> Window<'_, T> {
    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, pixel: usize) -> Vector<S, T> {
        Vector::load(simd, self.pixels, (pixel - self.skipped) * Vector::<S, T>::LANES)
    }

    #[inline(always)]
    fn sum<S: Simd>(&self, simd: S) -> Vector<S, T> {
        let mut sum = Vector::splat(simd, T::zero());
        for row in self.rows.clone() {
            for column in self.columns.clone() {
                sum = sum + self.load(simd, row * self.width + column);
            }
        }
        sum
    }

    /// The maxima and their pixels. An empty window gives the least finite number, as in MXNet.
    #[inline(always)]
    fn max<S: Simd>(&self, simd: S) -> (Vector<S, T>, Vector<S, T>) {
        if self.rows.is_empty() || self.columns.is_empty() {
            return (
                Vector::splat(simd, T::min_value()),
                Vector::splat(simd, T::from_index(u32::MAX)),
            );
        }
        // The commonest window gets loops of a known length.
        match [self.rows.len(), self.columns.len()] {
            [2, 2] => self.max_over(simd, [2, 2]),
            size => self.max_over(simd, size),
        }
    }

    #[inline(always)]
    fn max_over<S: Simd>(
        &self,
        simd: S,
        [height, len]: [usize; 2],
    ) -> (Vector<S, T>, Vector<S, T>) {
        let first = self.rows.start * self.width + self.columns.start;
        let mut best = self.load(simd, first);
        let mut winner = Vector::splat(simd, T::from_index(first as u32));
        for row in 0..height {
            for pixel in
                (usize::from(row == 0)..len).map(|column| first + row * self.width + column)
            {
                // A NaN is never at most anything: it takes the lead, and then has to be kept there.
                let value = best.if_at_most(best, self.load(simd, pixel), best);
                let here =
                    best.if_at_most(best, Vector::splat(simd, T::from_index(pixel as u32)), winner);
                winner = value.if_at_most(best, winner, here);
                best = value.if_at_most(best, best, value);
            }
        }
        (best, winner)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The output and the input's gradient, by the definition.
    fn reference(p: &Pooling, x: &[f64], dy: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let (mut y, mut dx) = (vec![0.0; dy.len()], vec![0.0; x.len()]);
        for (o, y) in y.iter_mut().enumerate() {
            let (plane, oy, ox) = (o / p.areas().1, o / p.x.output % p.y.output, o % p.x.output);
            let (mut inside, mut padded) = (Vec::new(), 0);
            for tap in 0..p.y.kernel * p.x.kernel {
                let (row, column) =
                    (oy * p.y.stride + tap / p.x.kernel, ox * p.x.stride + tap % p.x.kernel);
                padded +=
                    usize::from(row < p.y.input + 2 * p.y.pad && column < p.x.input + 2 * p.x.pad);
                let (row, column) = (row.wrapping_sub(p.y.pad), column.wrapping_sub(p.x.pad));
                if row < p.y.input && column < p.x.input {
                    inside.push((plane * p.y.input + row) * p.x.input + column);
                }
            }
            let count = match p.pool {
                Pool::Mean(Divisor::Inputs) => inside.len(),
                Pool::Mean(Divisor::Padded) => padded,
                Pool::Mean(Divisor::Kernel) => p.y.kernel * p.x.kernel,
                Pool::Sum => 1,
                Pool::Max => {
                    inside = Vec::from_iter(
                        inside.into_iter().reduce(|a, b| if x[b] > x[a] { b } else { a }),
                    );
                    *y = if inside.is_empty() { f64::MIN } else { 0.0 };
                    1
                }
            };
            for i in inside {
                *y += x[i] / count as f64;
                dx[i] += dy[o] / count as f64;
            }
        }
        (y, dx)
    }

    #[test]
    fn random_shapes_match_a_plain_loop() {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        let means = [Divisor::Inputs, Divisor::Padded, Divisor::Kernel].map(Pool::Mean);
        for case in 0..200 {
            let mut up_to = |most: usize| random.random_range(1..=most);
            let mut axis = |most| {
                let (kernel, stride, pad) = (up_to(4), up_to(3), up_to(3) - 1);
                let input = up_to(most).max(kernel);
                let output = (input + 2 * pad - kernel).div_ceil(stride) + 1;
                Axis { input, output, kernel, stride, dilation: 1, pad }
            };
            let most = [2, 9, 9, 9, 9, 9, 70][case % 7];
            let pool = [Pool::Max, Pool::Sum, means[0], means[1], means[2]][case % 5];
            let pooling = Pooling { pool, y: axis(most), x: axis(most) };
            let planes = up_to(11);
            // Few values, so that there are ties.
            let mut values = |len| Vec::from_iter((0..planes * len).map(|_| up_to(9) as f64 - 5.0));
            let (x, dy) = (values(pooling.areas().0), values(pooling.areas().1));
            let wanted = reference(&pooling, &x, &dy);
            super::super::simd::at_each_level(|| {
                let (mut y, mut dx) = (vec![f64::NAN; dy.len()], vec![f64::NAN; x.len()]);
                let winners = pooling.forward(&x, &mut y, true).unwrap();
                pooling.backward(winners.as_ref(), &dy, &mut dx);
                let mut pairs = y.iter().zip(&wanted.0).chain(dx.iter().zip(&wanted.1));
                assert!(pairs.all(|(found, wanted)| (found - wanted).abs() < 1e-12), "{pooling:?}");
            });
        }
    }

    #[test]
    fn a_nan_anywhere_in_a_window_is_its_maximum() {
        let x = Axis { input: 9, output: 3, kernel: 3, stride: 3, dilation: 1, pad: 0 };
        let (nan, mut y) = (f32::NAN, [0.0; 3]);
        let pooling = Pooling { pool: Pool::Max, y: Axis::UNIT, x };
        pooling.forward(&[nan, 1.0, 2.0, 1.0, nan, 2.0, 2.0, 1.0, nan], &mut y, false).unwrap();
        assert!(y.iter().all(|y| y.is_nan()));
    }

    #[test]
    fn channels_last_gives_the_same_outputs() {
        let y = Axis { input: 5, output: 3, kernel: 3, stride: 2, dilation: 1, pad: 1 };
        let x = Axis { input: 4, output: 3, kernel: 2, ..Axis::UNIT };
        let value = |i: usize| if i % 37 == 5 { f32::NAN } else { (i * i % 11) as f32 - 8.0 };
        for pool in [Pool::Max, Pool::Sum, Pool::Mean(Divisor::Inputs), Pool::Mean(Divisor::Padded)]
        {
            let (pooling, channels) = (Pooling { pool, y, x }, 19);
            let turned = |images: &[f32]| {
                let (area, mut turned) = (images.len() / 2 / channels, images.to_vec());
                for at in [0, area * channels] {
                    transpose(
                        [channels, area],
                        (&images[at..], area),
                        (&mut turned[at..], channels),
                    );
                }
                turned
            };
            let (input, mut output) =
                (Vec::from_iter((0..2 * channels * 20).map(value)), vec![0.0; 2 * channels * 9]);
            pooling.forward(&input, &mut output, false).unwrap();
            let (input, wanted) = (turned(&input), turned(&output));
            super::super::simd::at_each_level(|| {
                output.fill(99.0);
                pooling.forward_channels_last(channels, &input, &mut output);
                let agree =
                    |(a, b): (&f32, &f32)| (a - b).abs() < 1e-5 || (a.is_nan() && b.is_nan());
                assert!(output.iter().zip(&wanted).all(agree), "{pool:?}");
            });
        }
    }
}
