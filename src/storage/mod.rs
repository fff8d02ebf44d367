//! Aligned, pooled memory, and the count of its bytes.

mod gpu;
mod host;
mod inline;
mod pool;

use std::any::Any;
use std::sync::OnceLock;

use once_cell::race::OnceBox;

use crate::base::{Device, Result};
pub(crate) use host::ALIGN;
use inline::Inline;
pub use pool::MemoryStats;
use pool::{Block, Pool};

static HOST: Pool = Pool::new(&host::Host, Device::Cpu);

fn pool(device: Device) -> Result<&'static Pool> {
    match device {
        Device::Cpu => Ok(&HOST),
        Device::Gpu(ordinal) => gpu::pool(ordinal),
    }
}

/// How much memory arrays take on `device`.
pub fn memory_stats(device: Device) -> Result<MemoryStats> {
    Ok(pool(device)?.stats())
}

/// Gives back all the idle memory of `device`.
pub(crate) fn empty_pool(device: Device) {
    if let Ok(pool) = pool(device) {
        pool.trim(0);
    }
}

/// The bytes that arrays hold on all devices, read without a lock.
#[inline]
pub(crate) fn live_bytes() -> usize {
    HOST.live() + pool::LIVE_ON_GPUS.load(std::sync::atomic::Ordering::Relaxed)
}

/// Uninitialised bytes on one device, aligned to 64.
///
/// The memory may be taken on first use, so that a queued result needs none until its operator runs.
pub(crate) struct Buffer {
    device: Device,
    bytes: usize,
    memory: Memory,
    attached: OnceBox<Box<dyn Any + Send + Sync>>,
}

enum Memory {
    Inline(Inline),
    Taken(Block),
    Deferred(OnceLock<Block>),
}

impl Buffer {
    pub(crate) fn new(device: Device, bytes: usize) -> Buffer {
        Buffer {
            device,
            bytes,
            memory: Memory::Deferred(OnceLock::new()),
            attached: OnceBox::new(),
        }
    }

    /// A buffer that takes its memory now. A tiny one holds it inside, so its address changes if it moves.
    #[inline(always)]
    pub(crate) fn taken(device: Device, bytes: usize) -> Result<Buffer> {
        let memory = match device {
            Device::Cpu if bytes <= Inline::BYTES => Memory::Inline(Inline::new()),
            _ => Memory::Taken(pool(device)?.take(bytes)?),
        };
        Ok(Buffer { device, bytes, memory, attached: OnceBox::new() })
    }

    /// A value that lives as long as the buffer. All callers must ask for the same type.
    pub(crate) fn attached<T: Any + Send + Sync + Default>(&self) -> &T {
        let attached = self.attached.get_or_init(|| Box::new(Box::<T>::default()));
        attached.downcast_ref().expect("one type is attached to buffers")
    }

    pub(crate) fn device(&self) -> Device {
        self.device
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The address on the device. Only the first call can fail.
    #[inline]
    pub(crate) fn address(&self) -> Result<*mut u8> {
        match &self.memory {
            Memory::Inline(inline) => Ok(inline.address()),
            Memory::Taken(block) => Ok(block.address()),
            Memory::Deferred(slot) => self.deferred(slot).map(Block::address),
        }
    }

    fn deferred<'a>(&self, slot: &'a OnceLock<Block>) -> Result<&'a Block> {
        if let Some(block) = slot.get() {
            return Ok(block);
        }
        let block = pool(self.device)?.take(self.bytes)?;
        Ok(slot.get_or_init(|| block))
    }
}

/// Pooled host memory for a kernel's own use, as a slice with arbitrary contents.
pub(crate) struct Scratch<T> {
    block: Block,
    len: usize,
    element: std::marker::PhantomData<T>,
}

impl<T: bytemuck::Pod> Scratch<T> {
    pub(crate) fn new(len: usize) -> Result<Scratch<T>> {
        const { assert!(align_of::<T>() <= host::ALIGN) };
        let block = HOST.take(len.saturating_mul(size_of::<T>()))?;
        Ok(Scratch { block, len, element: std::marker::PhantomData })
    }
}

impl<T: bytemuck::Pod> std::ops::Deref for Scratch<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        // SAFETY: the block is ours, aligned and large enough, and any bytes are a valid `T`.
        unsafe { std::slice::from_raw_parts(self.block.address().cast(), self.len) }
    }
}

impl<T: bytemuck::Pod> std::ops::DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.block.address().cast(), self.len) }
    }
}
