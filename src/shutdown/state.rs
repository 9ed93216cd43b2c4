//! What a drain and its driver share: its pools, and its times.

use std::sync::Arc;
use std::time::Instant;

use crate::engine::{Engine, Terms};
use crate::sync::{Latch, Mutex, Unparker};

pub(super) struct DrainState {
    pub(super) terms: Terms,
    pub(super) members: Mutex<Members>,
    pub(super) schedule: Mutex<Schedule>,
    /// Wakes the driver, once it runs.
    pub(super) driver: Mutex<Option<Unparker>>,
    pub(super) done: Latch,
}

#[derive(Default)]
pub(super) struct Members {
    /// It only grows.
    pub(super) pools: Vec<Arc<Engine>>,
    pub(super) sealed: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub(super) deadline: Option<Instant>,
    /// When to give up on running tasks.
    pub(super) end: Option<Instant>,
}
