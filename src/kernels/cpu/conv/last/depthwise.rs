//! Convolutions in which each channel has one filter of its own.

use std::ops::Range;

use pulp::Simd;

use crate::base::Result;
use crate::kernels::cpu::conv::Geometry;
use crate::kernels::cpu::packed::Epilogue;
use crate::kernels::cpu::simd::{Vector, dispatch, each, lanes};
use crate::kernels::cpu::window::Axis;
use crate::kernels::cpu::work::{Shared, in_parallel};
use crate::pool::threads;

/// The neighbouring pixels that share each fetch of a weight.
const PIXELS: usize = 4;
/// The same for a window three pixels wide, where they share their inputs too.
const SLIDING: usize = 7;
/// The multiplications in a piece of parallel work.
const PIECE: usize = 1 << 16;

/// The taps of `output` that do not fall in the padding.
fn inside(axis: Axis, output: usize) -> Range<usize> {
    let before = |end: usize| end.saturating_sub(output * axis.stride).div_ceil(axis.dilation);
    before(axis.pad).min(axis.kernel)..before(axis.pad + axis.input).min(axis.kernel)
}

/// `filters` has a row for each tap, of whole vectors.
pub(super) fn forward(
    g: &Geometry,
    input: &[f32],
    filters: &[f32],
    epilogue: Epilogue,
    output: &mut [f32],
) -> Result<()> {
    let channels = g.groups;
    assert!(channels >= lanes::<f32>() && input.len() == g.batch * g.input_area() * channels);
    assert_eq!(output.len(), g.batch * g.output_area() * channels);
    epilogue.check(channels, output.len());
    let pitch = channels.next_multiple_of(lanes::<f32>());
    assert_eq!(filters.len(), g.taps() * pitch);
    // The stretches of a row in which all pixels have the same taps.
    let mut stretches: Vec<(Range<usize>, Range<usize>)> = Vec::new();
    for x in 0..g.x.output {
        match stretches.last_mut() {
            Some((pixels, taps)) if *taps == inside(g.x, x) => pixels.end += 1,
            _ => stretches.push((x..x + 1, inside(g.x, x))),
        }
    }
    let (stretches, output) = (&stretches[..], Shared::new(output));
    let Axis { kernel, stride, dilation, pad, .. } = g.x;
    let slides = (kernel, dilation) == (3, 1) && stride <= 2 && pad <= 1 && g.x.output >= SLIDING;
    let pieces = (g.multiplications() / PIECE).min(8 * threads());
    in_parallel(g.batch * g.y.output, pieces, |rows| {
        dispatch!(|simd: _S| {
            let (mut taps, step) = (Vec::with_capacity(g.taps()), g.x.stride * channels);
            for row in rows {
                let (image, y) = (row / g.y.output, row % g.y.output);
                // Where each row of taps finds its line of the image and its weights.
                let lines = inside(g.y, y).map(|i| {
                    let line = image * g.y.input + y * g.y.stride + i * g.y.dilation - g.y.pad;
                    (&input[line * g.x.input * channels..], &filters[i * kernel * pitch..])
                });
                if slides {
                    taps.clear();
                    taps.extend(lines.map(|(line, filter)| (line.as_ptr(), filter.as_ptr())));
                    let at = row * g.x.output * channels;
                    let stretch = Stretch { taps: &taps, channels, step, epilogue, output, at };
                    for first in (0..g.x.output).step_by(SLIDING) {
                        let first = first.min(g.x.output - SLIDING);
                        // SAFETY: the lines are inside the image, the lengths were checked, and no
                        // other piece has this row.
                        unsafe {
                            match stride {
                                1 => stretch.slide::<_, 1>(simd, g.x, first),
                                _ => stretch.slide::<_, 2>(simd, g.x, first),
                            }
                        }
                    }
                    continue;
                }
                for (pixels, columns) in stretches {
                    taps.clear();
                    for (line, filter) in lines.clone() {
                        for j in columns.clone() {
                            let x = pixels.start * stride + j * dilation - pad;
                            taps.push((
                                line[x * channels..].as_ptr(),
                                filter[j * pitch..].as_ptr(),
                            ));
                        }
                    }
                    let at = (row * g.x.output + pixels.start) * channels;
                    let stretch = Stretch { taps: &taps, channels, step, epilogue, output, at };
                    // SAFETY: the taps are inside the image for all of these pixels, the lengths were
                    // checked, and no other piece has this row.
                    unsafe {
                        // The last group overlaps the one before, if that is quicker than single pixels.
                        let (len, mut done) = (pixels.len(), 0);
                        while len >= PIXELS && done + 1 < len {
                            stretch.pixels::<_, PIXELS>(simd, done.min(len - PIXELS));
                            done += PIXELS;
                        }
                        for pixel in done..len {
                            stretch.pixels::<_, 1>(simd, pixel);
                        }
                    }
                }
            }
        });
        Ok(())
    })
}

