//! Counting the rescues, destructors and thread exits that are under way on spare threads, so that a
//! shutdown, and the end of the process, can wait for them.

use std::time::Instant;

use crate::sync::Pending;
use crate::sys::fork::PerProcess;

static OF_ALL_POOLS: PerProcess<Pending> = PerProcess::new();

/// One pool's clean-up.
#[derive(Default)]
pub(crate) struct Cleanup(Pending);

impl Cleanup {
    /// True if the clean-up of every pool was done by `until`.
    pub(crate) fn wait_for_all(until: Option<Instant>) -> bool {
        OF_ALL_POOLS.get().wait(until)
    }

    pub(crate) fn begin(&self) {
        self.0.begin();
        OF_ALL_POOLS.get().begin();
    }

    pub(crate) fn end(&self) {
        self.0.end();
        OF_ALL_POOLS.get().end();
    }

    pub(crate) fn is_done(&self) -> bool {
        self.0.is_none()
    }

    /// True if it was done by `until`.
    pub(crate) fn wait(&self, until: Option<Instant>) -> bool {
        self.0.wait(until)
    }
}
