//! Reductions along any axes.
//!
//! A pass folds short blocks of one run of axes, and passes repeat until one value is left. That
//! makes a tree whose form depends on the shape alone, so rounding errors grow as in pairwise
//! summation and the result is the same on any number of threads.

use std::hint::black_box;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_traits::{Bounded, WrappingAdd, WrappingMul};
use smallvec::SmallVec;

use super::simd::{best, each, vectorise};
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

/// Folds a row in an order that vectorises. Joining `neutral` to a value must leave it as it is.
#[inline(always)]
pub(super) fn fold_row<T: Copy, S: Copy>(
    row: &[T],
    neutral: S,
    map: impl Fn(T) -> S,
    join: impl Fn(S, S) -> S,
) -> S {
    let (chunks, rest) = row.as_chunks::<LANES>();
    if chunks.is_empty() {
        return rest.iter().fold(neutral, |total, &x| join(total, map(x)));
    }
    let mut lanes = [neutral; LANES];
    for chunk in chunks {
        each!(i in LANES, { lanes[i] = join(lanes[i], map(chunk[i])) });
    }
    // If the compiler saw the narrow end of this tree, it would use narrow vectors for all of the loop.
    let eight: [S; 8] = halved(&halved::<S, 16>(&lanes, &join), &join);
    let &[a, b, c, d, e, f, g, h] = black_box(&eight);
    let total = join(join(join(a, e), join(c, g)), join(join(b, f), join(d, h)));
    rest.iter().fold(total, |total, &x| join(total, map(x)))
}

#[inline(always)]
fn halved<S: Copy, const N: usize>(lanes: &[S], join: &impl Fn(S, S) -> S) -> [S; N] {
    let mut half = [lanes[0]; N];
    each!(i in N, { half[i] = join(lanes[i], lanes[i + N]) });
    half
}

#[inline(always)]
fn fold_blocks<T: Copy>(
    from: &[T],
    lanes: Lanes,
    start: usize,
    mut to: &mut [T],
    neutral: T,
    map: impl Fn(T) -> T + Copy,
    join: impl Fn(T, T) -> T + Copy,
) {
    let (Lanes { len, inner, .. }, block) = (lanes, lanes.block());
    if inner == 1 && block == len {
        for (y, row) in to.iter_mut().zip(from[start * len..].chunks_exact(len)) {
            *y = fold_row(row, neutral, map, join);
        }
        return;
    }
    let (blocks, mut column) = (len.div_ceil(block), start % inner);
    let (mut outer, mut first) = (start / inner / blocks, start / inner % blocks * block);
    while let Some(part) = to.split_off_mut(..to.len().min(inner - column).max(1)) {
        let rows = &from[(outer * len + first) * inner..][..block.min(len - first) * inner];
        if inner == 1 {
            part[0] = fold_row(rows, neutral, map, join);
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
    ($neutral:expr, $map:expr, $join:expr) => {
        |from, lanes, start, to| {
            vectorise(
                best(),
                #[inline(always)]
                || fold_blocks(from, lanes, start, to, $neutral, $map, $join),
            )
        }
    };
}

/// The last neighbouring axes that are all `reduced`, or of length 1.
pub(super) fn last_run(dims: &[usize], reduced: &[bool]) -> std::ops::Range<usize> {
    let end = (0..dims.len()).rfind(|&a| reduced[a] && dims[a] > 1).map_or(0, |a| a + 1);
    (0..end).rfind(|&a| !reduced[a] && dims[a] > 1).map_or(0, |a| a + 1)..end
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
        let axes = last_run(&dims, reduced);
        let lanes = Lanes::along(&dims, axes.clone());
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
        dims[axes.clone()].fill(1);
        (dims[axes.end - 1], partial, pass) = (blocks, Some(next), rest);
    }
}

macro_rules! float_reduction {
    ($name:ident, $t:ty, $bits:ty) => {
        /// `reduce` for slices. `x` is not empty.
        pub(crate) fn $name(
            fold: Fold,
            x: &[$t],
            dims: &[usize],
            axes: &[bool],
            y: &mut [$t],
        ) -> Result<()> {
            let twice = |pass: Pass<$t>| (pass, pass);
            let sum: Pass<$t> = simd_pass!(-0.0, |x| x, |a, b| a + b);
            // Floats are compared as integers, which orders the two zeros as Julia does. `$turn` then
            // takes the NaNs of one sign round to those of the other.
            macro_rules! extreme {
                ($pick:ident, $neutral:ident, $turn:ident, $back:ident, $order:tt, $end:expr) => {
                    twice(|from, lanes, start, to| {
                        // Along a row, plain comparisons are quicker, with each NaN taken as the extreme
                        // infinity. They are right unless they give that, or the zero that the other beats.
                        let (end, loser) = ($end, <$t>::copysign(0.0, -$end).to_bits());
                        let is_doubtful = |y: &$t| (*y == end) | (y.to_bits() == loser);
                        let plain: Pass<$t> = simd_pass!(
                            -$end,
                            |x| if $end $order x { x } else { $end },
                            |a, b| if a $order b { a } else { b }
                        );
                        if lanes.inner == 1 && lanes.len >= LANES {
                            plain(from, lanes, start, to);
                            if !to.iter().any(is_doubtful) {
                                return;
                            }
                        }
                        const NANS: $bits = (1 << (<$t>::MANTISSA_DIGITS - 1)) - 1;
                        let (from, to) = (cast_slice(from), cast_slice_mut::<_, $bits>(to));
                        let ordered = |b: $bits| b ^ ((b >> (<$bits>::BITS - 1)) & <$bits>::MAX);
                        let key = |b| ordered(b).$turn(NANS);
                        vectorise(
                            best(),
                            #[inline(always)]
                            || {
                                fold_blocks(from, lanes, start, to, <$bits>::$neutral, key, Ord::$pick);
                                each!(i in to.len(), { to[i] = ordered(to[i].$back(NANS)) });
                            },
                        )
                    })
                };
            }
            let passes: (Pass<$t>, Pass<$t>) = match fold {
                Fold::Sum => twice(sum),
                Fold::Product => twice(simd_pass!(1.0, |x| x, |a, b| a * b)),
                Fold::Max => extreme!(max, MIN, wrapping_sub, wrapping_add, >, <$t>::INFINITY),
                Fold::Min => extreme!(min, MAX, wrapping_add, wrapping_sub, <, <$t>::NEG_INFINITY),
                Fold::Norm1 => (simd_pass!(0.0, <$t>::abs, |a, b| a + b), sum),
                Fold::Norm2 => (simd_pass!(0.0, |x| x * x, |a, b| a + b), sum),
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
                    fold_blocks(from, lanes, start, to, 0.0, <$t>::abs, |a, b| {
                        if a == 0.0 || (a + b).is_nan() { a + b } else { a.hypot(b) }
                    })
                }),
            )
        }
    };
}

