//! Messages for Julia, which sleeps in an event loop.
//!
//! # Why no message is stranded
//!
//! The bell is `uv_async_send`. Rings merge: while one is pending, the next costs a single load. The
//! event loop clears the pending flag *before* Julia looks at the channel, and a poster rings
//! *after* its message is in, with a fence between. So either the poster sees the flag clear and
//! rings anew, or Julia's next look finds the message.
//!
//! The Julia task that takes a message may be suspended inside the callback for any time. So
//! [`Channel::take`] rings again whenever it leaves messages behind. That ring is served only once
//! the task suspends or ends, and it starts another task on the rest.

use crate::base::sync::atomic::{Ordering, fence};
use crate::base::sync::{Mutex, Receiver, Sender, unbounded};

/// Wakes Julia. It runs on any thread, and must not block or enter Julia.
pub(crate) type Bell = Box<dyn Fn() + Send>;

pub(crate) struct Channel<T> {
    sender: Sender<T>,
    receiver: Receiver<T>,
    /// `None` while nobody listens. Ringing under this lock lets `detach` outwait every ring.
    bell: Mutex<Option<Bell>>,
}

impl<T> Channel<T> {
    pub(crate) fn new() -> Channel<T> {
        let (sender, receiver) = unbounded();
        Channel { sender, receiver, bell: Mutex::new(None) }
    }

    pub(crate) fn attach(&self, bell: Bell) {
        *self.bell.lock() = Some(bell);
    }

    /// Stops ringing, so that Julia may destroy its bell, and returns the unread messages.
    pub(crate) fn detach(&self) -> Vec<T> {
        *self.bell.lock() = None;
        std::iter::from_fn(|| self.receiver.try_recv().ok()).collect()
    }

    /// Sends `message`, or gives it back if nobody listens.
    pub(crate) fn post(&self, message: T) -> Result<(), T> {
        let bell = self.bell.lock();
        let Some(ring) = &*bell else { return Err(message) };
        self.sender.send(message).map_err(|unsent| unsent.0)?;
        fence(Ordering::SeqCst);
        ring();
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }

    /// The oldest message. `ring` asks for a ring even if none is left behind.
    pub(crate) fn take(&self, ring: bool) -> Option<T> {
        let message = self.receiver.try_recv().ok()?;
        if ring || !self.is_empty() {
            self.ring();
        }
        Some(message)
    }

    pub(crate) fn ring(&self) {
        self.bell.lock().iter().for_each(|ring| ring());
    }
}

#[cfg(all(test, not(nativeops_loom)))]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[test]
    fn it_rings_for_posts_and_for_what_is_left_behind() {
        let (channel, rings) = (Channel::new(), Arc::new(AtomicUsize::new(0)));
        assert_eq!(channel.post(0), Err(0));
        let counter = rings.clone();
        channel.attach(Box::new(move || _ = counter.fetch_add(1, Ordering::Relaxed)));
        let heard = || rings.swap(0, Ordering::Relaxed);
        assert_eq!((channel.post(1), channel.post(2), heard()), (Ok(()), Ok(()), 2));
        assert_eq!((channel.take(false), heard()), (Some(1), 1));
        assert_eq!((channel.take(false), heard()), (Some(2), 0));
        assert_eq!(channel.post(3), Ok(()));
        assert_eq!((channel.detach(), channel.post(4)), (vec![3], Err(4)));
    }
}
