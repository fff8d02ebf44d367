//! Axes, which count from zero, or from the end if they are negative.

use smallvec::{SmallVec, smallvec};

use crate::base::{Error, Result, Shape};
use crate::kernels::cpu::reduce::Lanes;

/// For each axis of a shape, whether it is picked.
pub(crate) type Marks = SmallVec<[bool; 8]>;

/// The position of `axis` among `count`, which is the rank of `shape` unless an axis is being added.
pub(crate) fn position(axis: isize, count: usize, shape: &Shape) -> Result<usize> {
    let index = if axis < 0 { count.checked_add_signed(axis) } else { Some(axis.unsigned_abs()) };
    index.filter(|&index| index < count).ok_or_else(|| {
        Error::argument(format!("axis {axis} is out of range for an array of shape {shape}"))
    })
}

/// The position of `axis` in `shape`.
pub(crate) fn resolve(axis: isize, shape: &Shape) -> Result<usize> {
    position(axis, shape.rank(), shape)
}

/// The lanes along `axis` of `shape`.
pub(crate) fn lanes(axis: isize, shape: &Shape) -> Result<Lanes> {
    resolve(axis, shape).map(|axis| Lanes::along(shape, axis..axis + 1))
}

/// Marks `axes`, none of which may be named twice.
pub(crate) fn mark(axes: &[isize], shape: &Shape) -> Result<Marks> {
    let mut marks: Marks = smallvec![false; shape.rank()];
    for &axis in axes {
        if std::mem::replace(&mut marks[resolve(axis, shape)?], true) {
            return Err(Error::argument(format!("axis {axis} is named twice")));
        }
    }
    Ok(marks)
}

/// `shape` without the marked axes, or with ones in their place if `keep`.
pub(crate) fn collapse(shape: &Shape, marks: &[bool], keep: bool) -> Shape {
    let dims = shape.iter().zip(marks);
    dims.filter_map(|(&n, &marked)| if marked { keep.then_some(1) } else { Some(n) }).collect()
}

/// `shape`, after as many ones as give it `rank` dimensions.
pub(crate) fn at_least(rank: usize, shape: Shape) -> Shape {
    if shape.rank() >= rank {
        return shape;
    }
    std::iter::repeat_n(1, rank - shape.rank()).chain(shape.iter().copied()).collect()
}
