//! A mutex that is never poisoned, and its condition variable.

use std::sync::{PoisonError, TryLockError};
use std::time::Instant;
use std::{fmt, hint};

use crate::platform::{can_spin, sync};

/// The pauses before each further try for a busy lock, in turns of `hint::spin_loop`. Together they
/// take some tens of microseconds.
const BACK_OFF: [u32; 12] = [2, 4, 8, 16, 32, 64, 128, 256, 256, 256, 256, 256];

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
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// For a lock that is held for nanoseconds, millions of times a second.
    ///
    /// Moving its cache line to another core costs many times what the holder does with it. So a
    /// thread that finds it taken stays away for ever longer, and the holder has a long run at full
    /// speed meanwhile. If that fails, the holder has lost its core, and the thread sleeps.
    #[inline]
    pub(crate) fn lock_with_back_off(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    /// The same, for a caller who has tried once.
    #[cold]
    pub(crate) fn lock_contended(&self) -> Guard<'_, T> {
        self.retry(&BACK_OFF).unwrap_or_else(|| self.lock())
    }

    /// Tries for a microsecond or so, and never sleeps.
    #[inline]
    pub(crate) fn try_lock_briefly(&self) -> Option<Guard<'_, T>> {
        self.try_lock().or_else(|| self.retry(&[1, 1, 1, 2, 2, 2, 4, 4, 4, 8, 8, 8]))
    }

    #[cold]
    fn retry(&self, pauses: &[u32]) -> Option<Guard<'_, T>> {
        pauses.iter().filter(|_| can_spin()).find_map(|&turns| {
            (0..turns).for_each(|_| hint::spin_loop());
            self.try_lock()
        })
    }

    pub(crate) fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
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
