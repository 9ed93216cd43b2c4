//! The threads that take tasks from the queue: how they start, and what they do.
//! `state/workers.rs` says who is woken when.

mod pacing;
pub(super) mod start;
mod worker;
