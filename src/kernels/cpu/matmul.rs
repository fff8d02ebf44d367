//! Matrix products.
//!
//! Operands are faer's views, which have any strides, so `transpose()` and `submatrix(..)` are free.
//! `MatRef::from_row_major_slice` and `MatMut::from_row_major_slice_mut` make them from slices.

use faer::reborrow::{Reborrow, ReborrowMut};
pub(crate) use faer::{Accum, MatMut, MatRef};

use super::simd::lanes;
use super::work::share;
use crate::base::Element;
use crate::pool::{parallel_chunks, parallel_for};

/// Multiply-adds below which a tile is not worth a thread's time.
const TILE_WORK: usize = 1 << 21;
/// A product is cut into no more tiles than this.
const TILES: usize = 64;
/// Every tile packs its rows of the left operand again, which takes this many columns to repay.
const WIDTH: usize = 128;
/// The most products in one running sum. Longer sums are added in halves, which keeps them accurate.
const DEPTH: usize = 1 << 13;

/// Shorter sums than this are not shared between threads.
const LEAST_TERMS: usize = 1 << 11;

/// An element type that has matrix products.
pub(crate) trait Multiply: Element {
    /// `to = lhs * rhs`, or `to += lhs * rhs`, on this thread alone.
    fn multiply(to: MatMut<Self>, accum: Accum, lhs: MatRef<Self>, rhs: MatRef<Self>);
}

macro_rules! multiply {
    (floats: $($float:ty),*; integers: $($integer:ty),*) => {
        $(impl Multiply for $float {
            fn multiply(mut to: MatMut<Self>, accum: Accum, lhs: MatRef<Self>, rhs: MatRef<Self>) {
                if lhs.ncols() <= DEPTH {
                    return faer::linalg::matmul::matmul(to, accum, lhs, rhs, 1.0, faer::Par::Seq);
                }
                let half = lhs.ncols() / 2;
                let (lhs, rhs) = (lhs.split_at_col(half), rhs.split_at_row(half));
                let mut rest = faer::Mat::zeros(to.nrows(), to.ncols());
                Self::multiply(to.rb_mut(), accum, lhs.0, rhs.0);
                Self::multiply(rest.as_mut(), Accum::Replace, lhs.1, rhs.1);
                faer::zip!(to, &rest).for_each(|faer::unzip!(sum, term)| *sum += *term);
            }
        })*
        $(impl Multiply for $integer {
            fn multiply(mut to: MatMut<Self>, accum: Accum, lhs: MatRef<Self>, rhs: MatRef<Self>) {
                for (i, j) in (0..lhs.nrows()).flat_map(|i| (0..rhs.ncols()).map(move |j| (i, j))) {
                    let start = if accum == Accum::Add { to[(i, j)] } else { 0 };
                    let pairs = lhs.row(i).iter().zip(rhs.col(j).iter());
                    to[(i, j)] = pairs.fold(start, |sum, (a, b)| sum.wrapping_add(a.wrapping_mul(*b)));
                }
            }
        })*
    };
}

multiply!(floats: f32, f64; integers: i8, u8, i32, i64);

/// How a result is cut into tiles. The threads have no say in it, so that the result is the same on any
/// number of them.
struct Tiling {
    /// The rows are cut into vectors, those into the blocks that fill the registers in faer's kernels,
    /// and those into tiles `down`.
    vector: usize,
    vectors: usize,
    blocks: usize,
    down: usize,
    columns: usize,
}

impl Tiling {
    fn new<T>(m: usize, n: usize, depth: usize) -> Tiling {
        let (vector, in_block) =
            if lanes::<f32>() == 16 { (64 / size_of::<T>(), 4) } else { (8, 3) };
        let wanted = ((m * n).saturating_mul(depth) / TILE_WORK).clamp(1, TILES);
        // An even number of nearly equal parts leaves no thread waiting for the other's last.
        let even = |count: usize| if count > 1 { count.next_multiple_of(2) } else { count };
        let vectors = m.div_ceil(vector);
        let blocks = even(vectors.div_ceil(in_block));
        // Cutting between rows repeats no packing, so it comes first.
        let down = even(blocks.div_ceil(blocks.div_ceil(wanted.min(TILES / 2))));
        let across = (wanted / down).min(n / WIDTH).max(1);
        Tiling { vector, vectors, blocks, down, columns: n.div_ceil(across).next_multiple_of(4) }
    }

