//! A pool's state, a file for each part, and the two locks that guard it.
//!
//! The main lock guards `PoolState`, and the inbox's lock guards `Inbox`. Three kinds of caller take
//! one of them alone: a producer who has an allowance, a worker between two tasks, and whoever touches
//! only one running task's slot. Any other change is made through a `Locked`, which holds both.

mod deferred;
mod engine;
mod inbox;
mod locked;
mod pool_state;
mod rescues;
mod slots;
mod waiters;
mod workers;

pub(super) use deferred::UserCode;
pub(crate) use engine::{Engine, Identity, Terms};
pub(super) use inbox::Inbox;
pub(super) use locked::Locked;
pub(super) use pool_state::PoolState;
pub(crate) use pool_state::Timing;
pub(super) use slots::{Notes, Slot, Vacated};
pub(super) use waiters::{Idleness, Line, Position, Wakeup};
pub(super) use workers::{NewWorker, Role, Source};
