//! One task at a time, from a future that must not block its thread.

use std::future::poll_fn;
use std::panic::Location;
use std::sync::Arc;

use super::execute::{hand_back_plain, hand_back_submitted};
use super::{Pool, TaskHandle};
use crate::engine::{Door, Engine, Line, Refusal, Waiter};
use crate::error::Rejected;
use crate::job::{Job, Outcome, Plain};

impl Pool {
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
        let (engine, job) = (Arc::clone(&self.engine), Job::new(Plain(task), Location::caller()));
        async move { submit(&engine, job, None).await.map_err(hand_back_plain::<F>) }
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
        let (body, handle) = self.with_handle(task);
        let job = Job::new(body, Location::caller());
        async move {
            let submitted = submit(handle.engine(), job, Some(handle.outcome())).await;
            submitted.map(|()| handle).map_err(hand_back_submitted::<F, T>)
        }
    }
}

async fn submit(engine: &Arc<Engine>, job: Job, outcome: Option<&Outcome>) -> Result<(), Refusal> {
    let Some(job) = engine.submit_fast(job, outcome) else {
        return Ok(());
    };
    let mut line = Line::new(engine, Door::Wait, Waiter::Future);
    match poll_fn(|cx| line.ask(Some(cx.waker().clone()))).await {
        Ok(pass) => pass.submit(job),
        Err(reason) => Err(Refusal { reason, job }),
    }
}
