//! [`Pool`] and all its methods, in the order in which a reader needs them.

use std::fmt::{self, Display};
use std::future::poll_fn;
use std::iter::{self, Empty};
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::batch::{self, RejectedBatch};
use super::builder::TaskBuilder;
use super::group::Group;
use super::hand_over::{self, Refused};
use super::handle::TaskHandle;
use super::map::Map;
use super::rejected::Rejected;
use super::repeat::RepeatHandle;
use super::scope::{self, Scope};
use super::track;
use crate::config::PoolConfig;
use crate::engine::admission::WhenFull;
use crate::engine::close::Closed;
use crate::engine::{self, Engine, configure, inspect};
use crate::error::{Cancelled, JoinError, RejectReason};
use crate::job::{
    Cadence, EitherOr, Fallible, Once, Options, Priority, Unfinished, WithData, Work,
};
use crate::ledger::PoolStats;
use crate::sync::after;

/// A named thread pool, from [`PoolFactory::get`](crate::PoolFactory::get) or a
/// [`Registry`](crate::Registry).
///
/// Clones are cheap and stand for the same pool. The registry owns it: dropping a `Pool` stops
/// nothing.
///
/// | To | Call |
/// |---|---|
/// | run a task | [`execute`](Self::execute) |
/// | get its value, or cancel it | [`submit`](Self::submit) |
/// | give it a delay, an expiry, a priority or a key | [`task`](Self::task) |
/// | also retry it, or keep its data if it does not succeed | [`task_with`](Self::task_with) |
/// | run tasks that borrow | [`scope`](Self::scope) |
/// | have a future drained | [`track`](Self::track) |
#[derive(Clone)]
pub struct Pool {
    engine: Arc<Engine>,
}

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
        self.execute_plain(Once(task), WhenFull::FollowRule).map_err(Refused::hand_back)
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
        self.task(task).submit()
    }

    /// Begins a task with options. [`TaskBuilder`] has them, and the verbs that hand it over.
    ///
    /// ```
    /// use pool_factory::{PoolFactory, Priority};
    ///
    /// let pool = PoolFactory::get("io");
    /// pool.task(|| println!("audit")).priority(Priority::Low).key("order 7").execute()?;
    /// # Ok::<(), pool_factory::Error>(())
    /// ```
    #[track_caller]
    #[inline]
    pub fn task<F, T>(&self, task: F) -> TaskBuilder<'_, Once<F>>
    where
        F: FnOnce() -> T + Send + 'static,
    {
        TaskBuilder::new(&self.engine, Location::caller(), Once(task))
    }

    /// Begins a task that can fail, and whose `data` the pool keeps between runs. It can have a
    /// [`retry`](TaskBuilder::retry) and a [`rescue`](TaskBuilder::rescue), beside all other options.
    ///
    /// Its last error is logged with the call site, and counted as `failed`.
    ///
    /// ```
    /// use pool_factory::{Backoff, PoolFactory};
    ///
    /// # fn send(_: &str) -> std::io::Result<()> { Ok(()) }
    /// PoolFactory::get("mail")
    ///     .task_with(String::from("Your order has shipped"), |mail| send(mail))
    ///     .retry(Backoff::new(5))
    ///     .rescue(|mail, why| println!("storing {mail:?} for the next start: {why:?}"))
    ///     .execute()?;
    /// # Ok::<(), pool_factory::Error>(())
    /// ```
    #[track_caller]
    pub fn task_with<D, F, T, E>(&self, data: D, task: F) -> TaskBuilder<'_, Bare<D, F>>
    where
        D: Send + 'static,
        F: FnMut(&mut D) -> Result<T, E> + Send + 'static,
        E: Display,
    {
        TaskBuilder::new(&self.engine, Location::caller(), WithData::new(data, task, iter::empty()))
    }

    /// Calls `body` with a [`Scope`], whose tasks may borrow from the caller. It returns only when each
    /// of them has ended or been dropped, even past a shutdown's deadline.
    ///
    /// ```
    /// use pool_factory::{Error, PoolFactory};
    ///
    /// let mut rows = [1, 2, 3];
    /// PoolFactory::get("cpu").scope(|scope| {
    ///     rows.iter_mut().try_for_each(|row| scope.execute(move || *row *= 2))?;
    ///     Ok::<_, Error>(())
    /// })??;
    /// assert_eq!(rows, [2, 4, 6]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If one of the tasks panicked, or was refused, cancelled, told to stop or dropped, so that a
    /// partial result never looks whole.
    ///
    /// # Panics
    ///
    /// If `body` does, once the tasks have been cancelled and have ended.
    pub fn scope<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R,
    ) -> Result<R, JoinError> {
        scope::run(&self.engine, body)
    }

    /// Makes `future` a running task of this pool, so that a shutdown waits for it. The application
    /// spawns the result on its own runtime; no thread of the pool is used. The wrapper borrows nothing
    /// from the pool, and is `Send` if `future` is.
    ///
    /// Inside it, the functions of [`task`](crate::task) work and submissions are follow-ups. At the
    /// deadline it is dropped without another poll, gives [`Cancelled`], and counts as interrupted.
    /// If its runtime drops it first, it counts as dropped. Its panic is counted, and passed on to
    /// the runtime.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let receipt = pool_factory::PoolFactory::get("mail").track(async { "sent" })?;
    /// assert_eq!(tokio::spawn(receipt).await??, "sent");
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the pool refuses it. It never waits: a full pool gives [`RejectReason::Full`].
    #[track_caller]
    pub fn track<F: Future>(
        &self,
        future: F,
    ) -> Result<impl Future<Output = Result<F::Output, Cancelled>> + use<F>, RejectReason> {
        track::begin(&self.engine, future, Location::caller())
    }

    /// Runs `task` on a [compute](crate::PoolConfig::compute) pool and waits for it, so it may
    /// borrow. Rayon's parallel iterators inside it use this pool's threads.
    ///
    /// It takes its turn, and is counted and refused, like any other task. On one of the pool's own
    /// threads it runs in place, unless half of that thread's stack is in use.
    ///
    /// ```
    /// use rayon::prelude::*;
    ///
    /// let prices = vec![3, 4, 5];
    /// let total = pool_factory::PoolFactory::get("cpu").install(|| prices.par_iter().sum::<u32>())?;
    /// assert_eq!(total, 12);
    /// # Ok::<(), pool_factory::RejectReason>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the pool is not a compute pool, refuses the task, or drops it before its turn.
    ///
    /// # Panics
    ///
    /// If the task does, once that has been counted and logged.
    #[track_caller]
    #[cfg(feature = "rayon")]
    pub fn install<R: Send>(&self, task: impl FnOnce() -> R + Send) -> Result<R, RejectReason> {
        super::install::run(&self.engine, task, Location::caller())
    }
}

