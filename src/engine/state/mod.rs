//! A pool's state, a file for each part, and the two locks that guard it.

mod cleanup;
mod deferred;
mod engine;
mod excuses;
mod inbox;
mod locked;
mod numbered;
mod pool_state;
mod rayon;
mod rescues;
mod sandbox;
mod slots;
mod waiters;
mod workers;

pub(crate) use cleanup::Cleanup;
pub(crate) use deferred::UserCode;
pub(super) use engine::EntryPoints;
pub(crate) use engine::{Engine, Identity, Terms};
pub(super) use excuses::Condition;
pub(super) use inbox::Inbox;
pub(super) use locked::Locked;
pub(super) use pool_state::PoolState;
pub(crate) use pool_state::Timing;
pub(super) use rayon::Among;
pub(crate) use sandbox::SandboxState;
pub(super) use sandbox::{Hold, Sleeper, UnseenPanic};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use sandbox::{Supplier, Supply};
pub(super) use slots::{Slot, Vacated};
pub(super) use waiters::{Idleness, Line, Position, Wakeup};
pub(super) use workers::{Awaits, NewWorker, Role, Source};
