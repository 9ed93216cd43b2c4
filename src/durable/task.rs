//! [`TaskBuilder`]: a task's options, and the checks on what is stored.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::mailbox::block_on;
use super::record::NewRecord;
use super::{Error, Queue};
use crate::Priority;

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

    /// Starts it no sooner than `delay` after it is stored, by the database's clock.
    pub fn delay(self, delay: Duration) -> Self {
        Self { task: self.task.map(|task| NewRecord { delay, ..task }), ..self }
    }

    /// A higher priority starts first, but a waiting lower one gets at least one start in 64.
    pub fn priority(self, priority: Priority) -> Self {
        let priority = match priority {
            Priority::High => 1,
            Priority::Normal => 0,
            Priority::Low => -1,
        };
        Self { task: self.task.map(|task| NewRecord { priority, ..task }), ..self }
    }

    /// Tasks of one queue with equal keys run one at a time, in the order stored, in whichever
    /// process. A delayed task takes its place when it is due.
    ///
    /// The key is stored as text, of at most 1,024 bytes and without NUL.
    pub fn key(self, key: impl fmt::Display) -> Self {
        let key = key.to_string();
        let task = self.task.and_then(|task| match key.len() > MAX_KEY || key.contains('\0') {
            true => Err(Error::invalid("key", "it must have at most 1024 bytes, and no NUL")),
            false => Ok(NewRecord { key: Some(key), ..task }),
        });
        Self { task, ..self }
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
        self.queue.store(self.task.map(|task| vec![task]))
    }
}

impl<T> fmt::Debug for TaskBuilder<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskBuilder").field("queue", &self.queue.name()).finish_non_exhaustive()
    }
}

pub(super) fn encode<T: Serialize>(payload: &T) -> Result<NewRecord, Error> {
    let payload =
        serde_json::to_string(payload).map_err(|error| Error::invalid("payload", error))?;
    if payload.len() > MAX_PAYLOAD {
        return Err(Error::TooLarge { bytes: payload.len() });
    }
    Ok(NewRecord { priority: 0, delay: Duration::ZERO, key: None, payload })
}
