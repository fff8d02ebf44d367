//! Reductions along any axes.
//!
//! A pass folds short blocks of one run of axes, and passes repeat until one value is left. That
//! makes a tree whose form depends on the shape alone, so rounding errors grow as in pairwise
//! summation and the result is the same on any number of threads.

use bytemuck::Pod;
use smallvec::SmallVec;

use super::simd::{best, vectorise};
use crate::base::{DType, Element, Error, Result, Tensor, TensorMut};
use crate::pool::parallel_chunks;
use crate::storage::Scratch;

/// Elements read by one piece of parallel work.
const PIECE: usize = 1 << 16;
/// Independent running values along a row: enough vectors to hide the latency of an addition.
const LANES: usize = 32;
/// The most values that are folded one after another.
const DEPTH: usize = 128;

/// A way to combine values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fold {
    Sum,
    Product,
    Max,
    Min,
    /// The sum of absolute values.
    Norm1,
    /// The root of the sum of squares.
    Norm2,
}

/// An array seen as `outer` matrices of `len` rows and `inner` columns, to work along the `len`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lanes {
    pub(crate) outer: usize,
    pub(crate) len: usize,
    pub(crate) inner: usize,
}

impl Lanes {
    /// The lanes along the neighbouring `axes` of `dims`.
    pub(crate) fn along(dims: &[usize], axes: std::ops::Range<usize>) -> Lanes {
        let count = |dims: &[usize]| dims.iter().product();
        let (outer, inner) = (count(&dims[..axes.start]), count(&dims[axes.end..]));
        Lanes { outer, len: count(&dims[axes]), inner }
    }

    /// How many positions of a lane one pass folds into one value.
    fn block(self) -> usize {
        self.len.min(if self.inner == 1 { DEPTH * LANES } else { DEPTH })
    }
}

/// Folds blocks of `from` into `to`, which is the part of a pass's result that starts at an index.
type Pass<T> = fn(&[T], Lanes, usize, &mut [T]);

/// Folds a row that is not empty, in an order that vectorises.
#[inline(always)]
pub(super) fn fold_row<T: Copy, S: Copy>(
    row: &[T],
    map: impl Fn(T) -> S,
    join: impl Fn(S, S) -> S,
) -> S {
    let (chunks, rest) = row.as_chunks::<LANES>();
    let Some((first, chunks)) = chunks.split_first() else {
        return rest[1..].iter().fold(map(rest[0]), |total, &x| join(total, map(x)));
    };
    let mut lanes = [map(first[0]); LANES];
    lanes.iter_mut().zip(first).for_each(|(lane, &x)| *lane = map(x));
    for chunk in chunks {
        lanes.iter_mut().zip(chunk).for_each(|(lane, &x)| *lane = join(*lane, map(x)));
    }
    for half in [16, 8, 4, 2, 1] {
        (0..half).for_each(|i| lanes[i] = join(lanes[i], lanes[i + half]));
    }
    rest.iter().fold(lanes[0], |total, &x| join(total, map(x)))
}

#[inline(always)]
fn fold_blocks<T: Copy>(
    from: &[T],
    lanes: Lanes,
    start: usize,
    mut to: &mut [T],
    map: impl Fn(T) -> T + Copy,
    join: impl Fn(T, T) -> T + Copy,
) {
    let (Lanes { len, inner, .. }, block) = (lanes, lanes.block());
    let (blocks, mut column) = (len.div_ceil(block), start % inner);
    let (mut outer, mut first) = (start / inner / blocks, start / inner % blocks * block);
    while let Some(part) = to.split_off_mut(..to.len().min(inner - column).max(1)) {
        let rows = &from[(outer * len + first) * inner..][..block.min(len - first) * inner];
        if inner == 1 {
            part[0] = fold_row(rows, map, join);
        } else {
            part.iter_mut().zip(&rows[column..]).for_each(|(y, &x)| *y = map(x));
            for row in rows[inner..].chunks_exact(inner) {
                part.iter_mut().zip(&row[column..]).for_each(|(y, &x)| *y = join(*y, map(x)));
            }
        }
        (column, first) = (0, first + block);
        if first >= len {
            (outer, first) = (outer + 1, 0);
        }
    }
}

