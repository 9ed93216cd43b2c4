//! One way to hand over work: two kinds of it, some options, and six verbs.

use std::fmt::{self, Display};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::hand_over::{self, Refused, new_task, take_back};
use super::handle::TaskHandle;
use super::rejected::{Rejected, RejectedData};
use crate::engine::Engine;
use crate::engine::admission::{Refusal, WhenFull};
use crate::job::{
    Detached, KeyId, Once, Options, Priority, Task, TraceContext, Traced, Unfinished, WithData,
    Work,
};
use crate::ledger::Site;

/// The two kinds of work that a [`TaskBuilder`] can have.
pub trait Kind {
    /// What a handle gives: `T` for [`task`](crate::Pool::task), and `Result<T, E>` for
    /// [`task_with`](crate::Pool::task_with).
    type Value;
    /// What a refusal gives: [`Rejected`] for `task`, and [`RejectedData`] for `task_with`.
    type Rejected;
}

/// What the verbs need of a kind.
pub(super) trait HandBack: Kind + Work<Output = Self::Value> + 'static {
    /// Whether it ends with its first run, and has no rescue.
    const RUNS_ONCE: bool;

    fn hand_back(self, refusal: Refusal) -> Self::Rejected;
}

impl<F: FnOnce() -> T, T> Kind for Once<F> {
    type Value = T;
    type Rejected = Rejected<T>;
}

impl<F: FnOnce() -> T + Send + 'static, T> HandBack for Once<F> {
    const RUNS_ONCE: bool = true;

    fn hand_back(self, refusal: Refusal) -> Rejected<T> {
        Rejected::new(refusal, self.0)
    }
}

impl<D, F: FnMut(&mut D) -> Result<T, E>, I, R, T, E> Kind for WithData<D, F, I, R> {
    type Value = Result<T, E>;
    type Rejected = RejectedData<D>;
}

impl<D, F, I, R, T, E> HandBack for WithData<D, F, I, R>
where
    D: Send + 'static,
    F: FnMut(&mut D) -> Result<T, E> + Send + 'static,
    I: Iterator<Item = Duration> + Send + 'static,
    R: FnOnce(D, Unfinished) + Send + 'static,
    E: Display,
{
    const RUNS_ONCE: bool = false;

    fn hand_back(self, refusal: Refusal) -> RejectedData<D> {
        RejectedData::new(refusal, self.into_data())
    }
}

impl<K: HandBack> Refused<K> {
    pub(super) fn hand_back(self) -> K::Rejected {
        self.work.hand_back(self.refusal)
    }
}

/// A task on its way to a pool, from [`Pool::task`](crate::Pool::task) or
/// [`Pool::task_with`](crate::Pool::task_with). Give it options, and end with a verb. Every
/// combination works.
///
/// | If the pool is full | Without a handle | With a [`TaskHandle`] |
/// |---|---|---|
/// | follow its [`Overflow`](crate::Overflow) rule | [`execute`](Self::execute) | [`submit`](Self::submit) |
/// | never wait | [`try_execute`](Self::try_execute) | [`try_submit`](Self::try_submit) |
/// | wait in async code | [`execute_async`](Self::execute_async) | [`submit_async`](Self::submit_async) |
///
/// ```
/// use pool_factory::{Backoff, PoolFactory, Priority};
/// use std::time::Duration;
///
/// # fn send(_: &str) -> std::io::Result<()> { Ok(()) }
/// PoolFactory::get("mail")
///     .task_with(String::from("Your order has shipped"), |mail| send(mail))
///     .key("customer 7")
///     .priority(Priority::High)
///     .retry(Backoff::new(5))
///     .expire_after(Duration::from_secs(600))
///     .rescue(|mail, why| println!("storing {mail:?}: {why:?}"))
///     .execute()?;
/// # Ok::<(), pool_factory::Error>(())
/// ```
#[must_use = "nothing runs until a verb such as `execute` is called"]
pub struct TaskBuilder<'pool, K> {
    engine: &'pool Arc<Engine>,
    site: Site,
    options: Options,
    work: K,
}

impl<'pool, K> TaskBuilder<'pool, K> {
    #[inline]
    pub(super) fn new(engine: &'pool Arc<Engine>, site: Site, work: K) -> Self {
        Self { engine, site, options: Options::default(), work }
    }

