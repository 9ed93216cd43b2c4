//! Waiting for a task, for room, or for a whole pool, when the waiter may be a task itself.
//!
//! # The promise
//!
//! A task that blocks in `join`, `scope`, `map` or a submit does not deadlock for want of a thread or
//! of room (`block`, `graph`, `search`). A task that shuts down or exits is not waited for (`excuse`).
//! In any other knot, the deadline is the way out, and the report is true.
//!
//! Two more waits get help, but only from inside their own pool: a handle that is polled (`polled`),
//! and a wait for the pool to be idle (`idle`).
//!
//! # Who touches what
//!
//! All pools share the graph, which has one lock. Only a thread that works for a pool, and is about
//! to sleep without a time limit, takes it. Everything else here is guarded by the pool's own locks.

pub(super) mod block;
pub(super) mod excuse;
pub(super) mod graph;
pub(super) mod idle;
pub(crate) mod join;
pub(crate) mod polled;
mod search;