    /// The first row of the tiles that are `index` down.
    fn top(&self, index: usize) -> usize {
        index * self.blocks / self.down * self.vectors / self.blocks * self.vector
    }
}

/// A small result has too few tiles for the threads, so they share its long sums instead.
fn by_terms<T: Multiply>(
    mut to: MatMut<T>,
    accum: Accum,
    lhs: MatRef<T>,
    rhs: MatRef<T>,
    parts: usize,
) {
    let (m, n, mut sums) =
        (to.nrows(), to.ncols(), vec![T::default(); parts * to.nrows() * to.ncols()]);
    parallel_chunks(&mut sums, m * n, |part, sums| {
        let (terms, to) =
            (share(lhs.ncols(), parts, part), MatMut::from_column_major_slice_mut(sums, m, n));
        let (first, len) = (terms.start, terms.len());
        T::multiply(to, Accum::Replace, lhs.subcols(first, len), rhs.subrows(first, len));
    });
    for (j, i) in (0..n).flat_map(|j| (0..m).map(move |i| (j, i))) {
        let start = if accum == Accum::Add { to[(i, j)].to_f64() } else { 0.0 };
        let terms = sums[j * m + i..].iter().step_by(m * n);
        to[(i, j)] = T::from_f64(terms.fold(start, |total, term| total + term.to_f64()));
    }
}

/// `to = lhs * rhs`, or `to += lhs * rhs`, shared between the pool's threads.
pub(crate) fn matmul<T: Multiply>(to: MatMut<T>, accum: Accum, lhs: MatRef<T>, rhs: MatRef<T>) {
    assert_eq!((to.nrows(), lhs.ncols(), to.ncols()), (lhs.nrows(), rhs.nrows(), rhs.ncols()));
    // faer's vectors run down the columns of the result.
    let by_rows = to.col_stride().unsigned_abs() < to.row_stride().unsigned_abs();
    let (mut to, lhs, rhs) = if to.nrows() == 1 || (by_rows && to.ncols() > 1) {
        (to.transpose_mut(), rhs.transpose(), lhs.transpose())
    } else {
        (to, lhs, rhs)
    };
    let (m, n) = (to.nrows(), to.ncols());
    if m == 0 || n == 0 {
        return;
    }
    // A thin product is bound by reading its large operand, not by arithmetic.
    let depth = lhs.ncols().saturating_mul(8usize.div_ceil(n));
    if (m * n).saturating_mul(depth) < 2 * TILE_WORK {
        return T::multiply(to.rb_mut(), accum, lhs, rhs);
    }
    let parts =
        ((m * n).saturating_mul(depth) / TILE_WORK).min(lhs.ncols() / (m * n).max(LEAST_TERMS) * 2);
    if T::DTYPE.is_float() && parts > 1 {
        return by_terms(to, accum, lhs, rhs, 1 << parts.min(TILES / 4).ilog2());
    }
    let tiling = Tiling::new::<T>(m, n, depth);
    let (down, columns, across) = (tiling.down, tiling.columns, n.div_ceil(tiling.columns));
    let to = to.rb();
    parallel_for(down * across, |tile| {
        let (i, j) = (tiling.top(tile % down), tile / down * columns);
        let (rows, columns) = (tiling.top(tile % down + 1).min(m) - i, columns.min(n - j));
        // SAFETY: `to` was borrowed exclusively, each tile runs once, and tiles do not overlap.
        let to = unsafe { to.submatrix(i, j, rows, columns).const_cast() };
        T::multiply(to, accum, lhs.subrows(i, rows), rhs.subcols(j, columns));
    });
}

/// The sizes of some products of an `m` by `k` and a `k` by `n` matrix, all stored by rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Products {
    pub(crate) batch: usize,
    pub(crate) m: usize,
    pub(crate) n: usize,
    pub(crate) k: usize,
    /// Whether the left and the right matrices are stored transposed.
    pub(crate) transposed: [bool; 2],
}

