//! Waiting for one task, or cancelling it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::contain::Payload;
use crate::engine::{Engine, join, polled};
use crate::error::{JoinError, Panic};
use crate::job::{Joinable, Resolution, Task, TaskRef};
use crate::sync::after;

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
    task: Arc<Task<dyn Joinable<T>>>,
    /// Whether the task may still hold a value, or a waker, that dropping the handle has to take out.
    has_value: bool,
    has_waker: bool,
    /// Whether an extra thread will run the task if no worker does.
    is_seen_to: bool,
}

impl<T> TaskHandle<T> {
    #[inline]
    pub(super) fn new(engine: Arc<Engine>, task: Arc<Task<dyn Joinable<T>>>) -> Self {
        Self { engine, task, has_value: true, has_waker: false, is_seen_to: false }
    }

    /// Waits for the task, and gives its value.
    ///
    /// A task may join another without fear of a hang. If that one is queued on the same pool and no
    /// thread is free, the waiter runs it. If tasks of several pools wait for each other, the task that
    /// they wait for runs past its pool's limit.
    ///
    /// # Errors
    ///
    /// If the task panicked, or was cancelled, dropped or abandoned. A task that joins a later task of
    /// its own key withdraws it, and gets [`JoinError::Cancelled`]. One that joins itself, directly
    /// or not, gets [`JoinError::Deadlock`].
    #[inline]
    pub fn join(mut self) -> Result<T, JoinError> {
        if !self.is_finished() {
            join::wait(&self.engine, &self.task_ref()).map_err(|_| JoinError::Deadlock)?;
        }
        self.take()
    }

    /// Waits for the task for at most `timeout`. True if the handle has resolved.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.wait_until(after(timeout))
    }

    /// Whether [`join`](Self::join) would return at once.
    #[inline]
    pub fn is_finished(&self) -> bool {
        join::is_finished(&self.engine, self.task())
    }

    /// Withdraws the task if it is waiting to start, or for a retry, and returns true: it will not run
    /// again, and the handle gives [`JoinError::Cancelled`].
    ///
    /// A running task is [told](crate::task::is_cancelled), and the handle gives whatever it then
    /// returns. If it would be retried, it is withdrawn instead.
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
        join::cancel(&self.engine, self.task())
    }

    /// Like `cancel`, but leaves a running task alone.
    pub(super) fn withdraw(&self) {
        join::withdraw(&self.engine, self.task());
    }

    pub(super) fn wait_until(&self, until: Option<Instant>) -> bool {
        join::wait_until(&self.engine, self.task(), until)
    }

    #[inline]
    pub(super) fn task(&self) -> &Task {
        &*self.task
    }

    pub(super) fn task_ref(&self) -> TaskRef {
        self.task.clone()
    }

    #[inline]
    fn take(&mut self) -> Result<T, JoinError> {
        let result = result_of(&self.engine, &self.task)
            .expect("a `TaskHandle` was used after it gave its result");
        // An abandoned task may yet leave a value.
        self.has_value = matches!(result, Err(JoinError::Abandoned));
        result
    }
}

/// Takes the result of a task whose handle has resolved. `None` if it has been taken.
#[inline]
pub(super) fn result_of<T>(
    engine: &Engine,
    task: &Task<dyn Joinable<T> + '_>,
) -> Option<Result<T, JoinError>> {
    Some(match task.resolution().expect("the handle has resolved") {
        Resolution::Withdrawn => Err(JoinError::Cancelled),
        Resolution::Dropped => Err(JoinError::Dropped),
        Resolution::Abandoned => Err(JoinError::Abandoned),
        Resolution::Ran => {
            task.body().take_result()?.map_err(|payload| seen_panic(engine, task, payload))
        }
    })
}

/// The error that tells the application of a task's panic.
#[cold]
pub(super) fn seen_panic<B: ?Sized>(
    engine: &Engine,
    task: &Task<B>,
    payload: Payload,
) -> JoinError {
    let panic = Panic::new(payload);
    // A rescue has seen it already.
    if !task.has_rescue() {
        engine.note_panic_seen(task.site(), Some(panic.message()));
    }
    JoinError::Panicked(panic)
}

impl<T> Future for TaskHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if !self.is_finished() {
            self.has_waker = true;
            if self.task.poll(cx.waker()).is_pending() {
                if !self.is_seen_to && polled::is_own_thread(&self.engine) {
                    self.is_seen_to = polled::see_to(&self.engine, self.task_ref());
                }
                return Poll::Pending;
            }
        }
        Poll::Ready(self.take())
    }
}

/// The pool may free a task under its lock, so nothing of the user's may be left in it.
impl<T> Drop for TaskHandle<T> {
    #[inline]
    fn drop(&mut self) {
        if self.engine.is_forked() {
            return;
        }
        if self.has_waker {
            drop(self.task.take_waker());
        }
        if self.has_value && self.task.resolution() != Some(Resolution::Withdrawn) {
            drop(self.task.body().detach());
        }
    }
}

impl<T> fmt::Debug for TaskHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut handle = f.debug_struct("TaskHandle");
        handle.field("pool", &self.engine.name()).field("finished", &self.is_finished()).finish()
    }
}
