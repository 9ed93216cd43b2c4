//! Tasks that borrow. `borrowing` has the one `unsafe` step, and the argument for it.

mod borrowing;
mod list;
mod progress;

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;
use std::{error, fmt};

use borrowing::Listed;
pub use borrowing::Scope;
use progress::Progress;

use super::hand_over::{self, BodyOf, new_task, take_back};
use super::handle::result_of;
use super::rejected::{HandedBack, refusal_traits};
use crate::engine::admission::{Refusal, WhenFull};
use crate::engine::{Engine, join};
use crate::error::{Error, JoinError, Panic, RejectReason};
use crate::job::{Awaited, Joinable, Once, Options, Resolution, Task, TaskRef};
use crate::ledger::Site;
use crate::sync::after;

pub(super) fn run<'env, R>(
    engine: &Arc<Engine>,
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R,
) -> Result<R, JoinError> {
    let progress = Progress::new(Arc::clone(engine));
    let result = borrowing::with(&progress, |scope| {
        // The tasks may be waiting for something that the body would have done.
        catch_unwind(AssertUnwindSafe(|| body(scope))).inspect_err(|_| scope.cancel())
    });
    let result = result.unwrap_or_else(|payload| resume_unwind(payload));
    progress.into_failure().map_or(Ok(result), Err)
}

impl<'scope> Scope<'scope, '_> {
    /// Like [`Pool::execute`](crate::Pool::execute), for a task that borrows.
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool refuses it, or the scope has been cancelled.
    #[track_caller]
    #[inline]
    pub fn execute<F>(&'scope self, task: F) -> Result<(), ScopedRejected<'scope, F>>
    where
        F: FnOnce() + Send + 'scope,
    {
        self.hand_over_and_keep(task, Location::caller(), WhenFull::FollowRule, |_| ())
    }

    /// Like [`Pool::submit`](crate::Pool::submit), for a task that borrows. A value that nobody takes is
    /// dropped before the scope returns.
    ///
    /// ```
    /// let words = ["a", "few", "words"];
    /// let letters = pool_factory::PoolFactory::get("cpu").scope(|scope| {
    ///     let lengths: Vec<_> = words.iter().map(|word| scope.submit(|| word.len())).collect();
    ///     lengths.into_iter().flatten().flat_map(|length| length.join()).sum::<usize>()
    /// })?;
    /// assert_eq!(letters, 9);
    /// # Ok::<(), pool_factory::JoinError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Hands the task back if the pool refuses it, or the scope has been cancelled.
    #[track_caller]
    #[inline]
    pub fn submit<F, T>(
        &'scope self,
        task: F,
    ) -> Result<ScopedHandle<'scope, T>, ScopedRejected<'scope, F>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        self.hand_over(task, Location::caller(), WhenFull::FollowRule)
    }

    /// Withdraws the tasks that have not started, [tells](crate::task::is_cancelled) the running ones to
    /// stop, and refuses new ones. If that cuts anything short, the scope gives
    /// [`JoinError::Cancelled`].
    pub fn cancel(&self) {
        self.progress.mark_cancelled();
        // The last first: a running task that stops must not make way for one that is still queued.
        for task in borrowing::tasks(self).iter().rev() {
            self.progress.cancel(task);
        }
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.progress.is_cancelled()
    }

    #[inline]
    pub(super) fn hand_over<F, T>(
        &'scope self,
        task: F,
        site: Site,
        when_full: WhenFull,
    ) -> Result<ScopedHandle<'scope, T>, ScopedRejected<'scope, F>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        self.hand_over_and_keep(task, site, when_full, |task| ScopedHandle {
            progress: self.progress,
            typed: task.typed().clone(),
            erased: task.clone().erase(),
        })
    }

    /// Gives what `keep` has made of the task, if that is accepted.
    #[inline]
    fn hand_over_and_keep<F, T, K>(
        &'scope self,
        task: F,
        site: Site,
        when_full: WhenFull,
        keep: impl FnOnce(&Listed<'scope, BodyOf<Once<F>>>) -> K,
    ) -> Result<K, ScopedRejected<'scope, F>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let (progress, options) = (self.progress, Options::default());
        let refused = if progress.is_cancelled() {
            Some((RejectReason::Cancelled, JoinError::Cancelled))
        } else if progress.engine().is_forked() {
            Some((RejectReason::Forked, JoinError::Rejected(RejectReason::Forked)))
        } else {
            None
        };
        if let Some((reason, error)) = refused {
            progress.fail(error);
            let refusal = Refusal::uncounted(reason);
            return Err(ScopedRejected(HandedBack::new(refusal, task), PhantomData));
        }
        let task = borrowing::add(self, new_task(Once(task), site, &options, true));
        let kept = keep(&task);
        let (flag, engine) = (Some(progress.cancel_flag()), progress.engine());
        let answer = hand_over::task_unless(flag, engine, task, Listed::erase, &options, when_full);
        if let Err((task, refusal)) = answer {
            progress.fail(match refusal.reason {
                RejectReason::Cancelled => JoinError::Cancelled,
                reason => JoinError::Rejected(reason),
            });
            let (refused, task) = (take_back(task.typed(), refusal), task.typed());
            if task.resolve(Resolution::Dropped) != Awaited::No {
                task.wake();
            }
            let work = HandedBack::new(refused.refusal, refused.work.0);
            return Err(ScopedRejected(work, PhantomData));
        }
        Ok(kept)
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut scope = f.debug_struct("Scope");
        scope.field("pool", &self.progress.engine().name()).finish_non_exhaustive()
    }
}

