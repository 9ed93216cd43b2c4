//! Running claimed tasks on a pool. This folder is the store's only contact with [`Pool`](crate::Pool).
//!
//! The store's thread gives each claimed task to a `Consumer`, and keeps its `Ticket`. The consumer
//! launches it as a `Claim`, which the pool or the runtime then owns. Exactly one of two things
//! follows: the claim sends one `Report` through the mailbox, or the store's thread recalls the ticket
//! before the task has started. Blocking and async handlers differ only in how they are called.

#[cfg(feature = "tokio")]
pub(crate) mod asynchronous;
pub(crate) mod attempt;
pub(crate) mod blocking;
mod claim;
pub(crate) mod consumer;
pub(crate) mod settings;
pub(crate) mod ticket;
mod timeouts;
