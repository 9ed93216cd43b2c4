//! Settings that have been checked, with their defaults filled in.

use std::time::Duration;

use super::{Kind, OnShutdown, Overflow, PoolConfig, ThreadHook};
use crate::contain::contain;
use crate::error::Error;
use crate::sys::threads::process_cores;

/// Rayon and `threadpool` start all their threads at once, so a slip of the finger must not be
/// obeyed.
pub(crate) const MAX_LENT_THREADS: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// The settings as they were given.
    pub(crate) config: PoolConfig,
    pub(crate) cores: usize,
    pub(crate) compute: bool,
    pub(crate) min_threads: usize,
    pub(crate) max_threads: usize,
    /// Whether the user chose the size. If not, an adopted pool keeps its own.
    pub(crate) sized: bool,
    pub(crate) keep_alive: Duration,
    pub(crate) queue_capacity: usize,
    pub(crate) key_capacity: usize,
    pub(crate) overflow: Overflow,
    pub(crate) on_shutdown: OnShutdown,
    pub(crate) warn_after: Option<Duration>,
    pub(crate) setup: ThreadSetup,
}

impl Plan {
    pub(crate) fn new(pool: &str, config: &PoolConfig) -> Result<Self, Error> {
        let plan = Self::unchecked(pool, config);
        let (min, max) = (plan.min_threads, plan.max_threads);
        let (setting, cause) = if max == 0 {
            ("max_threads", "is 0, but a pool needs at least one thread".to_owned())
        } else if min > max {
            ("min_threads", format!("is {min}, which is above max_threads, {max}"))
        } else if plan.compute && min < max {
            ("min_threads", format!("is {min}, but a compute pool keeps all its {max} threads"))
        } else if plan.compute && max > MAX_LENT_THREADS {
            let limit = MAX_LENT_THREADS;
            ("max_threads", format!("is {max}, but a compute pool has at most {limit} threads"))
        } else if plan.key_capacity == 0 {
            ("key_capacity", "is 0, but a key needs room for at least one task".to_owned())
        } else if let Some(bytes) = plan.setup.stack_size.filter(|&bytes| bytes < 16 * 1024) {
            ("stack_size", format!("is {bytes} bytes, but a thread needs at least 16384"))
        } else {
            return Ok(plan);
        };
        Err(Error::InvalidSetting { pool: pool.to_owned(), setting, cause })
    }

    /// What a pool of this name gets when nobody configures it.
    pub(crate) fn by_name(pool: &str) -> Self {
        Self::unchecked(pool, &PoolConfig::by_name())
    }

    fn unchecked(pool: &str, config: &PoolConfig) -> Self {
        let compute = config.kind.map_or(pool == "cpu", |kind| kind == Kind::Compute);
        let cores = process_cores();
        let usual_max = if compute { cores } else { (4 * cores).max(64) };
        let max_threads =
            config.max_threads.unwrap_or(usual_max.max(config.min_threads.unwrap_or(0)));
        Self {
            config: config.clone(),
            cores,
            compute,
            min_threads: config.min_threads.unwrap_or(if compute { max_threads } else { 0 }),
            max_threads,
            sized: config.max_threads.is_some() || config.min_threads > Some(0),
            keep_alive: config.keep_alive,
            queue_capacity: config.queue_capacity,
            key_capacity: config.key_capacity,
            overflow: config.overflow,
            on_shutdown: config.on_shutdown,
            warn_after: config.warn_after,
            setup: config.setup.clone(),
        }
    }
}

/// The settings that a thread is born with.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ThreadSetup {
    pub(super) stack_size: Option<usize>,
    pub(super) on_start: Option<ThreadHook>,
    pub(super) on_stop: Option<ThreadHook>,
}

impl ThreadSetup {
    /// The name of a setting in which the two differ.
    pub(crate) fn difference(&self, other: &Self) -> Option<&'static str> {
        let settings = [
            ("stack_size", self.stack_size != other.stack_size),
            ("on_thread_start", self.on_start != other.on_start),
            ("on_thread_stop", self.on_stop != other.on_stop),
        ];
        settings.into_iter().find_map(|(setting, differs)| differs.then_some(setting))
    }

    pub(crate) fn has_start_hook(&self) -> bool {
        self.on_start.is_some()
    }

    pub(crate) fn stack_size(&self) -> Option<usize> {
        self.stack_size
    }

    /// False if the hook panicked.
    pub(crate) fn run_start_hook(&self) -> bool {
        self.on_start.as_ref().is_none_or(|hook| contain("an `on_thread_start` hook", &*hook.0))
    }

    pub(crate) fn run_stop_hook(&self) {
        if let Some(hook) = &self.on_stop {
            contain("an `on_thread_stop` hook", &*hook.0);
        }
    }
}
