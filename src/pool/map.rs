//! A function over an iterator, in parallel, with the results in order.

use std::collections::VecDeque;
use std::iter::Fuse;
use std::panic::Location;
use std::sync::Arc;
use std::{error, fmt};

use super::{Pool, TaskHandle};
use crate::engine::Door;
use crate::error::{JoinError, RejectReason, Rejected};
use crate::ledger::Site;

impl Pool {
    /// Applies `f` to each item, a task an item, and yields the results in the items' order.
    ///
    /// It reads only a [window](Map::window) of items ahead, so the input may be endless. Nothing
    /// runs until the first result is asked for.
    ///
    /// ```
    /// let pool = pool_factory::PoolFactory::get("io");
    /// let squares: Vec<u32> = pool.map(1..=4, |n| n * n).collect::<Result<_, _>>()?;
    /// assert_eq!(squares, [1, 4, 9, 16]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn map<I, F, T>(&self, items: I, f: F) -> Map<I::IntoIter, F, T>
    where
        I: IntoIterator<Item: Send + 'static>,
        F: Fn(I::Item) -> T + Send + Sync + 'static,
        T: Send + 'static,
    {
        let (threads, bound) = self.engine.size();
        Map {
            pool: self.clone(),
            site: Location::caller(),
            items: items.into_iter().fuse(),
            f: Arc::new(f),
            window: threads.saturating_mul(4).clamp(16, 4096).min(bound),
            in_flight: VecDeque::new(),
            refused: None,
        }
    }
}

/// The results of [`Pool::map`]. Dropping it lets the tasks in flight run, and submits no more.
#[must_use = "nothing runs until the results are asked for"]
pub struct Map<I, F, T> {
    pool: Pool,
    site: Site,
    items: Fuse<I>,
    f: Arc<F>,
    window: usize,
    in_flight: VecDeque<TaskHandle<T>>,
    /// The item after those in flight, if the pool refused it.
    refused: Option<Rejected<T>>,
}

impl<I, F, T> Map<I, F, T> {
    /// How many items may be submitted and not yet yielded; 0 counts as 1. The default is four for
    /// each of the pool's threads, within 16 to 4,096. It is never more than the pool holds.
    pub fn window(self, items: usize) -> Self {
        Self { window: items.clamp(1, self.pool.engine.size().1), ..self }
    }
}

impl<I, F, T> Iterator for Map<I, F, T>
where
    I: Iterator<Item: Send + 'static>,
    F: Fn(I::Item) -> T + Send + Sync + 'static,
    T: Send + 'static,
{
    type Item = Result<T, MapError<T>>;

    fn next(&mut self) -> Option<Self::Item> {
        // A task of ours has ended since the pool was full, so it is worth another try.
        if let Some(refused) = self.refused.take_if(|it| it.reason() == RejectReason::Full) {
            self.submit(refused.into_task());
        }
        while self.refused.is_none()
            && self.in_flight.len() < self.window
            && let Some(item) = self.items.next()
        {
            let f = Arc::clone(&self.f);
            self.submit(move || f(item));
        }
        match self.in_flight.pop_front() {
            Some(handle) => Some(handle.join().map_err(MapError::Join)),
            None => self.refused.take().map(|refused| Err(MapError::Rejected(refused))),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let taken = self.in_flight.len() + usize::from(self.refused.is_some());
        let (least, most) = self.items.size_hint();
        (least.saturating_add(taken), most.and_then(|most| most.checked_add(taken)))
    }
}

impl<I, F, T: Send + 'static> Map<I, F, T> {
    fn submit(&mut self, task: impl FnOnce() -> T + Send + 'static) {
        match self.pool.submit_through(Door::Any, self.site, task) {
            Ok(handle) => self.in_flight.push_back(handle),
            Err(refused) => self.refused = Some(refused),
        }
    }
}

impl<I, F, T> fmt::Debug for Map<I, F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_struct("Map");
        map.field("pool", &self.pool)
            .field("in_flight", &self.in_flight.len())
            .finish_non_exhaustive()
    }
}

/// Why an item of [`Pool::map`] has no result.
#[non_exhaustive]
pub enum MapError<T> {
    /// The pool refused its task, which is handed back.
    Rejected(Rejected<T>),
    /// Its task was accepted, and gave no value.
    Join(JoinError),
}

impl<T> fmt::Debug for MapError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejected) => rejected.fmt(f),
            Self::Join(error) => f.debug_tuple("Join").field(error).finish(),
        }
    }
}

impl<T> fmt::Display for MapError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejected) => rejected.fmt(f),
            Self::Join(error) => error.fmt(f),
        }
    }
}

impl<T> error::Error for MapError<T> {}
