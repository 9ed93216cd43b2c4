//! Something that happens once, and that any number of threads can wait for.

use std::time::Instant;

use super::atomic::{AtomicBool, Ordering};
use super::{Condvar, Mutex};

#[derive(Debug, Default)]
pub(crate) struct Latch {
    /// Written under `awaited`'s lock.
    set: AtomicBool,
    /// Whether anybody ever waited; if not, setting needs no system call.
    awaited: Mutex<bool>,
    changed: Condvar,
}

impl Latch {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn set(&self) {
        let awaited = {
            let awaited = self.awaited.lock();
            self.set.store(true, Ordering::Release);
            *awaited
        };
        if awaited {
            self.changed.notify_all();
        }
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.set.load(Ordering::Acquire)
    }

    /// True if the latch was set by `until`.
    pub(crate) fn wait(&self, until: Option<Instant>) -> bool {
        if !self.is_set() {
            let mut awaited = self.awaited.lock();
            *awaited = true;
            drop(self.changed.wait_while(awaited, until, |_| !self.is_set()));
        }
        self.is_set()
    }
}
