//! The one place that accepts a task.
//!
//! A caller first gets a [`Permit`], and only then gives up its task, so a refusal has nothing to
//! unwrap. Usually the inbox has an allowance, and its lock is all that this takes. Other tasks take
//! both locks. Unless the pool is open and has room, `rules` decides, and `request` waits if it says so.
//!
//! A permit holds its locks until the task is counted as accepted. So a shutdown, which sets its flag and
//! then takes those locks, either finds the task in the books or has had it refused.

mod permit;
mod refusal;
mod request;
mod rules;

pub(crate) use permit::{InboxPermit, Permit};
pub(crate) use refusal::Refusal;
pub(crate) use request::{Admission, admit, admit_until, await_allowance};
pub(crate) use rules::{Request, WhenFull, admits_caller};