float_reduction!(reduce_f32, f32, i32);
float_reduction!(reduce_f64, f64, i64);

fn reduce_integers<T>(fold: Fold, x: &[T], dims: &[usize], axes: &[bool], y: &mut [T]) -> Result<()>
where
    T: Element + Pod + Ord + Bounded + WrappingAdd + WrappingMul,
{
    let pass: Pass<T> = match fold {
        Fold::Sum => simd_pass!(T::from_f64(0.0), |x| x, |a, b| a.wrapping_add(&b)),
        Fold::Product => |x, l, at, y| {
            fold_blocks(x, l, at, y, T::from_f64(1.0), |x| x, |a, b| a.wrapping_mul(&b))
        },
        Fold::Max => simd_pass!(T::min_value(), |x| x, Ord::max),
        Fold::Min => simd_pass!(T::max_value(), |x| x, Ord::min),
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
            let x = cast_slice(from.slice::<bool>());
            reduce_integers(fold, x, dims, reduced, &mut bytes)?;
            to.slice_mut().iter_mut().zip(bytes.iter()).for_each(|(y, &byte)| *y = byte != 0);
            Ok(())
        }
        other => Err(unsupported(other)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::on_threads;

    #[test]
    fn extremes_order_the_zeros_and_pass_on_a_nan_of_either_sign() {
        let (inf, nan) = (f32::INFINITY, f32::NAN);
        let ordered = [-inf, -1.0, -1e-45, -0.0, 0.0, 1e-45, f32::MAX, inf];
        let nans = [nan, -nan, f32::from_bits(inf.to_bits() + 1), f32::from_bits(u32::MAX)];
        let pairs = ordered.windows(2).map(|pair| (pair[0], pair[1], [pair[0], pair[1]]));
        let spoiled = nans.into_iter().flat_map(|nan| [inf, -inf].map(|x| (x, nan, [nan; 2])));
        for (a, b, wanted) in pairs.chain(spoiled) {
            for (fold, wanted) in [Fold::Min, Fold::Max].into_iter().zip(wanted) {
                let (mut x, mut y) = ([a; 70], [0.0]);
                x[40] = b;
                reduce_f32(fold, &x, &[70], &[true], &mut y).unwrap();
                assert_eq!(y[0].to_bits(), wanted.to_bits(), "{fold:?} of {a} and {b}");
            }
        }
    }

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
