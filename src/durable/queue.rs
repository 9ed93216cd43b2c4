//! [`Queue`]: pushing tasks, serving them, and looking after the dead letters.

use std::borrow::Borrow;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::consumer::Consumer;
use super::database::Mode;
use super::mailbox::{Push, block_on};
use super::record::{NewRecord, Outcome};
use super::task::{TaskBuilder, encode};
use super::{DeadLetter, Error, QueueStats, Store};
use crate::{Backoff, Pool, task};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// The delay after the attempt with this number has failed, if there is to be another.
type Retry = Arc<dyn Fn(u32) -> Option<Duration> + Send + Sync>;

/// A named queue of stored tasks, from [`Store::queue`]. Clones are cheap.
///
/// Any number of processes may push to a queue and serve it. Every call that uses the database
/// blocks until it has the answer, except [`push_async`](Self::push_async).
pub struct Queue<T> {
    store: Store,
    name: Arc<str>,
    retry: Retry,
    keep_undecodable: Duration,
    payload: PhantomData<fn(T) -> T>,
}

impl<T> Queue<T> {
    pub(super) fn new(store: Store, name: Arc<str>) -> Self {
        let retry = schedule(Backoff::new(38).first(Duration::from_secs(1)).limit(DAY / 24));
        Self { store, name, retry, keep_undecodable: DAY, payload: PhantomData }
    }

    /// The name that it was asked for by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Sets the delays before the retries of a failed task, for a later [`serve`](Self::serve). After
    /// the last one the task becomes a dead letter.
    ///
    /// By default the delay doubles from a second to an hour, with jitter, for about a day in all.
    #[must_use = "this returns the queue with the new setting"]
    pub fn retry<I>(self, delays: I) -> Self
    where
        I: IntoIterator<Item = Duration, IntoIter: Clone + Send + Sync + 'static>,
    {
        Self { retry: schedule(delays), ..self }
    }

    /// Sets how long a payload that does not decode waits for a newer program, for a later
    /// [`serve`](Self::serve). Then it becomes a dead letter. The default is a day.
    #[must_use = "this returns the queue with the new setting"]
    pub fn keep_undecodable(self, time: Duration) -> Self {
        Self { keep_undecodable: time, ..self }
    }

    /// Ends every [`serve`](Self::serve) of this queue through this store. The tasks that have not
    /// started go back before it returns. Those that are running go on to their end.
    pub fn stop(&self) {
        self.store.stop(&self.name);
    }

    /// Counts the stored tasks. That takes time in proportion to their number.
    ///
    /// # Errors
    ///
    /// If the database is unavailable.
    pub fn stats(&self) -> Result<QueueStats, Error> {
        let name = Arc::clone(&self.name);
        self.store.call(Mode::Read, move |tables| tables.stats(&name))
    }

    /// Up to `limit` dead letters with an id above `after`, in the order of their ids. Begin with 0.
    ///
    /// ```no_run
    /// # let mail = pool_factory::durable::Store::open("tasks.db")?.queue::<String>("mail")?;
    /// for letter in mail.dead_letters(0, 100)? {
    ///     match letter.error.contains("no such user") {
    ///         true => mail.delete_dead_letter(letter.id)?,
    ///         false => mail.retry_dead_letter(letter.id)?,
    ///     };
    /// }
    /// # Ok::<(), pool_factory::durable::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the database is unavailable.
    pub fn dead_letters(&self, after: u64, limit: usize) -> Result<Vec<DeadLetter>, Error> {
        let (name, after, limit) = (Arc::clone(&self.name), int(after), int(limit));
        self.store.call(Mode::Read, move |tables| tables.dead_letters(&name, after, limit))
    }

    /// Lets a dead letter run again, with its id and with all its retries. If it has a key, it goes
    /// ahead of the tasks that wait behind that key's current one. False if there is no such letter.
    ///
    /// # Errors
    ///
    /// If the database is unavailable.
    pub fn retry_dead_letter(&self, id: u64) -> Result<bool, Error> {
        let name = Arc::clone(&self.name);
        self.store.call(Mode::Synced, move |tables| tables.retry_dead(&name, int(id)))
    }

