//! Freeing handles when Julia has collected their keepers. `julia/ffi/keeper.jl` has the other half.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::handle::Handle;

/// How many handles Julia holds.
static COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The handles whose keepers this thread's collection has swept.
    static SWEPT: RefCell<Vec<*mut Handle>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn count() -> usize {
    COUNT.load(Relaxed)
}

/// Gives `handle` up to Julia, which must put it in a keeper.
#[inline]
pub(super) fn leak(handle: Box<Handle>) -> *mut Handle {
    COUNT.fetch_add(1, Relaxed);
    Box::into_raw(handle)
}

/// # Safety
/// The handles came from `leak`, and the one keeper of each is garbage.
unsafe fn free(handles: &[*mut Handle]) {
    COUNT.fetch_sub(handles.len(), Relaxed);
    for &handle in handles {
        // SAFETY: the caller's promise.
        let handle = unsafe { Box::from_raw(handle) };
        // There is nobody to throw to, and the panic hook has printed the message.
        let _ = catch_unwind(AssertUnwindSafe(move || drop(handle)));
    }
}

/// Takes the handle out of a keeper that is garbage. Julia's threads are stopped, so dropping it
/// is left for later.
#[unsafe(no_mangle)]
unsafe extern "C" fn nativeops_sweep_keeper(keeper: &*mut Handle) {
    // This fails only while the thread is ending, and then the handle stays.
    let _ = SWEPT.try_with(|swept| swept.borrow_mut().push(*keeper));
}

/// Runs on the collecting thread, when Julia's threads have resumed. It never waits.
#[unsafe(no_mangle)]
extern "C" fn nativeops_free_swept(_full: std::ffi::c_int) {
    // SAFETY: Julia sweeps each keeper once.
    unsafe { free(&SWEPT.try_with(RefCell::take).unwrap_or_default()) };
}

/// The finalizer of a keeper that is an ordinary Julia object.
#[unsafe(no_mangle)]
unsafe extern "C" fn nativeops_finalize_keeper(keeper: &*mut Handle) {
    // SAFETY: Julia finalizes each keeper once.
    unsafe { free(&[*keeper]) };
}
