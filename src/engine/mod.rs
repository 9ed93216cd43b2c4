//! One pool's machinery. [`Pool`](crate::Pool) is its face.
//!
//! | Module              | Job                                                          |
//! |---------------------|--------------------------------------------------------------|
//! | `admission/`        | The one way in: permits, overflow, waiting for room          |
//! | `queue/`            | The tasks that have not started, as plain data               |
//! | `workers/`          | The pool's threads: how they start, and what they do         |
//! | `running/`          | Which task this thread is in; tasks that no worker runs      |
//! | `end`               | The one way out                                              |
//! | `waits/`            | Joining a task, waiting for a pool, breaking circles         |
//! | `rescuer`, `alarm`  | What the threads for rescues, and the timer thread, do       |
//! | `close`, `sweep`    | The pool's steps in a shutdown                               |
//! | `cleanup`           | Wakers and destructors that must not run where they fall due |
//! | `configure`, `inspect` | Changing a live pool, and looking at it                   |
//! | `test_clock`        | All that the engine knows of a test's sandbox                |
//! | `state/`            | The two locks, and a type for each part of what they guard   |
//!
//! A producer usually takes only the inbox's lock, and a worker only the main one, so each stays on
//! its own cache lines. Everything else takes both, as a `Locked`, and sees the whole pool at rest.
//!
//! # The order of locks
//!
//! A thread that holds a lock takes only those further down this list. It never holds the locks of
//! two pools at once.
//!
//! 1. The process's list of registries, then a registry's table, then a drain's list of pools.
//! 2. A pool's `setup` lock.
//! 3. A sandbox's sleepers, or the graph of waits.
//! 4. A pool's main lock, then its inbox. Nobody sleeps for one of the two while holding the other.
//! 5. Those under which no other is taken: a task's cell and its waiters, a token's listeners, the
//!    counts of clean-up, the queues of the spare threads, and the timer thread's alarms.
//!
//! No user code runs under any of them.

pub(crate) mod admission;
mod alarm;
pub(crate) mod cleanup;
pub(crate) mod close;
pub(crate) mod configure;
mod end;
pub(crate) mod inspect;
mod queue;
mod rescuer;
mod running;
mod state;
mod sweep;
pub(crate) mod test_clock;
mod waits;
mod workers;

use std::sync::Arc;

pub(crate) use queue::fits_inline;
pub(crate) use running::context;
pub(crate) use running::guest::RunningGuard;
use state::PoolState;
pub(crate) use state::{Engine, Identity, Terms};
pub(crate) use sweep::Sweep;
pub(crate) use waits::excuse::{Excuse, Pools};
pub(crate) use waits::idle::wait_idle;
pub(crate) use waits::{join, polled};

use crate::backend::Lender;
use crate::config::Plan;
use crate::error::RejectReason;

/// An open pool, with no threads yet unless `lender` brings its own.
pub(crate) fn open(
    name: &str,
    registry: u64,
    plan: Plan,
    lender: Option<Arc<dyn Lender>>,
) -> Engine {
    let state = PoolState::new(plan, lender);
    Engine::new(name, registry, RejectReason::ShuttingDown, state)
}

/// What is given out for a pool that could not be made. It rejects everything.
pub(crate) fn refusing(name: &str, reason: RejectReason) -> Engine {
    let state = PoolState::new(Plan::by_name(name), None);
    let engine = Engine::new(name, 0, reason, state);
    engine.flags().end();
    engine.draining().set();
    engine
}
