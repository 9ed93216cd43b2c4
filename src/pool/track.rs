//! Futures that the application's own runtime polls, and that a pool accounts for.

use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;

use super::Pool;
use crate::contain::contain;
use crate::engine::Guest;
use crate::error::{Cancelled, RejectReason};
use crate::job::Origin;
use crate::ledger::{End, Site};

impl Pool {
    /// Makes `future` a running task of this pool, so that a shutdown waits for it. The application
    /// spawns the result on its own runtime; no thread of the pool is used.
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
        #[cfg(feature = "tracing")]
        let future = tracing::Instrument::in_current_span(future);
        let site = Location::caller();
        let guest = self.engine.track(site)?;
        Ok(Tracked { future: Some(future), guest, site, registered: None })
    }
}

pin_project! {
    struct Tracked<F> {
        // Before `guest`, so that it is dropped before the task is counted.
        #[pin]
        future: Option<F>,
        guest: Guest,
        site: Site,
        // What the pool would wake at the deadline.
        registered: Option<Waker>,
    }
}

impl<F: Future> Future for Tracked<F> {
    type Output = Result<F::Output, Cancelled>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let engine = this.guest.engine().expect("a tracked future was polled after it ended");
        let mut is_cut = engine.state.load().is_cut();
        let result = loop {
            // The future's destructor is part of the task, whichever way it ends.
            let step = || {
                let future = this.future.as_mut().as_pin_mut().expect("it ends with the task");
                let result = if is_cut { Err(Cancelled) } else { Ok(ready!(future.poll(cx))) };
                this.future.set(None);
                Poll::Ready(result)
            };
            match this.guest.enter(|| catch_unwind(AssertUnwindSafe(step))) {
                Ok(Poll::Ready(result)) => break result,
                Ok(Poll::Pending) => {
                    let waker = cx.waker();
                    if this.registered.as_ref().is_some_and(|known| known.will_wake(waker))
                        || this
                            .guest
                            .wake_at_deadline(this.registered.insert(waker.clone()).clone())
                    {
                        return Poll::Pending;
                    }
                    is_cut = true;
                }
                Err(payload) => {
                    let pool = this.guest.engine().map_or("", |engine| &engine.name);
                    Origin { pool, site: this.site }.log_panic(&payload);
                    contain("the destructor of a tracked future", || this.future.set(None));
                    this.guest.finish(End::Panicked);
                    resume_unwind(payload);
                }
            }
        };
        this.guest.finish(End::Succeeded);
        Poll::Ready(result)
    }
}
