use smallvec::SmallVec;

use super::shape::filled;
use super::{Error, Result, Shape};

/// Where each element of an array sits in its buffer, counted in elements.
///
/// Every layout comes from [`Layout::dense`] through the methods below, which keep it inside the
/// buffer. Only `broadcast_to` maps two indices to one element.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    shape: Shape,
    strides: SmallVec<[isize; 4]>,
    offset: usize,
    contiguous: bool,
}

impl Layout {
    /// Row-major order from the start of the buffer.
    #[inline(always)]
    pub(crate) fn dense(shape: Shape) -> Layout {
        let mut strides = filled(0, shape.rank());
        let mut stride = 1;
        for (slot, &n) in strides.iter_mut().zip(shape.iter()).rev() {
            *slot = stride;
            stride *= n.max(1) as isize;
        }
        Layout { shape, strides, offset: 0, contiguous: true }
    }

    fn strided(shape: Shape, strides: SmallVec<[isize; 4]>, offset: usize) -> Layout {
        if shape.count() == 0 {
            return Layout::dense(shape);
        }
        let dense = Layout::dense(shape);
        let steps = strides.iter().zip(&dense.strides);
        if dense.shape.iter().zip(steps).all(|(&n, (a, b))| n == 1 || a == b) {
            return Layout { offset, ..dense };
        }
        Layout { shape: dense.shape, strides, offset, contiguous: false }
    }

    /// The dimensions.
    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The distance between neighbours along each dimension. It may be negative or zero.
    pub(crate) fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The position of the first element.
    pub(crate) fn offset(&self) -> usize {
        self.offset
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub(crate) fn is_contiguous(&self) -> bool {
        self.contiguous
    }

    /// Whether several indices name one element, which rules out writing.
    #[inline]
    pub(crate) fn repeats(&self) -> bool {
        !self.contiguous && self.shape.iter().zip(&self.strides).any(|(&n, &s)| n > 1 && s == 0)
    }

    /// Each element once: the dimensions along which they repeat have length one.
    pub(crate) fn without_repeats(&self) -> Layout {
        let lengths =
            self.shape.iter().zip(&self.strides).map(|(&n, &s)| if s == 0 { 1 } else { n });
        Layout::strided(lengths.collect(), self.strides.clone(), self.offset)
    }

    /// The same elements in the same order under `shape`, or `None` if strides cannot express it.
    pub(crate) fn reshape(&self, shape: Shape) -> Result<Option<Layout>> {
        if shape.count() != self.shape.count() {
            return Err(Error::shape(format!("cannot reshape {} to {shape}", self.shape)));
        }
        if self.contiguous {
            return Ok(Some(Layout { offset: self.offset, ..Layout::dense(shape) }));
        }
        // Runs of evenly spaced elements, fastest first. Each new dimension must fall inside one.
        let mut runs: SmallVec<[(usize, isize); 4]> = SmallVec::new();
        for (&n, &stride) in self.shape.iter().zip(&self.strides).rev().filter(|(n, _)| **n > 1) {
            match runs.last_mut() {
                Some((len, step)) if *step * *len as isize == stride => *len *= n,
                _ => runs.push((n, stride)),
            }
        }
        let mut runs = runs.into_iter();
        let (mut left, mut step) = (1, 1);
        let mut strides = filled(0, shape.rank());
        for (slot, &n) in strides.iter_mut().zip(shape.iter()).rev() {
            if left == 1 {
                (left, step) = runs.next().unwrap_or((1, step));
            }
            if left % n != 0 {
                return Ok(None);
            }
            *slot = step;
            (left, step) = (left / n, step * n as isize);
        }
        Ok(Some(Layout::strided(shape, strides, self.offset)))
    }

    /// Dimension `i` of the result is dimension `axes[i]` of this layout.
    pub(crate) fn permute(&self, axes: &[usize]) -> Result<Layout> {
        let rank = self.shape.rank();
        if axes.len() != rank || !(0..rank).all(|axis| axes.contains(&axis)) {
            return Err(Error::argument(format!(
                "the axes are no permutation of {rank} dimensions"
            )));
        }
        let shape = axes.iter().map(|&axis| self.shape[axis]).collect();
        let strides = axes.iter().map(|&axis| self.strides[axis]).collect();
        Ok(Layout::strided(shape, strides, self.offset))
    }

    /// The `len` indices `start, start + step, ...` along `axis`.
    pub(crate) fn slice(
        &self,
        axis: usize,
        start: usize,
        len: usize,
        step: isize,
    ) -> Result<Layout> {
        let last = start as i128 + (len as i128 - 1) * step as i128;
        let inside = |&n: &usize| len == 0 || (start < n && (0..n as i128).contains(&last));
        if step == 0 || !self.shape.get(axis).is_some_and(inside) {
            return Err(Error::argument(format!("the range is outside shape {}", self.shape)));
        }
        let (mut shape, mut strides) = (self.shape.clone(), self.strides.clone());
        let skipped = if len == 0 { 0 } else { start as isize * strides[axis] };
        shape[axis] = len;
        strides[axis] *= if len > 1 { step } else { 1 };
        Ok(Layout::strided(shape, strides, self.offset.wrapping_add_signed(skipped)))
    }

    /// The layout, with no dimensions, of the element at `index` in row-major order.
    #[cfg(feature = "julia")]
    pub(crate) fn element(&self, mut index: usize) -> Result<Layout> {
        if index >= self.shape.count() {
            return Err(Error::argument(format!("the index is outside shape {}", self.shape)));
        }
        let mut offset = self.offset;
        for (&n, &stride) in self.shape.iter().zip(&self.strides).rev() {
            offset = offset.wrapping_add_signed((index % n) as isize * stride);
            index /= n;
        }
        Ok(Layout { offset, ..Layout::dense(Shape::default()) })
    }

    /// Repeats the elements to fill `shape`, aligned on the fastest dimensions.
    pub(crate) fn broadcast_to(&self, shape: &Shape) -> Result<Layout> {
        if self.shape.broadcast(shape).ok().as_ref() != Some(shape) {
            return Err(Error::shape(format!("cannot broadcast {} to {shape}", self.shape)));
        }
        let mut strides = filled(0, shape.rank());
        let own = self.shape.iter().zip(&self.strides).rev();
        for (slot, (&n, &stride)) in strides.iter_mut().rev().zip(own) {
            *slot = if n == 1 { 0 } else { stride };
        }
        Ok(Layout::strided(shape.clone(), strides, self.offset))
    }
}
