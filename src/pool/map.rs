//! A function over an iterator, in parallel, with the results in order.

use std::collections::VecDeque;
use std::iter::Fuse;
use std::sync::Arc;
use std::{error, fmt};

use super::builder::TaskBuilder;
use super::handle::TaskHandle;
use super::rejected::Rejected;
use crate::engine::{Engine, configure};
use crate::error::{JoinError, RejectReason};
use crate::job::Once;
use crate::ledger::Site;

/// The results of [`Pool::map`](crate::Pool::map). Dropping it withdraws the tasks that have not
/// started.
#[must_use = "nothing runs until the results are asked for"]
pub struct Map<I, F, T> {
    engine: Arc<Engine>,
    site: Site,
    items: Fuse<I>,
    f: Arc<F>,
    window: usize,
    in_flight: InFlight<T>,
    /// The item after those in flight, if the pool refused it.
    refused: Option<Rejected<T>>,
}

struct InFlight<T>(VecDeque<TaskHandle<T>>);

impl<T> InFlight<T> {
    /// Takes the first, and gives back memory that a wide window no longer needs.
    fn pop(&mut self) -> Option<TaskHandle<T>> {
        if self.0.capacity() > 8 * self.0.len().max(64) {
            self.0.shrink_to(2 * self.0.len());
        }
        self.0.pop_front()
    }
}

impl<T> Drop for InFlight<T> {
    fn drop(&mut self) {
        // The first first: those are the ones that the workers are about to take.
        self.0.iter().for_each(TaskHandle::withdraw);
    }
}

impl<I: Iterator, F, T> Map<I, F, T> {
    pub(super) fn new(engine: Arc<Engine>, site: Site, items: I, f: F) -> Self {
        let (threads, bound) = configure::size(&engine);
        let window = threads.saturating_mul(4).clamp(16, 4096).min(bound);
        let in_flight = InFlight(VecDeque::new());
        Self { engine, site, items: items.fuse(), f: Arc::new(f), window, in_flight, refused: None }
    }
}

impl<I, F, T> Map<I, F, T> {
    /// How many items may be submitted and not yet yielded; 0 counts as 1. The default is four for
    /// each of the pool's threads, within 16 to 4,096. It is never more than the pool holds.
    pub fn window(self, items: usize) -> Self {
        Self { window: items.clamp(1, configure::size(&self.engine).1), ..self }
    }

    fn submit(&mut self, task: impl FnOnce() -> T + Send + 'static)
    where
        T: Send + 'static,
    {
        let task = TaskBuilder::new(&self.engine, self.site, Once(task));
        // A wait for room must not hold back the next result.
        let answer = match self.in_flight.0.front() {
            Some(next) => task.submit_until(next.task()),
            None => task.submit(),
        };
        match answer {
            Ok(handle) => self.in_flight.0.push_back(handle),
            Err(refused) => self.refused = Some(refused),
        }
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
        // Reading an item may block, so a result that is there goes first.
        while self.refused.is_none()
            && self.in_flight.0.len() < self.window
            && !self.in_flight.0.front().is_some_and(TaskHandle::is_finished)
            && let Some(item) = self.items.next()
        {
            let f = Arc::clone(&self.f);
            self.submit(move || f(item));
        }
        match self.in_flight.pop() {
            Some(handle) => Some(handle.join().map_err(MapError::Join)),
            None => self.refused.take().map(|refused| Err(MapError::Rejected(refused))),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let taken = self.in_flight.0.len() + usize::from(self.refused.is_some());
        let (least, most) = self.items.size_hint();
        (least.saturating_add(taken), most.and_then(|most| most.checked_add(taken)))
    }
}

impl<I, F, T> fmt::Debug for Map<I, F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_struct("Map");
        map.field("pool", &self.engine.name())
            .field("in_flight", &self.in_flight.0.len())
            .finish_non_exhaustive()
    }
}

/// Why an item of [`Pool::map`](crate::Pool::map) has no result.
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
