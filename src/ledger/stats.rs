//! The books as users see them.

/// A pool's counts since it was made, all read at one moment. They balance:
///
/// ```
/// let pool = pool_factory::PoolFactory::get("io");
/// pool.execute(|| ())?;
///
/// let s = pool.stats();
/// assert_eq!(
///     s.accepted,
///     s.completed + s.panicked + s.withdrawn + s.dropped + s.queued + s.running,
/// );
/// # Ok::<(), pool_factory::Rejected>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// Tasks that the pool took, and answers for.
    pub accepted: u64,
    /// Tasks that it refused and handed back.
    pub rejected: u64,
    /// Tasks that ran and returned.
    pub completed: u64,
    /// Those of the completed that returned an error, from `execute_fallible` or `task_with`.
    pub failed: u64,
    /// Tasks that panicked.
    pub panicked: u64,
    /// Tasks that their owners cancelled before they started.
    pub withdrawn: u64,
    /// Tasks that the pool discarded before they started, and tracked futures that their runtime
    /// dropped.
    pub dropped: u64,
    /// Those of the dropped that had not started when their time was up.
    pub expired: u64,
    /// Those of the dropped, and of the tasks that a deadline interrupted, whose rescue has returned.
    pub rescued: u64,
    /// Runs beyond each task's first. The other counts take a task once, however often it runs.
    pub retried: u64,
    /// Tasks that wait to start. One-off timers, retries, and tasks behind their key are among them.
    pub queued: u64,
    /// Tasks that have started and not ended, tracked futures among them.
    pub running: u64,
    /// Threads that the pool has now.
    pub threads: u64,
}