    /// Deletes a dead letter. False if there is no such letter.
    ///
    /// # Errors
    ///
    /// If the database is unavailable.
    pub fn delete_dead_letter(&self, id: u64) -> Result<bool, Error> {
        let name = Arc::clone(&self.name);
        self.store.call(Mode::Synced, move |tables| tables.delete_dead(&name, int(id)))
    }

    /// The future borrows nothing, so that it is `Send` whatever the payload is.
    pub(super) fn store(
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
    /// If the payload cannot be written as JSON or is [too large](super::MAX_PAYLOAD). If the database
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
        block_on(self.store(payloads.into_iter().map(|payload| encode(payload.borrow())).collect()))
    }

    /// Begins a task that has a delay, a priority or a key.
    pub fn task(&self, payload: &T) -> TaskBuilder<'_, T> {
        TaskBuilder::new(self, encode(payload))
    }
}

impl<T: DeserializeOwned + 'static> Queue<T> {
    /// Runs the queue's tasks on `pool`, until the pool closes or [`stop`](Self::stop) is called. It
    /// returns at once, and dropping the queue does not end it.
    ///
    /// A task is deleted when `handler` returns `Ok`. After an error it is [retried](Self::retry).
    /// After a panic, or an error that follows [`task::give_up`], it becomes a dead letter at once.
    /// If it fails after it was [told to stop](task::is_cancelled), it goes back and the attempt does
    /// not count.
    ///
    /// A task that was claimed during two crashes runs alone: its store runs nothing else, and no
    /// other store of its process runs such a task. It does not start in a store's first second. It
    /// waits a second for the others to end, and they wait 10 s for it, doubled after each further
    /// crash. Past those limits it has company, and a crash does not count against it.
    ///
    /// # Errors
    ///
    /// If the pool takes no tasks.
    #[track_caller]
    pub fn serve<E: Display>(
        &self,
        pool: &Pool,
        handler: impl Fn(T) -> Result<(), E> + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let (retry, keep_for) = (Arc::clone(&self.retry), self.keep_undecodable);
        let run = move |payload: &[u8], attempt| match serde_json::from_slice(payload) {
            Ok(payload) => match task::run_as_attempt(attempt, || handler(payload)) {
                (Ok(()), _) => Outcome::Done,
                (Err(error), gave_up) => {
                    let retry_in = if gave_up { None } else { retry(attempt) };
                    Outcome::Failed { error: error.to_string(), retry_in }
                }
            },
            Err(error) => {
                let error = format!("the payload does not decode: {error}");
                Outcome::Undecodable { error, keep_for }
            }
        };
        let (name, mailbox) = (Arc::clone(&self.name), Arc::clone(self.store.mailbox()));
        if mailbox.is_forked() {
            return Err(Error::Forked);
        }
        let supplier = Arc::clone(&mailbox);
        pool.add_supplier(move || _ = supplier.catch_up());
        let consumer = Consumer::new(name, pool.clone(), Box::new(run), mailbox);
        match consumer.is_open() {
            true => self.store.serve(Arc::new(consumer)),
            false => Err(Error::PoolClosed),
        }
    }
}

impl<T> Clone for Queue<T> {
    fn clone(&self) -> Self {
        Self {
            store: self.store.clone(),
            name: Arc::clone(&self.name),
            retry: Arc::clone(&self.retry),
            ..*self
        }
    }
}

impl<T> fmt::Debug for Queue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("name", &self.name).finish_non_exhaustive()
    }
}

fn schedule<I>(delays: I) -> Retry
where
    I: IntoIterator<Item = Duration, IntoIter: Clone + Send + Sync + 'static>,
{
    let delays = delays.into_iter();
    Arc::new(move |attempt| delays.clone().nth(attempt.saturating_sub(1) as usize))
}

fn int(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
