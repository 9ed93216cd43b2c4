//! Futures that the application's own runtime polls, and that a pool accounts for.
//!
//! A `Tracked` belongs to whoever polls it. It shares only its slot with the pool, under the main lock:
//! it leaves a waker there, which a shutdown takes at the deadline.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;

use crate::contain::contain;
use crate::engine::admission::{Permit, Request, WhenFull, admit};
use crate::engine::{Engine, RunningGuard};
use crate::error::{Cancelled, RejectReason};
use crate::job::{Options, Origin, Ran, TaskRef, TraceContext, within};
use crate::ledger::{Ending, Site};

pub(super) fn begin<F: Future>(
    engine: &Arc<Engine>,
    future: F,
    site: Site,
) -> Result<impl Future<Output = Result<F::Output, Cancelled>> + use<F>, RejectReason> {
    let context = TraceContext::current();
    let guard = accept(engine, site, &Options::default(), None)?;
    Ok(Tracked { future: Some(future), context, guard, site, registered: None })
}

/// Only a stored future has a `task`.
#[inline]
pub(super) fn accept(
    engine: &Arc<Engine>,
    site: Site,
    options: &Options,
    task: Option<&TaskRef>,
) -> Result<RunningGuard, RejectReason> {
    let request = Request { site, options, when_full: WhenFull::Refuse };
    Ok(match Permit::get(engine, request) {
        Some(permit) => permit.track(site, task),
        None => admit(engine, request).map_err(|refusal| refusal.reason)?.track(site, task),
    })
}

pin_project! {
    struct Tracked<F: Future> {
        #[pin]
        future: Option<F>,
        // Before `guard`, so that the span is released before the task is counted.
        context: Option<TraceContext>,
        guard: RunningGuard,
        site: Site,
        // What the pool would wake at the deadline.
        registered: Option<Waker>,
    }

    impl<F: Future> PinnedDrop for Tracked<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            // The destructor is part of the task here too, so a shutdown in it does not wait for it.
            if this.future.is_some() {
                this.guard.enter(|| within(this.context.as_ref(), || this.future.set(None)));
            }
        }
    }
}

impl<F: Future> Future for Tracked<F> {
    type Output = Result<F::Output, Cancelled>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let engine = this.guard.engine().expect("a tracked future was polled after it ended");
        let mut is_past_deadline = engine.stage().is_past_deadline();
        let result = loop {
            // The future's destructor is part of the task, whichever way it ends.
            let step = || {
                let future = this.future.as_mut().as_pin_mut().expect("it ends with the task");
                let result =
                    if is_past_deadline { Err(Cancelled) } else { Ok(ready!(future.poll(cx))) };
                this.future.set(None);
                Poll::Ready(result)
            };
            let step = || within(this.context.as_ref(), step);
            match this.guard.enter(|| catch_unwind(AssertUnwindSafe(step))) {
                Ok(Poll::Ready(result)) => break result,
                Ok(Poll::Pending) => {
                    let waker = cx.waker();
                    // The pool has this waker already, so no lock is needed. If the deadline has
                    // passed during the poll, that waker is woken, and the next poll sees it.
                    if this.registered.as_ref().is_some_and(|known| known.will_wake(waker)) {
                        return Poll::Pending;
                    }
                    *this.registered = Some(waker.clone());
                    if this.guard.wake_at_deadline(waker.clone()) {
                        return Poll::Pending;
                    }
                    // The shutdown may have collected the wakers before this one came. Nobody would
                    // wake the future then, so it ends now.
                    is_past_deadline = true;
                }
                Err(payload) => {
                    let engine = this.guard.engine().cloned();
                    let pool = engine.as_deref().map_or("", Engine::name);
                    this.guard.enter(|| Origin { pool, site: this.site }.log_panic(&payload));
                    contain("the destructor of a tracked future", || this.future.set(None));
                    *this.context = None;
                    this.guard.finish(Ran::Ended(Ending::Panicked));
                    resume_unwind(payload);
                }
            }
        };
        *this.context = None;
        this.guard.finish(Ran::Ended(Ending::Succeeded));
        Poll::Ready(result)
    }
}
