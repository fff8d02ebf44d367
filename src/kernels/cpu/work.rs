//! Cutting a kernel's work into pieces, and sharing them between threads.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice::from_raw_parts_mut;

use crate::base::Result;
use crate::pool::try_parallel_for;

/// Cuts `len` into the fewest parts of at most `limit`, as evenly as can be: the size and the number
/// of the larger parts, and then of the smaller.
pub(super) fn even_parts(len: usize, limit: usize) -> [(usize, usize); 2] {
    let parts = len.div_ceil(limit);
    [(len / parts + 1, len % parts), (len / parts, parts - len % parts)]
}

/// Piece `index` of `0..len` cut into `pieces` whose sizes differ by one at most.
pub(super) fn share(len: usize, pieces: usize, index: usize) -> Range<usize> {
    let start = |index: usize| index * (len / pieces) + index.min(len % pieces);
    start(index)..start(index + 1)
}

/// The size of equal pieces, of at most `limit` but at least one, that cover `len`.
pub(super) fn even_size(len: usize, limit: usize) -> usize {
    len.div_ceil(len.div_ceil(limit.max(1)).max(1)).max(1)
}

/// Calls `body` on `pieces` ranges that cover `0..len`, in parallel, and reports any error.
pub(super) fn in_parallel(
    len: usize,
    pieces: usize,
    body: impl Fn(Range<usize>) -> Result<()> + Sync,
) -> Result<()> {
    let pieces = pieces.clamp(1, len.max(1));
    try_parallel_for(pieces, |index| body(share(len, pieces, index)))
}

/// An output whose parts, which may interleave, are written by different threads.
#[derive(Clone, Copy)]
pub(crate) struct Shared<'a, T> {
    pub(super) first: *mut T,
    pub(super) len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: every use of the elements is `unsafe`, and its caller keeps the threads apart.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub(super) fn new(values: &'a mut [T]) -> Self {
        Shared { first: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// # Safety
    /// Nothing else uses these elements while the result lives.
    #[inline(always)]
    pub(super) unsafe fn part(self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is inside the borrowed slice, and the caller has it alone.
        unsafe { from_raw_parts_mut(self.first.add(range.start), range.len()) }
    }
}
