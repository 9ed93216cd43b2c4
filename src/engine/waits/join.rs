//! What a handle can do to its task: wait for it, withdraw it, or tell it to stop.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::circles::{self, Goal, Kind, Remedy, Waiting};
use super::evidence::Evidence;
use super::graph::Look;
use super::idle::BlockedOnPool;
use crate::engine::end;
use crate::engine::running::{context, guest};
use crate::engine::state::{Condition, Engine, Locked};
use crate::job::{Callback, Place, Resolution, Task, TaskRef};
use crate::ledger::Ending;
use crate::sync::{Spinner, local};

/// A short task is done sooner than a sleeping waiter would wake.
const SPIN: Duration = Duration::from_micros(40);

/// How long a waiter counts on a worker that is looking for its part of a broadcast.
const POLL_PATIENCE: Duration = Duration::from_millis(100);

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
    if is_finished(engine, task) { Ok(()) } else { wait_for_unfinished(engine, task, Kind::Thread) }
}

/// The same for the end of a scope. If it is in a circle, another waiter has to give up.
#[inline]
pub(crate) fn wait_for_scoped(engine: &Arc<Engine>, task: &TaskRef) {
    if !is_finished(engine, task) {
        let waited = wait_for_unfinished(engine, task, Kind::Scope);
        debug_assert!(waited.is_ok(), "a scope is never told to give up");
    }
}

fn wait_for_unfinished(engine: &Arc<Engine>, task: &TaskRef, kind: Kind) -> Result<(), Deadlock> {
    let tasks = std::slice::from_ref(task);
    engine.new_waiter().update(true);
    help(engine, tasks, None);
    if task.is_resolved() || spin(SPIN, || task.is_resolved()) {
        return Ok(());
    }
    wait_as(kind, engine, tasks, task.waiter())
}

/// Waits until `poll` is ready, which it is at the latest when one of `tasks` has ended.
pub(crate) fn wait_for_any<T>(
    engine: &Arc<Engine>,
    tasks: &[TaskRef],
    poll: impl FnMut(&Waker) -> Poll<T>,
) -> Result<T, Deadlock> {
    wait_as(Kind::Thread, engine, tasks, poll)
}

fn wait_as<T>(
    kind: Kind,
    engine: &Arc<Engine>,
    tasks: &[TaskRef],
    mut poll: impl FnMut(&Waker) -> Poll<T>,
) -> Result<T, Deadlock> {
    let (mut waiting, mut excuse) = (None::<Waiting>, None);
    let began = Instant::now();
    circles::block_on(engine, |waker| {
        loop {
            let had_waited = waiting.is_some();
            let remedy = waiting.take().and_then(Waiting::end);
            let look = if had_waited && remedy.is_none() { Look::Again } else { Look::First };
            match remedy {
                Some(Remedy::Run(engine, task)) => {
                    run_if_ready(Locked::new(&engine), &task, guest::run_awaited);
                }
                Some(Remedy::Excuse(pools, cause)) => {
                    let condition = Condition { tasks: tasks.to_vec(), cause };
                    excuse = Some(BlockedOnPool::for_drain_while(pools, Some(condition)));
                }
                Some(Remedy::Withdraw(task)) => _ = withdraw(engine, &task),
                Some(Remedy::GiveUp) => return Poll::Ready(Err(Deadlock)),
                Some(Remedy::Confirm | Remedy::Enter | Remedy::Return) | None => {}
            }
            if let Poll::Ready(result) = poll(waker) {
                return Poll::Ready(Ok(result));
            }
            excuse.take_if(|excuse| excuse.has_lapsed());
            if excuse.is_some() {
                return Poll::Pending;
            }
            if help(engine, tasks, Some(began)) {
                continue;
            }
            waiting = Waiting::enter(engine, Goal::Task(tasks.to_vec()), waker, kind, look);
            if !waiting.as_ref().is_some_and(Waiting::has_remedy) {
                return Poll::Pending;
            }
        }
    })
}

/// The wait of a future that a task polls, for instance with an executor's `block_on`.
#[derive(Default)]
pub(crate) struct Awaiting(Option<Box<(Waiting, Evidence)>>);

