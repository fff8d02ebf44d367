//! The inner loop: a few rows times one panel, with the sums in registers.

use std::ops::Range;

use pulp::Simd;

use crate::kernels::cpu::simd::{Vector, dispatch, each, once, prefetch};
use crate::kernels::cpu::work::even_parts;

/// The most rows in a tile.
pub(super) const ROWS: usize = 6;

type Tile<S, const R: usize, const V: usize> = [[Vector<S, f32>; V]; R];

/// What happens to each sum on its way to the result, in this order.
#[derive(Clone, Copy, Default)]
pub(crate) struct Epilogue<'a> {
    /// One for each column.
    pub(crate) factors: Option<&'a [f32]>,
    /// One for each column.
    pub(crate) offsets: Option<&'a [f32]>,
    /// Values to add, laid out like the result.
    pub(crate) addend: Option<&'a [f32]>,
    /// The least and the greatest result. NaN passes.
    pub(crate) bounds: Option<[f32; 2]>,
}

impl Epilogue<'_> {
    /// Panics unless it suits a result of `len` elements with so many columns.
    pub(crate) fn check(&self, columns: usize, len: usize) {
        assert!([self.factors, self.offsets].into_iter().flatten().all(|x| x.len() == columns));
        assert!(self.addend.is_none_or(|addend| addend.len() == len));
    }

    /// Finishes a tile whose first sum is in `column`, and is element `at` of the result. `read`
    /// fetches the lanes that count.
    #[inline(always)]
    pub(crate) fn apply<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        tile: &mut Tile<S, R, V>,
        [column, at, pitch]: [usize; 3],
        read: impl Fn(*const f32) -> Vector<S, f32>,
    ) {
        let lanes = Vector::<S, f32>::LANES;
        if let Some(factors) = self.factors {
            each!(j in V, {
                let factor = read(factors.as_ptr().wrapping_add(column + j * lanes));
                each!(i in R, { tile[i][j] = tile[i][j] * factor });
            });
        }
        if let Some(offsets) = self.offsets {
            each!(j in V, {
                let offset = read(offsets.as_ptr().wrapping_add(column + j * lanes));
                each!(i in R, { tile[i][j] = tile[i][j] + offset });
            });
        }
        if let Some(addend) = self.addend {
            each!(i in R, {
                let row = addend.as_ptr().wrapping_add(at + i * pitch);
                each!(j in V, { tile[i][j] = tile[i][j] + read(row.wrapping_add(j * lanes)) });
            });
        }
        if let Some([least, greatest]) = self.bounds {
            let bounds = [Vector::splat(simd, least), Vector::splat(simd, greatest)];
            each!(i in R, {
                each!(j in V, { tile[i][j] = tile[i][j].clamp(bounds) });
            });
        }
    }
}

/// Some terms of the sums in one panel's columns.
pub(super) struct Sweep<'a> {
    pub(super) left: *const f32,
    /// The terms of a row are the `len` elements from each of these offsets.
    pub(super) runs: &'a [usize],
    pub(super) len: usize,
    pub(super) panel: *const f32,
    /// The part of a panel that comes next, which is fetched meanwhile.
    pub(super) ahead: *const f32,
    pub(super) columns: Range<usize>,
    pub(super) out: *mut f32,
    /// The element of `out` that the next tile starts at.
    pub(super) at: usize,
    pub(super) pitch: usize,
    /// Whether `out` holds the sums of earlier terms.
    pub(super) continues: bool,
    pub(super) epilogue: Epilogue<'a>,
}

/// Takes the starts of some rows, and how many bytes a prefetch moves on for each term.
type Loop = unsafe fn(&mut Sweep, &[usize], usize);

/// The loops for this processor, by the rows and the vectors of their tiles.
pub(super) struct Tiles {
    lanes: usize,
    loops: &'static [[Loop; ROWS]],
}

/// The columns in a panel of a product's right operand.
pub(crate) fn panel_width() -> usize {
    Tiles::new().width()
}

impl Tiles {
    pub(super) fn new() -> Tiles {
        dispatch!(|_: S| Tiles::of::<S>())
    }

    fn of<S: Simd>() -> Tiles {
        macro_rules! loops {
            ($($v:literal)*) => {
                &[$([
                    tiles::<S, 1, $v>, tiles::<S, 2, $v>, tiles::<S, 3, $v>,
                    tiles::<S, 4, $v>, tiles::<S, 5, $v>, tiles::<S, 6, $v>,
                ]),*]
            };
        }
        let loops: &[[Loop; ROWS]] =
            if const { S::REGISTER_COUNT >= 32 } { loops!(1 2 3 4) } else { loops!(1 2) };
        Tiles { lanes: Vector::<S, f32>::LANES, loops }
    }

    pub(super) fn width(&self) -> usize {
        self.loops.len() * self.lanes
    }

    /// Computes the rows that begin at `starts`, of which there is one at least.
    ///
    /// # Safety
    /// Every element that the sweep names for those rows is inside its array, with the panel's rows
    /// filled up to whole vectors, and nothing else is using the results.
    pub(super) unsafe fn sweep(&self, mut sweep: Sweep, mut starts: &[usize]) {
        let loops = &self.loops[(sweep.columns.len() - 1) / self.lanes];
        let pace = (self.width() * size_of::<f32>()).div_ceil(starts.len().div_ceil(ROWS));
        for (height, count) in even_parts(starts.len(), ROWS) {
            let own;
            (own, starts) = starts.split_at(height * count);
            if count > 0 {
                // SAFETY: the caller's promise, and `new` chose instructions that the processor has.
                unsafe { loops[height - 1](&mut sweep, own, pace) };
            }
        }
    }
}