/// Many tasks, and tasks that repeat.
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
        Map::new(Arc::clone(&self.engine), Location::caller(), items.into_iter(), f)
    }

    /// An empty [`Group`] of tasks on this pool.
    pub fn group<T>(&self) -> Group<T> {
        Group::new(Arc::clone(&self.engine))
    }

    /// Calls [`execute`](Self::execute) on each task, and returns how many there were.
    ///
    /// ```
    /// let pool = pool_factory::PoolFactory::get("io");
    /// let accepted = pool.execute_batch((0..3).map(|cart| move || println!("clear {cart}")))?;
    /// assert_eq!(accepted, 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Stops at the first task that is refused, and hands back that one and all after it.
    #[track_caller]
    pub fn execute_batch<I, F>(&self, tasks: I) -> Result<usize, RejectedBatch<F, I::IntoIter>>
    where
        I: IntoIterator<Item = F>,
        F: FnOnce() + Send + 'static,
    {
        batch::execute(&self.engine, tasks.into_iter(), Location::caller())
    }

    /// Runs `task` after `first`, and then every `period`, without drift. Runs never overlap, and
    /// those whose time passes during a long run or a stall are skipped.
    ///
    /// Each run is accepted and counted when it is due, even by a full pool. A run that panics, or is
    /// dropped, does not stop the later ones. They stop when intake closes.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let minute = Duration::from_secs(60);
    /// let pool = pool_factory::PoolFactory::get("io");
    /// let heartbeat = pool.schedule_at_fixed_rate(minute, minute, || println!("alive"))?;
    /// heartbeat.cancel();
    /// # Ok::<(), pool_factory::RejectReason>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `period` is zero, intake has closed, or the pool could not be made or get a thread.
    #[track_caller]
    pub fn schedule_at_fixed_rate(
        &self,
        first: Duration,
        period: Duration,
        task: impl FnMut() + Send + 'static,
    ) -> Result<RepeatHandle, RejectReason> {
        RepeatHandle::start(
            &self.engine,
            Location::caller(),
            first,
            Cadence::Rate(period),
            Box::new(task),
        )
    }

    /// Like [`schedule_at_fixed_rate`](Self::schedule_at_fixed_rate), but leaves a gap of `delay`
    /// between the end of one run and the start of the next.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let pool = pool_factory::PoolFactory::get("io");
    /// pool.schedule_with_fixed_delay(Duration::ZERO, Duration::from_secs(5), || println!("poll"))?;
    /// # Ok::<(), pool_factory::RejectReason>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If intake has closed, or the pool could not be made or get a thread.
    #[track_caller]
    pub fn schedule_with_fixed_delay(
        &self,
        first: Duration,
        delay: Duration,
        task: impl FnMut() + Send + 'static,
    ) -> Result<RepeatHandle, RejectReason> {
        RepeatHandle::start(
            &self.engine,
            Location::caller(),
            first,
            Cadence::Delay(delay),
            Box::new(task),
        )
    }
}

