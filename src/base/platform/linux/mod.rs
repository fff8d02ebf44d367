//! Linux: its `/proc` and `/sys`, its scheduler and its format of libraries.

mod affinity;
mod elf;
mod memory;

use std::path::PathBuf;

pub(crate) use affinity::unpinned;
pub(crate) use elf::check_library;
pub(crate) use memory::available_bytes;

/// The file of the program that started this process.
pub(crate) fn parent_program() -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id())).ok()
}
