//! A count of things under way, and a wait for it to reach zero.

use std::time::Instant;

use super::{Condvar, Mutex};

#[derive(Debug, Default)]
pub(crate) struct Pending {
    count: Mutex<usize>,
    none: Condvar,
}

impl Pending {
    pub(crate) fn begin(&self) {
        *self.count.lock() += 1;
    }

    pub(crate) fn end(&self) {
        let mut count = self.count.lock();
        *count -= 1;
        if *count == 0 {
            drop(count);
            self.none.notify_all();
        }
    }

    pub(crate) fn is_none(&self) -> bool {
        *self.count.lock() == 0
    }

    /// True if nothing was under way by `until`.
    pub(crate) fn wait(&self, until: Option<Instant>) -> bool {
        *self.none.wait_while(self.count.lock(), until, |&count| count > 0) == 0
    }
}
