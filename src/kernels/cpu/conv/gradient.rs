//! The gradients of a convolution with respect to its input and its weights.

use std::ops::Range;

use super::output::Finish;
use super::product::{Product, Series, Store, check_span};
use super::stage::Stage;
use super::tile::{Column, Row, Step};
use super::work::{CACHED_BYTES, odd_lines, pieces};
use super::{Geometry, depthwise, dots};
use crate::base::Result;
use crate::kernels::cpu::simd::{Real, lanes};
use crate::kernels::cpu::transpose::transpose;
use crate::kernels::cpu::window::Axis;
use crate::kernels::cpu::work::{Shared, even_size, in_parallel, share};
use crate::pool::parallel_chunks;
use crate::storage::Scratch;

/// The outputs whose products are summed in registers before the weights' gradient is updated.
const RUN: usize = 384;

/// The taps whose partial gradients are added up at a time.
const TOTALLED: usize = 64;

/// The input channels, cut into blocks that each lie within a group.
struct Blocks {
    size: usize,
    in_group: usize,
    channels: usize,
}

impl Blocks {
    /// A block has enough rows to repay copying the output's gradient for it.
    fn new(g: &Geometry) -> Blocks {
        let size = even_size(g.channels, 512usize.div_ceil(g.taps()));
        Blocks { size, in_group: g.channels.div_ceil(size), channels: g.channels }
    }

    /// The group of block `index`, and its channels within the group.
    fn get(&self, index: usize) -> (usize, Range<usize>) {
        let first = index % self.in_group * self.size;
        (index / self.in_group, first..self.channels.min(first + self.size))
    }
}

/// Fills `in_grad` with the transposed convolution of `out_grad`.
pub(crate) fn input_gradient<T: Real>(
    g: &Geometry,
    weights: &[T],
    out_grad: &[T],
    in_grad: &mut [T],
) -> Result<()> {
    if in_grad.is_empty() || out_grad.is_empty() {
        in_grad.fill(T::zero());
        return Ok(());
    }
    let Some((y, x)) = reversed(g.y).zip(reversed(g.x)) else {
        return scatter(g, weights, out_grad, in_grad);
    };
    let reverse = Geometry { channels: g.filters, filters: g.channels, y, x, ..*g };
    // As a convolution it multiplies the padding too, which is cheap only if there is little.
    if (g.y.stride, g.x.stride) == (1, 1) && 4 * g.input_area() <= 5 * g.output_area() {
        super::forward(&reverse, out_grad, &flipped(g, weights)?, Finish::default(), in_grad)
    } else if depthwise::applies(g) && g.y.stride <= 2 {
        depthwise::input_gradient(g, &reverse, &flipped(g, weights)?, out_grad, in_grad)
    } else {
        scatter(g, weights, out_grad, in_grad)
    }
}

/// The axis of the convolution that is the transpose of this one, if there is one. It runs over the
/// outputs spread a stride apart, with zeros between them.
fn reversed(axis: Axis) -> Option<Axis> {
    let (input, pad) = ((axis.output - 1) * axis.stride + 1, axis.reach().checked_sub(axis.pad)?);
    Some(Axis { input, output: axis.input, stride: 1, pad, ..axis })
}

/// The weights with filters and channels swapped, and the taps in reverse.
fn flipped<T: Real>(g: &Geometry, weights: &[T]) -> Result<Scratch<T>> {
    let (mut flipped, taps) = (Scratch::new(weights.len())?, g.taps());
    if taps == 1 {
        let len = g.filters * g.channels;
        for (from, to) in weights.chunks(len).zip(flipped.chunks_mut(len)) {
            transpose([g.filters, g.channels], (from, g.channels), (to, g.filters));
        }
        return Ok(flipped);
    }
    let together = (g.groups * g.channels).div_ceil(pieces(g));
    parallel_chunks(&mut flipped, together * g.filters * taps, |index, part| {
        for (part, channel) in part.chunks_exact_mut(g.filters * taps).zip(index * together..) {
            let first = channel / g.channels * g.filters * g.channels + channel % g.channels;
            for (filter, to) in part.chunks_exact_mut(taps).enumerate() {
                let from = &weights[(first + filter * g.channels) * taps..][..taps];
                to.iter_mut().zip(from.iter().rev()).for_each(|(to, &from)| *to = from);
            }
        }
    });
    Ok(flipped)
}

