//! Systems other than Linux, such as macOS.

use std::path::{Path, PathBuf};

use crate::base::Result;

/// Unknown, so a large allocation fails only if the system refuses it.
pub(crate) fn available_bytes() -> Option<usize> {
    None
}

/// Every fault is left for the dynamic loader to name.
pub(crate) fn check_library(_: &Path) -> Result<()> {
    Ok(())
}

/// Unknown, so MPI is looked for beside the `mpirun` on `PATH`.
pub(crate) fn parent_program() -> Option<PathBuf> {
    None
}

/// A child on macOS does not inherit the event queue.
#[cfg(feature = "julia")]
pub(crate) fn separate_at_forks(_: std::ffi::c_int) {}

/// macOS pins no thread to a core.
pub(crate) fn unpinned<T>(start: impl FnOnce() -> T) -> T {
    start()
}

/// The system chooses the size of the pages by itself.
pub(crate) fn prefer_huge_pages(_: *mut libc::c_void, _: usize) {}
