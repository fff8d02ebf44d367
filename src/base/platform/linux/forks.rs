//! Gives a forked child an event loop of its own.
//!
//! A child shares its parent's epoll instance and eventfds. Whichever of the two reads an eventfd
//! first takes the wake-up from the other, which then sleeps for ever. Julia's libuv has no
//! `uv_loop_fork` to prevent that.

use std::cell::Cell;
use std::ffi::c_int;
use std::fs;
use std::sync::OnceLock;

/// A descriptor that the epoll instance watches.
struct Watch {
    descriptor: c_int,
    event: libc::epoll_event,
    is_eventfd: bool,
}

impl Watch {
    /// Reads a line of `fdinfo`, such as `tfd: 6 events: 19 data: 6 pos:0`.
    fn parse(line: &str) -> Option<Watch> {
        let mut values = line.strip_prefix("tfd:")?.split_whitespace().step_by(2);
        let descriptor = values.next()?.parse().ok()?;
        let events = u32::from_str_radix(values.next()?, 16).ok()?;
        let u64 = u64::from_str_radix(values.next()?, 16).ok()?;
        let file = fs::read_link(format!("/proc/self/fd/{descriptor}")).ok()?;
        let is_eventfd = file.as_os_str() == "anon_inode:[eventfd]";
        Some(Watch { descriptor, event: libc::epoll_event { events, u64 }, is_eventfd })
    }
}

static EPOLL: OnceLock<c_int> = OnceLock::new();

thread_local! {
    /// Read before the fork, so that the child need not allocate.
    static WATCHES: Cell<Vec<Watch>> = const { Cell::new(Vec::new()) };
}

/// From now on, a forked child replaces `epoll` and the eventfds that it watches with new ones.
pub(crate) fn separate_at_forks(epoll: c_int) {
    if EPOLL.set(epoll).is_ok() {
        // SAFETY: the child's handler only makes system calls.
        unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
    }
}

extern "C" fn before_fork() {
    let text = fs::read_to_string(format!("/proc/self/fdinfo/{}", EPOLL.wait()));
    WATCHES.set(text.unwrap_or_default().lines().filter_map(Watch::parse).collect());
}

extern "C" fn in_child() {
    let (epoll, mut watches) = (*EPOLL.wait(), WATCHES.take());
    // SAFETY: each descriptor gives way to a new one of its kind, before the child can use it.
    unsafe {
        if !watches.is_empty() && replace(epoll, libc::epoll_create1(0)) {
            for Watch { descriptor, event, is_eventfd } in &mut watches {
                if *is_eventfd {
                    // It starts signalled, since a wake-up may have been pending at the fork.
                    replace(*descriptor, libc::eventfd(1, libc::EFD_NONBLOCK));
                }
                libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, *descriptor, event);
            }
        }
    }
    WATCHES.set(watches);
}

/// Moves `new` to the number `old`, unless opening it failed.
///
/// # Safety
/// The owner of `old` can do with `new` instead, and nothing else owns `new`.
unsafe fn replace(old: c_int, new: c_int) -> bool {
    // SAFETY: as the caller promises.
    new >= 0 && unsafe { (libc::dup3(new, old, libc::O_CLOEXEC) == old) & (libc::close(new) == 0) }
}