/// The pool itself.
impl Pool {
    #[inline]
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine }
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// The name that it was asked for by.
    pub fn name(&self) -> &str {
        self.engine.name()
    }

    /// Its counts, which go on after a shutdown.
    pub fn stats(&self) -> PoolStats {
        inspect::stats(&self.engine)
    }

    /// The settings that it was last given. Change the copy, and give it to
    /// [`configure`](crate::PoolFactory::configure), to keep the rest as it is.
    ///
    /// ```
    /// use pool_factory::PoolFactory;
    ///
    /// PoolFactory::configure("mail", PoolFactory::get("mail").config().max_threads(4))?;
    /// # Ok::<(), pool_factory::Error>(())
    /// ```
    pub fn config(&self) -> PoolConfig {
        configure::config(&self.engine)
    }

    /// Starts no more tasks until [`resume`](Self::resume). The pool still accepts them, running tasks
    /// go on, and waiting ones expire. A shutdown resumes it.
    ///
    /// ```
    /// let pool = pool_factory::PoolFactory::get("io");
    /// pool.pause();
    /// let total = pool.submit(|| 19 + 23)?;
    /// assert!(!total.is_finished());
    /// pool.resume();
    /// assert_eq!(total.join()?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pause(&self) {
        configure::set_paused(&self.engine, true);
    }

    /// Lets a [paused](Self::pause) pool start tasks again.
    pub fn resume(&self) {
        configure::set_paused(&self.engine, false);
    }

    /// Whether it is [paused](Self::pause).
    pub fn is_paused(&self) -> bool {
        configure::is_paused(&self.engine)
    }

    /// Whether intake has closed, so that it refuses all but follow-ups. A pool that could not be made
    /// is closed too.
    pub fn is_closed(&self) -> bool {
        !self.engine.stage().is_open()
    }

    /// A future that is ready once the pool [is closed](Self::is_closed).
    pub fn closed(&self) -> impl Future<Output = ()> + Send + use<> {
        let closed = Closed::new(Arc::clone(&self.engine));
        poll_fn(move |cx| closed.poll(cx.waker()))
    }

    /// Waits for a moment at which no task is queued or running, and no rescue is pending. One-off
    /// timers and retries count as queued; a repeat counts only while one of its runs is due.
    ///
    /// A task of this pool does not wait for itself, and the tasks behind it still run. If 128 such
    /// tasks are waiting already, it returns at once. It never returns if another task of the pool
    /// depends on the caller, by joining it or by being behind its key. A bare `rayon::spawn` job
    /// cannot be told from a task's piece, so it may leave one running task out.
    ///
    /// ```
    /// let pool = pool_factory::PoolFactory::get("io");
    /// pool.execute(|| println!("sent"))?;
    /// pool.wait_idle();
    /// assert_eq!(pool.stats().completed, 1);
    /// # Ok::<(), pool_factory::Rejected>(())
    /// ```
    pub fn wait_idle(&self) {
        engine::wait_idle(&self.engine, None);
    }

    /// Like [`wait_idle`](Self::wait_idle), but gives up after `timeout`. True if the pool was idle.
    /// A task of this pool keeps its thread meanwhile, and no other thread runs tasks in its stead.
    pub fn wait_idle_timeout(&self, timeout: Duration) -> bool {
        engine::wait_idle(&self.engine, after(timeout))
    }

    /// The most threads that it runs tasks on.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn max_threads(&self) -> usize {
        configure::size(&self.engine).0
    }

    /// How many more tasks fit just now.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn room(&self) -> usize {
        let (stats, bound) = (self.stats(), configure::size(&self.engine).1);
        bound.saturating_sub((stats.queued + stats.running) as usize)
    }
}

