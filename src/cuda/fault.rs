//! Faults, and whose they are.
//!
//! The driver reports a fault at some later call, and does not say which kernel caused it. So after
//! each kernel that users wrote, the stream writes a count to host memory. The count stops at the
//! fault, and can still be read afterwards.

use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use cudarc::driver::DriverError;
use cudarc::driver::sys;
use parking_lot::{Mutex, MutexGuard};

use crate::base::{Error, Phase, Result};

/// CUDA's error is for the whole process, whichever device it happened on.
pub(super) static FAULT: OnceLock<Error> = OnceLock::new();

/// The watched launches that may not have finished, oldest first.
#[derive(Default)]
pub(super) struct Suspects {
    pub(super) launches: VecDeque<(String, Phase)>,
    /// How many came before them.
    pub(super) cleared: u32,
}

pub(super) struct Faults {
    /// How many watched launches have finished. The device writes it.
    finished: &'static AtomicU32,
    pub(super) finished_on_device: sys::CUdeviceptr,
    /// Keeps a launch and its count next to each other on the stream.
    pub(super) turn: Mutex<()>,
    suspects: Mutex<Suspects>,
}

impl Faults {
    /// # Safety
    /// The device's context is current.
    pub(super) unsafe fn new() -> Result<Faults, DriverError> {
        let (mut host, mut finished_on_device) = (null_mut(), 0);
        // SAFETY: the pointers are to locals. The new memory is aligned, and is never freed.
        let finished = unsafe {
            sys::cuMemHostAlloc(&mut host, 4, sys::CU_MEMHOSTALLOC_DEVICEMAP).result()?;
            sys::cuMemHostGetDevicePointer_v2(&mut finished_on_device, host, 0).result()?;
            host.cast::<u32>().write(0);
            AtomicU32::from_ptr(host.cast())
        };
        let (turn, suspects) = Default::default();
        Ok(Faults { finished, finished_on_device, turn, suspects })
    }

    pub(super) fn unfinished(&self) -> MutexGuard<'_, Suspects> {
        let mut suspects = self.suspects.lock();
        let finished = self.finished.load(Ordering::Acquire);
        let newly = finished.wrapping_sub(suspects.cleared) as usize;
        suspects.launches.drain(..newly);
        suspects.cleared = finished;
        suspects
    }
}
