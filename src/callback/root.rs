//! Ids of objects that Julia keeps alive on Rust's behalf.

use std::fmt;

use parking_lot::Mutex;

static RELEASED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// One slot of Julia's table. Dropping it, on any thread, offers the slot back.
#[derive(Debug)]
pub(crate) struct Root(u64);

impl Root {
    /// Takes over the slot `id`.
    pub(crate) fn new(id: u64) -> Root {
        Root(id)
    }

    pub(crate) fn id(&self) -> u64 {
        self.0
    }

    /// Moves ids that Julia may clear into `ids`, and returns how many.
    pub(crate) fn collect_released(ids: &mut [u64]) -> usize {
        let mut released = RELEASED.lock();
        let kept = released.len().saturating_sub(ids.len());
        ids.iter_mut().zip(released.drain(kept..)).map(|(slot, id)| *slot = id).count()
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        RELEASED.lock().push(self.0);
    }
}

/// A thrown exception, as it travels through the engine.
#[derive(Debug)]
pub(crate) struct Thrown {
    pub(crate) root: Root,
    /// What it says, for other processes, which cannot look it up.
    pub(crate) text: Option<String>,
}

impl fmt::Display for Thrown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text.as_deref().unwrap_or("an exception in a callback"))
    }
}

impl std::error::Error for Thrown {}
