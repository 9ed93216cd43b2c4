//! What a call to shut down does about a drain that has begun already.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::Engine;
use crate::ledger::Reach;
use crate::shutdown::{Drain, ShutdownOptions, ShutdownReport};
use crate::sync::after;

/// Waits for `drain`, which has `pools` among its own, and gives a report that covers them.
///
/// If the caller gave `options` and their deadline is the earlier one, it holds for `pools`. The
/// drain's other pools keep their time. `reach` says how much the caller is shutting down.
pub(super) fn join(
    drain: &Drain,
    reach: Reach,
    options: Option<ShutdownOptions>,
    pools: impl FnOnce() -> Vec<Arc<Engine>>,
) -> ShutdownReport {
    let Some(options) = options else {
        return drain.wait().clone();
    };
    if drain.reach() == reach {
        drain.shorten_to(options);
        return drain.wait().clone();
    }
    // Until our own deadline, the pools still take follow-ups from the rest of the larger drain.
    if let Some(report) = drain.wait_until(after(options.grace)) {
        return report.clone();
    }
    let ours = Drain::new(options.grace(Duration::ZERO), reach);
    ours.enlist(&pools());
    ours.run(&[]).clone()
}
