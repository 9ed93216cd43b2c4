//! How long a shutdown may take.

use std::time::Duration;

/// The terms of a shutdown. The times are ceilings, never delays.
///
/// ```
/// use pool_factory::{PoolFactory, ShutdownOptions};
/// use std::time::Duration;
///
/// let report = PoolFactory::shutdown_all_with(ShutdownOptions::new().grace(Duration::from_secs(5)));
/// assert!(report.met_deadline());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ShutdownOptions {
    pub(crate) grace: Duration,
    pub(crate) cancel_wait: Duration,
    pub(crate) follow_ups: bool,
}

impl ShutdownOptions {
    /// 10 s of grace, 1 s of cancel wait, and follow-ups accepted.
    pub const fn new() -> Self {
        Self {
            grace: Duration::from_secs(10),
            cancel_wait: Duration::from_secs(1),
            follow_ups: true,
        }
    }

    /// The time from the close of intake to the deadline, at which queued tasks are dropped and
    /// running ones are told to stop.
    pub const fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// How long running tasks then have to stop, before they are abandoned.
    pub const fn cancel_wait(self, cancel_wait: Duration) -> Self {
        Self { cancel_wait, ..self }
    }

    /// Whether the tasks that are being drained may still submit tasks, until the deadline.
    pub const fn follow_ups(self, follow_ups: bool) -> Self {
        Self { follow_ups, ..self }
    }
}

impl Default for ShutdownOptions {
    fn default() -> Self {
        Self::new()
    }
}
