//! The compute threads. One pool runs both whole operators and the pieces of a parallel kernel, so
//! no more threads are ever busy than were asked for.
//!
//! # Why no wake-up is lost
//!
//! Work is added, and a worker decides to sleep, only under the one lock, and a worker looks at the
//! queue after it takes that lock. So work is either seen or finds a sleeper to notify. A worker
//! that is polling takes the lock again before it sleeps, which is why adding work may skip the
//! notification when there are more pollers than unclaimed items.
//!
//! A worker never waits for queued work. The owner of a parallel loop claims pieces itself until
//! none is left, and then waits only for pieces that other threads are already running.

mod parallel;
mod pieces;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::sync::atomic::{AtomicUsize, Ordering};
use crate::base::sync::{Condvar, Mutex, POLLS, thread, thread_local};
pub(crate) use parallel::{parallel_chunks, parallel_for, threads, try_parallel_for};
use pieces::Loop;

/// How long an idle worker polls before it sleeps: long enough for a caller to read one result and
/// queue the next. In a virtual machine Linux often wakes a sleeper on the caller's own core, where
/// it starts only once the caller has stopped.
const POLL_TIME: Duration = Duration::from_millis(2);

type Work = Box<dyn FnOnce() + Send>;

thread_local! {
    /// The pool that this thread works for, and its number there.
    static CURRENT: RefCell<Option<(Arc<Shared>, usize)>> = const { RefCell::new(None) };
}

#[derive(Default)]
struct Queue {
    work: VecDeque<Work>,
    /// Invitations to join a parallel loop. They go first, since their owner is waiting.
    loops: VecDeque<Arc<Loop>>,
    polling: usize,
    /// Workers that are running an item.
    busy: usize,
    closed: bool,
}

struct Shared {
    queue: Mutex<Queue>,
    wake: Condvar,
    /// The number of items in `queue`, for pollers to read without the lock.
    available: AtomicUsize,
    threads: usize,
}

impl Shared {
    fn add(&self, add: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue.lock();
        let before = queue.work.len() + queue.loops.len();
        add(&mut queue);
        let after = queue.work.len() + queue.loops.len();
        self.available.store(after, Ordering::Relaxed);
        let unattended = after.saturating_sub(before.max(queue.polling));
        drop(queue);
        for _ in 0..unattended {
            self.wake.notify_one();
        }
    }

    fn work(self: Arc<Self>, worker: usize) {
        CURRENT.with(|current| *current.borrow_mut() = Some((self.clone(), worker)));
        let mut queue = self.queue.lock();
        let mut polled = false;
        loop {
            let shared_loop = queue.loops.pop_front();
            let work = if shared_loop.is_none() { queue.work.pop_front() } else { None };
            if shared_loop.is_some() || work.is_some() {
                self.available.store(queue.work.len() + queue.loops.len(), Ordering::Relaxed);
                queue.busy += 1;
                drop(queue);
                shared_loop.into_iter().for_each(|it| it.ticket.assist(|| it.help(worker)));
                work.into_iter().for_each(|work| work());
                (queue, polled) = (self.queue.lock(), false);
                queue.busy -= 1;
            } else if queue.closed {
                return;
            } else if POLLS && !polled {
                queue.polling += 1;
                drop(queue);
                let found = poll(|| self.available.load(Ordering::Relaxed) > 0);
                (queue, polled) = (self.queue.lock(), !found);
                queue.polling -= 1;
            } else {
                self.wake.wait(&mut queue);
                polled = false;
            }
        }
    }
}

/// Polls `ready` for a moment, giving the core to any thread that wants it.
fn poll(ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < POLL_TIME {
        for _ in 0..32 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        thread::yield_now();
    }
    false
}

/// A set of worker threads.
pub(crate) struct Pool(Arc<Shared>);

impl Pool {
    pub(crate) fn new(threads: usize) -> std::io::Result<Pool> {
        let pool = Pool(Arc::new(Shared {
            queue: Mutex::default(),
            wake: Condvar::default(),
            available: AtomicUsize::new(0),
            threads,
        }));
        for index in 0..threads {
            let shared = pool.0.clone();
            thread::Builder::new()
                .name(format!("nativeops-{index}"))
                .spawn(move || shared.work(index))?;
        }
        Ok(pool)
    }

    /// Runs `work`, which must not panic, on a worker.
    pub(crate) fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        let work = Box::new(work);
        self.0.add(|queue| queue.work.push_back(work));
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.0.queue.lock().busy > 0
    }

    /// Offers this thread's core to the workers if there is work that none has taken, and says so.
    #[cfg(feature = "julia")]
    pub(crate) fn offer_core(&self) -> bool {
        let is_wanted = self.0.available.load(Ordering::Relaxed) > 0;
        if is_wanted {
            thread::yield_now();
        }
        is_wanted
    }

    /// Lets the workers exit once the queue is empty.
    pub(crate) fn close(&self) {
        self.0.queue.lock().closed = true;
        self.0.wake.notify_all();
    }
}

/// What `work` gives on a pool of its own with this many threads.
#[cfg(test)]
pub(crate) fn on_threads<T: Send + 'static>(threads: usize, work: fn() -> T) -> T {
    let (pool, (sender, receiver)) = (Pool::new(threads).unwrap(), std::sync::mpsc::channel());
    pool.spawn(move || sender.send(work()).unwrap());
    receiver.recv().unwrap()
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.close();
    }
}
