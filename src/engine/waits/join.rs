//! What a handle can do to its task: wait for it, withdraw it, or tell it to stop.
//!
//! A join tries the cheapest thing first:
//!
//! 1. On one of the pool's own threads, it runs the task itself if no other thread is free.
//! 2. It spins for a moment, if that has lately paid.
//! 3. It blocks, and is then a waiter in the graph if it is inside a task itself.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::block::block_for;
use super::graph::{Goal, Remedy};
use crate::engine::end;
use crate::engine::running::context;
use crate::engine::state::{Engine, Locked, Notes};
use crate::engine::workers::extra;
use crate::job::{Callback, Place, Resolution, Task, TaskRef};
use crate::ledger::Ending;
use crate::sync::{Spinner, local};

/// A short task is done sooner than a sleeping waiter would wake.
const SPIN: Duration = Duration::from_micros(40);

/// How long a waiter counts on a worker that is looking for its part of a broadcast.
pub(super) const POLL_PATIENCE: Duration = Duration::from_millis(100);

local! {
    static SPINNER: Cell<Spinner> = Cell::new(Spinner::new());
}

/// The wait could only have ended after the waiter.
pub(crate) struct Deadlock;

/// Whether the handle has resolved.
#[inline]
pub(crate) fn is_finished(engine: &Engine, task: &Task) -> bool {
    if engine.is_forked() {
        // The task stayed with the parent, and so did whoever would need waking.
        let _ = task.resolve(Resolution::Abandoned);
    }
    task.is_resolved()
}

/// Watches for `ready` without sleeping, if that has lately paid on this thread.
pub(crate) fn spin(limit: Duration, ready: impl Fn() -> bool) -> bool {
    let mut spinner = SPINNER.with(Cell::get);
    let came = spinner.wants_to_spin() && spinner.spin(limit.min(SPIN), ready);
    SPINNER.with(|cell| cell.set(spinner));
    came
}

/// True if the handle resolved by `until`. A wait with a limit is in no circle: it times out.
pub(crate) fn wait_until(engine: &Engine, task: &Task, until: Option<Instant>) -> bool {
    let limit = until.map_or(SPIN, |until| until.saturating_duration_since(Instant::now()));
    is_finished(engine, task)
        || !limit.is_zero() && (spin(limit, || task.is_resolved()) || task.wait(until))
}

/// Waits until the handle has resolved.
#[inline]
pub(crate) fn wait(engine: &Arc<Engine>, task: &TaskRef) -> Result<(), Deadlock> {
    if is_finished(engine, task) { Ok(()) } else { wait_for_unfinished(engine, task, true) }
}

/// The same for the end of a scope. If it is in a circle, another waiter has to give up.
#[inline]
pub(crate) fn wait_for_scoped(engine: &Arc<Engine>, task: &TaskRef) {
    if !is_finished(engine, task) {
        let waited = wait_for_unfinished(engine, task, false);
        debug_assert!(waited.is_ok(), "a scope is never told to give up");
    }
}

fn wait_for_unfinished(
    engine: &Arc<Engine>,
    task: &TaskRef,
    may_fail: bool,
) -> Result<(), Deadlock> {
    let tasks = std::slice::from_ref(task);
    engine.new_waiter().update(true);
    help(engine, tasks, false);
    if task.is_resolved() || spin(SPIN, || task.is_resolved()) {
        return Ok(());
    }
    block(engine, tasks, may_fail, task.waiter())
}

/// Waits until `poll` is ready, which it is at the latest when one of `tasks` has ended.
pub(crate) fn wait_for_any<T>(
    engine: &Arc<Engine>,
    tasks: &[TaskRef],
    poll: impl FnMut(&Waker) -> Poll<T>,
) -> Result<T, Deadlock> {
    block(engine, tasks, true, poll)
}

