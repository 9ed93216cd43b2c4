//! One test's own pools and clock.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, thread};

use crate::clock::{LAST_IN_SANDBOX, NEVER_IN_SANDBOX, Time};
use crate::contain::OneLine;
use crate::registry::Registry;
use crate::sandbox::{self, Entered, Pauses, SandboxState};
use crate::shutdown::ShutdownOptions;

const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);

/// How often an advance without an end moves the clock, beyond once for each task that was queued.
const MOST_EXTRA_STEPS: u64 = 10_000;

/// A store's clock counts in milliseconds, so a shorter step might change nothing for it.
const LEAST_STORED_STEP: Duration = Duration::from_millis(1);

/// Only tasks that are busy get this time, so that one that is about to panic does.
const LAST_MOMENT: Duration = Duration::from_millis(250);

/// Gives one test its own pools, and a clock that stands still.
///
/// On this thread and on the threads of the sandbox's pools, [`PoolFactory`](crate::PoolFactory) means a
/// private registry. Its delays, repeats, retries and expiry follow the sandbox's clock, and so do
/// [`task::sleep`](crate::task::sleep), [`task::wait_draining`](crate::task::wait_draining) and
/// [`CancelToken::sleep`](crate::CancelToken::sleep).
///
/// ```
/// use pool_factory::{PoolFactory, testing::Sandbox};
/// use std::time::Duration;
///
/// let sandbox = Sandbox::new();
/// let reminder = PoolFactory::get("mail").schedule(Duration::from_secs(3600), || "sent")?;
///
/// sandbox.advance(Duration::from_secs(3599));
/// assert!(!reminder.is_finished());
/// sandbox.advance(Duration::from_secs(1));
/// assert!(reminder.is_finished());
/// # Ok::<(), pool_factory::Rejected<&str>>(())
/// ```
///
/// Other threads are outside it. So are a [`Pool`](crate::Pool) that was got earlier or is kept in a
/// static, any other [`Registry`], and the [`Lifecycle`](crate::Lifecycle). If sandboxes nest, the newest
/// counts.
///
/// Only this thread can move the clock. So where it would otherwise wait for ever, as in a `join` of a
/// delayed task or in `task::sleep`, the wait moves the clock as far as it needs.
///
/// ```compile_fail
/// let sandbox = pool_factory::testing::Sandbox::new();
/// std::thread::spawn(move || sandbox.settle()); // It is not `Send`.
/// ```
///
/// # Panics
///
/// Dropping it shuts its pools down without waiting out a grace. The drop then panics if a task, a
/// rescue or a callback has panicked and nobody saw it, unless the thread is panicking already. A panic
/// is seen if a handle, a scope or `install` gave it, or a rescue got
/// [`Unfinished::Panicked`](crate::Unfinished::Panicked).
#[must_use = "the sandbox ends when it is dropped"]
pub struct Sandbox {
    registry: Arc<Registry>,
    state: Arc<SandboxState>,
    settle_timeout: Duration,
    _entered: Entered,
}

impl Sandbox {
    /// Puts this thread into a new sandbox, which has no pools yet.
    pub fn new() -> Self {
        let mut state = None;
        let registry = Arc::new_cyclic(|registry: &Weak<Registry>| {
            Registry::for_sandbox(state.insert(sandbox::open(registry.clone())))
        });
        let state = state.expect("the closure has run");
        Self { registry, _entered: sandbox::enter(&state), state, settle_timeout: SETTLE_TIMEOUT }
    }

    /// How much real time a [`settle`](Self::settle) may take. The default is 10 s.
    pub fn settle_timeout(mut self, timeout: Duration) -> Self {
        self.settle_timeout = timeout;
        self
    }

    /// The registry that `PoolFactory` means in the sandbox. Its pools follow the sandbox's clock,
    /// whichever thread uses them.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// How far the clock has moved.
    pub fn elapsed(&self) -> Duration {
        self.state.now().since(Time::default())
    }

    /// The time of day in the sandbox: the real one, plus what has [elapsed](Self::elapsed). A durable
    /// queue that was opened in the sandbox goes by this time.
    ///
    /// ```
    /// use pool_factory::testing::Sandbox;
    /// use std::time::{Duration, SystemTime};
    ///
    /// let sandbox = Sandbox::new();
    /// sandbox.advance(Duration::from_secs(3600));
    /// assert!(sandbox.now() > SystemTime::now() + Duration::from_secs(3500));
    /// ```
    pub fn now(&self) -> SystemTime {
        SystemTime::now() + self.elapsed()
    }

