//! loom models of the wake-up protocol, with a bell that merges rings as libuv's does. A stranded
//! message leaves Julia asleep, which loom reports as a deadlock.

use std::sync::Arc;

use loom::thread;

use super::channel::Channel;
use crate::base::sync::atomic::{AtomicBool, Ordering::SeqCst};
use crate::base::sync::{Condvar, Mutex, model};

#[derive(Default)]
struct EventLoop {
    pending: AtomicBool,
    readable: Mutex<bool>,
    wake: Condvar,
    closed: AtomicBool,
}

impl EventLoop {
    fn attach() -> (Arc<EventLoop>, Arc<Channel<u32>>) {
        let (events, channel) = (Arc::new(EventLoop::default()), Arc::new(Channel::new()));
        let bell = events.clone();
        channel.attach(Box::new(move || {
            assert!(!bell.closed.load(SeqCst), "a ring reached a closed handle");
            if !bell.pending.swap(true, SeqCst) {
                *bell.readable.lock() = true;
                bell.wake.notify_one();
            }
        }));
        (events, channel)
    }

    fn sleep(&self) {
        let mut readable = self.readable.lock();
        while !std::mem::take(&mut *readable) {
            self.wake.wait(&mut readable);
        }
        drop(readable);
        self.pending.swap(false, SeqCst);
    }
}

#[test]
fn every_message_is_served_even_if_every_callback_suspends() {
    model(|| {
        let (events, channel) = EventLoop::attach();
        for message in [1, 2] {
            let channel = channel.clone();
            thread::spawn(move || channel.post(message).unwrap());
        }
        // Each wake-up serves one message only, as if its runner never came back.
        let mut sum = 0;
        while sum < 3 {
            events.sleep();
            sum += channel.take(false).unwrap_or(0);
        }
        assert_eq!(sum, 3);
    });
}

#[test]
fn a_post_that_races_with_detach_is_refused_or_returned() {
    model(|| {
        let (events, channel) = EventLoop::attach();
        let theirs = channel.clone();
        let poster = thread::spawn(move || theirs.post(1).err());
        let unread = channel.detach();
        events.closed.store(true, SeqCst);
        assert_eq!(unread.into_iter().chain(poster.join().unwrap()).collect::<Vec<_>>(), [1]);
    });
}
