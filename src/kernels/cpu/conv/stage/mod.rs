//! A band of an image, padded and split by stride, so that each tap of the window reads neighbouring
//! values for neighbouring outputs.

mod moves;

use std::ops::Range;
use std::sync::OnceLock;

use super::Geometry;
use super::product::check_span;
use super::tile::Column;
use super::work::odd_lines;
use crate::base::Result;
use crate::kernels::cpu::simd::{Mask, Real, lanes};
use crate::kernels::cpu::window::Axis;
use crate::kernels::cpu::work::even_size;

/// The largest budget for a channel. Beyond it, a band's moves take long to plan and gain nothing.
const MOST: usize = 2048;

/// One axis, split into phases. A phase holds every `stride`th padded position from its start.
struct Phases {
    axis: Axis,
    starts: Vec<usize>,
    /// For each tap, its phase and how far into it the first output reads.
    taps: Vec<(usize, usize)>,
    /// The farthest that a tap is shifted.
    extra: usize,
}

impl Phases {
    /// With `separate` each tap has a phase of its own, and otherwise taps share where they can.
    fn new(axis: Axis, separate: bool) -> Phases {
        let mut starts = Vec::new();
        let place = |tap: usize| {
            let position = tap * axis.dilation;
            let shift = if separate { 0 } else { position / axis.stride };
            let start = position - shift * axis.stride;
            // The starts repeat in a cycle.
            let phase = if starts.first() == Some(&start) || starts.len() < tap {
                tap % starts.len()
            } else {
                starts.push(start);
                tap
            };
            (phase, shift)
        };
        let taps: Vec<_> = (0..axis.kernel).map(place).collect();
        Phases { axis, starts, extra: taps[axis.kernel - 1].1, taps }
    }

    /// Which of the `len` places of a phase, counted from output `first`, are not padding, and the
    /// input at the first of them.
    fn inside(&self, start: usize, first: usize, len: usize) -> (Range<usize>, usize) {
        let Axis { input, stride, pad, .. } = self.axis;
        let origin = start + first * stride;
        let before = |end: usize| end.saturating_sub(origin).div_ceil(stride).min(len);
        let places = before(pad)..before(pad + input);
        let source = (origin + places.start * stride).saturating_sub(pad);
        (places, source)
    }
}

/// The layout of a staged band: for each channel, a plane for each pair of phases.
pub(super) struct Stage {
    y: Phases,
    x: Phases,
    /// The most output rows in a band.
    band: usize,
    /// The elements in a row of a plane.
    pub(super) pitch: usize,
    plane: usize,
    /// The elements from one channel to the next.
    pub(super) channel: usize,
    lanes: usize,
    /// The moves of each band, once they have been needed.
    moves: Vec<OnceLock<Vec<Move>>>,
    /// The bands that meet no padding above or below. They all use the moves of the first.
    inner: Range<usize>,
}

/// One vector of a staged channel. Moves are made in order, and each may overwrite the end of the last.
#[derive(Clone, Copy)]
struct Move {
    staged: usize,
    /// Where its first lane would be in the image. It wraps round if that is before the start.
    image: usize,
    /// The lanes that come from the image. The others are zeros.
    mask: Mask,
}

/// Where one plane of a band meets the image.
struct Patch {
    staged: usize,
    image: usize,
    rows: usize,
    len: usize,
}

