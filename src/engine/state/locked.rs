//! A pool with both its locks held.
//!
//! Taking them moves the inbox's tasks to the queue, so the holder sees the whole pool at rest.
//! Releasing them draws every consequence of what the holder has changed: it calls workers, wakes
//! those whose wait is over, and sets the inbox's allowance. So no operation has to remember that.

use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::deferred::{Action, UserCode};
use super::engine::Engine;
use super::inbox::Inbox;
use super::pool_state::PoolState;
use super::waiters::{Idleness, Line, Wakeup};
use super::workers::{Call, Source};
use crate::clock::Time;
use crate::config::Overflow;
use crate::engine::{rescuer, workers};
use crate::job::{Awaited, Priority, TaskRef};
use crate::ledger::Stage;
use crate::sync::HotGuard;
use crate::timer;

/// How soon the upkeep comes when something needs it.
const UPKEEP: Duration = Duration::from_millis(100);

/// Fields drop in order: the locks go first, and then `deferred` does its work.
pub(crate) struct Locked<'a> {
    inbox: HotGuard<'a, Inbox>,
    state: HotGuard<'a, PoolState>,
    deferred: Deferred<'a>,
}

struct Deferred<'a> {
    engine: &'a Arc<Engine>,
    /// Each is only ever emptied by taking it, so an empty one has nothing to drop.
    actions: ManuallyDrop<SmallVec<[Action; 2]>>,
    user_code: ManuallyDrop<SmallVec<[UserCode; 1]>>,
}

impl<'a> Locked<'a> {
    #[inline(always)]
    pub(crate) fn new(engine: &'a Arc<Engine>) -> Self {
        Self::with_state(engine, engine.state().lock())
    }

    /// For a caller that has the main lock. That may be released in between.
    #[inline(always)]
    pub(crate) fn with_state(engine: &'a Arc<Engine>, state: HotGuard<'a, PoolState>) -> Self {
        let (mut state, mut inbox) = match engine.inbox().try_lock_briefly() {
            Some(inbox) => (state, inbox),
            None => lock_both_patiently(engine, state),
        };
        catch_up(&mut state, &mut inbox);
        let deferred =
            Deferred { engine, actions: Default::default(), user_code: Default::default() };
        Self { inbox, state, deferred }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &'a Arc<Engine> {
        self.deferred.engine
    }

    #[inline]
    pub(crate) fn stage(&self) -> Stage {
        self.engine().stage()
    }

    #[inline]
    pub(crate) fn inbox(&mut self) -> &mut Inbox {
        &mut self.inbox
    }

    /// How many tasks a worker may start now.
    #[inline]
    pub(crate) fn startable(&self) -> usize {
        if self.is_paused || !self.stage().may_start() { 0 } else { self.queue.ready() }
    }

    #[inline]
    pub(crate) fn defer(&mut self, user_code: UserCode) {
        self.deferred.user_code.push(user_code);
    }

    #[inline]
    pub(crate) fn has_user_code(&self) -> bool {
        !self.deferred.user_code.is_empty()
    }

    /// Releases the locks, for a thread that must not run the user code that is due.
    pub(crate) fn unlock_and_take_user_code(mut self) -> Vec<UserCode> {
        // Waking may defer more user code. If that were left to the drop, it would run on this
        // thread.
        self.wake_waiters();
        mem::take(&mut *self.deferred.user_code).into_vec()
    }

    pub(crate) fn wake(&mut self, wakeup: Option<Wakeup>) {
        match wakeup {
            Some(Wakeup::Thread(waker)) => self.deferred.actions.push(Action::Wake(waker)),
            Some(future) => self.defer(UserCode::Wake(future)),
            None => {}
        }
    }

    /// Wakes those who wait for a task whose handle has just been resolved.
    #[inline]
    pub(crate) fn wake_handle(&mut self, task: &TaskRef, awaited: Awaited) {
        match awaited {
            Awaited::No => {}
            Awaited::ByThreads => self.deferred.actions.push(Action::WakeThreads(task.clone())),
            Awaited::ByFuture => self.defer(UserCode::WakeWaiters(task.clone())),
        }
    }

