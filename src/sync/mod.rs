//! Locks and waits.

mod hot_lock;
mod latch;
mod mutex;
mod parker;
mod pending;

use std::time::{Duration, Instant};

pub(crate) use hot_lock::{HotGuard, HotLock};
pub(crate) use latch::Latch;
pub(crate) use mutex::{Condvar, Guard, Mutex};
pub(crate) use parker::{Parker, linger, spin_until};
pub(crate) use pending::Pending;

pub(crate) use crate::platform::sync::atomic;
pub(crate) use crate::platform::{REAL_TIME, local, thread};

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
