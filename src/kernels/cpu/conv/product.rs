//! A matrix product whose operands are found through tables of offsets:
//!
//! `out[row.out + column.out + lane] = Σ a[row.a + step[0]] * b[column.b + step[1] + lane]`

use std::ops::Range;

use super::output::Finish;
use super::tile::{Column, Row, Step, Strip, TILE_ROWS, Tiles};
use super::work::CACHED_BYTES;
use crate::base::{Error, Result};
use crate::kernels::cpu::simd::Real;
use crate::kernels::cpu::work::{Shared, even_parts, even_size};

/// Checks that steps can reach across `len` elements.
pub(super) fn check_span(len: usize) -> Result<usize> {
    u32::try_from(len).map(|_| len).map_err(|_| {
        Error::argument("its window, with padding and channels, spans more than 2^32 elements")
    })
}

/// How far `a`, `b` and the output move from one product of a series to the next.
#[derive(Clone, Copy)]
pub(super) struct Series {
    pub(super) count: usize,
    pub(super) a: usize,
    pub(super) b: usize,
    pub(super) out: usize,
}

impl Series {
    pub(super) const ONE: Series = Series { count: 1, a: 0, b: 0, out: 0 };
}

/// Where the sums go.
#[derive(Clone, Copy)]
pub(super) enum Store<'a, T> {
    Add,
    /// Through a [`Finish`], in which the rows of the series are the channels from this one on.
    Finish(Finish<'a, T>, usize),
}

impl<T: Real> Store<'_, T> {
    pub(super) fn add_if(add: bool) -> Self {
        if add { Store::Add } else { Store::Finish(Finish::default(), 0) }
    }
}

pub(super) struct Product<'a, T> {
    pub(super) a: &'a [T],
    pub(super) b: &'a [T],
    pub(super) rows: &'a [Row],
    pub(super) columns: &'a [Column],
    pub(super) steps: &'a [Step],
    pub(super) series: Series,
    pub(super) store: Store<'a, T>,
    /// Whether the rows follow each other in `a` and are unlikely to be in the cache, as weights are.
    pub(super) streams: bool,
}

impl<T: Real> Product<'_, T> {
    pub(super) fn write(&self, out: &mut [T]) {
        // SAFETY: `out` is borrowed exclusively.
        unsafe { self.write_shared(Shared::new(out), 0) }
    }

    /// Like `write`, with the offsets into `out` counted from `origin`.
    ///
    /// # Safety
    /// Nothing else uses the elements that this product writes until it returns.
    pub(super) unsafe fn write_shared(&self, out: Shared<T>, origin: usize) {
        if !self.rows.is_empty() && !self.columns.is_empty() && self.series.count > 0 {
            Kernel { product: self, out, origin }.run();
        }
    }
}

struct Kernel<'a, T> {
    product: &'a Product<'a, T>,
    out: Shared<'a, T>,
    origin: usize,
}

impl<'a, T: Real> Kernel<'a, T> {
    fn run(&self) {
        let Product { rows, columns, series, streams, .. } = *self.product;
        let tiles = Tiles::new();
        let b_span = self.check(tiles.lanes);
        let widest = tiles.widest(rows.len());
        // Every strip reads all the columns of a block, so those should fit in the cache.
        // Processors that have the registers for wider tiles have larger caches too.
        let cached = if tiles.widest(TILE_ROWS) > 2 { 4 * CACHED_BYTES } else { CACHED_BYTES };
        let blocks = (b_span * size_of::<T>()).div_ceil(cached);
        let block = even_size(columns.len(), (columns.len() / blocks.max(1)).max(8));
        let heights = even_parts(rows.len(), TILE_ROWS);
        for columns in columns.chunks(block.next_multiple_of(widest)) {
            let [(wide, count), (narrow, rest)] = even_parts(columns.len(), widest);
            let (left, right) = columns.split_at(wide * count);
            // While one strip is computed, the next is fetched.
            let pace =
                if streams { (TILE_ROWS * size_of::<T>()).div_ceil(count + rest) } else { 0 };
            for index in 0..series.count {
                let mut first = 0;
                for (height, strips) in heights {
                    for _ in 0..strips {
                        let strip = &mut self.strip(index, first..first + height, pace);
                        // SAFETY: `check` has passed, and the results are this product's alone.
                        unsafe {
                            tiles.sweep(strip, wide, left);
                            tiles.sweep(strip, narrow, right);
                        }
                        first += height;
                    }
                }
            }
        }
    }

    /// Panics unless every offset is inside its array. Returns about how much of `b` a product reads.
    fn check(&self, lanes: usize) -> usize {
        let Product { a, b, rows, columns, steps, series, store, .. } = *self.product;
        let (mut a_end, mut b_end, mut row_end, mut column_end) = (0, 0, 0, 0);
        let mut farthest = [0; 2];
        for step in steps {
            farthest = [farthest[0].max(step[0]), farthest[1].max(step[1])];
        }
        for row in rows {
            (a_end, row_end) = (a_end.max(row.a + 1), row_end.max(row.out));
        }
        for column in columns {
            assert!(column.len <= lanes);
            b_end = b_end.max(column.b + lanes);
            column_end = column_end.max(column.out + column.len);
        }
        let (last, b_span) = (series.count - 1, b_end + farthest[1] as usize);
        assert!(steps.is_empty() || a_end + farthest[0] as usize + last * series.a <= a.len());
        assert!(steps.is_empty() || b_span + last * series.b <= b.len());
        assert!(self.origin + row_end + column_end + last * series.out <= self.out.len);
        if let Store::Finish(Finish { addend: Some(addend), .. }, _) = store {
            assert_eq!(addend.len(), self.out.len);
        }
        b_span
    }

    /// Some rows of product `index` of the series.
    fn strip(&self, index: usize, rows: Range<usize>, pace: usize) -> Strip<'a, T> {
        let Product { a, b, steps, series, store, .. } = *self.product;
        let origin = self.origin + index * series.out;
        let (addend, affine, bounds) = match store {
            Store::Add => (Some(self.out.first.cast_const()), None, None),
            Store::Finish(Finish { affine, addend, bounds }, channel) => {
                let channel = channel + index * self.product.rows.len() + rows.start;
                (addend.map(<[T]>::as_ptr), affine.map(|table| &table[channel..]), bounds)
            }
        };
        let a = a.as_ptr().wrapping_add(index * series.a);
        let last = self.product.rows[rows.end - 1].a;
        Strip {
            a,
            ahead: a.wrapping_add(last + if pace > 0 { steps.len() } else { 0 }),
            pace,
            b: b.as_ptr().wrapping_add(index * series.b),
            out: self.out.first.wrapping_add(origin),
            addend: addend.map(|addend| addend.wrapping_add(origin)),
            rows: &self.product.rows[rows],
            steps,
            affine,
            bounds,
        }
    }
}