    /// Has every sleeping worker look at the limits again.
    pub(crate) fn wake_sleepers(&mut self) {
        let calls = self.state.workers.sleepers().map(|it| Action::Call(Call::Wake(it)));
        self.deferred.actions.extend(calls);
    }

    /// Has the timer thread look at the pool no later than `at`.
    #[inline]
    pub(crate) fn set_alarm(&mut self, at: Time) {
        if self.alarm.is_none_or(|alarm| at < alarm) {
            self.state.alarm = Some(at);
            self.deferred.actions.push(Action::SetAlarm(at));
        }
    }

    /// Asks for an upkeep, unless one is coming.
    #[inline]
    pub(crate) fn request_upkeep(&mut self) {
        if self.upkeep.is_none() {
            let at = Time::now().after(UPKEEP);
            self.state.upkeep = Some(at);
            self.set_alarm(at);
        }
    }

    /// For the timer thread. True if the upkeep is due.
    pub(crate) fn answer_alarm(&mut self) -> bool {
        let is_due = self.state.upkeep.take_if(|at| *at <= Time::now()).is_some();
        self.clear_alarm();
        is_due
    }

    /// Notes that the timer thread has no alarm for the pool, and sets one for an upkeep that is to come.
    pub(crate) fn clear_alarm(&mut self) {
        self.state.alarm = None;
        if let Some(at) = self.upkeep {
            self.set_alarm(at);
        }
    }

    /// Wakes those whose wait is over. Releasing the locks does this too. A worker does it earlier,
    /// to learn whether it has user code to run before it takes its next task.
    #[inline]
    pub(crate) fn wake_waiters(&mut self) {
        if !self.room_waiters.is_empty() {
            self.offer_room();
        }
        // With a task queued, the pool is idle in no sense.
        if !self.idle_waiters.is_empty() && self.queue.len() == 0 {
            self.release_idle_waiters();
        }
    }

    fn offer_room(&mut self) {
        let room = self.room();
        for line in [Line::Threads, Line::Futures] {
            while let Some(wakeup) = self.room_waiters.offer(line, room) {
                self.wake(Some(wakeup));
            }
        }
        self.request_upkeep();
    }

    fn release_idle_waiters(&mut self) {
        for idleness in Idleness::ALL {
            if !self.is_idle(idleness) {
                continue;
            }
            for waker in self.state.idle_waiters.release(idleness) {
                self.wake(Some(Wakeup::Thread(waker)));
            }
            // The limit drops in the same step, or a stand-in could start a task beside a waiter that
            // has yet to wake.
            if idleness == Idleness::ButForWaiters && mem::take(&mut self.workers.held_for_idle) > 0
            {
                self.wake_sleepers();
            }
        }
    }

    #[inline]
    fn call_workers(&mut self, startable: usize) {
        while let Some(call) = self.state.workers.next_call(startable) {
            self.deferred.actions.push(Action::Call(call));
        }
        if startable > 0 && self.inbox.take_watched() {
            self.engine().new_task().set(true);
        }
    }

    #[cold]
    fn call_rescuer(&mut self) {
        if self.rescues.add_thread() {
            // Begun under the lock, so that a shutdown finds no gap between the drop and its rescue.
            self.engine().cleanup().begin();
            self.deferred.actions.push(Action::StartRescuer);
        }
        if self.rescues.may_grow(self.workers.size().threads) {
            let at = self.rescues.next_look();
            self.set_alarm(at);
        }
    }

