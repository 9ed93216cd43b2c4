//! A mutex that is never poisoned, and its condition variable.

use std::fmt;
use std::sync::PoisonError;
use std::time::Instant;

use crate::platform::sync;

pub(crate) type Guard<'a, T> = sync::MutexGuard<'a, T>;

/// No user code runs under the crate's locks, so poisoning would only spread our own bugs.
#[derive(Default)]
pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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
