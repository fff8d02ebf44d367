//! Walking several strided arrays of one shape together, a row at a time.

use smallvec::{SmallVec, smallvec};

use super::simd::each;
use crate::base::Layout;

type Steps = SmallVec<[isize; 4]>;

/// The common shape of some arrays, with neighbouring dimensions merged wherever all allow it.
pub(crate) struct Rows {
    /// Each dimension's length, and every array's stride along it, fastest first.
    dims: SmallVec<[(usize, Steps); 3]>,
}

impl Rows {
    /// `layouts` must be at least one, and have one shape.
    pub(crate) fn new(layouts: &[&Layout]) -> Rows {
        let mut dims: SmallVec<[(usize, Steps); 3]> = SmallVec::new();
        for (axis, &n) in layouts[0].shape().iter().enumerate().rev().filter(|(_, n)| **n != 1) {
            let steps: Steps = layouts.iter().map(|layout| layout.strides()[axis]).collect();
            match dims.last_mut() {
                Some((len, inner))
                    if inner.iter().zip(&steps).all(|(i, s)| i * *len as isize == *s) =>
                {
                    *len *= n
                }
                _ => dims.push((n, steps)),
            }
        }
        if dims.is_empty() {
            dims.push((1, smallvec![1; layouts.len()]));
        }
        Rows { dims }
    }

    /// Each merged dimension's length, and every array's stride along it, fastest first.
    pub(crate) fn dims(&self) -> impl Iterator<Item = (usize, &[isize])> {
        self.dims.iter().map(|(len, steps)| (*len, &steps[..]))
    }

    /// The number of elements in a row.
    pub(crate) fn row_len(&self) -> usize {
        self.dims[0].0
    }

    /// Each array's stride within a row.
    pub(crate) fn steps(&self) -> &[isize] {
        &self.dims[0].1
    }

    /// The rows that are made of the first elements of these, if there are several.
    pub(crate) fn starts(&self) -> Option<Rows> {
        (self.dims.len() > 1).then(|| Rows { dims: self.dims[1..].iter().cloned().collect() })
    }

    /// Starts at the element with this row-major position. There must be `N` arrays, which are not empty.
    pub(crate) fn walk<const N: usize>(&self, start: usize) -> Walk<'_, N> {
        let steps = |dim: usize| {
            self.dims.get(dim).map_or([0; N], |(_, steps)| steps[..].try_into().expect("N arrays"))
        };
        let (len, steps) = (self.row_len(), [steps(0), steps(1)]);
        let mut walk = Walk {
            rows: self,
            len,
            steps,
            row: start / len,
            at: start % len,
            offsets: [0; N],
            rows_left: 0,
        };
        walk.find_row();
        walk
    }
}

/// A place among some [`Rows`], which moves forwards.
pub(crate) struct Walk<'a, const N: usize> {
    rows: &'a Rows,
    len: usize,
    /// The strides within a row, and from one row of a plane to the next.
    steps: [[isize; N]; 2],
    row: usize,
    /// The position within the row.
    at: usize,
    /// Where the row starts in each array.
    offsets: [isize; N],
    /// How many more rows this plane has.
    rows_left: usize,
}

impl<const N: usize> Walk<'_, N> {
    #[inline]
    fn find_row(&mut self) {
        let mut rest = self.row;
        self.offsets = [0; N];
        for (dim, (n, steps)) in self.rows.dims[1..].iter().enumerate() {
            each!(i in N, { self.offsets[i] += steps[i] * (rest % n) as isize });
            if dim == 0 {
                self.rows_left = n - 1 - rest % n;
            }
            rest /= n;
        }
    }

    /// Covers the next `count` elements with calls of `visit(offsets, len)`: `len` elements of one row,
    /// starting at each array's offset from its first element.
    #[inline(always)]
    pub(crate) fn advance(&mut self, mut count: usize, mut visit: impl FnMut([isize; N], usize)) {
        while count > 0 {
            if self.at == self.len {
                (self.row, self.at) = (self.row + 1, 0);
                if self.rows_left == 0 {
                    self.find_row();
                } else {
                    self.rows_left -= 1;
                    each!(i in N, { self.offsets[i] += self.steps[1][i] });
                }
            }
            let (len, mut offsets) = (count.min(self.len - self.at), self.offsets);
            each!(i in N, { offsets[i] += self.steps[0][i] * self.at as isize });
            visit(offsets, len);
            (self.at, count) = (self.at + len, count - len);
        }
    }
}