/// Adds each tap's share of every output's gradient to the input that the tap read.
fn scatter<T: Real>(g: &Geometry, weights: &[T], out_grad: &[T], in_grad: &mut [T]) -> Result<()> {
    let (lanes, blocks, depth) = (lanes::<T>(), Blocks::new(g), g.channels * g.taps());
    let budget = CACHED_BYTES / size_of::<T>() / blocks.size.max(g.filters);
    let stage = Stage::new::<T>(g, Stage::flat_pays(g, lanes), budget, 128)?;
    let plane = odd_lines::<T>(stage.rows(0).len() * g.x.output + lanes);
    check_span(g.filters * plane)?;
    let mut transposed = Scratch::new(weights.len())?;
    for (from, to) in
        (weights.chunks(g.filters * depth)).zip(transposed.chunks_mut(g.filters * depth))
    {
        transpose([g.filters, depth], (from, depth), (to, g.filters));
    }
    let steps: Vec<Step> = (0..g.filters).map(|m| [m as u32, (m * plane) as u32]).collect();
    // Neighbouring rows are different channels, since a load must wait for an overlapping store.
    let rows = [0, blocks.in_group - 1].map(|block| {
        let mut rows = Vec::new();
        for (tap, offset) in stage.taps().into_iter().enumerate() {
            rows.extend((0..blocks.get(block).1.len()).map(|channel| Row {
                a: (channel * g.taps() + tap) * g.filters,
                out: channel * stage.channel + offset,
            }));
        }
        rows
    });
    let columns = [0, stage.bands() - 1].map(|band| {
        let columns = stage.columns(stage.rows(band).len(), lanes).into_iter();
        columns.map(|Column { b, out, len }| Column { b: out, out: b, len }).collect::<Vec<_>>()
    });
    let (in_image, in_grad) = (g.groups * blocks.in_group, Shared::new(in_grad));

    in_parallel(g.batch * in_image, 2 * pieces(g), |units| {
        let mut staged = Scratch::<T>::new(blocks.size * stage.channel)?;
        let mut grads = Scratch::<T>::new(g.filters * plane)?;
        grads.fill(T::zero());
        for unit in units {
            let (image, (group, channels)) = (unit / in_image, blocks.get(unit % in_image));
            let at = |channel| ((image * g.groups + group) * g.channels + channel) * g.input_area();
            // SAFETY: no other unit has these channels of this image.
            let in_grad = unsafe { in_grad.part(at(channels.start)..at(channels.end)) };
            in_grad.fill(T::zero());
            let staged = &mut staged[..channels.len() * stage.channel];
            for band in 0..stage.bands() {
                let (from, len) = band_of(g, &stage, out_grad, [image, group, band]);
                for (to, from) in grads.chunks_exact_mut(plane).zip(from.chunks(g.output_area())) {
                    to[..len].copy_from_slice(&from[..len]);
                }
                staged.fill(T::zero());
                let product = Product {
                    a: &transposed[(group * g.channels + channels.start) * g.taps() * g.filters..],
                    b: &grads,
                    rows: &rows[usize::from(channels.end == g.channels)],
                    columns: &columns[usize::from(band == stage.bands() - 1)],
                    steps: &steps,
                    series: Series::ONE,
                    store: Store::Add,
                    streams: false,
                };
                product.write(staged);
                stage.add_back(band, staged, in_grad);
            }
        }
        Ok(())
    })
}

/// `out_grad` from the start of a band of a group's first filter, and the length of the band.
fn band_of<'a, T>(
    g: &Geometry,
    stage: &Stage,
    out_grad: &'a [T],
    [image, group, band]: [usize; 3],
) -> (&'a [T], usize) {
    let (rows, first) = (stage.rows(band), (image * g.groups + group) * g.filters);
    (&out_grad[first * g.output_area() + rows.start * g.x.output..], rows.len() * g.x.output)
}