/// A `Pass` in the best instructions that the processor has.
macro_rules! simd_pass {
    ($map:expr, $join:expr) => {
        |from, lanes, start, to| {
            vectorise(
                best(),
                #[inline(always)]
                || fold_blocks(from, lanes, start, to, $map, $join),
            )
        }
    };
}

/// Reduces the `reduced` axes with `first` for the first pass and `rest` for the others.
/// `from` is not empty.
fn run<T: Element + Pod>(
    from: &[T],
    dims: &[usize],
    reduced: &[bool],
    to: &mut [T],
    (mut pass, rest): (Pass<T>, Pass<T>),
) -> Result<()> {
    let mut dims: SmallVec<[usize; 4]> = dims.into();
    let mut partial: Option<Scratch<T>> = None;
    loop {
        let end = (0..dims.len()).rfind(|&a| reduced[a] && dims[a] > 1).map_or(0, |a| a + 1);
        let start = (0..end).rfind(|&a| !reduced[a] && dims[a] > 1).map_or(0, |a| a + 1);
        let lanes = Lanes::along(&dims, start..end);
        let (block, source) = (lanes.block(), partial.as_deref().unwrap_or(from));
        let (blocks, chunk) = (lanes.len.div_ceil(block), PIECE / block);
        let fill = |to: &mut [T]| {
            parallel_chunks(to, chunk, |index, part| pass(source, lanes, index * chunk, part));
        };
        let count = lanes.outer * blocks * lanes.inner;
        if count == to.len() {
            fill(to);
            return Ok(());
        }
        let mut next = Scratch::new(count)?;
        fill(&mut next);
        dims[start..end].fill(1);
        (dims[end - 1], partial, pass) = (blocks, Some(next), rest);
    }
}

macro_rules! float_reduction {
    ($name:ident, $t:ty) => {
        /// `reduce` for slices. `x` is not empty.
        pub(crate) fn $name(
            fold: Fold,
            x: &[$t],
            dims: &[usize],
            axes: &[bool],
            y: &mut [$t],
        ) -> Result<()> {
            let twice = |pass: Pass<$t>| (pass, pass);
            let sum: Pass<$t> = simd_pass!(|x| x, |a, b| a + b);
            // Merging the bits of equal values orders the two zeros, as Julia does.
            let passes: (Pass<$t>, Pass<$t>) = match fold {
                Fold::Sum => twice(sum),
                Fold::Product => twice(simd_pass!(|x| x, |a, b| a * b)),
                Fold::Max => twice(simd_pass!(|x| x, |a: $t, b: $t| {
                    let larger = if a > b || a.is_nan() { a } else { b };
                    if a == b { <$t>::from_bits(a.to_bits() & b.to_bits()) } else { larger }
                })),
                Fold::Min => twice(simd_pass!(|x| x, |a: $t, b: $t| {
                    let smaller = if a < b || a.is_nan() { a } else { b };
                    if a == b { <$t>::from_bits(a.to_bits() | b.to_bits()) } else { smaller }
                })),
                Fold::Norm1 => (simd_pass!(<$t>::abs, |a, b| a + b), sum),
                Fold::Norm2 => (simd_pass!(|x| x * x, |a, b| a + b), sum),
            };
            run(x, dims, axes, y, passes)?;
            if fold != Fold::Norm2 {
                return Ok(());
            }
            let accurate = <$t>::MIN_POSITIVE / <$t>::EPSILON..<$t>::INFINITY;
            if y.iter().all(|square| accurate.contains(square)) {
                y.iter_mut().for_each(|square| *square = square.sqrt());
                return Ok(());
            }
            // A square may have overflowed or vanished. This way is slower, but forms none.
            run(
                x,
                dims,
                axes,
                y,
                twice(|from, lanes, start, to| {
                    fold_blocks(from, lanes, start, to, <$t>::abs, |a, b| {
                        if a == 0.0 || (a + b).is_nan() { a + b } else { a.hypot(b) }
                    })
                }),
            )
        }
    };
}

float_reduction!(reduce_f32, f32);
float_reduction!(reduce_f64, f64);

