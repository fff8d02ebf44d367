use std::fmt;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use super::wording::wording;
use super::{DType, Error, Result};

/// Dimensions in row-major order: the last one varies fastest.
///
/// A column-major language sees the same bytes with the dimensions reversed. `Display` prints the
/// host's order, so messages should always format a `Shape`, never a bare slice.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[usize; 4]>);

/// `rank` times `value`. A short list is a few stores, where `SmallVec`'s own way is a call.
#[inline]
pub(super) fn filled<T: Copy>(value: T, rank: usize) -> SmallVec<[T; 4]> {
    match rank {
        0..=4 => SmallVec::from_buf_and_len([value; 4], rank),
        _ => SmallVec::from_elem(value, rank),
    }
}

impl Clone for Shape {
    #[inline]
    fn clone(&self) -> Shape {
        if self.0.spilled() {
            return Shape::from(&self[..]);
        }
        // SAFETY: an inline list of numbers owns nothing, so its bits are a copy of it.
        unsafe { std::ptr::read(self) }
    }
}

impl Shape {
    /// In an inferred shape, a length that the data decides. No array can be this long, and no
    /// saturating product gives it.
    pub(crate) const UNKNOWN: usize = usize::MAX - 1;

    /// Whether the data decides one of the lengths.
    #[inline]
    pub(crate) fn is_unsized(&self) -> bool {
        self.contains(&Shape::UNKNOWN)
    }

    /// The same shape with `length` for each that the data decides.
    pub(crate) fn assuming(&self, length: usize) -> Shape {
        self.iter().map(|&n| if n == Shape::UNKNOWN { length } else { n }).collect()
    }

    /// The shape of one element in `rank` dimensions.
    #[cfg(feature = "julia")]
    #[inline]
    pub(crate) fn ones(rank: usize) -> Shape {
        Shape(filled(1, rank))
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.len()
    }

    /// The number of elements, saturating at `usize::MAX`.
    #[inline]
    pub fn count(&self) -> usize {
        self.iter().fold(1, |count, &n| count.saturating_mul(n))
    }

    /// The shape that both broadcast to, aligned on the fastest dimensions.
    pub(crate) fn broadcast(&self, other: &Shape) -> Result<Shape> {
        let (long, short) = if self.rank() >= other.rank() { (self, other) } else { (other, self) };
        let mut result = long.clone();
        for (n, &m) in result.iter_mut().rev().zip(short.iter().rev()) {
            if *n == 1 {
                *n = m;
            } else if m != 1 && m != *n {
                return Err(Error::shape(format!(
                    "shapes {self} and {other} do not broadcast to a common size"
                )));
            }
        }
        Ok(result)
    }
}

impl Deref for Shape {
    type Target = [usize];
    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl DerefMut for Shape {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.0
    }
}

impl From<&[usize]> for Shape {
    fn from(dims: &[usize]) -> Shape {
        Shape(SmallVec::from_slice(dims))
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(dims: [usize; N]) -> Shape {
        Shape::from(&dims[..])
    }
}

impl From<Vec<usize>> for Shape {
    fn from(dims: Vec<usize>) -> Shape {
        Shape::from(&dims[..])
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(dims: I) -> Shape {
        Shape(dims.into_iter().collect())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |n: usize| if n == Shape::UNKNOWN { "?".to_owned() } else { n.to_string() };
        let dims: Vec<String> = wording().dims(self).into_iter().map(show).collect();
        write!(f, "({}{})", dims.join(", "), if dims.len() == 1 { "," } else { "" })
    }
}

/// Which of an array's elements are stored. The discriminants are MXNet's codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Storage {
    /// All of them.
    #[default]
    Dense = 0,
    /// Some whole slices along the slowest dimension.
    RowSparse = 1,
    /// Some elements of a matrix, in compressed sparse rows.
    Csr = 2,
}

impl Storage {
    /// The kind with MXNet's code `code`.
    pub(crate) fn from_code(code: i64) -> Option<Storage> {
        [Storage::Dense, Storage::RowSparse, Storage::Csr].get(usize::try_from(code).ok()?).copied()
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["dense", "row_sparse", "csr"][*self as usize])
    }
}

/// What inference knows about an array: everything but its values and device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Spec {
    /// The element type.
    pub dtype: DType,
    /// The dimensions.
    pub shape: Shape,
    /// Whether it is dense, or how it is sparse.
    pub storage: Storage,
}

impl Spec {
    /// Describes a dense array.
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Spec {
        Spec { dtype, shape: shape.into(), storage: Storage::Dense }
    }

    /// The same elements, stored as `storage`.
    #[inline]
    pub(crate) fn stored_as(self, storage: Storage) -> Spec {
        Spec { storage, ..self }
    }

    /// The array's size in bytes, or an error if no machine could address it.
    #[inline]
    pub(crate) fn bytes(&self) -> Result<usize> {
        // Zero dimensions are skipped so that the strides of an empty array cannot overflow either.
        let extent = self.shape.iter().try_fold(self.dtype.size(), |n, &m| n.checked_mul(m.max(1)));
        match extent {
            Some(extent) if isize::try_from(extent).is_ok() => {
                Ok(self.shape.count() * self.dtype.size())
            }
            _ => Err(Error::argument(format!("an array of shape {} is too large", self.shape))),
        }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.storage {
            Storage::Dense => write!(f, "{} {}", self.dtype, self.shape),
            sparse => write!(f, "{sparse} {} {}", self.dtype, self.shape),
        }
    }
}
