//! A mutex that is never poisoned, and that stands back when it is contended.

use std::sync::{PoisonError, TryLockError};
use std::time::Instant;
use std::{fmt, hint, thread};

use crate::platform::{REAL_TIME, sync};

pub(crate) type Guard<'a, T> = sync::MutexGuard<'a, T>;

/// No user code runs under the crate's locks, so poisoning would only spread our own bugs.
#[derive(Default)]
pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.lock_noting_contention().0
    }

    /// Also says whether another thread held the lock.
    #[inline]
    pub(crate) fn lock_noting_contention(&self) -> (Guard<'_, T>, bool) {
        if !REAL_TIME {
            return (self.block(), false);
        }
        match self.try_lock() {
            Some(guard) => (guard, false),
            None => (self.lock_contended(), true),
        }
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    pub(crate) fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// The locks are held for nanoseconds, and moving their cache line costs more than that.
    /// Staying away lets the holder do a long run at full speed, and yielding lets a holder that
    /// lost its core finish.
    #[cold]
    fn lock_contended(&self) -> Guard<'_, T> {
        for attempt in 0..16 {
            match attempt {
                0 => (0..4).for_each(|_| hint::spin_loop()),
                _ => thread::yield_now(),
            }
            if let Some(guard) = self.try_lock() {
                return guard;
            }
        }
        self.block()
    }

    fn block(&self) -> Guard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutex").finish_non_exhaustive()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Condvar(sync::Condvar);

impl Condvar {
    /// Waits while `blocked` holds, but not past `until`.
    pub(crate) fn wait_while<'a, T>(
        &self,
        mut guard: Guard<'a, T>,
        until: Option<Instant>,
        mut blocked: impl FnMut(&T) -> bool,
    ) -> Guard<'a, T> {
        while blocked(&guard) {
            guard = match until.map(|until| until.saturating_duration_since(Instant::now())) {
                None => self.0.wait(guard).unwrap_or_else(PoisonError::into_inner),
                Some(left) if left.is_zero() => break,
                Some(left) => {
                    self.0.wait_timeout(guard, left).unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
        guard
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}
