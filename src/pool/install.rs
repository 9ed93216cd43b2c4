//! A closure that borrows, on a compute pool: a scope with one task.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use super::scope;
use crate::contain::panic_message;
use crate::engine::admission::{Refusal, Request, WhenFull, admit};
use crate::engine::{Engine, configure, context};
use crate::error::{JoinError, RejectReason};
use crate::job::{Options, Ran};
use crate::ledger::{Ending, Site};

/// How often a thread of the application's own rayon pool looks for jobs there while it waits.
const POLL: Duration = Duration::from_millis(1);

pub(super) fn run<R: Send>(
    engine: &Arc<Engine>,
    task: impl FnOnce() -> R + Send,
    site: Site,
) -> Result<R, RejectReason> {
    if engine.stage().is_open() && !configure::is_compute(engine) {
        return Err(Refusal::counted(engine, RejectReason::NotCompute));
    }
    if context::home() == Some(engine.id()) && configure::may_run_in_place(engine) {
        return run_in_place(engine, task, site);
    }

    // The value is kept here, so that it survives a shutdown that gives up on the task.
    let mut value = None;
    let ended = scope::run(engine, |scope| {
        let store = || value = Some(task());
        let Ok(handle) = scope.hand_over(store, site, WhenFull::NeverRunHere) else {
            return;
        };
        // The task may need that pool, whose other threads could all be waiting like this one.
        let is_foreign_rayon = rayon::current_thread_index().is_some() && context::home().is_none();
        while is_foreign_rayon && !handle.wait_timeout(POLL) {
            while rayon::yield_now() == Some(rayon::Yield::Executed) {}
        }
    });
    match (value, ended) {
        (Some(value), _) => Ok(value),
        (None, Err(JoinError::Panicked(panic))) => resume_unwind(panic.into_payload()),
        (None, Err(JoinError::Rejected(reason))) => Err(reason),
        (None, _) if engine.stage().is_open() => Err(RejectReason::Full),
        (None, _) => Err(RejectReason::ShuttingDown),
    }
}

fn run_in_place<R>(
    engine: &Arc<Engine>,
    task: impl FnOnce() -> R,
    site: Site,
) -> Result<R, RejectReason> {
    let request = Request { site, options: &Options::default(), when_full: WhenFull::NeverRunHere };
    let mut result = None;
    admit(engine, request).map_err(|refusal| refusal.reason)?.run_here(site, |origin| {
        let has_panicked = result.insert(origin.catch(task)).is_err();
        Ran::Ended(if has_panicked { Ending::Panicked } else { Ending::Succeeded })
    });
    Ok(result.expect("the task has run").unwrap_or_else(|payload| {
        engine.note_panic_seen(site, Some(panic_message(&*payload)));
        resume_unwind(payload)
    }))
}
