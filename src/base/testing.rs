//! Loom's counterparts of the primitives in `sync`.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::mpsc::SendError;

pub(crate) use loom::sync::atomic;
pub(crate) use loom::thread;

macro_rules! thread_local_shim {
        ($(#[$doc:meta])* static $name:ident: $t:ty = const $init:block;) => {
            loom::thread_local!(static $name: $t = $init);
        };
    }
pub(crate) use thread_local_shim as thread_local;

#[derive(Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);
pub(crate) struct MutexGuard<'a, T>(Option<loom::sync::MutexGuard<'a, T>>);
#[derive(Default)]
pub(crate) struct Condvar(loom::sync::Condvar);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Mutex(loom::sync::Mutex::new(value))
    }
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(self.0.lock().ok())
    }
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok().map(|guard| MutexGuard(Some(guard)))
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        self.0.as_ref().unwrap()
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().unwrap()
    }
}

/// Runs `test` under every schedule with at most three preemptions.
pub(crate) fn model(test: impl Fn() + Sync + Send + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(test);
}

/// Either end of a channel whose operations loom can see.
pub(crate) struct Sender<T>(Arc<Mutex<VecDeque<T>>>);
pub(crate) type Receiver<T> = Sender<T>;

pub(crate) fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    let queue = Arc::new(Mutex::new(VecDeque::new()));
    (Sender(queue.clone()), Sender(queue))
}

impl<T> Sender<T> {
    pub(crate) fn send(&self, message: T) -> Result<(), SendError<T>> {
        self.0.lock().push_back(message);
        Ok(())
    }
    pub(crate) fn try_recv(&self) -> Result<T, ()> {
        self.0.lock().pop_front().ok_or(())
    }
    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

impl Condvar {
    pub(crate) fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        guard.0 = self.0.wait(guard.0.take().unwrap()).ok();
    }
    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }
    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}
