//! Values that the engine's lock guards, though they live outside its state.

use std::cell::UnsafeCell;

/// Proof of holding the engine's lock. The only one lives in the engine's state.
#[derive(Default)]
pub(super) struct Key(());

/// A value outside the engine's state that the engine's lock guards.
pub(super) struct Guarded<T>(UnsafeCell<T>);

// SAFETY: access needs the `Key`, which one thread at a time can borrow.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub(super) fn new(value: T) -> Self {
        Guarded(UnsafeCell::new(value))
    }

    pub(super) fn get<'a>(&'a self, _: &'a mut Key) -> &'a mut T {
        // SAFETY: the result borrows the only key exclusively, so it is the only reference.
        unsafe { &mut *self.0.get() }
    }

    /// # Safety
    /// Nothing else can reach the value, with the key or without.
    pub(super) unsafe fn with_alone(&self, change: impl FnOnce(&mut T)) {
        // SAFETY: the caller's promise.
        change(unsafe { &mut *self.0.get() })
    }
}
