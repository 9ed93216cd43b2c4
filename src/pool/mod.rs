//! [`Pool`], the face of an engine, and the handles that it gives out. Each way in has a file.

mod asynchronous;
mod batch;
mod execute;
mod group;
mod handle;
#[cfg(feature = "rayon")]
mod install;
mod map;
mod repeat;
mod schedule;
mod track;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use batch::RejectedBatch;
pub use group::Group;
pub use handle::TaskHandle;
pub use map::{Map, MapError};
pub use repeat::RepeatHandle;

use crate::engine::Engine;
use crate::ledger::PoolStats;
use crate::sync::after;

/// A named thread pool, from [`PoolFactory::get`](crate::PoolFactory::get) or a
/// [`Registry`](crate::Registry).
///
/// Clones are cheap and stand for the same pool. The registry owns it: dropping a `Pool` stops
/// nothing.
///
/// | To | Call |
/// |---|---|
/// | run a task | [`execute`](Self::execute), or [`execute_fallible`](Self::execute_fallible) |
/// | get its value, or cancel it | [`submit`](Self::submit) |
/// | keep its data if it never runs | [`execute_or`](Self::execute_or) |
/// | never wait for room | [`try_execute`](Self::try_execute), [`try_submit`](Self::try_submit) |
/// | submit from async code | [`execute_async`](Self::execute_async), [`submit_async`](Self::submit_async) |
/// | have a future drained | [`track`](Self::track) |
/// | run many tasks | [`execute_batch`](Self::execute_batch), [`map`](Self::map), [`group`](Self::group) |
/// | run a task later | [`schedule`](Self::schedule), [`schedule_at_fixed_rate`](Self::schedule_at_fixed_rate), [`schedule_with_fixed_delay`](Self::schedule_with_fixed_delay) |
#[derive(Clone)]
pub struct Pool {
    engine: Arc<Engine>,
}

impl Pool {
    #[inline]
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine }
    }

    /// The name that it was asked for by.
    pub fn name(&self) -> &str {
        &self.engine.name
    }

    /// Its counts, which go on after a shutdown.
    pub fn stats(&self) -> PoolStats {
        self.engine.stats()
    }

    /// Waits until no task is queued or running. One-off timers count as queued; a repeat counts
    /// only while one of its runs is due.
    ///
    /// A task of this pool does not wait for itself, and the tasks behind it still run.
    ///
    /// ```
    /// let pool = pool_factory::PoolFactory::get("io");
    /// pool.execute(|| println!("sent"))?;
    /// pool.wait_idle();
    /// assert_eq!(pool.stats().completed, 1);
    /// # Ok::<(), pool_factory::Rejected>(())
    /// ```
    pub fn wait_idle(&self) {
        self.engine.wait_idle(None);
    }

    /// Like [`wait_idle`](Self::wait_idle), but gives up after `timeout`. True if the pool was idle.
    pub fn wait_idle_timeout(&self, timeout: Duration) -> bool {
        self.engine.wait_idle(after(timeout))
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("name", &self.name()).finish_non_exhaustive()
    }
}

// A panic cannot leave a pool half-changed: no user code runs under its locks.
impl std::panic::UnwindSafe for Pool {}
impl std::panic::RefUnwindSafe for Pool {}
