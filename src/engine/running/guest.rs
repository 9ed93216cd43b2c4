//! A *guest* is a running task that no worker runs: a tracked future, or a task that is run by its caller or by a
//! task that waits for it.
//!
//! Its `RunningGuard` owns the slot, so only that guard ends the task. A shutdown may count the task as
//! abandoned meanwhile, but it leaves the slot where it is.

use std::sync::Arc;
use std::task::Waker;
use std::thread;

use super::context::{self, Frame};
use crate::engine::end;
use crate::engine::state::{Engine, Locked};
use crate::job::attempt::run_as_attempt;
use crate::job::{Origin, Ran, SlotId, Task, TaskRef};
use crate::ledger::{Ending, Entry, Site};
use crate::sys::threads::end_forked_child;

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
        Self {
            frame: Some(Frame::of_guest(Arc::clone(locked.engine()), slot, !on_this_thread)),
            slot,
        }
    }

    /// `None` once the task has ended.
    pub(crate) fn engine(&self) -> Option<&Arc<Engine>> {
        self.frame.as_ref().map(Frame::engine)
    }

    /// The task's own token.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
    pub(crate) fn token(&mut self) -> crate::job::CancelToken {
        self.frame.as_mut().expect("the task has not ended").token().clone()
    }

    /// Notes that this thread runs the task, and not the one that gave it its slot.
    pub(in crate::engine) fn move_to_this_thread(&self, engine: &Engine) {
        let thread = thread::current();
        if let Some(slot) = engine.state().lock().slots.get(self.slot) {
            slot.set_thread(thread);
        }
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
        let Some(engine) = self.engine() else {
            return true;
        };
        let mut state = engine.state().lock();
        // Dropping a waker runs user code, so the old one is kept until the lock is released.
        let _replaced = state.slots.get(self.slot).map(|slot| slot.replace_waker(Some(waker)));
        drop(state);
        // The deadline sets its flag before it collects the wakers under that lock.
        !engine.stage().is_past_deadline()
    }

    /// Ends the task, unless it has ended.
    pub(crate) fn finish(&mut self, ran: Ran) {
        if let Some(engine) = self.engine() {
            self.end_task(engine, ran);
        }
        self.frame = None;
    }

    fn end_task(&self, engine: &Arc<Engine>, ran: Ran) {
        let mut state = engine.state().lock();
        let Some(slot) = state.slots.get(self.slot) else {
            // This is a forked child, and the slot is the parent's.
            return;
        };
        // Both arms below release the lock, so this waker is dropped outside it.
        let _waker = slot.replace_waker(None);
        let is_plain = slot.task().is_none();
        let is_stored = slot.task().is_some_and(|task| task.is_stored());
        let is_unpolled = ran == Ran::Ended(Ending::Unpolled);
        // A stored future that its runtime drops is not lost, since its row is still in the
        // database.
        let ran = if is_stored && is_unpolled { Ran::ReturnedToStore } else { ran };
        match ran {
            // Nobody waits for this task, for its room or for idleness, so the main lock is enough.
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
