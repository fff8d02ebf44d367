//! The sums as a matrix product for each point, once the weights are transformed into memory.

use super::block::{Block, DEPTH, POINTS, Slab};
use super::points::{constant, spread_taps};
use crate::kernels::cpu::conv::product::{Product, Series, Store};
use crate::kernels::cpu::conv::tile::{Column, Row, Step};
use crate::kernels::cpu::conv::work::odd_lines;
use crate::kernels::cpu::simd::{Real, Vector, dispatch, lanes, prefetch};

/// The filters in a panel.
pub(super) fn width<T: Real>() -> usize {
    2 * lanes::<T>()
}

/// The elements of workspace that `add` needs.
pub(super) fn workspace<T: Real>() -> usize {
    DEPTH * odd_lines::<T>(POINTS * width::<T>())
}

/// Adds a slab's products to `sums`.
pub(super) fn add<T: Real>(block: &Block, slab: Slab<T>, points: &mut [T], sums: &mut [T]) {
    let width = width::<T>();
    let (a, b, out) =
        (block.stride::<T>(DEPTH), odd_lines::<T>(POINTS * width), block.stride::<T>(width));
    let rows: Vec<Row> = (0..block.tiles()).map(|i| Row { a: i * DEPTH, out: i * width }).collect();
    let columns: Vec<Column> = Column::run(0, 0, width, width / 2).collect();
    let steps: [Step; DEPTH] = std::array::from_fn(|k| [k as u32, (k * b) as u32]);
    transform_weights(slab.taps, points, slab.next);
    let product = Product {
        a: slab.tiles,
        b: points,
        rows: &rows,
        columns: &columns,
        steps: &steps[..slab.taps.len() / (9 * width)],
        series: Series { count: POINTS, a, b: width, out },
        store: Store::add_if(!slab.is_first),
        streams: false,
    };
    product.write(sums);
}

/// Transforms the weights of a panel from `(channel, tap, filter)` to `(channel, point, filter)`.
fn transform_weights<T: Real>(taps: &[T], points: &mut [T], next: (&[T], usize)) {
    dispatch!(|simd: S| {
        let lanes = Vector::<S, T>::LANES;
        let (width, zero) = (2 * lanes, constant::<S, T>(simd, 0.0));
        let stride = odd_lines::<T>(POINTS * width);
        for (channel, taps) in taps.chunks_exact(9 * width).enumerate() {
            let points = &mut points[channel * stride..][..POINTS * width];
            for filter in 0..width {
                prefetch(next.0.as_ptr().wrapping_add(filter * next.1 + 9 * channel));
            }
            for lane in [0, lanes] {
                let mut halfway = [[zero; 6]; 3];
                for (i, row) in halfway.iter_mut().enumerate() {
                    let mut line = [zero; 3];
                    for (j, value) in line.iter_mut().enumerate() {
                        *value = Vector::load(simd, taps, (3 * i + j) * width + lane);
                    }
                    *row = spread_taps(simd, line);
                }
                for j in 0..6 {
                    let h = &halfway;
                    let line = [h[0][j], h[1][j], h[2][j]];
                    for (i, value) in spread_taps(simd, line).into_iter().enumerate() {
                        value.store(points, (6 * j + i) * width + lane);
                    }
                }
            }
        }
    });
}
