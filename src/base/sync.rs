//! The primitives of the scheduler, the pool and the host's wake-up. Building with
//! `--cfg nativeops_loom` swaps in loom's, so that its models check the code that ships.

#[cfg(not(all(test, nativeops_loom)))]
pub(crate) use {
    crossbeam_channel::{Receiver, Sender, unbounded},
    parking_lot::{Condvar, Mutex},
    std::sync::atomic,
    std::{thread, thread_local},
};

#[cfg(all(test, nativeops_loom))]
pub(crate) use super::testing::*;

/// Whether threads poll for a moment before they sleep. Polling only multiplies a model's states.
pub(crate) const POLLS: bool = !cfg!(all(test, nativeops_loom));
