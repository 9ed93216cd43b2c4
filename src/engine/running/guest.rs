//! A running task that no worker runs: a tracked future, or a task that is run by its caller or by a
//! task that waits for it.

use std::sync::Arc;
use std::task::Waker;
use std::thread;

use super::context::{self, Activity, Frame};
use super::with_rayon;
use crate::backend::PoolThread;
use crate::config::Plan;
use crate::engine::state::{Engine, Locked};
use crate::engine::{end, sandbox};
use crate::job::attempt::run_as_attempt;
use crate::job::{Origin, Ran, SlotId, Task, TaskRef, TraceContext};
use crate::ledger::{Ending, Entry, Site};
use crate::sync::{Mutex, after};
use crate::sys::threads::end_forked_child;

/// What `std` gives a thread unless it is told otherwise.
const USUAL_STACK: usize = 2 << 20;

/// Holds the task's slot. If it is dropped unfinished, so is the task.
pub(crate) struct RunningGuard {
    /// `None` while it is on a thread's stack, and once the task has ended.
    frame: Option<Frame>,
    slot: SlotId,
}

impl RunningGuard {
    /// Gives an accepted task a slot. Only a tracked future is not `on_this_thread`.
    #[inline]
    pub(in crate::engine) fn start(
        locked: &mut Locked<'_>,
        site: Site,
        task: Option<&TaskRef>,
        on_this_thread: bool,
    ) -> Self {
        if let Some(task) = task {
            end::note_start(locked, task);
        }
        let slot = locked.slots.start_guest(site, task, on_this_thread.then(thread::current));
        Self { frame: Some(Frame::new(Arc::clone(locked.engine()), Activity::Task(slot))), slot }
    }

    /// `None` once the task has ended.
    pub(crate) fn engine(&self) -> Option<&Arc<Engine>> {
        self.frame.as_ref().map(Frame::engine)
    }

    /// The task's own token.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn token(&self) -> crate::job::CancelToken {
        let engine = self.engine().expect("the task has not ended");
        let mut state = engine.state().lock();
        state.slots.get(self.slot).expect("the guard holds its slot").token(engine.deadline())
    }

    /// Runs `f` as a part of the task.
    #[inline]
    pub(crate) fn enter<R>(&mut self, f: impl FnOnce() -> R) -> R {
        context::enter(&mut self.frame, f)
    }

    /// Runs the whole task, which does not see the attempt of the task that it is inside.
    pub(crate) fn run(mut self, f: impl FnOnce() -> Ran) {
        let (ran, _) = self.enter(|| run_as_attempt(1, f));
        self.finish(ran);
    }

    /// Has `waker` woken at the deadline. False if that has passed.
    pub(crate) fn wake_at_deadline(&self, waker: Waker) -> bool {
        let Some(engine) = self.engine().filter(|engine| !engine.is_forked()) else {
            return true;
        };
        let mut state = engine.state().lock();
        let _replaced = state.slots.get(self.slot).map(|slot| slot.replace_waker(Some(waker)));
        drop(state);
        // The deadline sets its flag before it collects the wakers under that lock.
        !engine.stage().is_past_deadline()
    }

    /// Ends the task, unless it has ended.
    pub(crate) fn finish(&mut self, ran: Ran) {
        if let Some(engine) = self.engine().filter(|engine| !engine.is_forked()) {
            self.end_task(engine, ran);
        }
        self.frame = None;
    }

    fn end_task(&self, engine: &Arc<Engine>, ran: Ran) {
        let mut state = engine.state().lock();
        let slot = state.slots.get(self.slot).expect("the guard holds its slot");
        let _waker = slot.replace_waker(None);
        let is_plain = slot.task().is_none();
        let is_stored = slot.task().is_some_and(|task| task.is_stored());
        let is_unpolled = ran == Ran::Ended(Ending::Unpolled);
        let ran = if is_stored && is_unpolled { Ran::ReturnedToStore } else { ran };
        match ran {
            Ran::Ended(ending)
                if is_plain && !state.needs_attention() && state.idle_waiters.is_empty() =>
            {
                let vacated = state.slots.vacate(self.slot);
                let entry = Entry { period: engine.stage().period(), ending };
                let _ = end::finish(&mut state, &vacated, entry);
                drop(state);
            }
            _ => end::after_run(&mut Locked::with_state(engine, state), self.slot, ran),
        }
    }
}

