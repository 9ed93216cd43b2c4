//! The threads, locks, clock and tuning that the engine is built on.
//!
//! The loom models compile the engine against their own copy of this file, so the code that is
//! model-checked is the code that ships.

pub(crate) use std::hint::spin_loop;
use std::time::{Duration, Instant};
pub(crate) use std::{sync, thread};

pub(crate) use parking::{Parker, Unparker};
pub(crate) use spin::mutex::{SpinMutex, SpinMutexGuard as SpinGuard};

use crate::sys::fork::PerProcess;
pub(crate) use crate::sys::yielding::{may_yield, yield_core};

/// Whether waiting in a busy loop can pay. On one core it only delays the thread that is waited for.
pub(crate) fn can_spin() -> bool {
    crate::sys::threads::runs_in_parallel()
}

/// Stays away from a lock whose holder has lost its core.
pub(crate) fn sleep_for_lock<T>(_: &SpinMutex<T>, time: Duration) {
    thread::sleep(time);
}

/// Nanoseconds since the first call.
#[inline]
pub(crate) fn nanos() -> u64 {
    // Not a `LazyLock`, which a forked child could inherit half-run.
    static START: PerProcess<Instant> = PerProcess::new();
    let start = START.get_or_inherit(|parent| parent.copied().unwrap_or_else(Instant::now));
    start.elapsed().as_nanos() as u64
}

/// How often a spinning thread looks for what it awaits, before it looks at the clock.
pub(crate) const LOOKS_PER_CLOCK_READ: u32 = 8;

/// How many tasks a worker times together, to learn whether they are tiny.
pub(crate) const TASKS_IN_WINDOW: u32 = 64;

/// How many windows of tiny tasks make a pool leave its queue to one worker.
pub(crate) const WINDOWS_BEFORE_SOLO: u32 = 32;

/// Declares a thread-local with a constant initial value.
macro_rules! local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        std::thread_local!($(#[$doc])* static $name: $type = const { $value });
    };
}
pub(crate) use local;
