//! The inner loop of a product: a tile of sums that stays in registers for all of the steps.

use pulp::Simd;

use crate::kernels::cpu::simd::{Real, Vector, dispatch, each, prefetch};

pub(super) const TILE_ROWS: usize = 6;

/// One term of every sum: an offset into `a` and one into `b`.
pub(super) type Step = [u32; 2];

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) a: usize,
    pub(super) out: usize,
}

/// One vector of results, of which the first `len` lanes count. All its lanes of `b` are read.
#[derive(Clone, Copy)]
pub(super) struct Column {
    pub(super) b: usize,
    pub(super) out: usize,
    pub(super) len: usize,
}

impl Column {
    /// The columns that cover `len` neighbouring elements from `b` and `out`.
    pub(super) fn run(
        b: usize,
        out: usize,
        len: usize,
        lanes: usize,
    ) -> impl Iterator<Item = Column> {
        let column = move |i| Column { b: b + i, out: out + i, len: lanes.min(len - i) };
        (0..len).step_by(lanes).map(column)
    }
}

/// The rows of one row of tiles, with the pointers that their offsets count from.
pub(super) struct Strip<'a, T> {
    pub(super) a: *const T,
    pub(super) b: *const T,
    pub(super) out: *mut T,
    pub(super) addend: Option<*const T>,
    pub(super) rows: &'a [Row],
    pub(super) steps: &'a [Step],
    pub(super) affine: Option<&'a [[T; 2]]>,
    pub(super) bounds: Option<[T; 2]>,
    /// What to prefetch, and how many bytes that moves on at each step.
    pub(super) ahead: *const T,
    pub(super) pace: usize,
}

type Sweep<T> = unsafe fn(&mut Strip<T>, &[Column]);

/// The loops for this processor, by the rows and columns of their tiles.
pub(super) struct Tiles<T> {
    pub(super) lanes: usize,
    sweeps: [[Option<Sweep<T>>; 4]; TILE_ROWS],
}

impl<T: Real> Tiles<T> {
    pub(super) fn new() -> Tiles<T> {
        dispatch!(|_: S| Tiles::of::<S>())
    }

    fn of<S: Simd>() -> Tiles<T> {
        macro_rules! sweeps {
            ($($rows:literal)*) => {[$({
                let narrow: [Sweep<T>; 2] = [sweep::<S, T, $rows, 1>, sweep::<S, T, $rows, 2>];
                // Four columns need 32 registers, unless there is only one row.
                if const { S::REGISTER_COUNT >= 32 || $rows == 1 } {
                    [narrow[0], narrow[1], sweep::<S, T, $rows, 3>, sweep::<S, T, $rows, 4>].map(Some)
                } else {
                    [Some(narrow[0]), Some(narrow[1]), None, None]
                }
            }),*]};
        }
        Tiles { lanes: Vector::<S, T>::LANES, sweeps: sweeps!(1 2 3 4 5 6) }
    }

    /// The most columns in the tiles of a product with this many rows.
    pub(super) fn widest(&self, rows: usize) -> usize {
        self.sweeps[rows.min(TILE_ROWS) - 1].iter().flatten().count()
    }

    /// Computes `columns` of the strip in tiles of `width`, which divides their number.
    ///
    /// # Safety
    /// The strip and the columns are those of a product whose offsets have been checked for these
    /// lanes, and whose results nothing else is using.
    pub(super) unsafe fn sweep(&self, strip: &mut Strip<T>, width: usize, columns: &[Column]) {
        if !columns.is_empty() {
            let sweep = self.sweeps[strip.rows.len() - 1][width - 1];
            // SAFETY: the caller's promise, and `new` chose instructions that the processor has.
            unsafe { sweep.expect("the tile is no wider than `widest`")(strip, columns) }
        }
    }
}

/// # Safety
/// As for [`Tiles::sweep`], and the processor has the instructions of `S`.
unsafe fn sweep<S: Simd, T: Real, const ROWS: usize, const COLUMNS: usize>(
    strip: &mut Strip<T>,
    columns: &[Column],
) {
    const { assert!(size_of::<S>() == 0) };
    // SAFETY: `S` holds no data, and only stands for the caller's promise about the processor.
    let simd: S = unsafe { std::mem::zeroed() };
    simd.vectorize(
        #[inline(always)]
        || {
            for columns in columns.as_chunks::<COLUMNS>().0 {
                // SAFETY: the caller's promise.
                unsafe {
                    let tile = strip.sum::<S, ROWS, COLUMNS>(simd, columns);
                    strip.store(simd, columns, tile);
                }
            }
        },
    )
}