    /// Waits until all that is left is waiting for the clock, or is in a paused pool. That includes a
    /// task that sleeps, and whatever is queued behind it or waits for it.
    ///
    /// A [tracked](crate::Pool::track) future is not waited for: await it. The tasks of a durable
    /// queue that one of its pools serves are waited for, if they are due.
    ///
    /// ```
    /// use pool_factory::{PoolFactory, testing::Sandbox};
    ///
    /// let sandbox = Sandbox::new();
    /// PoolFactory::get("io").execute(|| PoolFactory::get("mail").execute(|| ()).unwrap())?;
    /// sandbox.settle();
    /// assert_eq!(PoolFactory::get("mail").stats().completed, 1);
    /// # Ok::<(), pool_factory::Rejected>(())
    /// ```
    ///
    /// # Panics
    ///
    /// With the snapshot, if it takes longer than the [timeout](Self::settle_timeout). A task that blocks
    /// on anything else, such as a channel or `std::thread::sleep`, counts as busy.
    #[track_caller]
    pub fn settle(&self) {
        self.wait_until_settled();
    }

    /// Like [`settle`](Self::settle), but lets the runtime go on meanwhile. On a runtime with one
    /// thread, the async handlers of a durable queue need that.
    ///
    /// ```
    /// use pool_factory::{PoolFactory, testing::Sandbox};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), pool_factory::Rejected> {
    /// let sandbox = Sandbox::new();
    /// let mail = PoolFactory::get("mail").submit(|| ())?;
    /// sandbox.settle_async().await;
    /// assert!(mail.is_finished());
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// As `settle` does.
    pub async fn settle_async(&self) {
        self.await_settled().await;
    }

    #[track_caller]
    fn wait_until_settled(&self) -> Settled {
        let (began, mut pauses) = (Instant::now(), Pauses::default());
        loop {
            if let Some(settled) = self.look_in_time(began) {
                return settled;
            }
            pauses.pause();
        }
    }

    async fn await_settled(&self) -> Settled {
        let (began, mut pauses) = (Instant::now(), Pauses::default());
        loop {
            // The pause comes first, so that what the test has just spawned gets its turn.
            pauses.pause_async().await;
            if let Some(settled) = self.look_in_time(began) {
                return settled;
            }
        }
    }

    #[track_caller]
    fn look_in_time(&self, began: Instant) -> Option<Settled> {
        let (settled, timeout) = (self.look(), self.settle_timeout);
        assert!(
            settled.is_some() || began.elapsed() < timeout,
            "the sandbox has not settled after {timeout:?} of real time:\n{}",
            self.registry.snapshot()
        );
        settled
    }

    /// `None` while something is busy. A durable queue gives a pool its tasks a few at a time, so an
    /// idle pool may still get more.
    fn look(&self) -> Option<Settled> {
        let suppliers = self.state.suppliers();
        if suppliers.is_empty() {
            return sandbox::is_settled(&self.state).then_some(Settled { stored_due: None });
        }
        let accepted = || self.registry.pools().iter().map(|it| it.stats().accepted).sum::<u64>();
        let before = accepted();
        if !sandbox::is_settled(&self.state) {
            return None;
        }
        let supplies: Vec<_> = suppliers.iter().map(|supplier| supplier.catch_up()).collect();
        let is_busy = supplies.iter().any(|supply| supply.is_busy);
        if is_busy || accepted() != before || !sandbox::is_settled(&self.state) {
            return None;
        }
        let wait = supplies.iter().filter_map(|supply| supply.next_due).min();
        let due = wait.map(|wait| self.state.now().after(wait.max(LEAST_STORED_STEP)));
        Some(Settled { stored_due: due.filter(|&due| due < NEVER_IN_SANDBOX) })
    }

    /// [Settles](Self::settle), and then moves the clock by `duration`. It stops at each timer on the
    /// way, and settles there.
    ///
    /// The clock ends after 20 years. A longer `duration`, such as `Duration::MAX`, means until no timer
    /// is left, and leaves the clock at the last one. A delay of `Duration::MAX` never ends.
    ///
    /// # Panics
    ///
    /// As `settle` does. Also if it is to go on until no timer is left, and timers keep coming, as with
    /// a repeat or an endless retry: it gives up after 10,000 of them.
    #[track_caller]
    pub fn advance(&self, duration: Duration) {
        let mut settled = self.wait_until_settled();
        let mut advance = Advance::new(self, duration);
        while advance.step(settled) {
            settled = self.wait_until_settled();
        }
    }

