//! The threads that take tasks from the queue: how they start, and what they do.
//! `state/workers.rs` says who is woken when.
//!
//! A worker has a place in that table, which the main lock guards. What it learns about its tasks is
//! in its own `Worker`, which no other thread sees.

#[cfg(feature = "rayon")]
mod compute;
pub(super) mod extra;
mod pacing;
pub(super) mod start;
mod worker;

#[cfg(feature = "rayon")]
use compute::with_rayon;

#[cfg(not(feature = "rayon"))]
fn with_rayon(_: &std::sync::Arc<super::Engine>, _: usize, work: impl FnOnce()) {
    work();
}
