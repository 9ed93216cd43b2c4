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
    /// Those of the completed that came through `execute_fallible` and returned an error.
    pub failed: u64,
    /// Tasks that panicked.
    pub panicked: u64,
    /// Tasks that their owners cancelled before they started.
    pub withdrawn: u64,
    /// Tasks that the pool discarded before they started, and tracked futures that their runtime
    /// dropped.
    pub dropped: u64,
    /// Tasks that wait to start, one-off timers among them.
    pub queued: u64,
    /// Tasks that have started and not ended, tracked futures among them.
    pub running: u64,
    /// Threads that the pool has now.
    pub threads: u64,
}
