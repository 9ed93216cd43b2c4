//! Waiting for a task, or for a whole pool, in a way that cannot hang even if the waiter is a task.

pub(super) mod circles;
mod evidence;
mod graph;
pub(crate) mod idle;
pub(crate) mod join;
mod pieces;
mod search;
mod waiter;
