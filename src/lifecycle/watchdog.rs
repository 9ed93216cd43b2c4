//! Ends a process whose shutdown has outlived its budget.
//!
//! The sequence bounds each of its own waits. This is for what it cannot bound, such as an exit
//! handler of another library that never returns.

use std::time::{Duration, Instant};

use super::phase::Step;
use super::state::{ShutdownState, monitor};
use super::{budget, notices, threads};
use crate::contain::{contain, warn_or_stderr};
use crate::registry::process as pools;

/// A sequence that used all of its budget still has to flush output and leave.
const SLACK: Duration = Duration::from_millis(250);

/// How long the logger may take over the last line.
const WRITE_WAIT: Duration = Duration::from_millis(100);

/// Enforces `budget`, from `start` until [`ShutdownState::watched`] is changed.
pub(super) fn watch(start: Instant, budget: Duration) {
    let end = budget::end(start, budget);
    monitor().update(|state| state.watched = Some(end));
    // With no thread to be had, the sequence's own deadlines are all that is left.
    let _ = threads::spawn("shutdown-watch", move || {
        // Most shutdowns are over sooner, and need no thread for notices.
        let first_notice = end.min(start + notices::QUIET);
        if !monitor().wait(|_| Some(first_notice), |state| state.outcome.is_some())
            && first_notice < end
        {
            _ = threads::spawn("shutdown-notice", move || notices::announce_waits(start));
        }
        if !monitor().wait(|_| Some(end + SLACK), |state| state.watched != Some(end)) {
            give_up(budget);
        }
    });
}

fn give_up(budget: Duration) -> ! {
    let (place, status) = monitor().with(|state| (stuck_in(state), state.exit.failure()));
    let line = format!("shutdown has outlived its budget of {budget:?}, stuck in {place}");
    let brief = line.clone();
    let logged = threads::attempt(WRITE_WAIT, move || {
        warn_or_stderr(format_args!("{line}; {}", pools::describe_load()));
        contain("the logger's flush", || log::logger().flush());
    });
    if !logged {
        notices::write_to_stderr(brief);
    }
    status.die()
}

fn stuck_in(state: &ShutdownState) -> String {
    let place = match state.step {
        _ if state.outcome.is_some() => "an exit handler or a thread-local destructor",
        None => "its start",
        Some((Step::Deregister, _)) => "Deregister",
        Some((Step::Linger, _)) => "the linger",
        Some((Step::StopIntake, _)) => "StopIntake",
        Some((Step::Drain, _)) => "the drain",
        Some((Step::Rescues, _)) => "rescues",
        Some((Step::Cleanup, _)) => "Cleanup",
        Some((Step::Flush, _)) => "Flush",
        Some((Step::Logger, _)) => "the logger",
    };
    let hooks: Vec<_> = state.hooks.running().map(|hook| &hook.name).collect();
    if hooks.is_empty() {
        place.into()
    } else {
        format!("{place}, with hooks {hooks:?} still running")
    }
}
