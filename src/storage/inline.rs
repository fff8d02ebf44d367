//! Room for the elements of a tiny host array, inside the array itself.

use std::cell::UnsafeCell;

use super::HOST;
use super::host::ALIGN;

/// It has room to spare for aligning them, so that what holds it needs no such alignment.
pub(super) struct Inline(UnsafeCell<[u128; (Inline::BYTES + ALIGN) / 16 - 1]>);

// SAFETY: as with any block, the array's variable orders the uses of the bytes.
unsafe impl Sync for Inline {}

impl Inline {
    pub(super) const BYTES: usize = 64;

    #[inline]
    pub(super) fn new() -> Inline {
        const { assert!(align_of::<u128>() == 16) };
        HOST.count_taken(Inline::BYTES);
        Inline(UnsafeCell::new([0; _]))
    }

    #[inline]
    pub(super) fn address(&self) -> *mut u8 {
        self.0.get().cast::<u8>().map_addr(|address| address.next_multiple_of(ALIGN))
    }
}

impl Drop for Inline {
    #[inline]
    fn drop(&mut self) {
        HOST.count_freed(Inline::BYTES);
    }
}