struct Stretch<'a> {
    /// For each tap, the first pixel's input and the weights.
    taps: &'a [(*const f32, *const f32)],
    channels: usize,
    /// The elements from one pixel's input to the next one's.
    step: usize,
    epilogue: Epilogue<'a>,
    output: Shared<'a, f32>,
    /// Where the first pixel is in the output.
    at: usize,
}

/// # Safety
/// The `P` pixels from `first` belong to the stretch, and nothing else is using their outputs.
impl Stretch<'_> {
    #[inline(always)]
    unsafe fn pixels<S: Simd, const P: usize>(&self, simd: S, first: usize) {
        let (lanes, mut channel) = (Vector::<S, f32>::LANES, 0);
        // SAFETY: the caller's promise, and there is a vector of channels at least.
        unsafe {
            while channel + 2 * lanes <= self.channels {
                self.tile::<S, P, 2>(simd, first, channel);
                channel += 2 * lanes;
            }
            while channel < self.channels {
                self.tile::<S, P, 1>(simd, first, channel.min(self.channels - lanes));
                channel += lanes;
            }
        }
    }

    #[inline(always)]
    unsafe fn tile<S: Simd, const P: usize, const V: usize>(
        &self,
        simd: S,
        first: usize,
        channel: usize,
    ) {
        let lanes = Vector::<S, f32>::LANES;
        let mut tile = [[Vector::splat(simd, 0.0); V]; P];
        // SAFETY: the caller's promise, and the vectors lie within the channels.
        unsafe {
            for &(input, filter) in self.taps {
                let input = input.add(first * self.step + channel);
                each!(j in V, {
                    let weight = Vector::read(simd, filter.add(channel + j * lanes));
                    each!(i in P, {
                        tile[i][j] = weight.mul_add(Vector::read(simd, input.add(i * self.step + j * lanes)), tile[i][j]);
                    });
                });
            }
            self.store(simd, tile, first, channel);
        }
    }

    /// `SLIDING` pixels of a whole row, whose `taps` have the start of each line and of its three
    /// weights. Only the first and the last input of a line may be padding.
    #[inline(always)]
    unsafe fn slide<S: Simd, const STRIDE: usize>(&self, simd: S, axis: Axis, first: usize) {
        let (lanes, channels, zero) =
            (Vector::<S, f32>::LANES, self.channels, Vector::splat(simd, 0.0));
        let (left, last) = ((first * STRIDE).wrapping_sub(axis.pad), (SLIDING - 1) * STRIDE + 2);
        let pitch = channels.next_multiple_of(lanes);
        let [has_left, has_right] = [0, last].map(|i| left.wrapping_add(i) < axis.input);
        for channel in (0..channels).step_by(lanes).map(|channel| channel.min(channels - lanes)) {
            let mut tile = [[zero]; SLIDING];
            // SAFETY: the caller's promise, and the padding is not read.
            unsafe {
                for &(line, filter) in self.taps {
                    let (mut weights, mut inputs) = ([zero; 3], [zero; 3]);
                    each!(j in 3, { weights[j] = Vector::read(simd, filter.add(j * pitch + channel)) });
                    let mut from = line.add(channel).wrapping_add(left.wrapping_mul(channels));
                    each!(i in SLIDING, {
                        // The inputs that the pixel before has not read.
                        each!(j in 3, {
                            if i == 0 || j + STRIDE > 2 {
                                let is_inside = (i + j > 0 || has_left) && (i * STRIDE + j < last || has_right);
                                inputs[j] = if is_inside { Vector::read(simd, from) } else { zero };
                                from = from.wrapping_add(channels);
                            } else {
                                inputs[j] = inputs[j + STRIDE];
                            }
                            tile[i][0] = weights[j].mul_add(inputs[j], tile[i][0]);
                        });
                    });
                }
                self.store(simd, tile, first, channel);
            }
        }
    }

    #[inline(always)]
    unsafe fn store<S: Simd, const P: usize, const V: usize>(
        &self,
        simd: S,
        mut tile: [[Vector<S, f32>; V]; P],
        first: usize,
        channel: usize,
    ) {
        let (lanes, at) = (Vector::<S, f32>::LANES, self.at + first * self.channels + channel);
        // SAFETY: the caller's promise.
        unsafe {
            self.epilogue.apply(
                simd,
                &mut tile,
                [channel, at, self.channels],
                #[inline(always)]
                |from| Vector::read(simd, from),
            );
            each!(i in P, {
                each!(j in V, { tile[i][j].write(self.output.first.add(at + i * self.channels + j * lanes)) });
            });
        }
    }
}
