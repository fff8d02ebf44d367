//! C++ exceptions and C++ random generators, through `frame.cc`.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::stack::on_large_stack;
use crate::base::{Device, Error, Result};

type Body = unsafe extern "C-unwind" fn(*mut c_void);

unsafe extern "C" {
    fn nativeops_frame_catch(body: Body, data: *mut c_void, text: *mut c_char, room: usize)
    -> bool;
    safe fn nativeops_frame_new_generators(seed: u32, count: u32) -> *mut c_void;
    fn nativeops_frame_free_generators(generators: *mut c_void);
}

unsafe extern "C-unwind" {
    fn nativeops_frame_abandon() -> !;
}

/// Runs `body`, and returns the text of the C++ exception that it throws, if any.
/// A panic in `body` aborts the process, so it should do nothing but call the library.
pub(super) fn catch(mut body: &mut dyn FnMut()) -> Result<(), String> {
    unsafe extern "C-unwind" fn enter(data: *mut c_void) {
        // SAFETY: `catch` passes a pointer to its `body`, which outlives this call.
        unsafe { (*data.cast::<&mut dyn FnMut()>())() }
    }
    let mut text = MaybeUninit::<[c_char; 4096]>::uninit();
    let (room, text) = (size_of_val(&text), text.as_mut_ptr().cast());
    // SAFETY: `text` has `room` bytes, and `enter` gets the pointer that it expects.
    let frame = || unsafe { nativeops_frame_catch(enter, (&raw mut body).cast(), text, room) };
    if on_large_stack(frame).map_err(|error| format!("no room for its stack: {error}"))? {
        return Ok(());
    }
    // SAFETY: the frame leaves a terminated string when it returns false.
    Err(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// Throws a C++ exception.
///
/// # Safety
/// The caller is an `extern "C-unwind"` callback that a library called inside [`catch`].
pub(super) unsafe fn abandon() -> ! {
    // SAFETY: the caller's promise.
    unsafe { nativeops_frame_abandon() }
}

/// The `std::mt19937` generators that operators draw from.
pub(super) struct Twisters(NonNull<c_void>);

// SAFETY: it owns plain numbers.
unsafe impl Send for Twisters {}

impl Twisters {
    /// The generators that MXNet has on the CPU after `mx.random.seed(seed)`.
    pub(super) fn new(seed: u64) -> Result<Twisters> {
        const COUNT: u32 = 1024;
        let folded = (seed ^ (seed >> 32)) as u32;
        let generators = nativeops_frame_new_generators(folded.wrapping_mul(127), COUNT);
        let exhausted = Error::OutOfMemory(Device::Cpu, COUNT as usize * 5000);
        NonNull::new(generators).map(Twisters).ok_or(exhausted)
    }

    pub(super) fn as_ptr(&mut self) -> *mut c_void {
        self.0.as_ptr()
    }
}

impl Drop for Twisters {
    fn drop(&mut self) {
        // SAFETY: the frame made them, and no call is using them.
        unsafe { nativeops_frame_free_generators(self.0.as_ptr()) }
    }
}
