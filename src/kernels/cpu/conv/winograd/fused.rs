//! The sums for small images, where a transformed weight is used only a few times. Only the rows of
//! the weights are transformed into memory. The columns are transformed between the multiplications,
//! which takes the 32 registers of AVX-512.

use pulp::Simd;

use super::block::{Block, DEPTH, POINTS, Slab};
use super::points::{P, Q, constant, spread_taps};
use crate::kernels::cpu::conv::Geometry;
use crate::kernels::cpu::simd::{Real, Vector, dispatch, each, lanes, prefetch};
use crate::kernels::cpu::work::share;

/// The most tiles whose sums, at three points each, stay in registers.
const TILES: usize = 8;

/// Whether the processor has AVX-512, and an image has too few tiles to repay storing all the points.
pub(super) fn applies<T: Real>(g: &Geometry) -> bool {
    lanes::<T>() * size_of::<T>() == 64 && g.y.output.div_ceil(4) * g.x.output.div_ceil(4) <= 16
}

/// The elements of workspace that `add` needs.
pub(super) fn workspace<T: Real>() -> usize {
    6 * DEPTH * 3 * lanes::<T>()
}

/// Adds a slab's products to `sums`. A panel is one vector of filters. `halfway` is indexed by column
/// of points, channel, row of taps and filter.
pub(super) fn add<T: Real>(block: &Block, slab: Slab<T>, halfway: &mut [T], sums: &mut [T]) {
    dispatch!(|simd: S| if const { size_of::<Vector<S, T>>() == 64 } {
        add_with(simd, block, slab, halfway, sums)
    } else {
        unreachable!("`applies` was false")
    });
}

#[inline(always)]
fn add_with<S: Simd, T: Real>(
    simd: S,
    block: &Block,
    slab: Slab<T>,
    halfway: &mut [T],
    sums: &mut [T],
) {
    let (lanes, tiles) = (Vector::<S, T>::LANES, block.tiles());
    let halfway = &mut halfway[..2 * slab.taps.len()];
    for (row, taps) in slab.taps.chunks_exact(3 * lanes).enumerate() {
        let mut line = [constant::<S, T>(simd, 0.0); 3];
        each!(j in 3, { line[j] = Vector::load(simd, taps, j * lanes) });
        let points = spread_taps(simd, line);
        each!(j in 6, { points[j].store(halfway, j * (halfway.len() / 6) + row * lanes) });
    }
    let strides = [block.stride::<T>(DEPTH), block.stride::<T>(lanes)];
    assert!(slab.tiles.len() >= POINTS * strides[0] && sums.len() >= POINTS * strides[1]);
    let groups = tiles.div_ceil(TILES);
    let mut fetched = 0;
    for (j, weights) in halfway.chunks_exact(slab.taps.len() / 3).enumerate() {
        for group in (0..groups).map(|group| share(tiles, groups, group)) {
            for (node, tap, points) in [(P, 0, [0, 1, 2]), (Q, 2, [5, 3, 4])] {
                // Each of the first nine triples fetches a ninth of the next weights.
                let ahead = (
                    slab.next.0.as_ptr().wrapping_add(fetched * DEPTH),
                    if fetched < 9 { slab.next.1 } else { 0 },
                );
                fetched = 9.min(fetched + 1);
                let points = points.map(|i| 6 * j + i);
                let triple = Triple {
                    weights,
                    node,
                    tap,
                    inputs: points
                        .map(|p| slab.tiles[p * strides[0] + group.start * DEPTH..].as_ptr()),
                    sums: points.map(|p| p * strides[1] + group.start * lanes),
                    ahead,
                    is_first: slab.is_first,
                };
                macro_rules! add {
                    ($($tiles:literal)*) => {
                        match group.len() {
                            // SAFETY: each point has all of the block's tiles, as was asserted.
                            $($tiles => unsafe { triple.add::<S, $tiles>(simd, sums) },)*
                            _ => unreachable!("a group has from one tile to `TILES`"),
                        }
                    };
                }
                add!(1 2 3 4 5 6 7 8);
            }
        }
    }
}

/// Three points of a column, for some tiles: the one that is a tap itself, and those at `±node`.
struct Triple<'a, T> {
    /// For each channel, a vector for each row of taps.
    weights: &'a [T],
    node: f64,
    tap: usize,
    /// The first tile at each point.
    inputs: [*const T; 3],
    /// Where the first tile's sums are at each point.
    sums: [usize; 3],
    /// Weights to prefetch, `DEPTH` of each filter, and the stride between the filters.
    ahead: (*const T, usize),
    is_first: bool,
}

impl<T: Real> Triple<'_, T> {
    /// # Safety
    /// `COUNT` tiles of `DEPTH` channels may be read at each of `inputs`, and `weights` has no more
    /// channels than that.
    #[inline(always)]
    unsafe fn add<S: Simd, const COUNT: usize>(&self, simd: S, all_sums: &mut [T]) {
        let (lanes, zero) = (Vector::<S, T>::LANES, constant::<S, T>(simd, 0.0));
        let mut sums = [[zero; COUNT]; 3];
        if !self.is_first {
            each!(i in 3, {
                let from = &all_sums[self.sums[i]..][..COUNT * lanes];
                each!(tile in COUNT, { sums[i][tile] = Vector::load(simd, from, tile * lanes) });
            });
        }
        let (plus, minus) = (constant(simd, self.node), constant(simd, -self.node));
        let (square, tap) = (constant(simd, self.node * self.node), self.tap.min(2) * lanes);
        for (channel, taps) in self.weights.chunks_exact(3 * lanes).enumerate() {
            let (filter, vector) = (channel % lanes, channel / lanes);
            prefetch(self.ahead.0.wrapping_add(filter * self.ahead.1 + vector * lanes));
            let even =
                Vector::load(simd, taps, 2 * lanes).mul_add(square, Vector::load(simd, taps, 0));
            let odd = Vector::load(simd, taps, lanes);
            let weights =
                [Vector::load(simd, taps, tap), odd.mul_add(plus, even), odd.mul_add(minus, even)];
            each!(i in 3, {
                each!(tile in COUNT, {
                    // SAFETY: the caller's promise.
                    let input = unsafe { *self.inputs[i].add(tile * DEPTH + channel) };
                    sums[i][tile] = weights[i].mul_add(Vector::splat(simd, input), sums[i][tile]);
                });
            });
        }
        each!(i in 3, {
            let to = &mut all_sums[self.sums[i]..][..COUNT * lanes];
            each!(tile in COUNT, { sums[i][tile].store(to, tile * lanes) });
        });
    }
}
