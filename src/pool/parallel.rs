//! Parallel loops for kernels.

use std::panic::resume_unwind;
use std::sync::Arc;

use super::pieces::{Body, Claims, Loop};
use super::{CURRENT, poll};
use crate::base::sync::atomic::{AtomicUsize, Ordering};
use crate::base::sync::{Condvar, Mutex, POLLS};
use crate::base::{Error, Result};
use crate::trace::Ticket;

/// How many threads a parallel loop started here can use.
///
/// Results must not depend on this: split sums by size, and only independent outputs by threads.
pub(crate) fn threads() -> usize {
    CURRENT.with(|current| current.borrow().as_ref().map_or(1, |(pool, _)| pool.threads))
}

/// Calls `body(0)` to `body(pieces - 1)`, sharing them with idle workers, and returns when all have.
/// Off the pool's threads it is a plain loop. A piece should be worth at least 10 µs.
pub(crate) fn parallel_for(pieces: usize, body: impl Fn(usize) + Sync) {
    share(pieces, &body);
}

/// Like [`parallel_for`], and gives the error of the lowest piece that has one.
pub(crate) fn try_parallel_for(
    pieces: usize,
    body: impl Fn(usize) -> Result<()> + Sync,
) -> Result<()> {
    let first_error: Mutex<Option<(usize, Error)>> = Mutex::default();
    parallel_for(pieces, |piece| {
        if let Err(error) = body(piece) {
            let mut first = first_error.lock();
            if first.as_ref().is_none_or(|(earliest, _)| piece < *earliest) {
                *first = Some((piece, error));
            }
        }
    });
    first_error.lock().take().map_or(Ok(()), |(_, error)| Err(error))
}

fn share(pieces: usize, body: &Body<'_>) {
    let guests = if pieces > 1 { threads().min(pieces) - 1 } else { 0 };
    if guests == 0 {
        return (0..pieces).for_each(body);
    }
    let shared = Arc::new(Loop {
        // SAFETY: only the lifetime changes, and this function outlasts every use of the pointer.
        body: unsafe { std::mem::transmute::<*const Body<'_>, *const Body<'static>>(body) },
        pieces,
        claims: (0..=guests).map(|_| Claims::default()).collect(),
        finished: AtomicUsize::new(0),
        panic: Mutex::default(),
        all_finished: Condvar::default(),
        ticket: Ticket::current(),
    });
    let (pool, worker) =
        CURRENT.with(|current| current.borrow().clone()).expect("only a worker has guests");
    pool.add(|queue| {
        queue.loops.retain(|old| old.has_unclaimed());
        queue.loops.extend(std::iter::repeat_n(shared.clone(), guests));
    });
    shared.help(worker);
    let finished = || shared.finished.load(Ordering::Acquire) == pieces;
    if POLLS && !finished() {
        poll(finished);
    }
    let mut panic = shared.panic.lock();
    while !finished() {
        shared.all_finished.wait(&mut panic);
    }
    if let Some(payload) = panic.take() {
        drop(panic);
        resume_unwind(payload);
    }
}

/// Calls `body(index, chunk)` for each `chunk`-element piece of `data`, as [`parallel_for`] does.
pub(crate) fn parallel_chunks<T: Send>(
    data: &mut [T],
    chunk: usize,
    body: impl Fn(usize, &mut [T]) + Sync,
) {
    let (len, chunk) = (data.len(), chunk.max(1));
    let base = std::sync::atomic::AtomicPtr::new(data.as_mut_ptr());
    parallel_for(len.div_ceil(chunk), |index| {
        let (base, start) = (base.load(Ordering::Relaxed), index * chunk);
        // SAFETY: each index runs once, and the pieces are disjoint parts of `data`.
        body(index, unsafe {
            std::slice::from_raw_parts_mut(base.add(start), chunk.min(len - start))
        });
    });
}
