//! Reuse of freed blocks, by size class. The block freed last is the first one handed out again,
//! since it is the likeliest to be in cache.
//!
//! While the host's pool has much idle memory, a thread sweeps it every second and gives back the
//! blocks that are no longer being reused.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::base::{Device, Error, Result, process};

/// The pool keeps this many idle bytes, or as many as are live if that is more.
const KEEP: usize = 128 << 20;
const SMALLEST: usize = 64;
/// Host blocks this small go straight to the allocator, which needs no lock for them.
const UNPOOLED: usize = 256;
/// Fewer idle bytes than this are not worth sweeping.
const UNSWEPT: usize = 4 << 20;
/// A block goes back after this many sweeps if the pool has been as idle as the block.
const IDLE_SWEEPS: u64 = 2;
/// It goes back after this many in any case. A slow training step uses each block only now and then.
const BUSY_SWEEPS: u64 = 10;

pub(super) static LIVE_ON_GPUS: AtomicUsize = AtomicUsize::new(0);

/// Where a pool gets its memory.
pub(super) trait Source: Sync {
    /// The address of `bytes` new bytes, or `None` if there is no room.
    fn allocate(&self, bytes: usize) -> Option<usize>;

    /// # Safety
    /// `address` came from `allocate(bytes)`, and nothing uses it any more.
    unsafe fn free(&self, address: usize, bytes: usize);

    /// Passes on to the system what `free` has only set aside.
    fn flush(&self) {}
}

/// A device's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Held by arrays and running kernels.
    pub live: usize,
    /// Idle, and kept for reuse.
    pub pooled: usize,
    /// The most that `live` has been.
    pub peak: usize,
}

struct Shelves {
    /// Idle blocks by class, oldest first: the address, and `sweeps` when it was freed.
    idle: Vec<Vec<(usize, u64)>>,
    bytes: usize,
    sweeps: u64,
    /// `sweeps` when a block was last asked for.
    last_taken: u64,
    has_sweeper: bool,
}

pub(super) struct Pool {
    source: &'static dyn Source,
    device: Device,
    shelves: Mutex<Shelves>,
    live: AtomicUsize,
    peak: AtomicUsize,
}

/// Memory that returns to its pool when dropped.
pub(super) struct Block {
    pool: &'static Pool,
    address: usize,
    class: usize,
}

/// There are four classes for each power of two, so rounding up wastes at most a fifth.
fn class_size(class: usize) -> usize {
    (4 + class % 4) << (class / 4 + SMALLEST.ilog2() as usize - 2)
}

fn class_of(bytes: usize) -> usize {
    if bytes <= SMALLEST {
        return 0;
    }
    let power = (bytes - 1).ilog2();
    4 * (power - SMALLEST.ilog2()) as usize + ((bytes - 1) >> (power - 2)) - 3
}

impl Pool {
    pub(super) const fn new(source: &'static dyn Source, device: Device) -> Pool {
        let shelves = Mutex::new(Shelves {
            idle: Vec::new(),
            bytes: 0,
            sweeps: 0,
            last_taken: 0,
            has_sweeper: false,
        });
        Pool { source, device, shelves, live: AtomicUsize::new(0), peak: AtomicUsize::new(0) }
    }

    #[inline]
    pub(super) fn live(&self) -> usize {
        self.live.load(Relaxed)
    }

    pub(super) fn stats(&self) -> MemoryStats {
        let (live, pooled) = (self.live(), self.lock().map_or(0, |shelves| shelves.bytes));
        MemoryStats { live, pooled, peak: self.peak.load(Relaxed).max(live) }
    }

    /// The idle bytes that it keeps. A GPU's driver takes milliseconds to map memory again, so there
    /// the pool keeps all that a training step has needed.
    #[inline]
    fn allowance(&self, live: usize) -> usize {
        KEEP.max(if self.device == Device::Cpu { live } else { self.peak.load(Relaxed) })
    }

