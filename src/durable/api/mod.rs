//! The types that applications call. Each checks its arguments, and passes the work on to a thread.

pub(crate) mod mending;
pub(crate) mod queue;
mod serving;
pub(crate) mod statement;
pub(crate) mod store;
pub(crate) mod task;

use super::error::Error;
use crate::contain::is_control;

/// The rule for the names of queues and schedules.
fn check_name(what: &'static str, name: &str) -> Result<(), Error> {
    if !(1..=255).contains(&name.len()) || name.contains(is_control) {
        return Err(Error::invalid(what, "it must have 1 to 255 bytes, and no control character"));
    }
    Ok(())
}
