//! The weights' gradient as dot products, with vectors that run along the outputs. That suits filters
//! which do not fill whole vectors, and it reads the output's gradient where it lies.

use std::array::from_fn;

use pulp::Simd;

use super::Geometry;
use super::stage::Stage;
use super::work::{CACHED_BYTES, pieces};
use crate::base::Result;
use crate::kernels::cpu::simd::{Real, Vector, dispatch, each, lanes};
use crate::kernels::cpu::work::{Shared, even_size, in_parallel, share};
use crate::storage::Scratch;

/// The filters and the taps of a tile. With 32 registers it has twice the taps.
const FILTERS: usize = 4;
const TAPS: usize = 3;
/// How much of each filter's gradient is summed in registers. That repays adding up their lanes, and
/// leaves a tile's operands in the first-level cache.
const RUN_BYTES: usize = 4096;

/// The bands to use, if this way is the quicker.
pub(super) fn stage_if_quicker<T: Real>(g: &Geometry) -> Result<Option<Stage>> {
    let (lanes, depth) = (lanes::<T>(), g.channels * g.taps());
    // Adding up lanes costs about a twentieth, and the other way's transposition as much as four taps.
    let own = 21 * g.filters.next_multiple_of(FILTERS) * depth.next_multiple_of(TAPS);
    let other = 20 * g.filters.next_multiple_of(lanes) * (depth + 4);
    let run = RUN_BYTES / size_of::<T>();
    if own >= other || g.batch * g.output_area() < run {
        return Ok(None);
    }
    let stage = Stage::new::<T>(g, !g.x.output.is_multiple_of(lanes), 0, run)?;
    let is_whole = |band| (stage.rows(band).len() * g.x.output).is_multiple_of(lanes);
    Ok((is_whole(0) && is_whole(stage.bands() - 1)).then_some(stage))
}

pub(super) fn weight_gradient<T: Real>(
    (g, stage): (&Geometry, &Stage),
    input: &[T],
    out_grad: &[T],
    weight_grad: &mut [T],
) -> Result<()> {
    let (bands, area, taps, depth) =
        (stage.bands(), g.output_area(), stage.taps(), g.channels * g.taps());
    let columns = [0, bands - 1].map(|band| stage.columns(stage.rows(band).len(), lanes::<T>()));
    let (units, together) =
        (g.batch * bands, (RUN_BYTES / size_of::<T>() / lanes::<T>()).div_ceil(columns[0].len()));
    // Processors with wider vectors have larger caches too.
    let cached = CACHED_BYTES * lanes::<f32>().div_ceil(8);
    let size = even_size(g.channels, cached / size_of::<T>() / (together * stage.channel));
    let (in_group, unit_len) = (g.channels.div_ceil(size), size * stage.channel);
    let rows =
        Vec::from_iter((0..size).flat_map(|c| taps.iter().map(move |tap| c * stage.channel + tap)));
    // The batch is summed in parts, whose number must not depend on the threads.
    let parts = 1 << (16 / (g.groups * in_group)).clamp(1, units.div_ceil(together)).ilog2();
    let mut sums = Scratch::<T>::new(parts * weight_grad.len())?;
    sums.fill(T::zero());
    let all_sums = Shared::new(&mut sums);

    in_parallel(parts * g.groups * in_group, pieces(g), |tasks| {
        let (mut staged, mut steps) = (Scratch::<T>::new(together * unit_len)?, Vec::new());
        for task in tasks {
            let (part, group) = (task / in_group / g.groups, task / in_group % g.groups);
            let (channel, units) = (task % in_group * size, share(units, parts, part));
            let count = size.min(g.channels - channel);
            let (rows, together) = (&rows[..count * g.taps()], even_size(units.len(), together));
            for first in units.clone().step_by(together) {
                steps.clear();
                for (slot, unit) in (first..units.end.min(first + together)).enumerate() {
                    let (plane, band) = (unit / bands * g.groups + group, unit % bands);
                    let image = &input[(plane * g.channels + channel) * g.input_area()..];
                    stage.fill(
                        band,
                        image,
                        &mut staged[slot * unit_len..][..count * stage.channel],
                    );
                    let origin = plane * g.filters * area + stage.rows(band).start * g.x.output;
                    let columns = columns[usize::from(band == bands - 1)].iter();
                    steps.extend(columns.map(|at| [slot * unit_len + at.b, origin + at.out]));
                }
                for filter in (0..g.filters).step_by(FILTERS) {
                    let at = ((part * g.groups + group) * g.filters + filter) * depth
                        + channel * g.taps();
                    let own = (at..).step_by(depth).take(FILTERS.min(g.filters - filter));
                    // SAFETY: no other task has these channels of this group in this part.
                    let sums = own.map(|at| unsafe { all_sums.part(at..at + rows.len()) });
                    let grads = (&out_grad[filter * area..], area);
                    add_dots(&mut Vec::from_iter(sums), (&staged, rows), grads, &steps);
                }
            }
        }
        Ok(())
    })?;

    let (first, rest) = sums.split_at(weight_grad.len());
    weight_grad.copy_from_slice(first);
    for part in rest.chunks_exact(first.len()) {
        weight_grad.iter_mut().zip(part).for_each(|(total, &term)| *total += term);
    }
    Ok(())
}

