//! Telling whether futures that seem to be in a circle are really waiting.
//!
//! A future that has returned `Pending` may be under a timeout, or may have been put aside. So before a
//! circle costs work or ends a wait early, its futures must have been pending for a while. They are
//! then woken, and must *confirm* their waits by being polled again.

use std::time::Duration;

use crate::clock::Time;

/// How long a future must have been pending before it is asked.
const PATIENCE: Duration = Duration::from_millis(100);

/// How long the last of a circle's confirmations counts. A waiter looks again sooner than this.
const CONFIRMATION_LASTS: Duration = Duration::from_millis(250);

/// What is known of one future, over all its polls.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Evidence {
    pending_since: Time,
    confirmed: Option<Time>,
}

impl Evidence {
    pub(super) fn new() -> Self {
        Self { pending_since: Time::now(), confirmed: None }
    }

    pub(super) fn confirm(&mut self) {
        self.confirmed = Some(Time::now());
    }
}

/// Which of a circle's `futures` are to confirm their waits now. `None` if all of them can be believed.
pub(super) fn whom_to_ask(futures: &[(u64, Evidence)], now: Time) -> Option<Vec<u64>> {
    if futures.iter().any(|(_, it)| now.since(it.pending_since) < PATIENCE) {
        return Some(Vec::new());
    }
    // Many futures may take long to answer, so those who have done so are not asked again meanwhile.
    let latest = futures.iter().filter_map(|(_, it)| it.confirmed).max();
    let are_fresh = latest.is_some_and(|at| now.since(at) < CONFIRMATION_LASTS);
    let doubtful = futures.iter().filter(|(_, it)| !are_fresh || it.confirmed.is_none());
    Some(doubtful.map(|&(id, _)| id).collect::<Vec<_>>()).filter(|ids| !ids.is_empty())
}
