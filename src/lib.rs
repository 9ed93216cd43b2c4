//! Named thread pools that drain on shutdown and account for every task.
//!
//! A service pushes work to background threads: clear the cart, send the receipt. Then it is
//! redeployed, and whatever was queued is gone without a trace. Here every pool has a name and one
//! owner, so that one call, or one signal, ends them all in order and says what became of each task.
//!
//! ```
//! use pool_factory::PoolFactory;
//!
//! PoolFactory::get("io").execute(|| println!("receipt sent"))?;
//! let total = PoolFactory::get("cpu").submit(|| 19 + 23)?.join()?;
//! println!("{total}\n{}", PoolFactory::shutdown_all());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # A tour
//!
//! - [`PoolFactory`] makes pools on demand and ends them. A [`Registry`] is a private one.
//! - [`Pool`] takes tasks, timers and futures. [`PoolConfig`] sizes it.
//! - [`TaskBuilder`] gives a task a key, retries, a rescue, a priority, a delay or an expiry.
//! - [`TaskHandle`] waits for a task or cancels it; [`task`] is what the task itself can ask.
//! - [`ShutdownReport`] says what was drained, and which call sites lost work.
//! - [`Lifecycle`] runs the shutdown on a signal or at exit, between the application's hooks.
//! - [`PoolStats`], [`Snapshot`] and the [`metrics`] recorder show a running service.
//! - [`testing::Sandbox`] gives a test its own pools, and a clock that it moves.
//!
//! The manual is in the folder `docs/` of the source. Start with `guide.md`.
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
//! | `tracing` | no | A task runs in the span that submitted it |
//! | `sqlite`, `postgres` | no | `durable`: tasks that are stored, and survive a crash |
//! | `cron` | no | `durable::Schedule::cron`, with the time zones built in. It needs `sqlite` or `postgres`. |
//! | `zookeeper` | no | `discovery`: leaving ZooKeeper before the drain |
//! | `zookeeper-tls` | no | The same over TLS. It builds `aws-lc`, which needs a C compiler. |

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
pub use engine::inspect::{KeyLine, PoolSnapshot, RunningTask};
pub use error::{Cancelled, Error, JoinError, Panic, RejectReason};
pub use factory::PoolFactory;
pub use job::{Backoff, CancelGuard, CancelToken, KeyId, Priority, Unfinished};
pub use ledger::{Loss, LostWork, PoolStats};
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

/// The code in the manual runs as doc tests.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($(#[$needs:meta])? $name:ident: $path:literal,)*) => {
            $($(#[$needs])? #[doc = include_str!($path)] mod $name {})*
        };
    }

    pages! {
        readme: "../README.md",
        deployment: "../docs/deployment.md",
        #[cfg(feature = "zookeeper")] discovery: "../docs/discovery.md",
        #[cfg(any(feature = "sqlite", feature = "postgres"))] durable: "../docs/durable.md",
        guide: "../docs/guide.md",
        libraries: "../docs/libraries.md",
        lifecycle: "../docs/lifecycle.md",
        migration: "../docs/migration.md",
        operations: "../docs/operations.md",
        settings: "../docs/settings.md",
        shutdown: "../docs/shutdown.md",
        tasks: "../docs/tasks.md",
        testing: "../docs/testing.md",
    }
}
