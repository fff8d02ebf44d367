//! Enqueueing work on a device.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUevent_flags, CUfunction_attribute, CUresult};
use smallvec::SmallVec;

use super::driver::describe;
use super::nvrtc::Image;
use super::{Function, Gpu};
use crate::base::{Error, Result};

/// The dynamic shared memory that a kernel may have without asking for more.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// The threads of one launch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    /// The blocks along x, y and z.
    pub(crate) blocks: [u32; 3],
    /// The threads in each block.
    pub(crate) threads: [u32; 3],
    /// The dynamic shared memory of each block.
    pub(crate) shared_bytes: u32,
}

/// A device's stream, on a thread where the device's context is current until this is dropped.
pub(crate) struct Stream(&'static Gpu, StaysOnItsThread);

type StaysOnItsThread = PhantomData<std::sync::MutexGuard<'static, ()>>;

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this undoes the push of `Gpu::stream`, on the same thread.
        unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}

impl Gpu {
    /// The stream, for this thread to enqueue on. It fails once the device has faulted.
    pub(crate) fn stream(&'static self) -> Result<Stream> {
        if let Some(fault) = self.fault() {
            return Err(fault.clone());
        }
        // SAFETY: the context is never released.
        let status = unsafe { sys::cuCtxPushCurrent_v2(self.context) };
        let unusable = |error: DriverError| {
            Error::runtime(format!("gpu({}) cannot be used: {}", self.ordinal, describe(error)))
        };
        status.result().map(|()| Stream(self, PhantomData)).map_err(unusable)
    }
}