fn reduce_integers<T>(fold: Fold, x: &[T], dims: &[usize], axes: &[bool], y: &mut [T]) -> Result<()>
where
    T: Element + Pod + Ord + num_traits::WrappingAdd + num_traits::WrappingMul,
{
    let pass: Pass<T> = match fold {
        Fold::Sum => |x, l, at, y| fold_blocks(x, l, at, y, |x| x, |a, b| a.wrapping_add(&b)),
        Fold::Product => |x, l, at, y| fold_blocks(x, l, at, y, |x| x, |a, b| a.wrapping_mul(&b)),
        Fold::Max => |x, l, at, y| fold_blocks(x, l, at, y, |x| x, Ord::max),
        Fold::Min => |x, l, at, y| fold_blocks(x, l, at, y, |x| x, Ord::min),
        Fold::Norm1 | Fold::Norm2 => return Err(unsupported(T::DTYPE)),
    };
    run(x, dims, axes, y, (pass, pass))
}

fn unsupported(dtype: DType) -> Error {
    Error::argument(format!("cannot reduce {dtype} elements in this way; convert them first"))
}

/// Folds the axes of `from` that `reduced` marks into `to`. Both are contiguous and of one type.
/// Folding no elements gives one for a product and otherwise zero; a NaN spreads to its result.
pub(crate) fn reduce(
    fold: Fold,
    from: &Tensor,
    reduced: &[bool],
    to: &mut TensorMut,
) -> Result<()> {
    let dims = from.shape();
    if dims.count() == 0 {
        return super::copy::fill(to, if fold == Fold::Product { 1.0 } else { 0.0 });
    }
    match from.dtype() {
        DType::F32 => reduce_f32(fold, from.slice(), dims, reduced, to.slice_mut()),
        DType::F64 => reduce_f64(fold, from.slice(), dims, reduced, to.slice_mut()),
        DType::I8 => reduce_integers::<i8>(fold, from.slice(), dims, reduced, to.slice_mut()),
        DType::U8 => reduce_integers::<u8>(fold, from.slice(), dims, reduced, to.slice_mut()),
        DType::I32 => reduce_integers::<i32>(fold, from.slice(), dims, reduced, to.slice_mut()),
        DType::I64 => reduce_integers::<i64>(fold, from.slice(), dims, reduced, to.slice_mut()),
        DType::Bool if fold != Fold::Sum => {
            let mut bytes = Scratch::<u8>::new(to.shape().count())?;
            let x = bytemuck::cast_slice(from.slice::<bool>());
            reduce_integers(fold, x, dims, reduced, &mut bytes)?;
            to.slice_mut().iter_mut().zip(bytes.iter()).for_each(|(y, &byte)| *y = byte != 0);
            Ok(())
        }
        other => Err(unsupported(other)),
    }
}

/// For each lane of `from`, which has no empty ones, the position of its first largest or smallest
/// value. A NaN counts as both.
pub(crate) fn find_extreme<T: Element>(largest: bool, from: &[T], lanes: Lanes, to: &mut [i64]) {
    let Lanes { len, inner, .. } = lanes;
    let chunk = PIECE.div_ceil(len);
    let is_nan = |x: T| x.partial_cmp(&x).is_none();
    parallel_chunks(to, chunk, |index, part| {
        for (y, lane) in part.iter_mut().zip(index * chunk..) {
            let values = &from[lane / inner * len * inner + lane % inner..];
            let mut best = (0, values[0]);
            for (position, &x) in values.iter().step_by(inner).take(len).enumerate() {
                if is_nan(x) {
                    best.0 = position;
                    break;
                }
                if if largest { x > best.1 } else { x < best.1 } {
                    best = (position, x);
                }
            }
            *y = best.0 as i64;
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::on_threads;

    #[test]
    fn rounding_does_not_depend_on_the_threads() {
        let sums = || {
            let (x, mut y): (Vec<_>, _) =
                ((0..300_000).map(|i| (i as f32).sin()).collect(), [0.0; 4]);
            reduce_f32(Fold::Sum, &x, &[300_000], &[true], &mut y[..1]).unwrap();
            reduce_f32(Fold::Sum, &x, &[100_000, 3], &[true, false], &mut y[1..]).unwrap();
            y
        };
        assert_eq!(on_threads(1, sums), on_threads(5, sums));
    }
}