    /// Like [`advance`](Self::advance), but settles as [`settle_async`](Self::settle_async) does.
    ///
    /// ```
    /// use pool_factory::{PoolFactory, testing::Sandbox};
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let (sandbox, hour) = (Sandbox::new(), Duration::from_secs(3600));
    /// let reminder = PoolFactory::get("mail").schedule(hour, || "sent")?;
    /// sandbox.advance_async(hour).await;
    /// assert_eq!(reminder.await?, "sent");
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// As `advance` does.
    pub async fn advance_async(&self, duration: Duration) {
        let mut settled = self.await_settled().await;
        let mut advance = Advance::new(self, duration);
        while advance.step(settled) {
            settled = self.await_settled().await;
        }
    }

    /// The messages of the panics that nobody has seen so far, which now count as seen.
    ///
    /// ```
    /// use pool_factory::{PoolFactory, testing::Sandbox};
    ///
    /// let sandbox = Sandbox::new();
    /// PoolFactory::get("mail").execute(|| panic!("no such address"))?;
    /// sandbox.settle();
    /// assert_eq!(sandbox.take_panics(), ["no such address"]);
    /// # Ok::<(), pool_factory::Rejected>(())
    /// ```
    pub fn take_panics(&self) -> Vec<String> {
        self.state.take_unseen_panics().into_iter().map(|panic| panic.message).collect()
    }
}

/// Says that only the clock can make something happen.
struct Settled {
    /// When a durable queue next has something to do.
    stored_due: Option<Time>,
}

/// The steps of one advance of the clock.
struct Advance<'a> {
    sandbox: &'a Sandbox,
    /// `None` means until no timer is left.
    target: Option<Time>,
    steps: u64,
    /// The limit for an advance without a target.
    most_steps: u64,
}

impl<'a> Advance<'a> {
    fn new(sandbox: &'a Sandbox, duration: Duration) -> Self {
        let target = Some(sandbox.state.now().after(duration)).filter(|&it| it <= LAST_IN_SANDBOX);
        let queued: u64 = sandbox.registry.pools().iter().map(|pool| pool.stats().queued).sum();
        Self { sandbox, target, steps: 0, most_steps: queued + MOST_EXTRA_STEPS }
    }

    /// Moves the clock to its next stop. False if the advance is over.
    #[track_caller]
    fn step(&mut self, settled: Settled) -> bool {
        let Sandbox { state, registry, .. } = self.sandbox;
        if self.target.is_some_and(|target| state.now() >= target) {
            return false;
        }
        let stops = [sandbox::next_time(state), settled.stored_due, self.target];
        let Some(next) = stops.into_iter().flatten().min() else {
            return false;
        };
        assert!(
            self.target.is_some() || self.steps < self.most_steps && next <= LAST_IN_SANDBOX,
            "the sandbox still has timers after {} of them and {}; \
             a repeat or an endless retry needs an `advance` by a limited time:\n{}",
            self.steps,
            humantime::format_duration(self.sandbox.elapsed()),
            registry.snapshot()
        );
        sandbox::move_to(state, next);
        self.steps += 1;
        true
    }
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.state.begin_drop();
        self.registry.shutdown_all_with(ShutdownOptions::new().grace(LAST_MOMENT));
        sandbox::end(&self.state);

        let panics = self.state.take_unseen_panics();
        let lines = panics.iter().map(|it| format!("\n  {}: {}", it.culprit, OneLine(&it.message)));
        let text = format!("panics in the sandbox that nobody saw:{}", lines.collect::<String>());
        match panics.is_empty() {
            true => {}
            // A second panic would abort all the tests. These may well be the cause of the first.
            false if thread::panicking() => eprintln!("{text}"),
            false => panic!("{text}"),
        }
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sandbox = f.debug_struct("Sandbox");
        sandbox.field("elapsed", &self.elapsed()).field("registry", &self.registry).finish()
    }
}

// As for `Registry`.
impl std::panic::UnwindSafe for Sandbox {}
impl std::panic::RefUnwindSafe for Sandbox {}