impl Stream {
    pub(crate) fn gpu(&self) -> &'static Gpu {
        self.0
    }

    /// The `CUstream`, which is also a `cudaStream_t`.
    pub(crate) fn raw(&self) -> sys::CUstream {
        self.0.stream
    }

    /// The address of new memory for work enqueued from now on, or `None` if there is no room.
    pub(crate) fn allocate(&self, bytes: usize) -> Option<usize> {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        let status = unsafe {
            match self.0.properties.stream_ordered_memory {
                true => sys::cuMemAllocAsync(&mut address, bytes, self.raw()),
                false => sys::cuMemAlloc_v2(&mut address, bytes),
            }
        };
        status.result().ok().map(|()| address as usize)
    }

    /// Frees memory once the work enqueued so far has finished.
    ///
    /// # Safety
    /// `address` came from `allocate`, and no work on it is enqueued from now on.
    pub(crate) unsafe fn free(&self, address: usize) {
        // Errors are dropped without being recorded: a fault must reach a call that can report it.
        // SAFETY: the caller's promise, and the order of the stream.
        unsafe {
            if self.0.properties.stream_ordered_memory {
                sys::cuMemFreeAsync(address as u64, self.raw());
            } else if self.wait_for_event() == CUresult::CUDA_SUCCESS {
                sys::cuMemFree_v2(address as u64);
            }
        }
    }

    /// Blocks this thread until the work enqueued so far has finished.
    pub(crate) fn wait(&self) -> Result<()> {
        self.check("cuEventSynchronize", self.wait_for_event())
    }

    fn wait_for_event(&self) -> CUresult {
        let (mut event, flags) = (null_mut(), CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: the event is made, used and destroyed here, in the current context.
        let waited = unsafe {
            sys::cuEventCreate(&mut event, flags).result().and_then(|()| {
                let recorded = sys::cuEventRecord(event, self.raw()).result();
                let waited = recorded.and_then(|()| sys::cuEventSynchronize(event).result());
                sys::cuEventDestroy_v2(event);
                waited
            })
        };
        waited.map_or_else(|error| error.0, |()| CUresult::CUDA_SUCCESS)
    }

    /// Copies host memory to the device, and blocks until that is done.
    ///
    /// # Safety
    /// Both addresses have `bytes` bytes, which nothing else writes meanwhile.
    pub(crate) unsafe fn upload(&self, to: *mut u8, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise, which holds until the wait is over.
        let status =
            unsafe { sys::cuMemcpyHtoDAsync_v2(to as u64, from.cast(), bytes, self.raw()) };
        self.check("cuMemcpyHtoDAsync", status).and_then(|()| self.wait())
    }

    /// Enqueues a copy of `bytes` to the device, and keeps their `owner` until it is done.
    ///
    /// # Safety
    /// `to` has room for the bytes, which last and stay the same as long as `owner` does.
    pub(crate) unsafe fn start_upload(
        &self,
        to: *mut u8,
        bytes: &[u8],
        owner: impl Send + 'static,
    ) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (gpu, from) = (self.0, bytes.as_ptr().cast());
        // SAFETY: the caller's promise.
        let status = unsafe { sys::cuMemcpyHtoDAsync_v2(to as u64, from, bytes.len(), self.raw()) };
        gpu.defer(move || {
            // A fault is left for a call that can report it.
            let _ = gpu.stream().map(|stream| stream.wait_for_event());
            drop(owner);
        });
        // Not `check`, for the same reason.
        status.result().map_err(|error| Error::runtime(describe(error)))
    }

    /// Copies the device's memory to the host, and blocks until that is done.
    ///
    /// # Safety
    /// As for `upload`.
    pub(crate) unsafe fn download(&self, to: *mut u8, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise, which holds until the wait is over.
        let status =
            unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from as u64, bytes, self.raw()) };
        self.check("cuMemcpyDtoHAsync", status).and_then(|()| self.wait())
    }

    /// Enqueues a copy within the device.
    ///
    /// # Safety
    /// Both addresses have `bytes` bytes on the device, and they do not overlap.
    pub(crate) unsafe fn copy(&self, to: *mut u8, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        let status =
            unsafe { sys::cuMemcpyDtoDAsync_v2(to as u64, from as u64, bytes, self.raw()) };
        self.check("cuMemcpyDtoDAsync", status)
    }

    /// Enqueues setting `bytes` bytes to `byte`.
    ///
    /// # Safety
    /// `to` has that many bytes on the device.
    pub(crate) unsafe fn set(&self, to: *mut u8, byte: u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        let status = unsafe { sys::cuMemsetD8Async(to as u64, byte, bytes, self.raw()) };
        self.check("cuMemsetD8Async", status)
    }

    /// Loads the first function of `image`.
    pub(crate) fn load(&self, image: &Image) -> Result<Function> {
        let (mut module, mut function) = (null_mut(), null_mut());
        // SAFETY: the image and its symbol are as NVRTC made them, and the pointers are to locals.
        unsafe {
            let status = sys::cuModuleLoadData(&mut module, image.bytes.as_ptr().cast());
            self.check("cuModuleLoadData", status)?;
            let status = sys::cuModuleGetFunction(&mut function, module, image.symbols[0].as_ptr());
            self.check("cuModuleGetFunction", status)?;
        }
        Ok(Function(function))
    }

    /// Enqueues a kernel. Each argument is in the low bytes of its word. An empty grid does nothing.
    ///
    /// # Safety
    /// `function` was loaded on this device, and there is an argument for each of its parameters.
    pub(crate) unsafe fn launch(
        &self,
        function: Function,
        grid: Grid,
        arguments: &[u64],
    ) -> Result<()> {
        const { assert!(cfg!(target_endian = "little")) };
        let Grid { blocks: [x, y, z], threads: [tx, ty, tz], shared_bytes: shared } = grid;
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        if shared > DEFAULT_SHARED_BYTES {
            let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is loaded.
            let status = unsafe { sys::cuFuncSetAttribute(function.0, limit, shared as i32) };
            self.check(&format!("asking for {shared} bytes of shared memory"), status)?;
        }
        let mut pointers: SmallVec<[*mut c_void; 32]> =
            arguments.iter().map(|word| std::ptr::from_ref(word).cast_mut().cast()).collect();
        let (stream, pointers) = (self.raw(), pointers.as_mut_ptr());
        // SAFETY: the caller's promise. The driver copies the arguments before it returns.
        let status = unsafe {
            sys::cuLaunchKernel(
                function.0,
                x,
                y,
                z,
                tx,
                ty,
                tz,
                shared,
                stream,
                pointers,
                null_mut(),
            )
        };
        if status == CUresult::CUDA_SUCCESS {
            return Ok(());
        }
        self.check(&format!("launching grid ({x}, {y}, {z}), block ({tx}, {ty}, {tz})"), status)
    }
}
