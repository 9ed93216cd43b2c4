//! The way in for a durable queue.
//!
//! A *stored* task is a copy of a row in a database, so its work is never lost. The destructor of its
//! closure or future gives the row back. That may wait for a commit, so the pool treats it as it does a
//! rescue: it runs on a thread of its own, and a shutdown waits for it.

use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::{Pool, hand_over, track};
use crate::contain::{self, contain};
use crate::engine::admission::WhenFull;
use crate::engine::{Engine, RunningGuard, join};
use crate::error::RejectReason;
use crate::job::{
    Body, CancelToken, Options, Origin, Priority, Ran, StoredName, Taken, Task, TaskRef, Unfinished,
};
use crate::ledger::Ending;
use crate::sandbox::SandboxClock;
use crate::sync::HotLock;

/// Which stored task this is, and how the pool is to treat it.
pub(crate) struct Stored {
    pub queue: Arc<str>,
    pub id: u64,
    pub priority: Priority,
    pub site: &'static Location<'static>,
}

/// What has become of a stored task's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StoredEnd {
    Succeeded,
    /// It is a dead letter now.
    Failed,
    /// It has failed, and runs again from the database.
    Retried,
    /// The queue has caught its panic.
    Panicked {
        is_retried: bool,
    },
    /// It never started, or was stopped, and is back in the database.
    Returned,
}

impl From<StoredEnd> for Ran {
    fn from(end: StoredEnd) -> Self {
        match end {
            StoredEnd::Succeeded => Self::Ended(Ending::Succeeded),
            StoredEnd::Failed => Self::Ended(Ending::Failed),
            StoredEnd::Retried => Self::RetriedFromStore(Ending::Succeeded),
            StoredEnd::Panicked { is_retried: false } => Self::Ended(Ending::Panicked),
            StoredEnd::Panicked { is_retried: true } => Self::RetriedFromStore(Ending::Panicked),
            StoredEnd::Returned => Self::ReturnedToStore,
        }
    }
}

/// Stops one stored task.
pub(crate) struct Stopper {
    engine: Arc<Engine>,
    task: TaskRef,
}

impl Stopper {
    /// Withdraws the task if it is queued, and else fires its token. It may run user code.
    pub(crate) fn stop(&self) {
        join::cancel(&self.engine, &self.task);
    }
}

pin_project! {
    /// What the runtime polls for an async stored task.
    ///
    /// Unlike other tracked futures, it is not dropped at the deadline, because its destructor would wait
    /// for a commit on the runtime's thread. It must watch its token, and end by itself.
    pub(crate) struct StoredFuture<F> {
        #[pin]
        future: Option<F>,
        guard: RunningGuard,
    }

    impl<F> PinnedDrop for StoredFuture<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            // The destructor is part of the task, so during a drain it may still submit work.
            if this.future.is_some() {
                this.guard.enter(|| this.future.set(None));
            }
        }
    }
}

impl<F: Future<Output = StoredEnd>> Future for StoredFuture<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        let future = this.future.as_mut().as_pin_mut().expect("it is not polled after its end");
        let end = ready!(this.guard.enter(|| future.poll(cx)));
        this.future.set(None);
        this.guard.finish(end.into());
        Poll::Ready(())
    }
}

impl Pool {
    /// Queues `run`. It never waits, evicts another task or runs it here. A refusal drops it.
    pub(crate) fn submit_stored(
        &self,
        task: Stored,
        run: impl FnOnce() -> StoredEnd + Send + 'static,
    ) -> Result<Stopper, RejectReason> {
        let (task, options) = new_task(task, Some(run));
        let engine = self.engine();
        match hand_over::task(engine, &task, Arc::clone, &options, WhenFull::NeverWait) {
            Ok(()) => Ok(Stopper { engine: Arc::clone(engine), task }),
            Err((_, refusal)) => {
                // The pool has not taken the task, so no rescue will come. The row goes back here.
                task.body().discard(Unfinished::Dropped);
                Err(refusal.reason)
            }
        }
    }

    /// Tracks the future that `make` gives. Its argument is the task's own token.
    #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
    pub(crate) fn track_stored<F: Future<Output = StoredEnd> + Send + 'static>(
        &self,
        task: Stored,
        make: impl FnOnce(CancelToken) -> F,
    ) -> Result<(Stopper, StoredFuture<F>), RejectReason> {
        let (task, options) = new_task(task, None::<fn() -> StoredEnd>);
        let engine = Arc::clone(self.engine());
        let mut guard = track::accept(&engine, task.site(), &options, Some(&task))?;
        let future = Some(make(guard.token()));
        Ok((Stopper { engine, task }, StoredFuture { future, guard }))
    }

    /// Whether the shutdown has told the pool's running tasks to stop.
    pub(crate) fn is_past_deadline(&self) -> bool {
        self.engine().stage().is_past_deadline()
    }

    pub(crate) fn is_same(&self, other: &Pool) -> bool {
        Arc::ptr_eq(self.engine(), other.engine())
    }

    /// The clock of the sandbox that the pool is in.
    pub(crate) fn sandbox_clock(&self) -> Option<SandboxClock> {
        SandboxClock::of(self.engine())
    }
}

fn new_task<F>(stored: Stored, run: Option<F>) -> (TaskRef, Options)
where
    F: FnOnce() -> StoredEnd + Send + 'static,
{
    let Stored { queue, id, priority, site } = stored;
    let options = Options { priority, is_stored: true, ..Options::default() };
    let body = StoredBody { name: StoredName { queue, id }, run: HotLock::new(run) };
    (Arc::new(Task::new(body, site, &options, true)), options)
}

struct StoredBody<F> {
    name: StoredName,
    /// Whoever takes it out runs or drops it. A tracked future has none.
    run: HotLock<Option<F>>,
}

impl<F: FnOnce() -> StoredEnd + Send> Body for StoredBody<F> {
    fn run(&self, origin: Origin<'_>) -> Ran {
        let run = self.run.lock().take().expect("a stored task runs once");
        match origin.catch(run) {
            Ok(end) => end.into(),
            Err(payload) => {
                contain::release(payload);
                Ran::Ended(Ending::Panicked)
            }
        }
    }

    fn discard(&self, _: Unfinished) -> bool {
        let run = self.run.lock().take();
        contain("the destructor of a stored task", || drop(run))
    }

    fn clear(&self) -> Taken {
        unreachable!("a stored task is in no scope");
    }

    fn stored_name(&self) -> Option<&StoredName> {
        Some(&self.name)
    }
}

#[cfg(test)]
mod tests;