/// The way to the value of a task of a [`Scope`]. Dropping it lets the task run.
///
/// It may go to another task of the scope, but it cannot leave the scope:
///
/// ```compile_fail
/// let handle = pool_factory::PoolFactory::get("cpu").scope(|scope| scope.submit(|| 7).unwrap());
/// ```
pub struct ScopedHandle<'scope, T> {
    progress: &'scope Progress,
    typed: Arc<Task<dyn Joinable<T> + 'scope>>,
    erased: TaskRef,
}

impl<T> ScopedHandle<'_, T> {
    /// Like [`TaskHandle::join`](crate::TaskHandle::join).
    ///
    /// # Errors
    ///
    /// If the task panicked, or was cancelled, dropped or abandoned. The scope then fails too.
    pub fn join(self) -> Result<T, JoinError> {
        join::wait(self.progress.engine(), &self.erased).map_err(|_| JoinError::Deadlock)?;
        // Only the destructor of another task's value can come so late that this value is gone.
        let result =
            result_of(self.progress.engine(), &self.typed).unwrap_or(Err(JoinError::Dropped));
        if let Err(JoinError::Panicked(panic)) = &result {
            let copy = Panic::new(Box::new(panic.message().to_owned()));
            self.progress.fail(JoinError::Panicked(copy));
        }
        result
    }

    /// Waits for the task for at most `timeout`. True if the handle has resolved.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        join::wait_until(self.progress.engine(), &self.erased, after(timeout))
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        join::is_finished(self.progress.engine(), &self.erased)
    }

    /// Like [`TaskHandle::cancel`](crate::TaskHandle::cancel). Unless the task has ended, the scope
    /// then gives [`JoinError::Cancelled`].
    pub fn cancel(&self) -> bool {
        self.progress.cancel(&self.erased)
    }
}

impl<T> fmt::Debug for ScopedHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedHandle").field("finished", &self.is_finished()).finish()
    }
}

/// A task that a [`Scope`] refused, handed back with the reason.
///
/// It cannot leave the scope, but `?` turns it into an [`Error`] or a `Box<dyn Error>`, which can.
///
/// ```compile_fail
/// let refusal = pool_factory::PoolFactory::get("cpu").scope(|scope| scope.execute(|| ()));
/// ```
pub struct ScopedRejected<'scope, F>(HandedBack<F>, PhantomData<&'scope ()>);

impl<F> ScopedRejected<'_, F> {
    /// Why the task was refused.
    pub fn reason(&self) -> RejectReason {
        self.0.reason()
    }

    /// The task, which has not run.
    pub fn into_task(self) -> F {
        self.0.take()
    }
}

refusal_traits!(ScopedRejected<'scope, F>);

impl<F> From<ScopedRejected<'_, F>> for Box<dyn error::Error> {
    fn from(rejected: ScopedRejected<'_, F>) -> Self {
        Error::from(rejected).into()
    }
}

impl<F> From<ScopedRejected<'_, F>> for Box<dyn error::Error + Send + Sync> {
    fn from(rejected: ScopedRejected<'_, F>) -> Self {
        Error::from(rejected).into()
    }
}
