//! Refusing a truncated library, which the dynamic loader would map and then crash on.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::base::{Error, Result};

/// Fails if `path` is a 64-bit little-endian ELF file that ends inside one of its segments.
/// Every other fault is left for the loader to name.
pub(crate) fn check_library(path: &Path) -> Result<()> {
    match lengths(path) {
        Some((needed, actual)) if needed > actual => Err(Error::argument(format!(
            "it is cut short: it has {actual} bytes, but its header needs {needed}"
        ))),
        _ => Ok(()),
    }
}

/// Where the file's last segment ends, and where the file does.
fn lengths(path: &Path) -> Option<(u64, u64)> {
    let file = File::open(path).ok()?;
    let number = |offset: u64, width: usize| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes[..width], offset).ok().map(|()| u64::from_le_bytes(bytes))
    };
    if number(0, 6)?.to_le_bytes() != *b"\x7fELF\x02\x01\0\0" {
        return None;
    }
    let (table, entry_size, count) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    let end = |index: u64| {
        let entry = table.checked_add(index * entry_size)?;
        number(entry.checked_add(8)?, 8)?.checked_add(number(entry.checked_add(32)?, 8)?)
    };
    Some(((0..count).filter_map(end).max()?, file.metadata().ok()?.len()))
}