/// # Safety
/// Each method needs what [`Tiles::sweep`] does.
impl<T: Real> Strip<'_, T> {
    #[inline(always)]
    unsafe fn sum<S: Simd, const ROWS: usize, const COLUMNS: usize>(
        &mut self,
        simd: S,
        columns: &[Column; COLUMNS],
    ) -> [[Vector<S, T>; COLUMNS]; ROWS] {
        let (mut a, mut b, rows) = ([self.a; ROWS], [self.b; COLUMNS], &self.rows[..ROWS]);
        each!(i in ROWS, { a[i] = self.a.wrapping_add(rows[i].a) });
        each!(j in COLUMNS, { b[j] = self.b.wrapping_add(columns[j].b) });
        let zero = Vector::splat(simd, T::zero());
        let (mut tile, mut ahead) = ([[zero; COLUMNS]; ROWS], self.ahead);
        for &[a_step, b_step] in self.steps {
            let mut right = [zero; COLUMNS];
            // With fewer registers a step is too short to hide a prefetch.
            if const { S::REGISTER_COUNT >= 32 } {
                prefetch(ahead);
                ahead = ahead.wrapping_byte_add(self.pace);
            }
            // SAFETY: every such offset was found to be inside `a` and `b`.
            unsafe {
                each!(j in COLUMNS, { right[j] = Vector::read(simd, b[j].add(b_step as usize)) });
                each!(i in ROWS, {
                    let left = Vector::splat(simd, *a[i].add(a_step as usize));
                    each!(j in COLUMNS, { tile[i][j] = left.mul_add(right[j], tile[i][j]) });
                    // Otherwise all the rows are loaded first, and some sums lose their registers.
                    if const { ROWS * COLUMNS > 20 } {
                        each!(j in COLUMNS, { tile[i][j] = tile[i][j].settled() });
                    }
                });
            }
        }
        self.ahead = ahead;
        tile
    }

    #[inline(always)]
    unsafe fn store<S: Simd, const ROWS: usize, const COLUMNS: usize>(
        &self,
        simd: S,
        columns: &[Column; COLUMNS],
        mut tile: [[Vector<S, T>; COLUMNS]; ROWS],
    ) {
        let (rows, out, mut columns) = (&self.rows[..ROWS], self.out, *columns);
        if let Some(affine) = self.affine {
            let affine = &affine[..ROWS];
            each!(i in ROWS, {
                let factor = Vector::splat(simd, affine[i][0]);
                let offset = Vector::splat(simd, affine[i][1]);
                each!(j in COLUMNS, { tile[i][j] = tile[i][j].mul_add(factor, offset) });
            });
        }
        // Only AVX-512 stores a part of a vector without a branch. With branches the loops below are
        // too large to be unrolled, and the tile would then live in memory throughout.
        if const { size_of::<Vector<S, T>>() < 64 } {
            let mut is_whole = true;
            each!(j in COLUMNS, { is_whole &= columns[j].len == Vector::<S, T>::LANES });
            if !is_whole {
                let mut sums = [[Vector::splat(simd, T::zero()); ROWS]; COLUMNS];
                each!(i in ROWS, {
                    each!(j in COLUMNS, { sums[j][i] = tile[i][j] });
                });
                // SAFETY: the caller's promise.
                return unsafe { self.store_ragged(simd, &{ columns }, sums.as_flattened()) };
            }
            each!(j in COLUMNS, { columns[j].len = Vector::<S, T>::LANES });
        }
        let mut starts = [0; ROWS];
        each!(i in ROWS, { starts[i] = rows[i].out });
        macro_rules! each_sum {
            (|$sum:ident, $at:ident, $len:ident| $body:expr) => {
                each!(i in ROWS, {
                    each!(j in COLUMNS, {
                        let ($at, $len) = (starts[i] + columns[j].out, columns[j].len);
                        let $sum = &mut tile[i][j];
                        // SAFETY: `len` elements from `at` are inside the output and the addend.
                        unsafe { $body }
                    });
                });
            };
        }
        if self.addend == Some(out.cast_const()) {
            // Rows may overlap when they are added to the output, so each is stored in its turn.
            each_sum!(|sum, at, len| {
                (*sum + Vector::read_first(simd, out.add(at), len)).write_first(out.add(at), len)
            });
            return;
        }
        if let Some(addend) = self.addend {
            each_sum!(|sum, at, len| *sum = *sum + Vector::read_first(simd, addend.add(at), len));
        }
        if let Some([least, greatest]) = self.bounds {
            let bounds = [Vector::splat(simd, least), Vector::splat(simd, greatest)];
            each!(i in ROWS, {
                each!(j in COLUMNS, { tile[i][j] = tile[i][j].clamp(bounds) });
            });
        }
        each_sum!(|sum, at, len| sum.write_first(out.add(at), len));
    }

    /// The rest of `store`, for `sums` in the order of their columns.
    #[inline(never)]
    unsafe fn store_ragged<S: Simd>(&self, simd: S, columns: &[Column], sums: &[Vector<S, T>]) {
        simd.vectorize(
            #[inline(always)]
            || {
                for (column, sums) in columns.iter().zip(sums.chunks_exact(self.rows.len())) {
                    for (row, &(mut sum)) in self.rows.iter().zip(sums) {
                        let (at, len) = (row.out + column.out, column.len);
                        if let Some(addend) = self.addend {
                            // SAFETY: `len` elements from `at` are inside the addend.
                            sum = sum + unsafe { Vector::read_first(simd, addend.add(at), len) };
                        }
                        if let Some([least, greatest]) = self.bounds {
                            sum = sum
                                .clamp([Vector::splat(simd, least), Vector::splat(simd, greatest)]);
                        }
                        // SAFETY: they are inside the output too.
                        unsafe { sum.write_first(self.out.add(at), len) };
                    }
                }
            },
        )
    }
}
