//! Settings that have been checked, with their defaults filled in.

use std::num::NonZero;
use std::sync::LazyLock;
use std::time::Duration;
use std::{io, thread};

use super::{Kind, OnShutdown, Overflow, PoolConfig, ThreadHook};
use crate::contain::contain;
use crate::error::Error;
use crate::sync::thread::{Builder, JoinHandle};

/// Rayon and `threadpool` start all their threads at once, so a slip of the finger must not be
/// obeyed.
pub(crate) const MAX_LENT_THREADS: usize = 4096;

/// What Linux keeps of a thread's name.
const THREAD_NAME_BYTES: usize = 15;

/// Asking the system reads files, so it is done once.
static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) compute: bool,
    pub(crate) min_threads: usize,
    pub(crate) max_threads: usize,
    /// Whether the user chose the size. If not, an adopted pool keeps its own.
    pub(crate) sized: bool,
    pub(crate) keep_alive: Duration,
    pub(crate) queue_capacity: usize,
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
        let usual_max = if compute { *CORES } else { (4 * *CORES).max(64) };
        let max_threads =
            config.max_threads.unwrap_or(usual_max.max(config.min_threads.unwrap_or(0)));
        Self {
            compute,
            min_threads: config.min_threads.unwrap_or(if compute { max_threads } else { 0 }),
            max_threads,
            sized: config.max_threads.is_some() || config.min_threads > Some(0),
            keep_alive: config.keep_alive,
            queue_capacity: config.queue_capacity,
            overflow: config.overflow,
            on_shutdown: config.on_shutdown,
            warn_after: config.warn_after,
            setup: config.setup.clone(),
        }
    }
}

/// The settings that a thread is born with.
#[derive(Clone, Debug, Default)]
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

    /// Starts the thread `<pool>-<index>`, which runs `work` between the hooks.
    pub(crate) fn spawn(
        &self,
        pool: &str,
        index: usize,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let suffix = format!("-{index}");
        let kept = pool.floor_char_boundary(THREAD_NAME_BYTES.saturating_sub(suffix.len()));
        let mut builder = Builder::new().name(format!("{}{suffix}", &pool[..kept]));
        if let Some(bytes) = self.stack_size {
            builder = builder.stack_size(bytes);
        }
        let Self { on_start, on_stop, .. } = self.clone();
        builder.spawn(move || {
            on_start.map(|hook| contain("an `on_thread_start` hook", &*hook.0));
            work();
            on_stop.map(|hook| contain("an `on_thread_stop` hook", &*hook.0));
        })
    }
}
