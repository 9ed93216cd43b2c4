//! A count of things under way, and a wait for it to reach zero.

use std::time::Instant;

use super::{Condvar, Mutex};

#[derive(Debug, Default)]
pub(crate) struct Pending {
    counts: Mutex<Counts>,
    none: Condvar,
}

#[derive(Debug, Default)]
struct Counts {
    under_way: usize,
    /// With none, the last `end` needs no system call.
    waiters: usize,
}

impl Pending {
    pub(crate) fn begin(&self) {
        self.counts.lock().under_way += 1;
    }

    pub(crate) fn end(&self) {
        let mut counts = self.counts.lock();
        counts.under_way -= 1;
        if counts.under_way == 0 && counts.waiters > 0 {
            drop(counts);
            self.none.notify_all();
        }
    }

    pub(crate) fn is_none(&self) -> bool {
        self.counts.lock().under_way == 0
    }

    /// True if nothing was under way by `until`.
    pub(crate) fn wait(&self, until: Option<Instant>) -> bool {
        let mut counts = self.counts.lock();
        counts.waiters += 1;
        counts = self.none.wait_while(counts, until, |counts| counts.under_way > 0);
        counts.waiters -= 1;
        counts.under_way == 0
    }
}
