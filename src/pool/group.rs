//! Tasks that are waited for, or cancelled, together.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use super::builder::TaskBuilder;
use super::handle::TaskHandle;
use super::rejected::Rejected;
use crate::engine::{Engine, context, join};
use crate::error::JoinError;
use crate::job::Once;
use crate::sync::{Mutex, after, block_on};

/// How many of its oldest tasks a group names as what it waits for, when a task waits for it.
const AWAITED: usize = 64;

/// Tasks that belong together. As an iterator it yields their results as they finish, and ends when
/// it is empty. Dropping it lets them run.
///
/// ```
/// let mut quotes = pool_factory::PoolFactory::get("io").group();
/// for price in [30, 10, 20] {
///     quotes.submit(move || price)?;
/// }
/// let first = quotes.next().expect("three were submitted")?;
/// quotes.cancel();
/// assert!([10, 20, 30].contains(&first));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a group is how its tasks are waited for"]
pub struct Group<T> {
    engine: Arc<Engine>,
    /// By order of submission.
    members: BTreeMap<u64, Member<T>>,
    submitted: u64,
    finished: Arc<Mutex<Finished>>,
    /// Taken from `finished`, a lock's worth at a time.
    ready: VecDeque<u64>,
}

struct Member<T> {
    handle: TaskHandle<T>,
    /// Kept so that it is freed by the thread that made it, which is much cheaper.
    _notice: Waker,
}

#[derive(Default)]
struct Finished {
    members: VecDeque<u64>,
    waiter: Option<Waker>,
}

/// Reports one member's end.
struct Notice {
    member: u64,
    finished: Arc<Mutex<Finished>>,
}

impl Wake for Notice {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut finished = self.finished.lock();
        finished.members.push_back(self.member);
        let waiter = finished.waiter.take();
        drop(finished);
        if let Some(waiter) = waiter {
            waiter.wake();
        }
    }
}

impl<T> Group<T> {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        let (members, finished, ready) = Default::default();
        Self { engine, members, submitted: 0, finished, ready }
    }

    /// Like [`Pool::submit`](crate::Pool::submit), with the group keeping the handle.
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool refuses it.
    #[track_caller]
    pub fn submit(&mut self, task: impl FnOnce() -> T + Send + 'static) -> Result<(), Rejected<T>>
    where
        T: Send + 'static,
    {
        let handle = TaskBuilder::new(&self.engine, Location::caller(), Once(task)).submit()?;
        let member = self.submitted;
        self.submitted += 1;
        let notice = Waker::from(Arc::new(Notice { member, finished: Arc::clone(&self.finished) }));
        if handle.task().notify(notice.clone()).is_ready() {
            self.ready.push_back(member);
        }
        self.members.insert(member, Member { handle, _notice: notice });
        Ok(())
    }

    /// Like [`next`](Iterator::next), but waits for at most `timeout`. It also gives `None` if no task
    /// has finished by then; [`is_empty`](Self::is_empty) tells the two apart.
    pub fn next_timeout(&mut self, timeout: Duration) -> Option<Result<T, JoinError>> {
        let member = match self.next_without_waiting()? {
            Poll::Ready(member) => member,
            Poll::Pending => block_on(after(timeout), |waker| self.poll_finished(Some(waker)))?,
        };
        self.take(member)
    }

    /// `None` if the group is empty.
    fn next_without_waiting(&mut self) -> Option<Poll<u64>> {
        let (&first, _) = self.members.first_key_value()?;
        Some(if self.engine.is_forked() { Poll::Ready(first) } else { self.poll_finished(None) })
    }

    fn poll_finished(&mut self, waker: Option<&Waker>) -> Poll<u64> {
        // A member that has given `Deadlock` is gone by the time that it ends.
        while self.ready.front().is_some_and(|member| !self.members.contains_key(member)) {
            self.ready.pop_front();
        }
        if self.ready.is_empty() {
            let mut finished = self.finished.lock();
            std::mem::swap(&mut self.ready, &mut finished.members);
            finished.waiter = if self.ready.is_empty() { waker.cloned() } else { None };
            drop(finished);
            return if self.ready.is_empty() { Poll::Pending } else { self.poll_finished(waker) };
        }
        self.ready.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    fn take(&mut self, member: u64) -> Option<Result<T, JoinError>> {
        if self.ready.capacity() > 8 * self.members.len().max(32) {
            self.ready.shrink_to(2 * self.members.len());
            self.finished.lock().members.shrink_to(2 * self.members.len());
        }
        self.members.remove(&member).map(|member| member.handle.join())
    }

    /// How many results have not been taken.
    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Whether all results have been taken.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Waits for all the tasks, and gives their results in the order of submission.
    pub fn join(self) -> Vec<Result<T, JoinError>> {
        self.members.into_values().map(|member| member.handle.join()).collect()
    }

    /// Waits for all the tasks for at most `timeout`, and leaves their results in the group. True if
    /// all have finished.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        let until = after(timeout);
        self.members.values().all(|member| member.handle.wait_until(until))
    }

    /// [Cancels](TaskHandle::cancel) each task, and returns how many were withdrawn.
    pub fn cancel(&self) -> usize {
        // The last first: a running task that stops must not make way for one that is still queued.
        self.members.values().rev().filter(|member| member.handle.cancel()).count()
    }
}

impl<T> Iterator for Group<T> {
    type Item = Result<T, JoinError>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Poll::Ready(member) = self.next_without_waiting()? {
            return self.take(member);
        }
        let (&first, oldest) = self.members.first_key_value()?;
        if join::spin(Duration::MAX, || oldest.handle.is_finished())
            && let Poll::Ready(member) = self.poll_finished(None)
        {
            return self.take(member);
        }
        // Only the wait of a task can be part of a circle.
        let awaited = if context::works_for(|_| true) { AWAITED } else { 0 };
        let tasks: Vec<_> =
            self.members.values().take(awaited).map(|it| it.handle.task_ref()).collect();
        let engine = Arc::clone(&self.engine);
        match join::wait_for_any(&engine, &tasks, |waker| self.poll_finished(Some(waker))) {
            Ok(member) => self.take(member),
            Err(join::Deadlock) => self.members.remove(&first).map(|_| Err(JoinError::Deadlock)),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len(), Some(self.len()))
    }
}

impl<T> fmt::Debug for Group<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("pool", &self.engine.name())
            .field("len", &self.len())
            .finish()
    }
}