impl Stage {
    /// Plans bands in which a channel takes about `budget` elements, but which have `least` outputs.
    /// With `flat` the horizontal taps are copied apart, so that the rows of outputs join up.
    pub(super) fn new<T: Real>(
        g: &Geometry,
        flat: bool,
        budget: usize,
        least: usize,
    ) -> Result<Stage> {
        let (y, x) = (Phases::new(g.y, false), Phases::new(g.x, flat));
        let (pitch, planes) = (g.x.output + x.extra, y.starts.len() * x.starts.len());
        let fitting = (budget.min(MOST) / pitch.saturating_mul(planes)).saturating_sub(y.extra);
        let mut band = even_size(g.y.output, fitting.max(least.div_ceil(g.x.output)));
        let lanes = lanes::<T>();
        // Where rows join up, a band should end with a whole vector.
        let whole = lanes >> pitch.trailing_zeros().min(lanes.ilog2());
        if pitch == g.x.output && whole <= band {
            band = band.next_multiple_of(whole).min(g.y.output);
        }
        let plane = check_span((band + y.extra).saturating_mul(pitch))?;
        // The last move may run a whole vector past the planes.
        let channel = odd_lines::<T>(check_span(plane.saturating_mul(planes))? + lanes);
        let moves = (0..g.y.output.div_ceil(band)).map(|_| OnceLock::new()).collect();
        // Band `i` reads `span` rows of the padded image from row `i * step`.
        let (step, span) = (band * g.y.stride, (band + y.extra - 1) * g.y.stride + 1);
        let span = span + y.starts.iter().max().unwrap_or(&0);
        let end = (g.y.pad + g.y.input + step).saturating_sub(span) / step;
        let inner = g.y.pad.div_ceil(step)..end.min(g.y.output / band);
        Ok(Stage { y, x, band, pitch, plane, channel, lanes, moves, inner })
    }

    /// Whether copying the horizontal taps apart costs less than a part-filled vector in each row.
    pub(super) fn flat_pays(g: &Geometry, lanes: usize) -> bool {
        let filled = g.x.output.next_multiple_of(lanes);
        (filled - g.x.output) * g.filters * g.y.kernel >= 8 * filled * g.y.stride
    }

    pub(super) fn bands(&self) -> usize {
        self.y.axis.output.div_ceil(self.band)
    }

    /// The output rows of band `index`.
    pub(super) fn rows(&self, index: usize) -> Range<usize> {
        index * self.band..self.y.axis.output.min((index + 1) * self.band)
    }

    /// Where, within a channel, each tap reads for the band's first output.
    pub(super) fn taps(&self) -> Vec<usize> {
        let row = |&(y_phase, y_shift): &(usize, usize)| {
            self.x.taps.iter().map(move |&(x_phase, x_shift)| {
                (y_phase * self.x.starts.len() + x_phase) * self.plane
                    + y_shift * self.pitch
                    + x_shift
            })
        };
        self.y.taps.iter().flat_map(row).collect()
    }

    /// The vectors that cover `rows` rows of outputs: `b` in the stage, and `out` in the output.
    pub(super) fn columns(&self, rows: usize, lanes: usize) -> Vec<Column> {
        let width = self.x.axis.output;
        if self.pitch == width {
            return Column::run(0, 0, rows * width, lanes).collect();
        }
        (0..rows).flat_map(|row| Column::run(row * self.pitch, row * width, width, lanes)).collect()
    }

    fn patches(&self, band: usize) -> Vec<Patch> {
        let (outputs, width) = (self.rows(band), self.x.axis.input);
        let mut patches = Vec::new();
        let starts = self.y.starts.iter().flat_map(|y| self.x.starts.iter().map(move |x| (*y, *x)));
        for (plane, (y_start, x_start)) in starts.enumerate() {
            let (rows, top) = self.y.inside(y_start, outputs.start, outputs.len() + self.y.extra);
            let (places, left) = self.x.inside(x_start, 0, self.pitch);
            if rows.is_empty() || places.is_empty() {
                continue;
            }
            let staged = plane * self.plane + rows.start * self.pitch + places.start;
            let (mut rows, mut len) = (rows.len(), places.len());
            if [self.y.axis.stride, self.x.axis.stride] == [1, 1] && [self.pitch, width] == [len; 2]
            {
                (rows, len) = (1, rows * len);
            }
            patches.push(Patch { staged, image: top * width + left, rows, len });
        }
        patches
    }
}
