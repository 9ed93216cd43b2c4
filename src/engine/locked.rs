//! A pool with both its locks held, and what has to wait until they are released.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Duration;
use std::{mem, thread};

use super::excuse::Wait;
use super::outlet::Remains;
use super::queue::Hand;
use super::{Engine, Intake, Outlet};
use crate::contain::wake;
use crate::ledger::State;
use crate::sync::{HotGuard, Parker, REAL_TIME};

/// Long beside the time for which a lock is held.
const PAUSE: Duration = Duration::from_micros(50);

/// Fields drop in order: the locks go first, and then `after` does its work.
pub(super) struct Locked<'a> {
    pub(super) intake: HotGuard<'a, Intake>,
    pub(super) outlet: HotGuard<'a, Outlet>,
    pub(super) after: Aftermath,
    pub(super) engine: &'a Arc<Engine>,
}

/// Wake-ups and user code, which run when this is dropped.
#[derive(Default)]
pub(super) struct Aftermath {
    pub(super) worker: Option<Arc<Parker>>,
    pub(super) wakers: Vec<Waker>,
    pub(super) remains: Remains,
    rest: Vec<Box<dyn FnOnce()>>,
}

impl Aftermath {
    pub(super) fn then(&mut self, f: impl FnOnce() + 'static) {
        self.rest.push(Box::new(f));
    }

    pub(super) fn drop_unwoken(&mut self, waker: Option<Waker>) {
        waker.into_iter().for_each(|waker| self.then(|| drop(waker)));
    }

    #[cold]
    fn run(&mut self) {
        mem::take(&mut self.wakers).into_iter().for_each(wake);
        mem::take(&mut self.rest).into_iter().for_each(|f| f());
    }
}

impl Drop for Aftermath {
    #[inline]
    fn drop(&mut self) {
        if let Some(worker) = &self.worker {
            worker.unpark();
        }
        mem::take(&mut self.remains).release();
        if !self.wakers.is_empty() || !self.rest.is_empty() {
            self.run();
        }
    }
}

impl Engine {
    #[inline]
    pub(super) fn lock<'a>(self: &'a Arc<Self>) -> Locked<'a> {
        self.lock_intake_too(self.outlet.lock())
    }

    #[inline]
    pub(super) fn lock_intake_too<'a>(
        self: &'a Arc<Self>,
        outlet: HotGuard<'a, Outlet>,
    ) -> Locked<'a> {
        Locked { intake: self.intake.lock(), outlet, after: Aftermath::default(), engine: self }
    }

    /// For a shutdown, which must not wait for a thread that lost its core with a lock in hand.
    pub(super) fn try_lock<'a>(self: &'a Arc<Self>) -> Option<Locked<'a>> {
        let both = self.outlet.try_lock().and_then(|it| Some((it, self.intake.try_lock()?)));
        let Some((outlet, intake)) = both else {
            self.shutdown_waits.store(true, Ordering::Relaxed);
            return None;
        };
        Some(Locked { intake, outlet, after: Aftermath::default(), engine: self })
    }

    /// For a step that a shutdown cannot put off. Unlike `lock` it never yields, since among busy
    /// threads each yield costs a turn of them all.
    pub(super) fn lock_urgently<'a>(self: &'a Arc<Self>) -> Locked<'a> {
        if !REAL_TIME {
            return self.lock();
        }
        loop {
            match self.try_lock() {
                Some(locked) => return locked,
                None => thread::sleep(PAUSE),
            }
        }
    }

    /// Comes before a look at the pool that changes nothing. The locks are not fair, so a thread
    /// that looks in a loop could otherwise keep a shutdown from them for seconds.
    pub(super) fn give_way(&self) {
        if REAL_TIME && self.shutdown_waits.load(Ordering::Relaxed) {
            thread::sleep(PAUSE);
        }
    }
}

impl Locked<'_> {
    pub(super) fn state(&self) -> State {
        self.engine.state.load()
    }

    /// Jobs that a worker could take, which leaves out timers.
    pub(super) fn queued(&self) -> usize {
        self.outlet.chunk.len() + self.intake.backlog.len()
    }

    pub(super) fn unfinished(&self) -> u64 {
        self.intake.accepted - self.outlet.ledger.finished()
    }

    pub(super) fn running(&self) -> u64 {
        self.unfinished() - (self.queued() + self.intake.timers.accepted()) as u64
    }

    /// How many more tasks fit.
    pub(super) fn room(&mut self) -> u64 {
        // A task that waits for the drain must not hold a place that the drain waits for.
        let bound =
            self.intake.crew.bound().saturating_add(self.outlet.excused[Wait::Drain as usize]);
        self.intake.ceiling = self.outlet.ledger.finished().saturating_add(bound);
        self.intake.ceiling.saturating_sub(self.intake.accepted)
    }

    /// Whether nothing is left but tasks that are waiting for this very thing.
    pub(super) fn is_idle_but_for_excused(&self) -> bool {
        self.unfinished() == self.running() && self.running() <= self.outlet.excused.iter().sum()
    }

    /// Brings the oldest job, if there is one, to the outlet.
    pub(super) fn refill(&mut self) {
        if self.outlet.chunk.len() == 0 {
            self.intake.backlog.refill(&mut self.outlet.chunk);
        }
    }

    /// Starts the oldest job in `slot`, and gets a worker for the one after it.
    pub(super) fn start_next(&mut self, slot: usize, hand: &mut Hand) -> bool {
        self.refill();
        let started = self.outlet.start_next(slot, hand);
        self.staff();
        started
    }

    /// Sees to it that a worker is on its way if tasks are queued and the limit allows one.
    pub(super) fn staff(&mut self) {
        let queued = self.queued();
        // If the system refuses a thread, the telemetry thread asks again on its next round.
        if queued > 0
            && self.intake.crew.is_short()
            && let Ok(Some(worker)) = self.intake.crew.summon(self.engine, queued)
        {
            self.unpark_later(worker);
        }
    }

    pub(super) fn unpark_later(&mut self, worker: Arc<Parker>) {
        let earlier = self.after.worker.replace(worker);
        self.after.wakers.extend(earlier.map(Waker::from));
    }

    /// Wakes those whose wait is over. It follows whatever ends a task or raises the bound.
    pub(super) fn notify(&mut self) {
        if self.outlet.is_room_wanted() {
            let room = usize::try_from(self.room()).unwrap_or(usize::MAX);
            for line in &mut self.outlet.want_room {
                let first = std::iter::from_fn(|| line.pop_first()).take(room);
                self.after.wakers.extend(first.map(|(_, waker)| waker));
            }
        }
        if !self.outlet.want_idle.is_empty() && self.is_idle_but_for_excused() {
            self.after.wakers.extend(mem::take(&mut self.outlet.want_idle).into_values());
        }
    }

    /// Has everybody who waits for room ask again, because the rules have changed.
    pub(super) fn wake_all_who_want_room(&mut self) {
        let lines = mem::take(&mut self.outlet.want_room);
        self.after.wakers.extend(lines.into_iter().flat_map(|line| line.into_values()));
    }

    /// Has every worker look at the thread limits again.
    pub(super) fn limits_changed(&mut self) {
        self.intake.crew.update_limits();
        self.intake.ceiling = 0;
        self.outlet.recheck = true;
        self.after.wakers.extend(self.intake.crew.sleepers().map(Waker::from));
        self.staff();
    }
}
