//! A part of one pool's clean-up, which a shutdown waits for.

use std::sync::Arc;

use super::state::Engine;

/// The clean-up is under way until this is dropped.
pub(crate) struct CleanupGuard(Arc<Engine>);

impl CleanupGuard {
    pub(crate) fn new(engine: &Arc<Engine>) -> Self {
        engine.cleanup().begin();
        Self(Arc::clone(engine))
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        if !self.0.is_forked() {
            self.0.cleanup().end();
        }
    }
}