    fn shelves(&self, size: usize) -> Option<MutexGuard<'_, Shelves>> {
        (size > UNPOOLED || self.device != Device::Cpu).then(|| self.lock())?
    }

    /// Gives nothing in a forked child if a thread that it has lost was holding the lock.
    fn lock(&self) -> Option<MutexGuard<'_, Shelves>> {
        if process::is_forked() { self.shelves.try_lock() } else { Some(self.shelves.lock()) }
    }

    pub(super) fn take(&'static self, bytes: usize) -> Result<Block> {
        let exhausted = || Error::OutOfMemory(self.device, bytes);
        let class = class_of(isize::try_from(bytes).map_err(|_| exhausted())? as usize);
        let size = class_size(class);
        let (mut address, mut excess) = (None, false);
        if let Some(mut shelves) = self.shelves(size) {
            address = shelves.idle.get_mut(class).and_then(Vec::pop).map(|(address, _)| address);
            shelves.last_taken = shelves.sweeps;
            shelves.bytes -= address.map_or(0, |_| size);
            excess = shelves.bytes > self.allowance(self.live());
        }
        if address.is_none() && !excess {
            address = self.source.allocate(size);
        }
        let address = address.or_else(|| {
            self.trim(0);
            self.source.allocate(size)
        });
        let address = address.ok_or_else(exhausted)?;
        self.count_taken(size);
        Ok(Block { pool: self, address, class })
    }

    #[inline]
    pub(super) fn count_taken(&self, size: usize) {
        let live = self.live.fetch_add(size, Relaxed) + size;
        if live > self.peak.load(Relaxed) {
            self.peak.fetch_max(live, Relaxed);
        }
        if self.device != Device::Cpu {
            LIVE_ON_GPUS.fetch_add(size, Relaxed);
        }
    }

    /// Gives the bytes that are still live.
    #[inline]
    pub(super) fn count_freed(&self, size: usize) -> usize {
        if self.device != Device::Cpu {
            LIVE_ON_GPUS.fetch_sub(size, Relaxed);
        }
        self.live.fetch_sub(size, Relaxed) - size
    }

    /// Returns to the source the blocks that have been idle for `age` sweeps or more.
    pub(super) fn trim(&self, age: u64) {
        let Some(mut shelves) = self.lock() else { return };
        let (now, mut old) = (shelves.sweeps, Vec::new());
        for (class, shelf) in shelves.idle.iter_mut().enumerate() {
            let count = shelf.partition_point(|&(_, freed)| now - freed >= age);
            old.extend(shelf.drain(..count).map(|(address, _)| (address, class_size(class))));
        }
        shelves.bytes -= old.iter().map(|(_, size)| size).sum::<usize>();
        drop(shelves);
        for (address, size) in old {
            // SAFETY: an idle block came from this source with this size, and has no user.
            unsafe { self.source.free(address, size) };
        }
    }

    /// Gives back old blocks, and says whether enough are left to go on.
    fn sweep(&self) -> bool {
        let mut shelves = self.shelves.lock();
        shelves.sweeps += 1;
        let is_idle = shelves.sweeps - shelves.last_taken >= IDLE_SWEEPS;
        drop(shelves);
        self.trim(if is_idle { IDLE_SWEEPS } else { BUSY_SWEEPS });
        let mut shelves = self.shelves.lock();
        shelves.has_sweeper = shelves.bytes >= UNSWEPT;
        shelves.has_sweeper
    }

    #[cold]
    fn start_sweeper(&'static self) {
        // If no thread can start, the pool only keeps its allowance.
        let _ = process::spawn("sweep", || {
            loop {
                std::thread::sleep(Duration::from_secs(1));
                if !self.sweep() {
                    return self.source.flush();
                }
            }
        });
    }
}

impl Block {
    pub(super) fn address(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let (pool, size) = (self.pool, class_size(self.class));
        let live = pool.count_freed(size);
        // Twice the allowance, so that `take` is the one to clear out sizes that fell out of use.
        if let Some(mut shelves) = pool.shelves(size)
            && shelves.bytes + size <= 2 * pool.allowance(live)
        {
            if shelves.idle.len() <= self.class {
                shelves.idle.resize_with(self.class + 1, Vec::new);
            }
            let entry = (self.address, shelves.sweeps);
            shelves.idle[self.class].push(entry);
            shelves.bytes += size;
            if shelves.bytes >= UNSWEPT && !shelves.has_sweeper && pool.device == Device::Cpu {
                shelves.has_sweeper = true;
                drop(shelves);
                pool.start_sweeper();
            }
            return;
        }
        // SAFETY: the block came from this source with this size, and its owner is gone.
        unsafe { pool.source.free(self.address, size) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::host::Host;

    #[test]
    fn a_class_is_the_smallest_that_fits() {
        for bytes in (0..5000).chain([1 << 20, (1 << 20) + 1, isize::MAX as usize]) {
            let class = class_of(bytes);
            assert!(class_size(class) >= bytes);
            assert!(class == 0 || class_size(class - 1) < bytes, "{bytes}");
        }
    }

    #[test]
    fn blocks_are_aligned_reused_and_counted() {
        static POOL: Pool = Pool::new(&Host, Device::Cpu);
        let first = POOL.take(1000).unwrap();
        let address = first.address();
        assert_eq!(address as usize % 64, 0);
        drop(first);
        assert_eq!(POOL.stats(), MemoryStats { live: 0, pooled: 1024, peak: 1024 });
        let second = POOL.take(1010).unwrap();
        assert_eq!(second.address(), address);
        drop(second);
        assert!(matches!(POOL.take(1 << 50), Err(Error::OutOfMemory(..))));
        assert_eq!(POOL.stats().pooled, 0);
    }

    #[test]
    fn a_gpu_keeps_what_a_step_has_needed() {
        static POOL: Pool = Pool::new(&Host, Device::Gpu(0));
        for _ in 0..2 {
            drop([(); 3].map(|()| POOL.take(KEEP).unwrap()));
            drop(POOL.take(64));
            assert_eq!(POOL.stats().pooled, 3 * KEEP + 64);
        }
    }

    #[test]
    fn sweeps_give_back_what_is_not_reused() {
        static POOL: Pool = Pool::new(&Host, Device::Cpu);
        drop(POOL.take(1 << 20));
        for _ in 0..BUSY_SWEEPS {
            drop(POOL.take(1024));
            assert_eq!(POOL.stats().pooled, (1 << 20) + 1024);
            POOL.sweep();
        }
        assert_eq!(POOL.stats().pooled, 1024);
        POOL.sweep();
        assert_eq!(POOL.stats().pooled, 0);
    }
}
