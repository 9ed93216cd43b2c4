//! The lock for a task's way through a pool.
//!
//! It is held for nanoseconds, and moving its cache line to another core costs many times that. So
//! it keeps no list of waiters, which makes unlocking a plain store, and a thread that finds it taken
//! stays away: the holder does a long run at full speed meanwhile. Staying away means yielding and
//! then sleeping, so a holder that has lost its core always gets it back.

use std::time::Duration;
use std::{hint, thread};

pub(crate) use crate::platform::SpinGuard as HotGuard;
use crate::platform::{REAL_TIME, SpinMutex};

#[derive(Default)]
pub(crate) struct HotLock<T>(SpinMutex<T>);

impl<T> HotLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> HotGuard<'_, T> {
        self.lock_noting_contention().0
    }

    /// Also says whether another thread held the lock.
    #[inline]
    pub(crate) fn lock_noting_contention(&self) -> (HotGuard<'_, T>, bool) {
        if !REAL_TIME {
            return (self.0.lock(), false);
        }
        match self.try_lock() {
            Some(guard) => (guard, false),
            None => (self.lock_contended(), true),
        }
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<HotGuard<'_, T>> {
        self.0.try_lock()
    }

    #[cold]
    fn lock_contended(&self) -> HotGuard<'_, T> {
        let mut attempt = 0_u32;
        loop {
            match attempt {
                0 => (0..8).for_each(|_| hint::spin_loop()),
                1..6 => (0..1 << attempt).for_each(|_| thread::yield_now()),
                _ => thread::sleep(Duration::from_micros(u64::from(attempt - 5).min(100) * 10)),
            }
            if let Some(guard) = self.try_lock() {
                return guard;
            }
            attempt = attempt.saturating_add(1);
        }
    }
}
