//! Handlers that are futures. The application's tokio runtime polls them, and the pool tracks them.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::Poll;

use futures::channel::oneshot;
use futures::task::AtomicWaker;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::attempt::Attempt;
use super::claim::{Claim, Failure};
use super::consumer::{Consumer, Launcher};
use crate::durable::error::Error;
use crate::pool::stored::{Stopper, Stored, StoredEnd};
use crate::{CancelToken, Pool, RejectReason};

struct Asynchronous<H> {
    runtime: Handle,
    /// It decodes the payload, and makes the handler's future.
    begin: Arc<H>,
    /// Dropping it ends the task of the `RuntimeWatch`.
    _is_serving: oneshot::Sender<()>,
}

pub(crate) fn launcher<T: DeserializeOwned, E: Display, F>(
    handler: impl Fn(T, Attempt) -> F + Send + Sync + 'static,
) -> Result<(Box<dyn Launcher>, RuntimeWatch), Error>
where
    F: Future<Output = Result<(), E>> + Send + 'static,
{
    let runtime = Handle::try_current().map_err(|_| Error::NoRuntime)?;
    let begin = move |claim: &Claim, token: CancelToken| {
        let future = handler(claim.decode()?, claim.attempt(token));
        Ok(async move { future.await.map_err(Failure::of) })
    };
    let (_is_serving, ended) = oneshot::channel();
    let watch = RuntimeWatch { runtime: runtime.clone(), ended };
    Ok((Box::new(Asynchronous { runtime, begin: Arc::new(begin), _is_serving }), watch))
}

impl<H, F> Launcher for Asynchronous<H>
where
    H: Fn(&Claim, CancelToken) -> Result<F, Failure> + Send + Sync + 'static,
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    fn is_async(&self) -> bool {
        true
    }

    fn launch(&self, pool: &Pool, task: Stored, claim: Claim) -> Result<Stopper, RejectReason> {
        let begin = Arc::clone(&self.begin);
        let (stopper, future) = pool.track_stored(task, |token| attempt(claim, token, begin))?;
        self.runtime.spawn(future);
        Ok(stopper)
    }
}

/// If this is dropped, the handler's future goes before the claim that gives the task back.
async fn attempt<H, F>(mut claim: Claim, token: CancelToken, begin: Arc<H>) -> StoredEnd
where
    H: Fn(&Claim, CancelToken) -> Result<F, Failure>,
    F: Future<Output = Result<(), Failure>>,
{
    let (end, mailbox) = if claim.start() {
        let result = run(&claim, &token, || begin(&claim, token.clone())).await;
        if result.is_err() && is_runtime_ending() {
            claim.revoke();
        }
        claim.finish(result)
    } else {
        // Its destructor would wait for the commit on the runtime's thread.
        (StoredEnd::Returned, claim.give_back())
    };
    if let Some(mailbox) = mailbox {
        let _ = mailbox.flush_async().await;
    }
    end
}

/// A runtime that is shutting down still polls some tasks, while their connections and spawned tasks
/// fail. It shows its state only by ending a new task at once.
fn is_runtime_ending() -> bool {
    let probe = tokio::spawn(std::future::pending::<()>());
    let has_ended = probe.is_finished();
    probe.abort();
    has_ended
}

/// Polls the handler's future until it ends or is told to stop, and then drops it.
async fn run<F: Future<Output = Result<(), Failure>>>(
    claim: &Claim,
    token: &CancelToken,
    begin: impl FnOnce() -> Result<F, Failure>,
) -> Result<(), Failure> {
    let mut future = pin!(Some(claim.enter(begin)?));
    let mut listener = None;
    let result = poll_fn(|cx| {
        let running = future.as_mut().as_pin_mut().expect("it is dropped after the last poll");
        if !token.is_cancelled()
            && let Poll::Ready(result) = claim.poll(|| running.poll(cx))?
        {
            return Poll::Ready(result);
        }
        let (waker, _guard) = listener.get_or_insert_with(|| {
            let waker = Arc::new(AtomicWaker::new());
            (Arc::clone(&waker), token.on_cancel(move || waker.wake()))
        });
        waker.register(cx.waker());
        if token.is_cancelled() { Poll::Ready(Err(Failure::Dropped)) } else { Poll::Pending }
    })
    .await;
    let dropped = claim.enter(|| {
        future.set(None);
        Ok(())
    });
    result.and(dropped)
}

/// Ends a `serve` when its runtime ends. A runtime does not announce that, but it drops its tasks.
pub(crate) struct RuntimeWatch {
    runtime: Handle,
    ended: oneshot::Receiver<()>,
}

impl RuntimeWatch {
    pub(crate) fn start(self, consumer: &Arc<Consumer>) {
        let guard = StopOnDrop(Arc::downgrade(consumer));
        self.runtime.spawn(async move {
            let _guard = guard;
            let _ = self.ended.await;
        });
    }
}

struct StopOnDrop(Weak<Consumer>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        if let Some(consumer) = self.0.upgrade() {
            consumer.stop();
            let _ = consumer.mailbox.flush();
        }
    }
}
