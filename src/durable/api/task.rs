//! [`TaskBuilder`]: a task's options, and the checks on what is stored.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::queue::Queue;
use super::statement::Statement;
use crate::Priority;
use crate::durable::clock::stored_time;
use crate::durable::error::Error;
use crate::durable::mailbox::block_on;
use crate::durable::payload;
use crate::durable::record::{NewRecord, SCHEDULE_KEY};

/// The most bytes that a payload may have as JSON: 1 MiB. Keep larger data elsewhere, and push its
/// address.
pub const MAX_PAYLOAD: usize = 1 << 20;

const MAX_KEY: usize = 1024;

/// A task with options, from [`Queue::task`].
///
/// ```no_run
/// use pool_factory::Priority;
/// use std::time::Duration;
///
/// # let mail = pool_factory::durable::Store::open("tasks.db")?.queue::<&str>("mail")?;
/// mail.task(&"How was your order?").delay(Duration::from_secs(3 * 86_400)).push()?;
/// mail.task(&"Your new password").priority(Priority::High).key("customer 7").push()?;
/// # Ok::<(), pool_factory::durable::Error>(())
/// ```
#[must_use = "nothing is stored until `push`"]
pub struct TaskBuilder<'a, T> {
    queue: &'a Queue<T>,
    task: Result<NewRecord, Error>,
}

impl<'a, T> TaskBuilder<'a, T> {
    pub(super) fn new(queue: &'a Queue<T>, task: Result<NewRecord, Error>) -> Self {
        Self { queue, task }
    }

    /// Starts it no sooner than `delay` after it is stored, by the database's clock. It replaces an
    /// earlier [`at`](Self::at).
    pub fn delay(self, delay: Duration) -> Self {
        Self { task: self.task.map(|task| NewRecord { delay, at: 0, ..task }), ..self }
    }

    /// Starts it no sooner than `time`, by the database's clock. A time in the past means now. It
    /// replaces an earlier [`delay`](Self::delay).
    pub fn at(self, time: SystemTime) -> Self {
        let (delay, at) = (Duration::ZERO, stored_time(time));
        Self { task: self.task.map(|task| NewRecord { delay, at, ..task }), ..self }
    }

    /// A higher priority starts first, but a waiting lower one gets at least one start in 64 on
    /// average. That holds among all the queues of a store that share a pool.
    pub fn priority(self, priority: Priority) -> Self {
        Self { task: self.task.map(|task| NewRecord { level: priority.into(), ..task }), ..self }
    }

    /// Tasks of one queue with equal keys run one at a time, in the order stored, in whichever
    /// process. A delayed task takes its place when it is due.
    ///
    /// The key is stored as text, of at most 1,024 bytes and without NUL.
    pub fn key(self, key: impl fmt::Display) -> Self {
        self.with_key(key.to_string(), false)
    }

    /// A [`key`](Self::key) whose newest task replaces its twins. Those are the tasks of that key that
    /// were pushed with `unique_key` too, are not claimed, and have not failed. They need not be due.
    ///
    /// The newest payload wins, and so do the earliest due time and the highest priority. A push
    /// during a run or a retry is never dropped: it runs afterwards. To postpone a task,
    /// [cancel](Queue::cancel) it and push it again.
    ///
    /// Twins are merged by a store that serves the queue. Until then they are counted one by one.
    ///
    /// ```no_run
    /// # let index = pool_factory::durable::Store::open("tasks.db")?.queue::<u64>("index")?;
    /// let product = 7;
    /// index.task(&product).unique_key(product).push()?;
    /// # Ok::<(), pool_factory::durable::Error>(())
    /// ```
    pub fn unique_key(self, key: impl fmt::Display) -> Self {
        self.with_key(key.to_string(), true)
    }

    fn with_key(self, key: String, is_unique: bool) -> Self {
        let task = if key.len() > MAX_KEY || key.contains('\0') {
            Err(Error::invalid("key", "it must have at most 1024 bytes, and no NUL"))
        } else if key.starts_with(SCHEDULE_KEY) {
            Err(Error::invalid("key", "its beginning is reserved for schedules"))
        } else {
            self.task.map(|task| NewRecord { key: Some(key), is_unique, ..task })
        };
        Self { task, ..self }
    }

    /// The SQL that pushes this task, for the application's own transaction. It touches no database.
    ///
    /// # Errors
    ///
    /// If the payload or the key is not valid.
    pub fn statement(self) -> Result<Statement, Error> {
        let store = &self.queue.store;
        Ok(Statement::new(store.dialect(), store.mailbox().clock(), self.queue.name(), self.task?))
    }

    /// Stores the task, like [`Queue::push`].
    ///
    /// # Errors
    ///
    /// As for `Queue::push`, or if the key is not valid.
    pub fn push(self) -> Result<(), Error> {
        block_on(self.push_async())
    }

    /// Stores the task, like [`Queue::push_async`].
    ///
    /// # Errors
    ///
    /// As for [`push`](Self::push).
    pub fn push_async(self) -> impl Future<Output = Result<(), Error>> + Send + use<T> {
        self.queue.push_records(self.task.map(|task| vec![task]))
    }
}

impl<T> fmt::Debug for TaskBuilder<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskBuilder").field("queue", &self.queue.name()).finish_non_exhaustive()
    }
}

pub(super) fn encode<T: Serialize>(payload: &T) -> Result<NewRecord, Error> {
    Ok(NewRecord { payload: payload::encode(payload)?, ..NewRecord::default() })
}
