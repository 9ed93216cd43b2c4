//! What a queue can tell about its stored tasks.

use std::time::{Duration, SystemTime};

use super::filter::State;
use crate::Priority;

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
    /// Those of the waiting tasks that are [`State::Retrying`].
    pub retrying: u64,
    /// Those of the retrying tasks whose last run ended with the death of its process.
    pub waiting_after_crash: u64,
    /// How long ago the oldest running task was claimed. Zero if there is none.
    pub oldest_running: Duration,
    /// Whether the queue is [paused](super::Queue::pause).
    pub is_paused: bool,
    /// How many stores, in any process, serve the queue.
    pub replicas: u64,
}

/// A task as [`Queue::tasks`](super::Queue::tasks) found it. The times are by the database's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredTask {
    /// What [`Attempt::task_id`](super::Attempt::task_id) gives in its handler.
    pub id: u64,
    /// Where it stands.
    pub state: State,
    /// The key or the unique key that it was pushed with.
    pub key: Option<String>,
    /// Whether it was pushed with a [unique key](super::TaskBuilder::unique_key), or by a schedule.
    pub is_unique: bool,
    /// Whether it has been [cancelled](super::Queue::cancel) while it runs. It goes when its run ends.
    pub is_cancelled: bool,
    /// The name of the [schedule](super::Queue::recur) that pushed it.
    pub schedule: Option<String>,
    /// Its priority.
    pub priority: Priority,
    /// How many of its runs failed. Crashes are not counted.
    pub attempts: u32,
    /// How many crashes it has been in since it last ran to an end.
    pub crashes: u32,
    /// When it was pushed.
    pub created_at: SystemTime,
    /// When it is due, or was. For a dead letter, when it became one.
    pub due_at: SystemTime,
    /// When it was claimed, if it is running.
    pub claimed_at: Option<SystemTime>,
    /// Its last error or panic, or why else it had to wait, cut to 4,096 characters.
    pub error: Option<String>,
    /// The bytes as they were stored. They are JSON, unless another program stored something else.
    pub payload: Vec<u8>,
}

/// A schedule that some process has [declared](super::Queue::recur), now or in the past.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredSchedule {
    /// The name that it was declared with.
    pub name: String,
    /// When it last stored a task, by the database's clock.
    pub last_tick: Option<SystemTime>,
}

/// A task that will not run again unless it is [retried](super::Queue::retry_dead_letter).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// What [`Attempt::task_id`](super::Attempt::task_id) gave in its handler.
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

impl From<StoredTask> for DeadLetter {
    fn from(StoredTask { id, key, payload, error, attempts, due_at, .. }: StoredTask) -> Self {
        Self { id, key, payload, error: error.unwrap_or_default(), attempts, buried_at: due_at }
    }
}