/// Shorthands for [`task`](Self::task) and [`task_with`](Self::task_with).
impl Pool {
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
        self.execute_plain(Once(task), WhenFull::NeverWait).map_err(Refused::hand_back)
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
        self.task(task).try_submit()
    }

    /// Like [`execute`](Self::execute), but waits for room without blocking the executor's thread.
    /// Nothing is submitted until the future is polled, nor if it is dropped while it waits.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// pool_factory::PoolFactory::get("io").execute_async(|| println!("sent")).await?;
    /// # Ok::<(), pool_factory::Rejected>(())
    /// # }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool refuses it.
    #[track_caller]
    pub fn execute_async<F>(&self, task: F) -> impl Future<Output = Result<(), Rejected>> + use<F>
    where
        F: FnOnce() + Send + 'static,
    {
        self.task(task).execute_async()
    }

    /// Like [`submit`](Self::submit), but waits for room without blocking the executor's thread.
    /// The first `.await` gives the handle, and a second one the value.
    ///
    /// ```
    /// # futures_lite::future::block_on(async {
    /// let handle = pool_factory::PoolFactory::get("cpu").submit_async(|| 6 * 7).await?;
    /// assert_eq!(handle.await?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool refuses it.
    #[track_caller]
    pub fn submit_async<T, F>(
        &self,
        task: F,
    ) -> impl Future<Output = Result<TaskHandle<T>, Rejected<T>>> + use<T, F>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.task(task).submit_async()
    }

    /// Like [`submit`](Self::submit), with a [`delay`](TaskBuilder::delay).
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let pool = pool_factory::PoolFactory::get("io");
    /// let retry = pool.schedule(Duration::from_millis(10), || "second try")?;
    /// assert_eq!(retry.join()?, "second try");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool refuses it. A follow-up is refused if it would not be due
    /// before the deadline.
    #[track_caller]
    pub fn schedule<T: Send + 'static>(
        &self,
        delay: Duration,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> Result<TaskHandle<T>, Rejected<T>> {
        self.task(task).delay(delay).submit()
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
        self.execute_plain(Fallible(task), WhenFull::FollowRule)
            .map_err(|Refused { refusal, work }| Rejected::new(refusal, work.0))
    }

    /// Calls exactly one of `run(data)` and `rescue(data)`: `rescue` if the task is refused or
    /// dropped, so that the application can store what it did not get to do.
    ///
    /// On a refusal `rescue` runs on the caller. Otherwise it runs like any other
    /// [rescue](TaskBuilder::rescue).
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
        let (work, site) = (EitherOr { data, run, rescue }, Location::caller());
        hand_over::detached(&self.engine, work, site, &Options::default(), WhenFull::FollowRule)
            .map_err(|Refused { refusal, work }| {
                let reason = refusal.reason;
                if work.discard(Unfinished::Dropped) {
                    refusal.take_back();
                }
                reason
            })
    }

    /// What `task(..).execute()` comes to without options. Going there directly spares each call site
    /// the code for the options.
    #[track_caller]
    #[inline(always)]
    fn execute_plain<W: Work + 'static>(
        &self,
        work: W,
        when_full: WhenFull,
    ) -> Result<(), Refused<W>> {
        hand_over::closure(&self.engine, work, Location::caller(), Priority::Normal, when_full)
    }
}

/// The work of a `task_with` that has neither a retry nor a rescue yet.
type Bare<D, F> = WithData<D, F, Empty<Duration>, fn(D, Unfinished)>;

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("name", &self.name()).finish_non_exhaustive()
    }
}

// A panic cannot leave a pool half-changed: no user code runs under its locks.
impl std::panic::UnwindSafe for Pool {}
impl std::panic::RefUnwindSafe for Pool {}
