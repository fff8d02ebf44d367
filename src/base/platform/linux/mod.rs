//! Linux: its `/proc` and `/sys`, its scheduler and its format of libraries.

mod affinity;
mod elf;
#[cfg(feature = "julia")]
mod forks;
mod memory;

use std::path::PathBuf;

pub(crate) use affinity::unpinned;
pub(crate) use elf::check_library;
#[cfg(feature = "julia")]
pub(crate) use forks::separate_at_forks;
pub(crate) use memory::available_bytes;

/// The file of the program that started this process.
pub(crate) fn parent_program() -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id())).ok()
}

/// Asks for pages of 2 MB where they fit into a new mapping, since kernels stream through them faster.
pub(crate) fn prefer_huge_pages(address: *mut libc::c_void, bytes: usize) {
    if bytes >= 2 << 20 {
        // SAFETY: the advice changes no contents, at any address.
        unsafe { libc::madvise(address, bytes, libc::MADV_HUGEPAGE) };
    }
}