/// `sums[i][j] += Σ x[rows[j] + step[0] + lane] * grads[i * area + step[1] + lane]`, for a few `i`.
fn add_dots<T: Real>(
    sums: &mut [&mut [T]],
    (x, rows): (&[T], &[usize]),
    (grads, area): (&[T], usize),
    steps: &[[usize; 2]],
) {
    let ends =
        [0, 1].map(|side| steps.iter().fold(0, |end, step| step[side].max(end)) + lanes::<T>());
    // A tile that would be too small repeats its last filter or tap.
    let grads: [_; FILTERS] =
        from_fn(|i| grads[i.min(sums.len() - 1) * area..][..ends[1]].as_ptr());
    let tap = |row: usize| x[row..][..ends[0]].as_ptr();
    dispatch!(|simd: S| {
        let (mut done, widest) = (0, if S::REGISTER_COUNT >= 32 { 2 * TAPS } else { TAPS });
        while done < rows.len() {
            let (rows, sums) = (&rows[done..], (&mut *sums, done));
            // SAFETY: each pointer is that of a slice which reaches past the farthest step.
            done += unsafe {
                match rows.len().min(widest) {
                    1 => add_tile::<S, T, 1>(simd, sums, (rows, tap), grads, steps),
                    2..=TAPS => add_tile::<S, T, TAPS>(simd, sums, (rows, tap), grads, steps),
                    _ => add_tile::<S, T, { 2 * TAPS }>(simd, sums, (rows, tap), grads, steps),
                }
            };
        }
    });
}

/// Adds the dot products of the first `N` of `rows` to each of `sums`, from `first` on, and gives `N`.
///
/// # Safety
/// A vector can be read at each step from `grads`, and from what `tap` gives.
#[inline(always)]
unsafe fn add_tile<S: Simd, T: Real, const N: usize>(
    simd: S,
    (sums, first): (&mut [&mut [T]], usize),
    (rows, tap): (&[usize], impl Fn(usize) -> *const T),
    grads: [*const T; FILTERS],
    steps: &[[usize; 2]],
) -> usize {
    let taps: [_; N] = from_fn(|j| tap(rows[j.min(rows.len() - 1)]));
    let zero = Vector::<S, T>::splat(simd, T::zero());
    let (mut tile, mut values) = ([[zero; N]; FILTERS], [zero; N]);
    for &[in_x, in_grads] in steps {
        // SAFETY: the caller's promise.
        unsafe {
            each!(j in N, { values[j] = Vector::read(simd, taps[j].add(in_x)) });
            each!(i in FILTERS, {
                let grad = Vector::read(simd, grads[i].add(in_grads));
                each!(j in N, { tile[i][j] = grad.mul_add(values[j], tile[i][j]).settled() });
            });
        }
    }
    let mut totals = [[T::zero(); N]; FILTERS];
    each!(i in FILTERS, {
        each!(j in N, { totals[i][j] = tile[i][j].total() });
    });
    for (sums, totals) in sums.iter_mut().zip(totals) {
        sums[first..].iter_mut().zip(totals).for_each(|(sum, total)| *sum += total);
    }
    N
}