/// Fills `weight_grad`. Taps are the rows of the product, filters its columns and outputs its steps.
pub(crate) fn weight_gradient<T: Real>(
    g: &Geometry,
    input: &[T],
    out_grad: &[T],
    weight_grad: &mut [T],
) -> Result<()> {
    if weight_grad.is_empty() || out_grad.is_empty() {
        weight_grad.fill(T::zero());
        return Ok(());
    }
    if depthwise::applies(g) {
        let by_stride = [depthwise::weight_gradient::<T, 1>, depthwise::weight_gradient::<T, 2>];
        return by_stride[g.x.stride - 1](g, input, out_grad, weight_grad);
    }
    let g = &g.simplified();
    if let Some(stage) = dots::stage_if_quicker::<T>(g)? {
        return dots::weight_gradient((g, &stage), input, out_grad, weight_grad);
    }
    let (lanes, blocks) = (lanes::<T>(), Blocks::new(g));
    let stage = Stage::new::<T>(g, false, 0, RUN)?;
    let (bands, band_len) = (stage.bands(), stage.rows(0).len() * g.x.output);
    let (units, together) = (g.batch * bands, (RUN / band_len).max(1));
    let width = if g.filters <= lanes { lanes } else { odd_lines::<T>(g.filters) };
    let unit_len = blocks.size * stage.channel;
    check_span((together * unit_len).max(together * band_len * width))?;
    let taps = stage.taps();
    let rows: Vec<Row> = (0..blocks.size)
        .flat_map(|channel| taps.iter().map(move |tap| (channel, tap)))
        .enumerate()
        .map(|(k, (channel, tap))| Row { a: channel * stage.channel + tap, out: k * width })
        .collect();
    let columns: Vec<_> = Column::run(0, 0, g.filters.next_multiple_of(lanes), lanes).collect();
    // Each block sums the batch in parts, whose number must not depend on the threads.
    let (block_count, sum_len) = (g.groups * blocks.in_group, rows.len() * width);
    // A power of two divides evenly between the usual numbers of them.
    let parts = 1 << (16 / block_count).clamp(1, units.div_ceil(together)).ilog2();
    let mut sums = Scratch::<T>::new(block_count * parts * sum_len)?;
    let all_sums = Shared::new(&mut sums);

    in_parallel(block_count * parts, pieces(g), |tasks| {
        let mut staged = Scratch::<T>::new(together * unit_len)?;
        let mut grads = Scratch::<T>::new(together * band_len * width)?;
        grads.fill(T::zero());
        let mut steps: Vec<Step> = Vec::with_capacity(together * band_len);
        for task in tasks {
            // SAFETY: each task has a sum of its own.
            let sum = unsafe { all_sums.part(task * sum_len..(task + 1) * sum_len) };
            let (group, channels) = blocks.get(task / parts);
            let units = share(units, parts, task % parts);
            let together = even_size(units.len(), together);
            for first in units.clone().step_by(together) {
                steps.clear();
                for (slot, unit) in (first..units.end.min(first + together)).enumerate() {
                    let (image, band) = (unit / bands, unit % bands);
                    let channel = (image * g.groups + group) * g.channels + channels.start;
                    let staged = &mut staged[slot * unit_len..][..channels.len() * stage.channel];
                    stage.fill(band, &input[channel * g.input_area()..], staged);
                    let (from, len) = band_of(g, &stage, out_grad, [image, group, band]);
                    let to = &mut grads[steps.len() * width..];
                    transpose([g.filters, len], (from, g.output_area()), (to, width));
                    for row in 0..stage.rows(band).len() {
                        let (a, b) = (slot * unit_len + row * stage.pitch, steps.len() * width);
                        steps.extend(
                            (0..g.x.output).map(|x| [(a + x) as u32, (b + x * width) as u32]),
                        );
                    }
                }
                let product = Product {
                    a: &staged,
                    b: &grads,
                    rows: &rows[..channels.len() * g.taps()],
                    columns: &columns,
                    steps: &steps,
                    series: Series::ONE,
                    store: Store::add_if(first > units.start),
                    streams: false,
                };
                product.write(sum);
            }
        }
        Ok(())
    })?;

    let (depth, weight_grad) = (g.channels * g.taps(), Shared::new(weight_grad));
    let runs = rows.len().div_ceil(TOTALLED);
    in_parallel(block_count * runs, (sums.len() >> 15).min(pieces(g)), |tasks| {
        let mut total = Scratch::<T>::new(TOTALLED * width)?;
        let mut turned = Scratch::<T>::new(TOTALLED * g.filters)?;
        for task in tasks {
            let (block, first) = (task / runs, task % runs * TOTALLED);
            let (group, channels) = blocks.get(block);
            let count = (channels.len() * g.taps()).saturating_sub(first).min(TOTALLED);
            if count == 0 {
                continue;
            }
            let part =
                |index| &sums[(block * parts + index) * sum_len + first * width..][..count * width];
            total[..count * width].copy_from_slice(part(0));
            for part in (1..parts).map(part) {
                total.iter_mut().zip(part).for_each(|(total, &part)| *total += part);
            }
            transpose([count, g.filters], (&total, width), (&mut turned, count));
            for (filter, from) in turned.chunks(count).take(g.filters).enumerate() {
                let at = (group * g.filters + filter) * depth + channels.start * g.taps() + first;
                // SAFETY: no other task has these taps of this group.
                unsafe { weight_grad.part(at..at + count) }.copy_from_slice(from);
            }
        }
        Ok(())
    })
}
