//! What only Linux can tell or do. The rest of the crate needs no more than POSIX.
//!
//! Each function is a safeguard or a hint that the engine can work without, so other systems have
//! the answers of `other`.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other;

#[cfg(target_os = "linux")]
use linux as system;
#[cfg(not(target_os = "linux"))]
use other as system;

#[cfg(feature = "julia")]
pub(crate) use system::separate_at_forks;
pub(crate) use system::{
    available_bytes, check_library, parent_program, prefer_huge_pages, unpinned,
};