/// # Safety
/// As for [`Tiles::sweep`], and the processor has the instructions of `S`.
unsafe fn tiles<S: Simd, const R: usize, const V: usize>(
    sweep: &mut Sweep,
    starts: &[usize],
    pace: usize,
) {
    const { assert!(size_of::<S>() == 0) };
    // SAFETY: `S` holds no data, and only stands for the caller's promise about the processor.
    let simd: S = unsafe { std::mem::zeroed() };
    simd.vectorize(once(
        #[inline(always)]
        || {
            for starts in starts.as_chunks::<R>().0 {
                sweep.fetch_results::<S, R, V>();
                // SAFETY: the caller's promise.
                unsafe {
                    let tile = sweep.sum::<S, R, V>(simd, starts, pace);
                    sweep.store(simd, tile);
                }
                sweep.at += R * sweep.pitch;
            }
        },
    ))
}

/// # Safety
/// Each method needs what [`Tiles::sweep`] does.
impl Sweep<'_> {
    /// Prefetches what the next tile ends by touching. The processor does not foresee so wide a stride.
    #[inline(always)]
    fn fetch_results<S: Simd, const R: usize, const V: usize>(&self) {
        let lines = (V * Vector::<S, f32>::LANES).div_ceil(16);
        each!(i in R * lines, {
            let at = self.at + i / lines * self.pitch + i % lines * 16;
            prefetch(self.out.wrapping_add(at));
            if let Some(addend) = self.epilogue.addend {
                prefetch(addend.as_ptr().wrapping_add(at));
            }
        });
    }

    #[inline(always)]
    unsafe fn sum<S: Simd, const R: usize, const V: usize>(
        &mut self,
        simd: S,
        starts: &[usize; R],
        pace: usize,
    ) -> Tile<S, R, V> {
        let (lanes, zero) = (Vector::<S, f32>::LANES, Vector::splat(simd, 0.0));
        let (mut tile, mut right, mut ahead) = ([[zero; V]; R], self.panel, self.ahead);
        // With few registers, one term is too short to hide a prefetch and a branch.
        let together = if const { S::REGISTER_COUNT >= 32 } { 1 } else { 4 };
        let pace = (together * pace).min(64);
        for &run in self.runs {
            let mut left = [self.left; R];
            each!(i in R, { left[i] = self.left.wrapping_add(starts[i] + run) });
            let mut k = 0;
            macro_rules! add_term {
                () => {
                    // SAFETY: the caller's promise.
                    unsafe {
                        let mut weights = [zero; V];
                        each!(j in V, { weights[j] = Vector::read(simd, right.add(j * lanes)) });
                        each!(i in R, {
                            let x = Vector::splat(simd, *left[i].add(k));
                            each!(j in V, { tile[i][j] = x.mul_add(weights[j], tile[i][j]) });
                            // Otherwise all the rows are loaded first, and some sums lose their registers.
                            if const { 2 * R * V > S::REGISTER_COUNT } {
                                each!(j in V, { tile[i][j] = tile[i][j].settled() });
                            }
                        });
                        (k, right) = (k + 1, right.add(V * lanes));
                    }
                };
            }
            while k + together <= self.len {
                prefetch(ahead);
                ahead = ahead.wrapping_byte_add(pace);
                add_term!();
                if together == 4 {
                    add_term!();
                    add_term!();
                    add_term!();
                }
            }
            while k < self.len {
                add_term!();
            }
        }
        self.ahead = ahead;
        tile
    }

    #[inline(always)]
    unsafe fn store<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        mut tile: Tile<S, R, V>,
    ) {
        let (lanes, out, pitch) =
            (Vector::<S, f32>::LANES, self.out.wrapping_add(self.at), self.pitch);
        if self.columns.len() < V * lanes {
            // A copy, so that the tile itself need not live in memory.
            let mut sums = [[Vector::splat(simd, 0.0); R]; V];
            each!(i in R, {
                each!(j in V, { sums[j][i] = tile[i][j] });
            });
            // SAFETY: the caller's promise.
            return unsafe { self.store_ragged(simd, sums.as_flattened(), R) };
        }
        // SAFETY: the caller's promise.
        unsafe {
            if self.continues {
                each!(i in R, {
                    each!(j in V, { tile[i][j] = tile[i][j] + Vector::read(simd, out.add(i * pitch + j * lanes)) });
                });
            }
            self.epilogue.apply(
                simd,
                &mut tile,
                [self.columns.start, self.at, pitch],
                #[inline(always)]
                |from| Vector::read(simd, from),
            );
            each!(i in R, {
                each!(j in V, { tile[i][j].write(out.add(i * pitch + j * lanes)) });
            });
        }
    }

    /// Stores `sums`, which are in the order of their columns, if the last vector is not whole.
    #[inline(never)]
    unsafe fn store_ragged<S: Simd>(&self, simd: S, sums: &[Vector<S, f32>], rows: usize) {
        simd.vectorize(once(
            #[inline(always)]
            || {
                let lanes = Vector::<S, f32>::LANES;
                for (sums, skipped) in sums.chunks_exact(rows).zip((0..).step_by(lanes)) {
                    let len = lanes.min(self.columns.len() - skipped);
                    for (row, &sum) in sums.iter().enumerate() {
                        let (mut tile, at) = ([[sum]], self.at + row * self.pitch + skipped);
                        // SAFETY: the caller's promise, which covers `len` lanes.
                        unsafe {
                            if self.continues {
                                tile[0][0] = sum + Vector::read_first(simd, self.out.add(at), len);
                            }
                            self.epilogue.apply(
                                simd,
                                &mut tile,
                                [self.columns.start + skipped, at, 0],
                                #[inline(always)]
                                |from| Vector::read_first(simd, from, len),
                            );
                            tile[0][0].write_first(self.out.add(at), len);
                        }
                    }
                }
            },
        ))
    }
}
