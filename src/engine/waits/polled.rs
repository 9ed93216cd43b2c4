//! A pool's own thread that polls a handle of that pool, as an executor's `block_on` does.
//!
//! That thread is likely to sleep until the task has run, and it may be the pool's only one. It cannot
//! run the task itself, as a `join` would, since the task might want to enter an executor too. So an
//! extra thread does that for it. Each polling thread has at most one, however many handles it polls.
//!
//! A poll does not say that its thread is blocked. So the task may run past the limit on threads.
//!
//! The pool's main lock guards the lists. The extra thread removes its list in the same step as it finds
//! that empty. So a later poll either adds to a list that is still served, or starts a new thread.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Instant;

use super::{block, join};
use crate::engine::running::context;
use crate::engine::state::{Engine, Locked};
use crate::engine::workers::extra;
use crate::job::TaskRef;
use crate::sync::after;

/// The tasks that each thread has polled. A thread has an entry for as long as it has an extra thread.
#[derive(Default)]
pub(crate) struct Polled(HashMap<ThreadId, VecDeque<TaskRef>>);

/// Whether this thread is to call `see_to` for a handle of this pool that is pending.
#[inline]
pub(crate) fn is_own_thread(engine: &Engine) -> bool {
    context::home() == Some(engine.id())
}

/// Sees to it that `task` runs, even if no worker falls free. False if there is no need for that.
pub(crate) fn see_to(engine: &Arc<Engine>, task: TaskRef) -> bool {
    let (poller, mut locked) = (thread::current().id(), Locked::new(engine));
    // A foreign job on an adopted pool holds a thread that the pool counts as free.
    let is_foreign = locked.lender.is_some() && context::foreign_to().is_some();
    // With a free thread for each queued task, this one starts without help, wherever it stands.
    if !is_foreign && locked.workers.free() >= locked.queue.len() {
        return false;
    }
    let has_thread = locked.polled.0.contains_key(&poller);
    locked.polled.0.entry(poller).or_default().push_back(task.clone());
    drop(locked);

    if has_thread {
        return true;
    }
    let own = Arc::clone(engine);
    let started = extra::start_thread(engine, move || serve(&own, poller, is_foreign));
    if started.is_err() {
        // With no thread to be had, the task runs here after all. Otherwise it might never run.
        engine.state().lock().polled.0.remove(&poller);
        join::run_first_ready(Locked::new(engine), &[task]);
    }
    true
}

/// Goes round the tasks that `poller` has polled, until they have all ended.
fn serve(engine: &Arc<Engine>, poller: ThreadId, is_foreign: bool) {
    let (mut last_run, mut misses) = (Instant::now(), 0);
    while let Some((task, tasks)) = next_turn(engine, poller) {
        let has_run = if is_foreign {
            join::run_first_ready(Locked::new(engine), &[task])
        } else {
            join::help(engine, &[task], last_run.elapsed() >= join::POLL_PATIENCE)
        };
        if has_run {
            (last_run, misses) = (Instant::now(), 0);
            continue;
        }
        misses += 1;
        // A whole round has found nothing to run. Nothing tells this thread when a task becomes
        // ready, so it sleeps and looks again.
        if misses >= tasks {
            engine.stopped().wait(after(block::pause(last_run.elapsed())));
            misses = 0;
        }
    }
}

/// The next task that has not ended, and how many are listed. `None` if the extra thread is to leave.
fn next_turn(engine: &Engine, poller: ThreadId) -> Option<(TaskRef, usize)> {
    let polled = &mut engine.state().lock().polled.0;
    let tasks = polled.get_mut(&poller)?;
    while engine.stage().needs_workers()
        && let Some(task) = tasks.pop_front()
    {
        if !task.is_resolved() {
            tasks.push_back(task.clone());
            return Some((task, tasks.len()));
        }
    }
    polled.remove(&poller);
    None
}
