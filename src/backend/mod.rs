//! Where a pool's threads come from: it starts its own, makes them a rayon pool, or borrows those
//! of a `threadpool`. Intake, queue, books and drain are the engine's, whoever's thread a task runs on.

#[cfg(feature = "threadpool")]
pub(crate) mod adopted;
#[cfg(feature = "rayon")]
pub(crate) mod rayon;
mod thread;

pub(crate) use thread::{JoinExcuse, PoolThread};

/// Threads that the application made, and may go on using directly.
pub(crate) trait Lender: Send + Sync {
    /// Runs `job` on one of the threads, when one is free. Never blocks.
    fn lend(&self, job: Box<dyn FnOnce() + Send>);

    fn threads(&self) -> usize;

    /// The application's own jobs that are queued or running. It may briefly read high, never low.
    fn foreign_jobs(&self) -> usize;

    fn resize(&self, threads: usize);
}
