//! [`Queue`], and pushing tasks to it. `serving.rs` and `mending.rs` have its other methods.

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::check_name;
use super::store::Store;
use super::task::{TaskBuilder, encode};
use crate::durable::error::Error;
use crate::durable::mailbox::{Push, Recurring, block_on};
use crate::durable::record::{NewRecord, SCHEDULE_KEY};
use crate::durable::schedule::Schedule;
use crate::durable::serving::settings::Settings;

/// A named queue of stored tasks, from [`Store::queue`]. Clones are cheap.
///
/// Any number of processes may push to a queue and serve it. A call that uses the database blocks its
/// thread until it has the answer, unless its name ends in `_async`.
pub struct Queue<T> {
    pub(super) store: Store,
    pub(super) name: Arc<str>,
    pub(super) settings: Settings,
    payload: PhantomData<fn(T) -> T>,
}

impl<T> Queue<T> {
    pub(super) fn new(store: Store, name: Arc<str>) -> Self {
        Self { store, name, settings: Settings::default(), payload: PhantomData }
    }

    /// The name that it was asked for by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The future borrows nothing, so that it is `Send` whatever the payload is.
    pub(super) fn push_records(
        &self,
        tasks: Result<Vec<NewRecord>, Error>,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<T> {
        let (store, queue) = (self.store.clone(), Arc::clone(&self.name));
        async move {
            let tasks = tasks?;
            let push = |reply| (Instant::now(), Push { queue, tasks, reply });
            store.mailbox().ask(|requests, reply| requests.pushes.push_back(push(reply))).await
        }
    }
}

impl<T: Serialize> Queue<T> {
    /// Stores a task, and returns once it is synced to disk. Callers that push at the same time share
    /// a sync.
    ///
    /// # Errors
    ///
    /// If the payload cannot be written as JSON, has a float that is not finite, or is [too large](crate::durable::MAX_PAYLOAD). If the database
    /// is unavailable, the error comes within about 5 s.
    pub fn push(&self, payload: &T) -> Result<(), Error> {
        self.task(payload).push()
    }

    /// [`push`](Self::push) for async code, on any runtime. Once the future has been polled, dropping
    /// it does not take the task back.
    ///
    /// # Errors
    ///
    /// As for `push`.
    pub fn push_async(
        &self,
        payload: &T,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<T> {
        self.task(payload).push_async()
    }

    /// Stores all of these tasks in one transaction, or none of them.
    ///
    /// # Errors
    ///
    /// As for [`push`](Self::push).
    pub fn push_all(&self, payloads: impl IntoIterator<Item: Borrow<T>>) -> Result<(), Error> {
        block_on(self.push_all_async(payloads))
    }

    /// [`push_all`](Self::push_all) for async code, in the manner of [`push_async`](Self::push_async).
    ///
    /// # Errors
    ///
    /// As for [`push`](Self::push).
    pub fn push_all_async<I: IntoIterator<Item: Borrow<T>>>(
        &self,
        payloads: I,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<T, I> {
        self.push_records(payloads.into_iter().map(|payload| encode(payload.borrow())).collect())
    }

    /// Begins a task that has a due time, a priority or a key, or that is pushed in the application's
    /// own transaction.
    pub fn task(&self, payload: &T) -> TaskBuilder<'_, T> {
        TaskBuilder::new(self, encode(payload))
    }

    /// Stores one task with this payload for each tick of `schedule`, however many replicas call this.
    /// It returns at once.
    ///
    /// The schedule ticks while a process that has declared it is running, until [`stop`](Self::stop).
    /// So removing the call removes the schedule. The very first declaration waits for the next tick.
    /// From then on the last tick is stored under `name`, so a period may be longer than any process
    /// lives, and the ticks that were missed give one run.
    ///
    /// A tick is a push with a [unique key](TaskBuilder::unique_key) of its own. So runs neither
    /// overlap nor pile up, in a paused queue either.
    ///
    /// ```no_run
    /// use pool_factory::durable::{Schedule, Store};
    /// use std::time::Duration;
    ///
    /// let rates = Store::open("tasks.db")?.queue::<&str>("rates")?;
    /// rates.recur("refresh", Schedule::every(Duration::from_secs(900)), &"EUR")?;
    /// # Ok::<(), pool_factory::durable::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the name is not 1 to 255 bytes free of control characters, the period is zero, or the payload
    /// is not valid.
    pub fn recur(&self, name: &str, schedule: Schedule, payload: &T) -> Result<(), Error> {
        check_name("schedule name", name)?;
        schedule.check()?;
        let key = Some(format!("{SCHEDULE_KEY}{name}"));
        let task = NewRecord { key, is_unique: true, ..encode(payload)? };
        self.store.recur(Recurring {
            queue: Arc::clone(&self.name),
            name: name.into(),
            schedule,
            task,
        })
    }
}

impl<T> Clone for Queue<T> {
    fn clone(&self) -> Self {
        let (store, name) = (self.store.clone(), Arc::clone(&self.name));
        Self { store, name, settings: self.settings.clone(), payload: PhantomData }
    }
}

impl<T> fmt::Debug for Queue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("name", &self.name).finish_non_exhaustive()
    }
}