fn block<T>(
    engine: &Arc<Engine>,
    tasks: &[TaskRef],
    may_fail: bool,
    mut poll: impl FnMut(&Waker) -> Poll<T>,
) -> Result<T, Deadlock> {
    let (began, goal) = (Instant::now(), || Goal::Task { tasks: tasks.to_vec(), may_fail });
    block_for(engine, goal, |waker, remedy| {
        match remedy {
            Some(Remedy::Run(pool, task)) => _ = run_if_ready(Locked::new(&pool), &task),
            Some(Remedy::Fail(Some(task))) => _ = withdraw(engine, &task),
            Some(Remedy::Fail(None)) => return Poll::Ready(Err(Deadlock)),
            Some(Remedy::Enter) | None => {}
        }
        loop {
            if let Poll::Ready(result) = poll(waker) {
                return Poll::Ready(Ok(result));
            }
            if !help(engine, tasks, began.elapsed() >= POLL_PATIENCE) {
                return Poll::Pending;
            }
        }
    })
}

/// On one of the pool's own threads, runs one of `tasks` if no other thread is free to. The waiter's
/// thread would be idle otherwise, so the limit on threads holds. True if it started one.
pub(super) fn help(engine: &Arc<Engine>, tasks: &[TaskRef], has_waited_long: bool) -> bool {
    if context::home() != Some(engine.id()) {
        return false;
    }
    let locked = Locked::new(engine);
    // A worker that only looks for its part of a broadcast will take the task in a moment. But that
    // part may block, so the waiter does not count on it for long.
    let is_about_to_be_free = locked.workers.is_any_polling() && !has_waited_long;
    locked.workers.free() == 0 && !is_about_to_be_free && run_first_ready(locked, tasks)
}

/// Runs one of `tasks`, or the task that holds its key. False if none of those is ready.
pub(super) fn run_first_ready(locked: Locked<'_>, tasks: &[TaskRef]) -> bool {
    for task in tasks {
        let first = match (task.place(), task.key()) {
            (Place::BehindKey(_), Some(key)) => locked.queue.keys().holder(key),
            _ => Some(task),
        };
        if let Some(first) = first
            && let Place::Ready(_) = first.place()
        {
            let first = first.clone();
            return run_if_ready(locked, &first);
        }
    }
    false
}

fn run_if_ready(mut locked: Locked<'_>, task: &Task) -> bool {
    // A remedy is chosen before these locks are taken. Since then a worker may have started the
    // task, or the pool may have been paused or have passed its deadline.
    if !matches!(task.place(), Place::Ready(_)) || locked.startable() == 0 {
        return false;
    }
    let Some(task) = locked.queue.remove(task) else {
        return false;
    };
    extra::run_awaited(locked, task);
    true
}

/// Withdraws the task if it is queued, and returns true.
pub(crate) fn withdraw(engine: &Arc<Engine>, task: &Task) -> bool {
    !task.is_resolved() && withdraw_locked(&mut Locked::new(engine), task)
}

fn withdraw_locked(locked: &mut Locked<'_>, task: &Task) -> bool {
    let Some(task) = locked.queue.remove(task) else {
        return false;
    };
    end::drop_task(locked, task, Ending::Withdrawn);
    true
}

/// Withdraws the task if it is queued, and returns true. If it runs, tells it to stop.
pub(crate) fn cancel(engine: &Arc<Engine>, task: &Task) -> bool {
    if task.is_resolved() {
        return false;
    }
    let mut locked = Locked::new(engine);
    let mut notes = None;
    if let Place::Running(id) = task.place()
        && locked.slots.get(id).is_some()
    {
        // The token is made outside the locks. The task may end meanwhile, or wait for a retry.
        drop(locked);
        notes = Some(Notes::with_token(engine.deadline(), true));
        locked = Locked::new(engine);
    }
    let (Place::Running(id), Some(notes)) = (task.place(), notes) else {
        return withdraw_locked(&mut locked, task);
    };
    let slot = locked.slots.get(id).expect("the task runs there");
    slot.add_notes(notes);
    // This keeps the task from being retried or repeated when its run ends.
    slot.notes().is_cancelled = true;
    let token = slot.token().expect("the notes had one").clone();
    drop(locked);

    let mut callbacks = Vec::new();
    token.fire(&mut callbacks);
    callbacks.into_iter().for_each(Callback::run);
    false
}
