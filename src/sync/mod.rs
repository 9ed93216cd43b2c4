//! Locks and waits.

mod hot_lock;
mod latch;
mod mutex;
mod pending;
mod spin;

use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

pub(crate) use hot_lock::{HotGuard, HotLock};
pub(crate) use latch::Latch;
pub(crate) use mutex::{Condvar, Guard, Mutex};
pub(crate) use pending::Pending;
pub(crate) use spin::{Spinner, spin_until};

pub(crate) use crate::platform::sync::atomic;
pub(crate) use crate::platform::{Parker, Unparker, local, thread};

/// A number that this process gives out once.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The moment `delay` from now. Every wait in the crate takes `None` for "never".
pub(crate) fn after(delay: Duration) -> Option<Instant> {
    Instant::now().checked_add(delay)
}

/// The earlier of two moments.
pub(crate) fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}

/// Whether the moment has come.
pub(crate) fn has_passed(moment: Option<Instant>) -> bool {
    moment.is_some_and(|moment| Instant::now() >= moment)
}

/// Sleeps until `until`, or until the parker is woken. Unlike `std::thread::park`, a parker shares
/// no token with the user code on the same thread.
pub(crate) fn park(parker: &Parker, until: Option<Instant>) {
    match until {
        Some(until) => _ = parker.park_deadline(until),
        None => parker.park(),
    }
}

/// Polls until the result is ready, and sleeps in between. `None` if `until` comes first.
pub(crate) fn block_on<T>(
    until: Option<Instant>,
    mut poll: impl FnMut(&Waker) -> Poll<T>,
) -> Option<T> {
    let parker = Parker::new();
    let waker = Waker::from(parker.unparker());
    loop {
        match poll(&waker) {
            Poll::Ready(result) => return Some(result),
            Poll::Pending if has_passed(until) => return None,
            Poll::Pending => park(&parker, until),
        }
    }
}
