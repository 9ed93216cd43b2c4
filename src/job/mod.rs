//! A task, apart from any pool: the kinds of work, the options, the cell that a task shares with
//! its handle, and the token through which it is told to stop.
//!
//! A task that needs nothing but to be run is only its [`Work`], and lies in the queue as it is.
//! One that has a handle, a rescue, a key or a time is a [`Task`], which the pool can find again.

pub(crate) mod attempt;
mod backoff;
mod cell;
mod key;
mod options;
mod task;
mod token;
#[cfg_attr(feature = "tracing", path = "trace_context.rs")]
#[cfg_attr(not(feature = "tracing"), path = "no_trace_context.rs")]
mod trace_context;
mod traced;
mod with_data;
mod work;

pub use backoff::Backoff;
pub(crate) use cell::{Cell, Joinable};
pub use key::KeyId;
pub(crate) use options::{Cadence, Options};
pub use options::{Priority, Unfinished};
pub(crate) use task::{
    Awaited, Body, Place, Resolution, SlotId, StoredName, Taken, Task, TaskRef, TimeOf,
};
pub(crate) use token::{Callback, Clock};
pub use token::{CancelGuard, CancelToken};
pub(crate) use trace_context::TraceContext;
pub(crate) use traced::{Traced, within};
pub use with_data::WithData;
pub use work::Once;
pub(crate) use work::{
    Boxed, Detached, EitherOr, Fallible, Origin, Ran, Repeating, Work, run_once,
};
