//! What a queue can tell about its stored tasks.

use std::time::{Duration, SystemTime};

/// A queue's stored tasks, counted over all the processes that share the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Tasks that nobody has claimed. Delayed tasks and retries are among them.
    pub waiting: u64,
    /// Tasks that a process has claimed. They are running, or queued in its pool.
    pub running: u64,
    /// Dead letters.
    pub dead: u64,
    /// How long the oldest task that could start has been due. Zero if there is none.
    pub oldest_due: Duration,
}

/// A task that will not run again unless it is [retried](super::Queue::retry_dead_letter).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// What [`task_id`](super::task_id) gave in its handler.
    pub id: u64,
    /// The key that it was pushed with.
    pub key: Option<String>,
    /// The bytes as they were stored. They are JSON, unless another program stored something else.
    pub payload: Vec<u8>,
    /// Its last error or panic, or why else it was given up.
    pub error: String,
    /// How many of its runs failed. Crashes are not counted.
    pub attempts: u32,
    /// When it became a dead letter, by the database's clock.
    pub buried_at: SystemTime,
}
