//! The methods of [`Queue`] that look at its stored tasks, and change them.

use std::fmt;
use std::sync::Arc;

use super::queue::Queue;
use super::store::Store;
use crate::durable::database::Mode;
use crate::durable::error::{Error, Fault};
use crate::durable::filter::{Filter, State};
use crate::durable::mailbox::block_on;
use crate::durable::stats::{DeadLetter, QueueStats, StoredSchedule, StoredTask};
use crate::durable::tables::Tables;

/// The most tasks that one transaction reads or changes.
const PIECE: usize = 1000;

/// # Looking and mending
///
/// These see the tasks of all the processes that share the store. They use a connection of their own, so
/// pushes and claims go on meanwhile. They take turns on it, and each fails if the database is unavailable.
///
/// The `_async` forms work on any runtime. If such a future is dropped before its turn, nothing is done.
#[allow(clippy::missing_errors_doc)]
impl<T> Queue<T> {
    /// Counts the stored tasks. That takes time in proportion to their number.
    pub fn stats(&self) -> Result<QueueStats, Error> {
        block_on(self.stats_async())
    }

    /// [`stats`](Self::stats) for async code.
    ///
    /// ```no_run
    /// use pool_factory::durable::Queue;
    /// use std::time::Duration;
    ///
    /// async fn is_healthy(mail: &Queue<String>) -> bool {
    ///     let stats = tokio::time::timeout(Duration::from_secs(1), mail.stats_async()).await;
    ///     matches!(stats, Ok(Ok(stats)) if stats.oldest_due < Duration::from_secs(300))
    /// }
    /// ```
    pub fn stats_async(&self) -> impl Future<Output = Result<QueueStats, Error>> + Send + use<T> {
        self.call(Mode::Report, |tables, queue| tables.stats(queue))
    }

    /// Up to `limit` tasks that match and have an id above `after`, in the order of their ids. Begin
    /// with 0, and go on with the last id of each page.
    ///
    /// ```no_run
    /// use pool_factory::durable::{Filter, State};
    ///
    /// # let mail = pool_factory::durable::Store::open("tasks.db")?.queue::<String>("mail")?;
    /// for task in mail.tasks(&Filter::all().state(State::Retrying), 0, 20)? {
    ///     println!("{} has failed {} times: {:?}", task.id, task.attempts, task.error);
    /// }
    /// # Ok::<(), pool_factory::durable::Error>(())
    /// ```
    pub fn tasks(
        &self,
        filter: &Filter,
        after: u64,
        limit: usize,
    ) -> Result<Vec<StoredTask>, Error> {
        block_on(self.tasks_async(filter, after, limit))
    }

