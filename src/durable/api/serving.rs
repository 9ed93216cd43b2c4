//! The methods of [`Queue`] that run its tasks, and their settings.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::queue::Queue;
use crate::Pool;
use crate::durable::error::Error;
use crate::durable::mailbox::Mailbox;
use crate::durable::serving::attempt::Attempt;
use crate::durable::serving::blocking;
use crate::durable::serving::consumer::{Consumer, Launcher};
use crate::durable::serving::settings::Delays;

/// # Settings
///
/// Each holds for a later `serve` through this value or a clone of it.
impl<T> Queue<T> {
    /// Sets the delays before the retries of a failed task. After the last one the task becomes a dead
    /// letter.
    ///
    /// By default the delay doubles from a second to an hour, with jitter, for about a day in all.
    #[must_use = "this returns the queue with the new setting"]
    pub fn retry<I>(mut self, delays: I) -> Self
    where
        I: IntoIterator<Item = Duration, IntoIter: Clone + Send + Sync + 'static>,
    {
        self.settings.retry = Delays::new(delays);
        self
    }

    /// Sets how long a task waits after the process that had claimed it has died. After each such crash
    /// it waits a random time up to the next of these delays, and keeps its key meanwhile. That separates
    /// a task which kills its process from those that only ran beside it.
    ///
    /// At the crash after the last delay the task becomes a dead letter, unless another task of that
    /// crash has been in as many. It then waits as it did the last time, up to 20 crashes. A run that
    /// returns an error starts the count afresh. An orderly exit is no crash, and leaves the count as it is.
    ///
    /// The default is 0, 5 s, 1 min, 5 min and 15 min.
    #[must_use = "this returns the queue with the new setting"]
    pub fn retry_after_crash<I>(mut self, delays: I) -> Self
    where
        I: IntoIterator<Item = Duration, IntoIter: Clone + Send + Sync + 'static>,
    {
        self.settings.retry_after_crash = Delays::new(delays);
        self
    }

    /// Sets how long a payload that does not decode waits for a newer program. Then it becomes a dead
    /// letter. The default is a day.
    #[must_use = "this returns the queue with the new setting"]
    pub fn keep_undecodable(mut self, time: Duration) -> Self {
        self.settings.keep_undecodable = time;
        self
    }

    /// Limits each attempt to this time, from the start of its handler. There is no limit by default.
    ///
    /// When the time is up, an async handler is dropped, and a blocking one is
    /// [told to stop](Attempt::token). The task stays claimed until the handler has ended. Unless that
    /// returns `Ok`, a failure is counted.
    #[must_use = "this returns the queue with the new setting"]
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.settings.timeout = Some(limit);
        self
    }

    /// Sets the most attempts that one `serve` runs at once. The default is the pool's
    /// [`max_threads`](crate::PoolConfig::max_threads). Async handlers hold no thread, so they can have far more.
    /// Each does take a place in the pool's [queue](crate::PoolConfig::queue_capacity).
    #[must_use = "this returns the queue with the new setting"]
    pub fn concurrency(mut self, attempts: usize) -> Self {
        self.settings.concurrency = Some(attempts);
        self
    }
}

/// # Serving
impl<T: DeserializeOwned + 'static> Queue<T> {
    /// Runs the queue's tasks on `pool`, until the pool closes or [`stop`](Self::stop) is called. It
    /// returns at once, and dropping the queue does not end it.
    ///
    /// A task is deleted when `handler` returns `Ok`. After an error or a panic it is
    /// [retried](Self::retry). [`Attempt`] has the exceptions.
    ///
    /// # Errors
    ///
    /// If the pool takes no tasks, or the timeout or the concurrency is zero.
    #[track_caller]
    pub fn serve<E: Display>(
        &self,
        pool: &Pool,
        handler: impl Fn(T) -> Result<(), E> + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.start_serving(pool, blocking::launcher(move |payload, _| handler(payload))).map(drop)
    }

    /// [`serve`](Self::serve) with a handler that also gets its [`Attempt`].
    ///
    /// # Errors
    ///
    /// As for `serve`.
    #[track_caller]
    pub fn serve_with<E: Display>(
        &self,
        pool: &Pool,
        handler: impl Fn(T, Attempt) -> Result<(), E> + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let launcher = blocking::launcher(move |payload, attempt| handler(payload, attempt()));
        self.start_serving(pool, launcher).map(drop)
    }

    /// [`serve_with`](Self::serve_with) for an async handler.
    ///
    /// Each attempt is spawned on the tokio runtime in which this is called, and holds no thread. The
    /// pool tracks it, so the drain waits for it. Whatever tells it to stop drops its future: its
    /// timeout, a cancel, the shutdown's deadline, or the loss of its claim. If the runtime ends first,
    /// its tasks go back with no failure counted, and this `serve` ends.
    ///
    /// Any pool will do, and one can serve all the queues. Set a [`concurrency`](Self::concurrency),
    /// since the default is that pool's number of threads.
    ///
    /// ```no_run
    /// use pool_factory::PoolFactory;
    /// use pool_factory::durable::Store;
    /// use std::time::Duration;
    ///
    /// # #[derive(Clone)] struct Client;
    /// # impl Client { async fn post(&self, _: &str, _: &str) -> std::io::Result<()> { Ok(()) } }
    /// # #[tokio::main] async fn main() -> Result<(), pool_factory::durable::Error> {
    /// # let client = Client;
    /// let hooks = Store::open("tasks.db")?.queue::<String>("webhooks")?;
    /// let hooks = hooks.concurrency(500).timeout(Duration::from_secs(10));
    /// hooks.serve_async(&PoolFactory::get("webhooks"), move |url, attempt| {
    ///     let client = client.clone();
    ///     async move { client.post(&url, &attempt.idempotency_key()).await }
    /// })?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`serve`](Self::serve), or with [`Error::NoRuntime`] outside a runtime.
    #[cfg(feature = "tokio")]
    #[track_caller]
    pub fn serve_async<E: Display, F>(
        &self,
        pool: &Pool,
        handler: impl Fn(T, Attempt) -> F + Send + Sync + 'static,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        let (launcher, watch) = crate::durable::serving::asynchronous::launcher(handler)?;
        watch.start(&self.start_serving(pool, launcher)?);
        Ok(())
    }

    #[track_caller]
    fn start_serving(
        &self,
        pool: &Pool,
        launcher: Box<dyn Launcher>,
    ) -> Result<Arc<Consumer>, Error> {
        let (name, mailbox) = (Arc::clone(&self.name), Arc::clone(self.store.mailbox()));
        self.settings.check()?;
        if mailbox.is_forked() {
            return Err(Error::Forked);
        }
        if pool.is_closed() {
            return Err(Error::PoolClosed);
        }
        if let Some(sandbox) = pool.sandbox_clock() {
            sandbox.add_supplier(Arc::<Mailbox>::clone(&mailbox));
        }
        let settings = self.settings.clone();
        let consumer = Arc::new(Consumer::new(name, pool.clone(), settings, launcher, mailbox));
        self.store.serve(&consumer)?;
        Ok(consumer)
    }
}

impl<T> Queue<T> {
    /// Ends every `serve` and every [schedule](Self::recur) of this queue in this store. The tasks that
    /// have not started go back before it returns. Those that are running go on to their end.
    pub fn stop(&self) {
        self.store.stop(&self.name);
    }
}
