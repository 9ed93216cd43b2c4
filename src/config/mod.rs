//! A pool's settings, as users write them and as a pool holds them.

mod duration;
#[cfg(feature = "serde")]
mod file;
mod plan;
#[cfg(feature = "serde")]
mod values;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use duration::parse_duration;
#[cfg(feature = "serde")]
pub use file::Settings;
pub(crate) use plan::{MAX_LENT_THREADS, Plan, ThreadSetup};

/// What a full pool does with one more task.
///
/// A pool is full when it holds `max_threads + queue_capacity` unfinished tasks. Once intake has
/// closed, every rule but `Block` rejects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// The caller waits for room. A task whose wait could never end is let in instead.
    #[default]
    Block,
    /// The caller gets the task back, with [`RejectReason::Full`](crate::RejectReason::Full).
    Reject,
    /// The task is accepted, and runs on the caller's thread. Calls that cannot run it there, such
    /// as `schedule`, `execute_async` and those whose key is busy, wait for room.
    CallerRuns,
    /// The task of the lowest priority that has been queued longest is dropped. If none is queued,
    /// the new one is rejected. Callers wait only while too many rescues are pending.
    DropOldest,
}

/// What becomes of queued tasks when intake closes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnShutdown {
    /// They run, until the deadline.
    #[default]
    Drain,
    /// They are dropped at once. Running tasks, and follow-ups, still have until the deadline.
    Discard,
    /// They run, but timers and retries that are not due are dropped at once, so that the drain waits
    /// for none.
    DiscardDelayed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Elastic,
    Compute,
}

#[derive(Clone)]
pub(crate) struct ThreadHook(Arc<dyn Fn() + Send + Sync>);

impl PartialEq for ThreadHook {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for ThreadHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ThreadHook")
    }
}

/// A pool's settings. They are checked when they are given to
/// [`configure`](crate::PoolFactory::configure), and replace all earlier ones.
///
/// ```
/// use pool_factory::{Overflow, PoolConfig, PoolFactory};
///
/// let mail = PoolConfig::new().max_threads(4).queue_capacity(1_000).overflow(Overflow::Reject);
/// PoolFactory::configure("mail", mail)?;
/// # Ok::<(), pool_factory::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct PoolConfig {
    /// `None` leaves it to the pool's name.
    kind: Option<Kind>,
    min_threads: Option<usize>,
    max_threads: Option<usize>,
    keep_alive: Duration,
    queue_capacity: usize,
    key_capacity: usize,
    overflow: Overflow,
    on_shutdown: OnShutdown,
    warn_after: Option<Duration>,
    setup: ThreadSetup,
}

impl PoolConfig {
    /// An elastic pool for blocking work: from no thread up to 64, or 4 a core if that is more.
    pub fn new() -> Self {
        Self { kind: Some(Kind::Elastic), ..Self::by_name() }
    }

    /// A pool for computing, with one thread a core. It is what the name `"cpu"` gets.
    ///
    /// With the `rayon` feature its threads are a rayon pool, on which `par_iter`, `join` and
    /// `scope` inside a task stay. Its size cannot change once it has been used.
    ///
    /// A size of N gives N − 1 more threads, which only run pieces of parallel work. They run the
    /// thread hooks too, and `rayon::current_num_threads()` counts them.
    pub fn compute() -> Self {
        Self { kind: Some(Kind::Compute), ..Self::by_name() }
    }

    /// What a name gets when nobody configures it.
    pub(crate) fn by_name() -> Self {
        Self {
            kind: None,
            min_threads: None,
            max_threads: None,
            keep_alive: Duration::from_secs(60),
            queue_capacity: 1 << 20,
            key_capacity: 1 << 16,
            overflow: Overflow::default(),
            on_shutdown: OnShutdown::default(),
            warn_after: None,
            setup: ThreadSetup::default(),
        }
    }

    /// Sets both the minimum and the maximum. Threads still start only when there is work.
    pub fn threads(self, threads: usize) -> Self {
        self.min_threads(threads).max_threads(threads)
    }

    /// Idle threads retire down to this many. The default is 0.
    pub fn min_threads(self, threads: usize) -> Self {
        Self { min_threads: Some(threads), ..self }
    }

    /// The most threads that the pool runs tasks on. It must be at least 1.
    pub fn max_threads(self, threads: usize) -> Self {
        Self { max_threads: Some(threads), ..self }
    }

    /// How long a thread above the minimum stays idle before it retires. The default is 60 s.
    pub fn keep_alive(self, keep_alive: Duration) -> Self {
        Self { keep_alive, ..self }
    }

    /// Each thread's stack, in bytes. The default is that of `std::thread`. It cannot change once
    /// the pool has been used.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.setup.stack_size = Some(bytes);
        self
    }

    /// How many unfinished tasks the pool holds beyond `max_threads`. Memory is taken as needed.
    /// The default is 1,048,576.
    pub fn queue_capacity(self, tasks: usize) -> Self {
        Self { queue_capacity: tasks, ..self }
    }

    /// How many unfinished tasks one [key](crate::TaskBuilder::key) may have. Past that, the pool is
    /// full for that key alone. The default is 65,536.
    pub fn key_capacity(self, tasks: usize) -> Self {
        Self { key_capacity: tasks, ..self }
    }

    /// What a full pool does. The default is [`Overflow::Block`].
    pub fn overflow(self, overflow: Overflow) -> Self {
        Self { overflow, ..self }
    }

    /// What becomes of queued tasks at shutdown. The default is [`OnShutdown::Drain`].
    pub fn on_shutdown(self, on_shutdown: OnShutdown) -> Self {
        Self { on_shutdown, ..self }
    }

    /// Logs a warning, once, for each task that runs longer than this. It is off by default.
    /// Tasks are looked at four times a second, so the warning may come up to half a second late.
    pub fn warn_after(self, threshold: Duration) -> Self {
        Self { warn_after: Some(threshold), ..self }
    }

    /// Runs on each new thread, before its first task. If it panics, that thread takes no task, and the
    /// pool goes on as if the system had refused it. It cannot change once the pool has been used.
    pub fn on_thread_start(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.setup.on_start = Some(ThreadHook(Arc::new(hook)));
        self
    }

    /// Runs on each thread before it exits. It cannot change once the pool has been used.
    pub fn on_thread_stop(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.setup.on_stop = Some(ThreadHook(Arc::new(hook)));
        self
    }

    /// Takes the hooks that these settings lack from `other`.
    #[cfg(feature = "serde")]
    pub(crate) fn or_hooks_of(mut self, other: Self) -> Self {
        self.setup.on_start = self.setup.on_start.or(other.setup.on_start);
        self.setup.on_stop = self.setup.on_stop.or(other.setup.on_stop);
        self
    }
}

impl Default for PoolConfig {
    fn default() -> Self {
        Self::new()
    }
}