    /// [`tasks`](Self::tasks) for async code.
    pub fn tasks_async(
        &self,
        filter: &Filter,
        after: u64,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<StoredTask>, Error>> + Send + use<T> {
        let (filter, after) = (filter.clone(), after.try_into().unwrap_or(i64::MAX));
        self.call(Mode::Report, move |tables, queue| {
            let (mut tasks, mut range) = (Vec::new(), (after, tables.newest_id()?));
            // A task that was found may have changed by the time it is read.
            while tasks.len() < limit {
                let wanted = PIECE.min(limit - tasks.len());
                let ids = tables.find(queue, &filter, range, wanted)?;
                tasks.extend(tables.read_tasks(queue, &filter, &ids)?);
                let Some(&last) = ids.get(wanted - 1) else { break };
                range.0 = last;
            }
            Ok(tasks)
        })
    }

    /// How many tasks match. That takes time in proportion to their number.
    pub fn count(&self, filter: &Filter) -> Result<u64, Error> {
        block_on(self.count_async(filter))
    }

    /// [`count`](Self::count) for async code.
    pub fn count_async(
        &self,
        filter: &Filter,
    ) -> impl Future<Output = Result<u64, Error>> + Send + use<T> {
        let filter = filter.clone();
        self.call(Mode::Report, move |tables, queue| tables.count(queue, &filter))
    }

    /// The schedules that any process has ever declared for this queue, by name.
    pub fn schedules(&self) -> Result<Vec<StoredSchedule>, Error> {
        block_on(self.schedules_async())
    }

    /// [`schedules`](Self::schedules) for async code.
    pub fn schedules_async(
        &self,
    ) -> impl Future<Output = Result<Vec<StoredSchedule>, Error>> + Send + use<T> {
        self.call(Mode::Report, |tables, queue| tables.schedules(queue))
    }

    /// Cancels the tasks that match, and returns their number.
    ///
    /// A task that waits or is dead is deleted, and frees its key. A running one is told to stop within
    /// a second, on whichever replica, and does not run again. Tasks that are pushed meanwhile are left
    /// alone. The work is done in pieces, so after an error some tasks may have been cancelled.
    ///
    /// It is not part of the application's transaction. A handler whose task must not run after some
    /// change should therefore check for that change itself.
    ///
    /// ```no_run
    /// use pool_factory::durable::Filter;
    ///
    /// # let reminders = pool_factory::durable::Store::open("tasks.db")?.queue::<u64>("reminders")?;
    /// reminders.cancel(&Filter::all().key("cart 7"))?;
    /// # Ok::<(), pool_factory::durable::Error>(())
    /// ```
    pub fn cancel(&self, filter: &Filter) -> Result<u64, Error> {
        self.cancel_in_pieces(filter).sum()
    }

    /// [`cancel`](Self::cancel) for async code. Dropping the future ends the work after the piece that
    /// has begun.
    pub fn cancel_async(
        &self,
        filter: &Filter,
    ) -> impl Future<Output = Result<u64, Error>> + Send + use<T> {
        self.cancel_in_pieces(filter).total()
    }

    /// [`cancel`](Self::cancel) one piece at a time, for a caller who shows progress.
    pub fn cancel_in_pieces(&self, filter: &Filter) -> Pieces {
        Pieces::new(self, filter, vec![filter.clone()], |it, queue, filter, ids| {
            it.cancel(queue, filter, ids)
        })
    }

    /// Lets the dead letters and the retrying tasks that match run now, and returns their number. It
    /// takes delayed tasks too, but only if the filter names that state or an id.
    ///
    /// A dead letter keeps its id, and gets all its retries again. If it has a key, it goes ahead of the
    /// tasks that wait behind that key's current one. Each task is taken once, even if it fails again
    /// meanwhile.
    ///
    /// ```no_run
    /// use pool_factory::durable::{Filter, State};
    ///
    /// # let mail = pool_factory::durable::Store::open("tasks.db")?.queue::<String>("mail")?;
    /// mail.retry_now(&Filter::all().state(State::Dead).error_contains("timed out"))?;
    /// # Ok::<(), pool_factory::durable::Error>(())
    /// ```
    pub fn retry_now(&self, filter: &Filter) -> Result<u64, Error> {
        self.retry_now_in_pieces(filter).sum()
    }

    /// [`retry_now`](Self::retry_now) for async code. Dropping the future ends the work after the piece
    /// that has begun.
    pub fn retry_now_async(
        &self,
        filter: &Filter,
    ) -> impl Future<Output = Result<u64, Error>> + Send + use<T> {
        self.retry_now_in_pieces(filter).total()
    }

    /// [`retry_now`](Self::retry_now) one piece at a time, for a caller who shows progress.
    pub fn retry_now_in_pieces(&self, filter: &Filter) -> Pieces {
        let searches = filter.retried_states().into_iter().map(|it| filter.clone().state(it));
        Pieces::new(self, filter, searches.collect(), |it, queue, filter, ids| {
            it.retry_now(queue, filter, ids)
        })
    }

    /// Lets no task of this queue start until [`resume`](Self::resume): on all replicas within a second,
    /// and across restarts. Running tasks go on to their end, and pushes are still stored.
    pub fn pause(&self) -> Result<(), Error> {
        block_on(self.pause_async())
    }

    /// [`pause`](Self::pause) for async code.
    pub fn pause_async(&self) -> impl Future<Output = Result<(), Error>> + Send + use<T> {
        self.set_paused(true)
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self) -> Result<(), Error> {
        block_on(self.resume_async())
    }

    /// [`resume`](Self::resume) for async code.
    pub fn resume_async(&self) -> impl Future<Output = Result<(), Error>> + Send + use<T> {
        self.set_paused(false)
    }

    /// Shorthand for [`tasks`](Self::tasks) in the state [`State::Dead`].
    pub fn dead_letters(&self, after: u64, limit: usize) -> Result<Vec<DeadLetter>, Error> {
        let tasks = self.tasks(&Filter::all().state(State::Dead), after, limit)?;
        Ok(tasks.into_iter().map(DeadLetter::from).collect())
    }

    /// Shorthand for [`retry_now`](Self::retry_now) on one dead letter. False if there is no such letter.
    pub fn retry_dead_letter(&self, id: u64) -> Result<bool, Error> {
        Ok(self.retry_now(&Filter::all().state(State::Dead).id(id))? > 0)
    }

    /// Shorthand for [`cancel`](Self::cancel) on one dead letter. False if there is no such letter.
    pub fn delete_dead_letter(&self, id: u64) -> Result<bool, Error> {
        Ok(self.cancel(&Filter::all().state(State::Dead).id(id))? > 0)
    }

    fn set_paused(
        &self,
        is_paused: bool,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<T> {
        let change =
            self.call(Mode::Synced, move |tables, queue| tables.set_paused(queue, is_paused));
        let store = self.store.clone();
        async move {
            change.await?;
            store.mailbox().notice_change().await;
            Ok(())
        }
    }

    /// The future borrows nothing, so that it can be spawned.
    fn call<R, F>(
        &self,
        mode: Mode,
        body: F,
    ) -> impl Future<Output = Result<R, Error>> + Send + use<T, R, F>
    where
        R: Send + 'static,
        F: Fn(&mut Tables<'_>, &str) -> Result<R, Fault> + Send + 'static,
    {
        let (store, queue) = (self.store.clone(), Arc::clone(&self.name));
        async move { store.call(mode, move |tables| body(tables, &queue)).await }
    }
}

type Change = fn(&mut Tables<'_>, &str, &Filter, &[i64]) -> Result<u64, Fault>;

/// A cancel or a retry that is done in pieces, from [`Queue::cancel_in_pieces`] or
/// [`Queue::retry_now_in_pieces`].
///
/// Each step commits a change to at most 1,000 tasks, and gives their number. It ends after an error.
#[must_use = "nothing is changed until it is iterated"]
pub struct Pieces {
    store: Store,
    queue: Arc<str>,
    filter: Filter,
    /// Together these find the tasks. None is left once the work has ended.
    searches: Vec<Filter>,
    change: Change,
    /// The ids that are left. Going through them once, in order, is what makes the work end.
    range: Option<(i64, i64)>,
}

impl Pieces {
    fn new<T>(queue: &Queue<T>, filter: &Filter, searches: Vec<Filter>, change: Change) -> Self {
        let (store, queue) = (queue.store.clone(), Arc::clone(&queue.name));
        Self { store, queue, filter: filter.clone(), searches, change, range: None }
    }

    async fn total(mut self) -> Result<u64, Error> {
        let mut total = 0;
        while let Some(count) = self.next_piece().await? {
            total += count;
        }
        Ok(total)
    }

    async fn next_piece(&mut self) -> Result<Option<u64>, Error> {
        if self.searches.is_empty() {
            return Ok(None);
        }
        let searches = std::mem::take(&mut self.searches);
        let (queue, filters, range) = (Arc::clone(&self.queue), searches.clone(), self.range);
        let search = move |tables: &mut Tables<'_>| {
            let range = match range {
                Some(range) => range,
                None => (0, tables.newest_id()?),
            };
            let mut ids = Vec::new();
            for filter in &filters {
                ids.extend(tables.find(&queue, filter, range, PIECE)?);
            }
            ids.sort_unstable();
            ids.dedup();
            ids.truncate(PIECE);
            Ok((ids, range.1))
        };
        let (ids, newest) = self.store.call(Mode::Report, search).await?;
        if ids.is_empty() {
            return Ok(None);
        }
        let last = ids.get(PIECE - 1).copied();
        let (queue, filter, change) = (Arc::clone(&self.queue), self.filter.clone(), self.change);
        let count =
            self.store.call(Mode::Synced, move |it| change(it, &queue, &filter, &ids)).await?;
        self.store.mailbox().notice_change().await;
        if let Some(last) = last {
            (self.searches, self.range) = (searches, Some((last, newest)));
        }
        Ok(Some(count))
    }
}

impl Iterator for Pieces {
    type Item = Result<u64, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        block_on(self.next_piece()).transpose()
    }
}

impl fmt::Debug for Pieces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pieces").field("queue", &self.queue).finish_non_exhaustive()
    }
}
