//! One task at a time, from a thread.

use std::fmt::Display;
use std::panic::Location;
use std::sync::Arc;

use super::{Pool, TaskHandle};
use crate::engine::{Door, Refusal};
use crate::error::{RejectReason, Rejected};
use crate::job::{Fallible, Plain, Rescued, Submitted};
use crate::ledger::Site;

impl Pool {
    /// Runs `task` on the pool. If the pool is full, its [`Overflow`](crate::Overflow) rule applies;
    /// by default the caller waits for room.
    ///
    /// A panic in the task is logged and counted, and harms nothing else.
    ///
    /// ```
    /// pool_factory::PoolFactory::get("io").execute(|| println!("receipt sent"))?;
    /// # Ok::<(), pool_factory::Rejected>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool refuses it.
    #[track_caller]
    #[inline]
    pub fn execute(&self, task: impl FnOnce() + Send + 'static) -> Result<(), Rejected> {
        self.execute_through(Door::Any, task)
    }

    /// Like [`execute`](Self::execute), but never waits for room and never runs the task itself.
    ///
    /// ```
    /// if let Err(rejected) = pool_factory::PoolFactory::get("io").try_execute(|| ()) {
    ///     println!("answer 503: {rejected}");
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool refuses it, or is full.
    #[track_caller]
    #[inline]
    pub fn try_execute(&self, task: impl FnOnce() + Send + 'static) -> Result<(), Rejected> {
        self.execute_through(Door::Try, task)
    }

    /// Runs `task` on the pool, and gives a handle to its value.
    ///
    /// A closure that returns a future only makes that future: `submit(|| an_async_fn())` polls
    /// nothing. Use [`track`](Self::track) for async work.
    ///
    /// ```
    /// let total = pool_factory::PoolFactory::get("cpu").submit(|| 19 + 23)?;
    /// assert_eq!(total.join()?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool refuses it.
    #[track_caller]
    #[inline]
    pub fn submit<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> Result<TaskHandle<T>, Rejected<T>> {
        self.submit_through(Door::Any, Location::caller(), task)
    }

    /// Like [`submit`](Self::submit), but never waits for room and never runs the task itself.
    ///
    /// ```
    /// let total = pool_factory::PoolFactory::get("cpu").try_submit(|| 19 + 23)?;
    /// assert_eq!(total.join()?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool refuses it, or is full.
    #[track_caller]
    #[inline]
    pub fn try_submit<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> Result<TaskHandle<T>, Rejected<T>> {
        self.submit_through(Door::Try, Location::caller(), task)
    }

    /// Like [`execute`](Self::execute), for a task that can fail. Its error is logged with the call
    /// site, and counted as `failed`, which is a part of `completed`.
    ///
    /// ```
    /// let pool = pool_factory::PoolFactory::get("io");
    /// pool.execute_fallible(|| std::fs::remove_file("no such file"))?;
    /// pool.wait_idle();
    /// assert_eq!(pool.stats().failed, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool refuses it.
    #[track_caller]
    pub fn execute_fallible<F, E>(&self, task: F) -> Result<(), Rejected<Result<(), E>>>
    where
        F: FnOnce() -> Result<(), E> + Send + 'static,
        E: Display,
    {
        self.engine.submit(Fallible(task), Location::caller(), None, Door::Any).map_err(
            |Refusal { reason, job }| Rejected::new(reason, job.into_body::<Fallible<F>>().0),
        )
    }

    /// Calls exactly one of `run(data)` and `rescue(data)`: `rescue` if the task is refused or
    /// dropped, so that the application can store what it did not get to do.
    ///
    /// On a refusal `rescue` runs on the caller. Otherwise it runs on any thread, perhaps beside
    /// other rescues.
    ///
    /// ```
    /// pool_factory::PoolFactory::get("mail").execute_or(
    ///     String::from("Your order has shipped"),
    ///     |mail| println!("sending {mail}"),
    ///     |mail| println!("storing {mail} for the next start"),
    /// )?;
    /// # Ok::<(), pool_factory::RejectReason>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the pool refused the task. `rescue` has then been called.
    #[track_caller]
    pub fn execute_or<D: Send + 'static>(
        &self,
        data: D,
        run: impl FnOnce(D) + Send + 'static,
        rescue: impl FnOnce(D) + Send + 'static,
    ) -> Result<(), RejectReason> {
        let body = Rescued { data, run, rescue };
        self.engine.submit(body, Location::caller(), None, Door::Any).map_err(
            |Refusal { reason, job }| {
                job.discard();
                reason
            },
        )
    }

    #[track_caller]
    #[inline]
    fn execute_through<F>(&self, door: Door, task: F) -> Result<(), Rejected>
    where
        F: FnOnce() + Send + 'static,
    {
        self.engine
            .submit(Plain(task), Location::caller(), None, door)
            .map_err(hand_back_plain::<F>)
    }

    #[inline]
    pub(super) fn submit_through<F, T>(
        &self,
        door: Door,
        site: Site,
        task: F,
    ) -> Result<TaskHandle<T>, Rejected<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let (body, handle) = self.with_handle(task);
        self.engine
            .submit(body, site, Some(handle.outcome()), door)
            .map_err(hand_back_submitted::<F, T>)?;
        Ok(handle)
    }

    #[inline]
    pub(super) fn with_handle<F, T: Send + 'static>(
        &self,
        task: F,
    ) -> (Submitted<F, T>, TaskHandle<T>) {
        let outcome = Arc::default();
        let handle = TaskHandle::new(Arc::clone(&self.engine), Arc::clone(&outcome));
        (Submitted { task, outcome }, handle)
    }
}

pub(super) fn hand_back_plain<F: FnOnce() + Send + 'static>(refusal: Refusal) -> Rejected {
    Rejected::new(refusal.reason, refusal.job.into_body::<Plain<F>>().0)
}

pub(super) fn hand_back_submitted<F, T>(refusal: Refusal) -> Rejected<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    Rejected::new(refusal.reason, refusal.job.into_body::<Submitted<F, T>>().task)
}
