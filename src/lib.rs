//! Named thread pools that drain on shutdown and account for every task.
//!
//! Every pool has a name and one owner. So one call, or one signal, ends them all under one deadline,
//! and says what became of each task. Most programs need only these types:
//!
//! | Type | Job |
//! |---|---|
//! | [`PoolFactory`] | Gives a pool by its name, and shuts all pools down. |
//! | [`Pool`] | Takes tasks, timers and futures. |
//! | [`PoolConfig`] | Sizes a pool, if the defaults do not suit. |
//! | [`TaskHandle`] | Waits for a task's result, or cancels it. |
//! | [`Lifecycle`] | Runs the shutdown on a signal or at exit. |
//! | [`ShutdownReport`] | Says what was drained, and which call sites lost work. |
//!
//! ```
//! use pool_factory::{Lifecycle, PoolFactory};
//!
//! let _lifecycle = Lifecycle::install()?; // SIGTERM and Ctrl-C now drain the pools first.
//! PoolFactory::get("io").execute(|| println!("receipt sent"))?;
//! let total = PoolFactory::get("cpu").submit(|| 19 + 23)?.join()?;
//! println!("{total}\n{}", PoolFactory::shutdown_all());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Go on with the [guide](manual::guide), which is the first page of the [`manual`].
//!
//! # When you need more
//!
//! - [Durable queues](manual::durable) store their tasks in SQLite or PostgreSQL, so that they survive a crash.
//! - [`TaskBuilder`] gives a task a key, retries, a rescue, a priority, a delay or an expiry.
//! - [`task`] is what a running task can ask, such as whether it should stop.
//! - [`testing::Sandbox`] gives a test its own pools, and a clock that it moves.
//! - [`PoolStats`], [`Snapshot`] and the [metrics](manual::operations#metrics) show a running service.
//! - A [`Registry`] is a set of pools, for a library to take from its caller.
//!
//! # Words
//!
//! | Word | Meaning |
//! |---|---|
//! | drain | The part of a shutdown in which pools refuse new work, and finish what they have. |
//! | intake | A pool's taking of new tasks. It closes when the drain begins. |
//! | accepted | The pool took the task, and will count how it ends. |
//! | rejected | The pool refused the task; the caller has it back. |
//! | completed | It ran and returned. |
//! | withdrawn | Its owner cancelled it while it waited. |
//! | dropped | The pool discarded it while it waited. |
//! | drained | It completed after intake closed, and before the deadline. |
//! | interrupted | It was running at the deadline, was told to stop, and completed in time. |
//! | abandoned | It was still running when the shutdown gave up. |
//! | rescued | It was dropped or interrupted, and its [rescue](TaskBuilder::rescue) took its data. |
//! | follow-up | A task submitted from one of the pools that are being drained together. |
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `rayon` | yes | Compute pools that are rayon pools, and `Pool::install` |
//! | `threadpool` | yes | `PoolFactory::adopt` |
//! | `serde` | no | `Settings`: pools from a configuration file |
//! | `tracing` | no | A task runs in the span that submitted it, and a stored task in a span of its own |
//! | `sqlite`, `postgres` | no | `durable`: tasks that are stored, and survive a crash |
//! | `tokio` | no | `durable::Queue::serve_async`, for async handlers. It needs `sqlite` or `postgres`. |
//! | `cron` | no | `durable::Schedule::cron`, with the time zones built in. It needs `sqlite` or `postgres`. |
//! | `cli` | no | The program `pool-factory`, which shows and mends the queues of either database |
//! | `zookeeper` | no | `discovery`: leaving ZooKeeper before the drain |
//! | `zookeeper-tls` | no | The same over TLS. It builds `aws-lc`, which needs a C compiler. |

// On docs.rs, each item shows the features that it needs.
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(any(doc, doctest))]
pub mod manual;

// Imports point one way, from the top of this list to the bottom.
#[cfg(feature = "zookeeper")]
pub mod discovery;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub mod durable;

pub mod testing;

mod factory;
mod lifecycle;

mod registry;

mod pool;
mod shutdown;
pub mod task;

mod sandbox;
mod telemetry;

mod engine;

mod backend;
mod config;
mod job;
mod ledger;
mod timer;

mod clock;
mod contain;
mod error;
mod platform;
mod spare;
mod sync;
mod sys;

#[cfg(feature = "serde")]
pub use config::Settings;
pub use config::{OnShutdown, Overflow, PoolConfig};
pub use error::{Cancelled, Error, JoinError, Panic, RejectReason};
pub use factory::PoolFactory;
pub use job::{Backoff, CancelGuard, CancelToken, KeyId, Priority, Unfinished};
pub use ledger::{KeyLine, Loss, LostWork, PoolSnapshot, PoolStats, RunningTask};
pub use lifecycle::{
    AfterSignal, Cause, Ended, Hold, HookEnd, HookId, HookReport, Lifecycle, LifecycleBuilder,
    Outcome, Phase, Started,
};
/// The version of `metrics` that this crate publishes to. An exporter must be built on the same one.
pub use metrics;
pub use pool::{
    Group, Map, MapError, Pool, Rejected, RejectedBatch, RejectedData, RepeatHandle, Scope,
    ScopedHandle, ScopedRejected, TaskBuilder, TaskHandle,
};
pub use registry::Registry;
pub use shutdown::{PoolReport, ShutdownOptions, ShutdownReport};
pub use telemetry::Snapshot;

/// The kinds of work that a [`TaskBuilder`] can have. Programs rarely need to name them.
pub mod work {
    pub use crate::job::{Once, WithData};
    pub use crate::pool::builder::Kind;
}
