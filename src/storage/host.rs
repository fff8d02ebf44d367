//! Host memory from the system.

use std::alloc::{Layout, alloc_zeroed, dealloc};

use super::pool::Source;
use crate::base::platform::{available_bytes, prefer_huge_pages};

pub(crate) const ALIGN: usize = 64;

/// Blocks this large are mapped one by one, so that freeing them returns the memory to the system.
const MAPPED: usize = 128 << 10;

pub(super) struct Host;

impl Source for Host {
    fn allocate(&self, bytes: usize) -> Option<usize> {
        if bytes < MAPPED {
            let layout = Layout::from_size_align(bytes, ALIGN).ok()?;
            // SAFETY: the pool never asks for zero bytes.
            let address = unsafe { alloc_zeroed(layout) };
            return (!address.is_null()).then(|| address.expose_provenance());
        }
        // Linux would grant more than it has, and kill the process when the pages are touched.
        if bytes >= 256 << 20 && available_bytes().is_some_and(|room| bytes > room) {
            return None;
        }
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: an anonymous mapping at an address of the system's choice disturbs nothing.
        let address = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0) };
        if address == libc::MAP_FAILED {
            return None;
        }
        prefer_huge_pages(address, bytes);
        Some(address.expose_provenance())
    }

    unsafe fn free(&self, address: usize, bytes: usize) {
        let address = std::ptr::with_exposed_provenance_mut::<u8>(address);
        // SAFETY: the caller passes a block from `allocate`, which took the same branch.
        unsafe {
            if bytes < MAPPED {
                dealloc(address, Layout::from_size_align_unchecked(bytes, ALIGN));
            } else {
                libc::munmap(address.cast(), bytes);
            }
        }
    }

    fn flush(&self) {
        #[cfg(feature = "julia")]
        mimalloc::collect(true);
    }
}