    #[inline]
    fn set_allowance(&mut self, startable: usize) {
        let state = &mut *self.state;
        let room = state.room().saturating_sub(state.room_waiters.offered_to_futures());
        // How many tasks may come in before somebody has to be woken. The first thread is started
        // under the rules, and a paused pool wakes nobody.
        let unnoticed = if !state.workers.has_thread() {
            0
        } else if state.is_paused {
            u64::MAX
        } else {
            state.workers.allowance(startable)
        };
        let ends_at_bound = room <= unnoticed && state.plan.overflow == Overflow::Block;
        let position = state.queue.level(Priority::Normal).next_position();
        // In a drain, a task may have to be dropped along with an earlier one of its key.
        let key_capacity =
            if self.deferred.engine.stage().is_open() { state.plan.key_capacity } else { 0 };
        // The inbox cannot see the keys. So it allows only as many keyed tasks as would fit if all
        // of them went to the fullest key that there can be.
        let fullest_key = state
            .queue
            .keys()
            .most_tasks_ever()
            .min(state.unfinished() as usize + state.rescues.pending() as usize);
        self.inbox.allow_keyed(key_capacity.saturating_sub(fullest_key));
        if self.inbox.allow(room.min(unnoticed), position, ends_at_bound) {
            self.deferred.engine.new_allowance().set(true);
        }
    }
}

/// Brings the state up to date with what has happened under one lock, or under none.
fn catch_up(state: &mut PoolState, inbox: &mut Inbox) {
    state.accepted += inbox.empty_into(&mut state.queue);
    state.all_books();
    if state.lender.is_some() {
        // The application may resize its pool at any time.
        state.update_size();
    }
}

/// The inbox's holder is slow or has lost its core. The workers must not wait for it through us, so
/// this never sleeps for one lock while it holds the other.
#[cold]
fn lock_both_patiently<'a>(
    engine: &'a Engine,
    mut state: HotGuard<'a, PoolState>,
) -> (HotGuard<'a, PoolState>, HotGuard<'a, Inbox>) {
    loop {
        drop(state);
        let inbox = engine.inbox().lock_contended();
        if let Some(state) = engine.state().try_lock_briefly() {
            return (state, inbox);
        }
        drop(inbox);
        state = engine.state().lock_contended();
        if let Some(inbox) = engine.inbox().try_lock_briefly() {
            return (state, inbox);
        }
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let startable = self.startable();
        self.call_workers(startable);
        self.wake_waiters();
        if self.rescues.has_due() {
            self.call_rescuer();
        }
        self.set_allowance(startable);

        let workers = &self.state.workers;
        let needs_attention = self.is_paused
            || !self.room_waiters.is_empty()
            || workers.has_too_many(Source::Own)
            || workers.has_too_many(workers.size().source);
        // Every worker reads this for each task, so it is written only when it changes.
        if needs_attention != self.needs_attention {
            self.state.needs_attention = needs_attention;
        }
        // Nothing tells us when the application gives its pool more threads.
        let workers = &self.state.workers;
        let borrows_all = workers.of(Source::Lent) == workers.size().threads;
        if borrows_all || self.queue.has_grown() || self.slots.has_grown() {
            self.request_upkeep();
        }
    }
}

impl Deref for Locked<'_> {
    type Target = PoolState;

    #[inline]
    fn deref(&self) -> &PoolState {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut PoolState {
        &mut self.state
    }
}

impl Drop for Deferred<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.actions.is_empty() {
            self.run_actions();
        }
        if !self.user_code.is_empty() {
            mem::take(&mut *self.user_code).into_iter().for_each(UserCode::run);
        }
    }
}

impl Deferred<'_> {
    fn run_actions(&mut self) {
        let engine = self.engine;
        for action in mem::take(&mut *self.actions) {
            match action {
                Action::Call(Call::Wake(unparker)) => _ = unparker.unpark(),
                Action::Call(Call::Start(worker)) => workers::start::start_worker(engine, *worker),
                Action::Wake(waker) => waker.wake(),
                Action::WakeThreads(task) => task.wake(),
                Action::StartRescuer => rescuer::start(engine),
                Action::SetAlarm(at) => {
                    timer::set(engine.id().pool, Arc::<Engine>::downgrade(engine), at);
                }
            }
        }
    }
}
