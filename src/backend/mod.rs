//! Threads that belong to another library. A backend only lends them: intake, queue, books and
//! drain are the engine's, whoever's thread a task runs on.

#[cfg(feature = "threadpool")]
mod adopted;
#[cfg(feature = "rayon")]
pub(crate) mod rayon;

use std::any::Any;

pub(crate) trait Lender: Any + Send + Sync {
    /// Runs `turn` on one of the threads, when one is free. Never blocks.
    fn lend(&self, turn: Box<dyn FnOnce() + Send>);

    fn threads(&self) -> usize;

    /// The application's side of the threads, if it shares them with us.
    fn shared(&self) -> Option<&dyn Shared> {
        None
    }
}

/// Threads that the application made, and may go on using directly.
pub(crate) trait Shared {
    /// Jobs that are queued or running, ours among them. It may briefly read high, never low.
    fn jobs(&self) -> usize;

    fn resize(&self, threads: usize);
}
