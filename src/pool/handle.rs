//! Waiting for one task, or cancelling it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::engine::{Claim, Engine, context};
use crate::error::JoinError;
use crate::job::{Fate, Outcome, ValueCell};
use crate::sync::{after, spin_until};

/// A short task is done sooner than a sleeping waiter would wake.
const SPIN: Duration = Duration::from_micros(50);

/// The way to a task's value. It always resolves, even if the task is dropped or abandoned.
///
/// Wait for it with [`join`](Self::join), or `.await` it on any runtime. Dropping it lets the task
/// run.
///
/// ```
/// use pool_factory::PoolFactory;
///
/// # futures_lite::future::block_on(async {
/// let pool = PoolFactory::get("io");
/// assert_eq!(pool.submit(|| 1)?.join()?, 1);
/// assert_eq!(pool.submit(|| 2)?.await?, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// # }).unwrap();
/// ```
#[must_use = "use `execute` for a task whose value is not needed"]
pub struct TaskHandle<T> {
    engine: Arc<Engine>,
    outcome: Arc<Outcome<ValueCell<T>>>,
    /// Forgets the value's type, which only takes `T: Send` where the handle is made.
    erase: fn(&Outcome<ValueCell<T>>) -> &Outcome,
}

impl<T> TaskHandle<T> {
    #[inline]
    pub(super) fn new(engine: Arc<Engine>, outcome: Arc<Outcome<ValueCell<T>>>) -> Self
    where
        T: Send + 'static,
    {
        Self { engine, outcome, erase: |outcome| outcome }
    }

    /// Waits for the task, and gives its value.
    ///
    /// A task that joins a still-queued task of its own pool runs that task itself, so it cannot
    /// wait for a thread that it is holding.
    ///
    /// # Errors
    ///
    /// If the task panicked, or was cancelled, dropped or abandoned.
    pub fn join(self) -> Result<T, JoinError> {
        if !self.is_finished() {
            while let Claim::NotBefore(due) = self.run_if_own() {
                self.outcome.wait(Some(due));
            }
            self.wait(None, SPIN);
        }
        self.outcome.take()
    }

    /// Waits for the task for at most `timeout`. True if the handle has resolved.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.wait(after(timeout), timeout.min(SPIN))
    }

    /// Whether [`join`](Self::join) would return at once.
    #[inline]
    pub fn is_finished(&self) -> bool {
        if self.engine.is_orphaned() {
            // The task stayed with the parent, and so did whoever would need waking.
            let _ = self.outcome.resolve(Fate::Abandoned);
        }
        self.outcome.is_resolved()
    }

    /// Withdraws the task if it has not started, and returns true: it will never run, and the handle
    /// gives [`JoinError::Cancelled`].
    ///
    /// A running task is [told](crate::task::is_cancelled), and the handle gives whatever it then
    /// returns.
    ///
    /// ```
    /// use pool_factory::{JoinError, PoolFactory};
    /// use std::time::Duration;
    ///
    /// let reminder = PoolFactory::get("mail").schedule(Duration::from_secs(3600), || ())?;
    /// assert!(reminder.cancel());
    /// assert!(matches!(reminder.join(), Err(JoinError::Cancelled)));
    /// # Ok::<(), pool_factory::Rejected>(())
    /// ```
    pub fn cancel(&self) -> bool {
        self.engine.cancel(self.outcome())
    }

    #[inline]
    pub(super) fn outcome(&self) -> &Outcome {
        (self.erase)(&self.outcome)
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// Runs the task here, if it is queued on a pool that this thread works for.
    pub(super) fn run_if_own(&self) -> Claim {
        match context::works_for(&self.engine) {
            true => self.engine.run_inline(self.outcome()),
            false => Claim::Gone,
        }
    }

    pub(super) fn poll_finished(&self, waker: &Waker) -> Poll<()> {
        if self.is_finished() { Poll::Ready(()) } else { self.outcome.poll(waker) }
    }

    pub(super) fn wait(&self, until: Option<Instant>, spin: Duration) -> bool {
        self.is_finished()
            || spin_until(spin, || self.outcome.is_resolved())
            || self.outcome.wait(until)
    }
}

impl<T> Future for TaskHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_finished(cx.waker()).map(|()| self.outcome.take())
    }
}

impl<T> fmt::Debug for TaskHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut handle = f.debug_struct("TaskHandle");
        handle.field("pool", &self.engine.name).field("finished", &self.is_finished()).finish()
    }
}
