//! A sandbox's clock, as a durable store sees it.

#![allow(dead_code)]

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Time;
use crate::engine::state::{Engine, SandboxState, Supplier};

#[derive(Clone)]
pub(crate) struct SandboxClock(Arc<SandboxState>);

impl SandboxClock {
    /// The clock of the sandbox that this thread is in.
    pub(crate) fn current() -> Option<Self> {
        super::current().map(Self)
    }

    pub(crate) fn of(engine: &Engine) -> Option<Self> {
        engine.sandbox().cloned().map(Self)
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.0.now().since(Time::default())
    }

    /// Whether the sandbox has been dropped.
    pub(crate) fn is_over(&self) -> bool {
        self.0.sleepers().is_over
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