/// Writes the product of each pair of matrices of `lhs` and `rhs` to `to`, or adds it.
pub(crate) fn batched<T: Multiply>(to: &mut [T], accum: Accum, lhs: &[T], rhs: &[T], of: Products) {
    let Products { m, n, k, transposed, .. } = of;
    if to.is_empty() {
        return;
    }
    let matrix = |values, rows, columns, transposed| match transposed {
        false => MatRef::from_row_major_slice(values, rows, columns),
        true => MatRef::from_column_major_slice(values, rows, columns),
    };
    // A thin product costs about as much as one of eight.
    let group = TILE_WORK.div_ceil((m.max(8) * n.max(8)).saturating_mul(k.max(8))).min(of.batch);
    parallel_chunks(to, group * m * n, |piece, part| {
        for (to, index) in part.chunks_exact_mut(m * n).zip(piece * group..) {
            let lhs = matrix(&lhs[index * m * k..][..m * k], m, k, transposed[0]);
            let rhs = matrix(&rhs[index * k * n..][..k * n], k, n, transposed[1]);
            matmul(MatMut::from_row_major_slice_mut(to, m, n), accum, lhs, rhs);
        }
    });
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Small whole numbers make every order of summation exact.
    fn check<T: Multiply>(m: usize, n: usize, k: usize, seed: u64) {
        let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut values = |count| -> Vec<T> {
            (0..count).map(|_| T::from_f64(f64::from(rng.random_range(-3..4)))).collect()
        };
        let (a, b, mut c) = (values(m * k), values(k * n), values(m * n));
        let view = |values, rows, columns, bit: u64| match seed >> bit & 1 {
            0 => MatRef::<T>::from_row_major_slice(values, rows, columns),
            _ => MatRef::<T>::from_column_major_slice(values, rows, columns).reverse_cols(),
        };
        let (a, b) = (view(&a, m, k, 0), view(&b, k, n, 1));
        let accum = if seed & 4 == 0 { Accum::Replace } else { Accum::Add };
        if accum == Accum::Replace {
            c.fill(T::from_f64(f64::NAN));
        }
        let mut expected = Vec::new();
        for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
            let start = if accum == Accum::Add { c[i * n + j].to_f64() } else { 0.0 };
            let terms = (0..k).map(|l| a[(i, l)].to_f64() * b[(l, j)].to_f64());
            expected.push(T::from_f64(start + terms.sum::<f64>()));
        }
        matmul(MatMut::from_row_major_slice_mut(&mut c, m, n), accum, a, b);
        assert!(c == expected, "{m} x {n} x {k} with seed {seed}");
    }

    #[test]
    fn products_match_a_plain_loop() {
        let sizes =
            [(0, 3, 2), (3, 2, 0), (1, 1, 9), (1, 40, 7), (40, 1, 7), (5, 6, 1), (7, 30, 41)];
        for ((m, n, k), seed) in sizes.into_iter().flat_map(|s| (0..8).map(move |seed| (s, seed))) {
            check::<f32>(m, n, k, seed);
            check::<f64>(m, n, k, seed);
            check::<i32>(m, n, k, seed);
        }
    }

    #[test]
    fn rounding_does_not_depend_on_the_threads() {
        let product = || {
            let values: Vec<f32> = (0..210_000u32).map(|i| (i as f32).sin()).collect();
            let (a, mut c) = (MatRef::from_row_major_slice(&values, 300, 700), vec![0.0; 90_000]);
            let to = MatMut::from_row_major_slice_mut(&mut c, 300, 300);
            matmul(to, Accum::Replace, a, a.transpose());
            c
        };
        assert!(crate::pool::on_threads(1, product) == crate::pool::on_threads(5, product));
    }

    #[test]
    fn long_sums_stay_accurate() {
        check::<f64>(3, 2, 2 * DEPTH + 1, 5);
        (0..8).for_each(|seed| check::<f32>(33, 31, 5001, seed));
        let (terms, mut sums) = (vec![0.1f32; 2_000_000], [0.0; 2]);
        let lhs = MatRef::from_column_major_slice(&terms, 2, 1_000_000);
        let to = MatMut::from_column_major_slice_mut(&mut sums, 2, 1);
        matmul(to, Accum::Replace, lhs, lhs.subrows(0, 1).transpose());
        assert!(sums.iter().all(|sum| (sum - 1e4).abs() < 2.0), "{sums:?}");
    }

    #[test]
    fn tiles_cover_the_result_once() {
        for m in [69, 130, 257] {
            let tiling = Tiling::new::<f32>(m, 301, 1000);
            assert!(tiling.down > 1 && tiling.columns < 301);
            check::<f32>(301, m, 1000, 5);
        }
    }
}
