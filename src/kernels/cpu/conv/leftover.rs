//! The last few outputs of a band, which would leave most of a vector empty. Each is computed as a dot
//! product instead, with vectors that run along the weights.

use super::output::Finish;
use super::tile::{Column, Row, Step};
use crate::base::Result;
use crate::kernels::cpu::simd::{Real, Vector, dispatch, each};
use crate::kernels::cpu::work::Shared;
use crate::storage::Scratch;

/// The filters that are summed at once.
const FILTERS: usize = 6;

pub(super) struct Leftover<T> {
    column: Column,
    /// For each output, the inputs that it reads, in the order of the weights.
    windows: Scratch<T>,
}

impl<T: Real> Leftover<T> {
    /// Whether that is quicker for `column`, whose sums have `depth` terms.
    pub(super) fn pays(column: &Column, depth: usize, lanes: usize) -> bool {
        // Adding up a vector's lanes takes about as long as twelve multiplications.
        column.len * (2 * depth / lanes + 12) < depth * 3 / 4
    }

    pub(super) fn new(column: Column, staged: &[T], steps: &[Step]) -> Result<Leftover<T>> {
        let mut windows = Scratch::new(column.len * steps.len())?;
        for (lane, window) in windows.chunks_exact_mut(steps.len()).enumerate() {
            let staged = &staged[column.b + lane..];
            window.iter_mut().zip(steps).for_each(|(to, step)| *to = staged[step[1] as usize]);
        }
        Ok(Leftover { column, windows })
    }

    /// Writes the outputs of the filters `rows`, whose channels count from the one beside `finish`.
    ///
    /// # Safety
    /// Nothing else uses those outputs until it returns.
    pub(super) unsafe fn write(
        &self,
        weights: &[T],
        rows: &[Row],
        (finish, channel): (Finish<T>, usize),
        output: Shared<T>,
        origin: usize,
    ) {
        let windows = self.windows.chunks_exact(self.windows.len() / self.column.len);
        for (rows, first) in rows.chunks(FILTERS).zip((channel..).step_by(FILTERS)) {
            let filters = std::array::from_fn(|i| &weights[rows[i.min(rows.len() - 1)].a..]);
            for (lane, window) in windows.clone().enumerate() {
                let sums = dots(filters, window);
                for (i, row) in rows.iter().enumerate() {
                    let at = origin + row.out + self.column.out + lane;
                    // SAFETY: the caller's promise.
                    finish.apply(first + i, &sums[i..=i], at, unsafe { output.part(at..at + 1) });
                }
            }
        }
    }
}

/// The dot products of a window with the start of each filter.
fn dots<T: Real>(filters: [&[T]; FILTERS], window: &[T]) -> [T; FILTERS] {
    dispatch!(|simd: S| {
        let lanes = Vector::<S, T>::LANES;
        assert!(filters.iter().all(|filter| filter.len() >= window.len()));
        let mut sums = [Vector::splat(simd, T::zero()); FILTERS];
        let mut totals = [T::zero(); FILTERS];
        let (whole, rest) = (window.len() / lanes * lanes, window.len() % lanes);
        // SAFETY: only the elements of the window are read, and as many of each filter.
        unsafe {
            for at in (0..whole).step_by(lanes) {
                let values = Vector::read(simd, window.as_ptr().add(at));
                each!(i in FILTERS, {
                    sums[i] = Vector::read(simd, filters[i].as_ptr().add(at)).mul_add(values, sums[i]);
                });
            }
            if rest > 0 {
                let values = Vector::read_first(simd, window.as_ptr().add(whole), rest);
                each!(i in FILTERS, {
                    let weights = Vector::read_first(simd, filters[i].as_ptr().add(whole), rest);
                    sums[i] = weights.mul_add(values, sums[i]);
                });
            }
        }
        each!(i in FILTERS, { totals[i] = sums[i].total() });
        totals
    })
}