impl Awaiting {
    /// Comes after each poll of a handle that is still pending.
    pub(crate) fn renew(
        &mut self,
        engine: &Arc<Engine>,
        task: TaskRef,
        waker: &Waker,
    ) -> Result<(), Deadlock> {
        let (remedy, evidence) = self.0.take().map(|it| (it.0.end(), it.1)).unzip();
        if !context::works_for(|_| true) {
            return Ok(());
        }
        let mut evidence = evidence.unwrap_or_else(Evidence::new);
        let enter = |evidence, look| {
            let goal = Goal::Task(vec![task.clone()]);
            Waiting::enter(engine, goal, waker, Kind::Future(evidence), look)
        };
        let remedy = remedy.flatten().and_then(|remedy| {
            evidence.confirm();
            // The handle may have lain unused since the remedy was given, or have gone to another task.
            match remedy {
                Remedy::Confirm => None,
                _ => enter(evidence, Look::BeforeRemedy)?.end(),
            }
        });
        match remedy {
            Some(Remedy::Run(engine, task)) => {
                // This thread is inside an executor, which the task might want to enter too.
                run_if_ready(Locked::new(&engine), &task, guest::run_on_new_thread);
            }
            Some(Remedy::Withdraw(task)) => _ = withdraw(engine, &task),
            // A task may do other work beside this future, which an excuse would lose in silence.
            Some(Remedy::GiveUp | Remedy::Excuse(..)) => return Err(Deadlock),
            Some(Remedy::Confirm | Remedy::Enter | Remedy::Return) | None => {}
        }
        self.0 = enter(evidence, Look::First).map(|waiting| Box::new((waiting, evidence)));
        // The remedy is left to the next poll, since a single poll is only a look.
        if self.0.as_ref().is_some_and(|it| it.0.has_remedy()) {
            waker.wake_by_ref();
        }
        Ok(())
    }
}

/// On one of the pool's own threads, runs one of `tasks` if no other thread is free to. The waiter's
/// thread would be idle otherwise, so the limit on threads holds. True if it started one.
fn help(engine: &Arc<Engine>, tasks: &[TaskRef], waiting_since: Option<Instant>) -> bool {
    if context::home() != Some(engine.id()) {
        return false;
    }
    let mut locked = Locked::new(engine);
    // This worker is about to wait, so the queue must not be left to it alone.
    locked.workers.end_solo();
    let ready = tasks.iter().find(|task| matches!(task.place(), Place::Ready(_)));
    let has_lasted = || waiting_since.is_some_and(|it| it.elapsed() >= POLL_PATIENCE);
    let is_needed =
        locked.workers.free() == 0 && (!locked.workers.is_any_polling() || has_lasted());
    ready.filter(|_| is_needed).is_some_and(|task| run_if_ready(locked, task, guest::run_awaited))
}

fn run_if_ready(mut locked: Locked<'_>, task: &Task, run: fn(Locked<'_>, TaskRef)) -> bool {
    let is_ready = matches!(task.place(), Place::Ready(_)) && locked.startable() > 0;
    let task = is_ready.then(|| locked.queue.remove(task)).flatten();
    task.map(|task| run(locked, task)).is_some()
}

/// Withdraws the task if it is queued, and returns true.
pub(crate) fn withdraw(engine: &Arc<Engine>, task: &Task) -> bool {
    !task.is_resolved() && !engine.is_forked() && withdraw_locked(&mut Locked::new(engine), task)
}

fn withdraw_locked(locked: &mut Locked<'_>, task: &Task) -> bool {
    let task = locked.queue.remove(task);
    task.map(|task| end::drop_task(locked, task, Ending::Withdrawn)).is_some()
}

/// Withdraws the task if it is queued, and returns true. If it runs, tells it to stop.
pub(crate) fn cancel(engine: &Arc<Engine>, task: &Task) -> bool {
    if task.is_resolved() || engine.is_forked() {
        return false;
    }
    let mut locked = Locked::new(engine);
    let Place::Running(slot) = task.place() else {
        return withdraw_locked(&mut locked, task);
    };
    let token = locked.slots.get(slot).map(|slot| {
        slot.notes().is_cancelled = true;
        slot.token(engine.deadline())
    });
    drop(locked);
    let mut callbacks = Vec::new();
    if let Some(token) = token {
        token.fire(&mut callbacks);
    }
    callbacks.into_iter().for_each(Callback::run);
    false
}
