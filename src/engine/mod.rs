//! One pool's machinery. [`Pool`](crate::Pool) is its face.
//!
//! Imports point one way, from the top of this table to the bottom:
//!
//! | Module                          | Job                                                       |
//! |---------------------------------|-----------------------------------------------------------|
//! | `admission/`                    | The one way in: permits, overflow, waiting for room       |
//! | `sandbox/`                      | A test's clock. Waits and new threads also call it        |
//! | `waits/`                        | Joining a task, waiting for a pool, breaking circles      |
//! | `workers/`, `rescuer`, `alarm`  | What the pool's threads, and the timer thread, do         |
//! | `close`, `sweep`                | The pool's steps in a shutdown                            |
//! | `destructors`, `cleanup_guard`  | Clean-up on spare threads, which a shutdown waits for     |
//! | `configure`, `inspect`          | Changing a live pool, and looking at it                   |
//! | `running/`                      | Which task this thread is in; tasks that no worker runs   |
//! | `end`                           | The one way out                                           |
//! | `state/`                        | The two locks, and a type for each part of what they guard |
//! | `queue/`                        | The tasks that have not started, as plain data            |
//!
//! A producer usually takes only the inbox's lock, and a worker only the main one, so each stays on
//! its own cache lines. Everything else takes both, as a `Locked`, and sees the whole pool at rest.

pub(crate) mod admission;
mod alarm;
pub(crate) mod cleanup_guard;
pub(crate) mod close;
pub(crate) mod configure;
mod destructors;
mod end;
pub(crate) mod inspect;
mod queue;
mod rescuer;
mod running;
pub(crate) mod sandbox;
mod state;
mod sweep;
mod waits;
mod workers;

use std::sync::Arc;

pub(crate) use running::context;
pub(crate) use running::guest::RunningGuard;
pub(crate) use state::{Cleanup, Engine, Identity, Terms, UserCode};
use state::{EntryPoints, PoolState};
pub(crate) use sweep::{Destructor, Sweep};
pub(crate) use waits::circles::Pools;
pub(crate) use waits::idle::{BlockedOnPool, wait_idle};
pub(crate) use waits::join;

use crate::backend::Lender;
use crate::config::Plan;
use crate::error::RejectReason;

static ENTRY_POINTS: EntryPoints = EntryPoints {
    start_worker: workers::start::start_worker,
    start_rescuer: rescuer::start,
    ring: alarm::ring,
};

/// An open pool, with no threads yet unless `lender` brings its own.
pub(crate) fn open(
    name: &str,
    registry: u64,
    plan: Plan,
    lender: Option<Arc<dyn Lender>>,
) -> Engine {
    let state = PoolState::new(plan, lender);
    Engine::new(name, registry, RejectReason::ShuttingDown, state, &ENTRY_POINTS)
}

/// What is given out for a pool that could not be made. It rejects everything.
pub(crate) fn refusing(name: &str, reason: RejectReason) -> Engine {
    let state = PoolState::new(Plan::by_name(name), None);
    let engine = Engine::new(name, 0, reason, state, &ENTRY_POINTS);
    engine.flags().end();
    engine.draining().set();
    engine
}