    /// Queues the task once `delay` has passed, and never before.
    ///
    /// It is accepted now: it counts as queued, and towards the pool's bound. At shutdown it still
    /// runs if it is due before the deadline. If not, it is dropped at once, or refused if it is a
    /// follow-up.
    #[inline]
    pub fn delay(mut self, delay: Duration) -> Self {
        self.options.delay = Some(delay);
        self
    }

    /// Starts no run or retry later than `lifetime` after the task was accepted.
    ///
    /// A task that is waiting then is dropped within 100 ms, even if every worker is stuck. Its handle
    /// gives [`JoinError::Dropped`](crate::JoinError::Dropped). A run that has begun goes on.
    #[inline]
    pub fn expire_after(mut self, lifetime: Duration) -> Self {
        self.options.expire_after = Some(lifetime);
        self
    }

    /// Has the task start before those of a lower [`Priority`]. It never overtakes a task of its key.
    #[inline]
    pub fn priority(mut self, priority: Priority) -> Self {
        self.options.priority = priority;
        self
    }

    /// Runs the tasks of this pool with equal keys one at a time, in the order in which they were
    /// accepted. A delayed task takes its place when it is due.
    ///
    /// A key is free once its task has ended, after all its retries and the rescue of a failure. A
    /// task that waits for its key holds no thread. One key may have up to
    /// [`key_capacity`](crate::PoolConfig::key_capacity) tasks. [`KeyId`] says which keys are equal.
    ///
    /// A task that expires, or is withdrawn or evicted, leaves its key at once. Its rescue may run
    /// beside other tasks of that key.
    #[inline]
    pub fn key(mut self, key: impl Hash) -> Self {
        self.options.key = Some(KeyId::of(key));
        self
    }
}

impl<'pool, D, F, I, R> TaskBuilder<'pool, WithData<D, F, I, R>> {
    /// Runs the task again after an error, once for each of `delays`. [`Backoff`](crate::Backoff) gives
    /// the usual ones.
    ///
    /// A retry waits without a thread, and keeps the task's handle, its key and its place under the
    /// pool's bound. A panic is not retried, nor is an error after [`give_up`](crate::task::give_up).
    /// At shutdown, a retry that is not due before the deadline is dropped at once.
    pub fn retry<J>(self, delays: J) -> TaskBuilder<'pool, WithData<D, F, J::IntoIter, R>>
    where
        J: IntoIterator<Item = Duration, IntoIter: Send + 'static>,
    {
        let Self { engine, site, options, work } = self;
        TaskBuilder { engine, site, options, work: work.with_delays(delays.into_iter()) }
    }

    /// Gives the data to `rescue`, once, if the task ends in any way but `Ok`. [`Unfinished`] says how.
    /// Work that is rescued is not reported as lost.
    ///
    /// After a last run that fails or panics, the rescue follows on the same thread. Other rescues
    /// need no worker: they begin in order, on at most as many other threads as the pool has, and a
    /// shutdown waits for them. A refusal does not call the rescue, and a task that is abandoned at
    /// shutdown still has its data.
    pub fn rescue<Q>(self, rescue: Q) -> TaskBuilder<'pool, WithData<D, F, I, Q>>
    where
        Q: FnOnce(D, Unfinished) + Send + 'static,
    {
        let Self { engine, site, options, work } = self;
        TaskBuilder { engine, site, options, work: work.with_rescue(rescue) }
    }
}

