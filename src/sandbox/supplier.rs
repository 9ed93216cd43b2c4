//! A sandbox's clock, as a durable store sees it.

// Only a durable store uses this.
#![cfg_attr(not(any(feature = "sqlite", feature = "postgres")), allow(dead_code))]

use std::sync::Arc;
use std::time::Duration;

use super::SandboxState;
use super::state::UnseenPanic;
use crate::clock::Time;
use crate::engine::Engine;

/// Something outside the sandbox that gives its pools tasks, and follows its clock: a durable store.
pub(crate) trait Supplier: Send + Sync {
    /// Blocks until it has started all that is due at the clock's present time.
    fn catch_up(&self) -> Supply;
}

pub(crate) struct Supply {
    /// Async handlers are at work, or more tasks are coming.
    pub is_busy: bool,
    /// The time from now until it has something to do.
    pub next_due: Option<Duration>,
}

#[derive(Clone)]
pub(crate) struct SandboxClock(Arc<SandboxState>);

impl SandboxClock {
    /// The clock of the sandbox that this thread is in.
    pub(crate) fn current() -> Option<Self> {
        super::current().map(Self)
    }

    pub(crate) fn of(engine: &Engine) -> Option<Self> {
        super::of(engine).map(Self)
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.0.now().since(Time::default())
    }

    /// Whether the sandbox has been dropped.
    pub(crate) fn is_over(&self) -> bool {
        self.0.sleepers().is_over
    }

    /// Has the test fail for a panic that the supplier has caught, unless the test takes it.
    pub(crate) fn note_panic(&self, culprit: String, message: &str) {
        self.0.note_panic(UnseenPanic { site: None, culprit, message: message.into() });
    }

    /// Has the sandbox ask `supplier` before it counts as settled, until the sandbox ends.
    pub(crate) fn add_supplier(&self, supplier: Arc<dyn Supplier>) {
        let mut suppliers = self.0.supplier_list();
        let is_known = suppliers.iter().any(|known| Arc::ptr_eq(known, &supplier));
        if !is_known && !self.is_over() {
            suppliers.push(supplier);
        }
    }
}