impl Drop for RunningGuard {
    #[inline]
    fn drop(&mut self) {
        if self.frame.is_some() {
            self.finish(Ran::Ended(Ending::Unpolled));
        }
    }
}

/// Runs a task that has just left the queue, unless its time is up.
#[inline]
pub(in crate::engine) fn run_task(engine: &Engine, task: &Task) -> Ran {
    // The timer thread drops such a task too, but it may be a moment late.
    if task.expiry().is_some_and(|expiry| expiry <= engine.now()) {
        return Ran::Skipped(Ending::Expired);
    }
    task.body().run(Origin { pool: engine.name(), site: task.site() })
}

/// If a task of the queue has forked and this is the child, ends the process: the queue, and whoever
/// waits for the task, are the parent's.
#[inline(always)]
pub(in crate::engine) fn end_if_forked(engine: &Engine, ending: Ending) {
    if engine.is_forked() {
        end_forked_child(if ending == Ending::Panicked { 101 } else { 0 });
    }
}

fn run_dequeued(engine: &Engine, guard: RunningGuard, task: &Task) {
    guard.run(|| {
        let ran = run_task(engine, task);
        end_if_forked(engine, ran.ending());
        ran
    });
}

/// Whether the tasks on this thread use less than one of this many `parts` of a pool thread's stack.
pub(in crate::engine) fn uses_less_stack(plan: &Plan, parts: usize) -> bool {
    context::stack_in_use() < plan.setup.stack_size().unwrap_or(USUAL_STACK) / parts
}

/// Whether this is a thread of the pool, with stack to spare for one more task. A task may count on
/// most of a stack, however many others wait below it.
pub(in crate::engine) fn can_nest(locked: &Locked<'_>) -> bool {
    context::home() == Some(locked.engine().id()) && uses_less_stack(&locked.plan, 8)
}

/// Runs a task that has left the queue, and that this thread is waiting for: here if it can nest,
/// and else on a thread that is started for it.
pub(in crate::engine) fn run_awaited(mut locked: Locked<'_>, task: TaskRef) {
    if !can_nest(&locked) {
        return run_on_new_thread(locked, task);
    }
    let engine = locked.engine();
    let guard = RunningGuard::start(&mut locked, task.site(), Some(&task), true);
    drop(locked);
    TraceContext::outside_spans(|| run_dequeued(engine, guard, &task));
}

/// Runs a task that has left the queue, on a thread that is started for it.
pub(in crate::engine) fn run_on_new_thread(mut locked: Locked<'_>, task: TaskRef) {
    let engine = locked.engine();
    let guard = RunningGuard::start(&mut locked, task.site(), Some(&task), true);
    let (setup, index) = (sandbox::thread_setup(engine, &locked.plan.setup), locked.threads());
    let thread = Arc::<PoolThread>::default();
    drop(locked);
    // Shared, so that the task can still run here if the system refuses the thread.
    let (own, shared) = (Arc::clone(engine), Arc::new(Mutex::new(Some((guard, task)))));
    let run = move |has_started: bool| {
        let (mut guard, task) = shared.lock().take().expect("only one thread runs it");
        if let Some(slot) = own.state().lock().slots.get(guard.slot) {
            slot.set_thread(thread::current());
        }
        match has_started && own.stage().needs_workers() {
            true => run_dequeued(&own, guard, &task),
            false => guard.finish(Ran::Skipped(Ending::Overdue)),
        }
    };
    let (pool, own, theirs) = (Arc::clone(engine), Arc::clone(engine), run.clone());
    let pause = move |delay| !own.stopped().wait(after(delay));
    let work = move |has_started| {
        let id = pool.id();
        let serve = move || context::serve(id, || theirs(has_started));
        if has_started { with_rayon(&pool, index, serve) } else { serve() }
    };
    match thread.spawn(&setup, (engine.name(), index), pause, work) {
        Ok(()) => Locked::new(engine).workers.add_other_thread(thread),
        Err(_) => run(true),
    }
}