#[expect(private_bounds, reason = "both kinds of work have it, and users cannot add a kind")]
impl<K: HandBack> TaskBuilder<'_, K> {
    /// Hands the task over. If the pool is full, its [`Overflow`](crate::Overflow) rule applies; by
    /// default the caller waits for room.
    ///
    /// # Errors
    ///
    /// Hands the task or its data back if the pool refuses it.
    #[inline]
    pub fn execute(self) -> Result<(), K::Rejected> {
        self.execute_with(WhenFull::FollowRule)
    }

    /// Like [`execute`](Self::execute), but never waits for room and never runs the task itself.
    ///
    /// # Errors
    ///
    /// Hands the task or its data back if the pool refuses it, or is full.
    #[inline]
    pub fn try_execute(self) -> Result<(), K::Rejected> {
        self.execute_with(WhenFull::NeverWait)
    }

    /// Like [`execute`](Self::execute), but waits for room without blocking the executor's thread.
    /// Nothing is handed over until the future is polled, nor if it is dropped while it waits.
    ///
    /// # Errors
    ///
    /// Hands the task or its data back if the pool refuses it.
    pub fn execute_async(self) -> impl Future<Output = Result<(), K::Rejected>> + use<K> {
        let Self { engine, site, options, work } = self;
        let engine = Arc::clone(engine);
        // Either form takes the caller's span now, and not that of whoever polls the future.
        let work = if K::RUNS_ONCE && options.is_plain() {
            Ok(Traced { context: TraceContext::current(), work })
        } else {
            Err(new_task(Detached(work), site, &options, false))
        };
        async move {
            match work {
                Ok(work) => hand_over::closure_async(&engine, work, site, &options).await,
                Err(task) => hand_over::task_async(&engine, task.clone(), &options)
                    .await
                    .map_err(|refusal| take_back(&task, refusal).map(|work| work.0)),
            }
            .map_err(Refused::hand_back)
        }
    }

    /// Like [`execute`](Self::execute), and gives a handle to the task's value.
    ///
    /// # Errors
    ///
    /// Hands the task or its data back if the pool refuses it.
    #[inline]
    pub fn submit(self) -> Result<TaskHandle<K::Value>, K::Rejected>
    where
        K::Value: Send,
    {
        self.submit_with(WhenFull::FollowRule)
    }

    /// Like [`try_execute`](Self::try_execute), and gives a handle to the task's value.
    ///
    /// # Errors
    ///
    /// Hands the task or its data back if the pool refuses it, or is full.
    #[inline]
    pub fn try_submit(self) -> Result<TaskHandle<K::Value>, K::Rejected>
    where
        K::Value: Send,
    {
        self.submit_with(WhenFull::NeverWait)
    }

    /// Like [`execute_async`](Self::execute_async), and gives a handle to the task's value. The first
    /// `.await` gives the handle, and a second one the value.
    ///
    /// # Errors
    ///
    /// Hands the task or its data back if the pool refuses it.
    pub fn submit_async(
        self,
    ) -> impl Future<Output = Result<TaskHandle<K::Value>, K::Rejected>> + use<K>
    where
        K::Value: Send,
    {
        let Self { engine, site, options, work } = self;
        let (engine, task) = (Arc::clone(engine), new_task(work, site, &options, true));
        async move {
            match hand_over::task_async(&engine, task.clone(), &options).await {
                Ok(()) => Ok(TaskHandle::new(engine, task)),
                Err(refusal) => Err(take_back(&task, refusal).hand_back()),
            }
        }
    }

    /// Like `submit` for a task with no options, but a wait for room ends when `other` has ended.
    #[inline]
    pub(super) fn submit_until(self, other: &Task) -> Result<TaskHandle<K::Value>, K::Rejected>
    where
        K::Value: Send,
    {
        let Self { engine, site, options, work } = self;
        let task = new_task(work, site, &options, true);
        match hand_over::task_until(engine, task.clone(), other) {
            Ok(()) => Ok(TaskHandle::new(Arc::clone(engine), task)),
            Err(refusal) => Err(take_back(&task, refusal).hand_back()),
        }
    }

    #[inline]
    fn execute_with(self, when_full: WhenFull) -> Result<(), K::Rejected> {
        let Self { engine, site, options, work } = self;
        if K::RUNS_ONCE && options.is_plain() {
            return hand_over::closure(engine, work, site, options.priority, when_full)
                .map_err(Refused::hand_back);
        }
        hand_over::detached(engine, work, site, &options, when_full).map_err(Refused::hand_back)
    }

    #[inline]
    fn submit_with(self, when_full: WhenFull) -> Result<TaskHandle<K::Value>, K::Rejected>
    where
        K::Value: Send,
    {
        let Self { engine, site, options, work } = self;
        let task = new_task(work, site, &options, true);
        match hand_over::task(engine, &task, |task| task.clone(), &options, when_full) {
            Ok(()) => Ok(TaskHandle::new(Arc::clone(engine), task)),
            Err((_, refusal)) => Err(take_back(&task, refusal).hand_back()),
        }
    }
}

impl<K> fmt::Debug for TaskBuilder<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("TaskBuilder");
        builder
            .field("pool", &self.engine.name())
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
