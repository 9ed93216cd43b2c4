//! A pool's tasks that are not due yet, under the intake lock. The timer thread only says when to
//! look.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;

use super::{Door, Engine, Locked, Refusal};
use crate::error::RejectReason;
use crate::job::{Job, Outcome, Place};

/// Longer than any process lives, and short enough to add to an `Instant` on any system.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub(crate) struct Timer {
    pub(crate) job: Job,
    pub(crate) due: Instant,
    /// A one-off timer is accepted when it is set. A repeat's next run is accepted when it is due,
    /// so that a pool with a repeat can be idle, and loses nothing when the repeat stops.
    pub(crate) accepted: bool,
}

#[derive(Default)]
pub(super) struct Timers {
    waiting: Slab<Timer>,
    /// Due time and key, earliest first. A cancelled timer's entry stays until it comes up or such
    /// entries are the most, which makes cancelling constant work.
    order: BinaryHeap<Reverse<(Instant, usize)>>,
    accepted: usize,
    /// When the timer thread has been asked to look next.
    alarm: Option<Instant>,
}

impl Timers {
    pub(super) fn accepted(&self) -> usize {
        self.accepted
    }

    /// Returns the time to set the alarm for, if it must ring earlier than it would.
    fn insert(&mut self, mut timer: Timer, outcome: &Outcome) -> Option<Instant> {
        let due = timer.due;
        timer.job.id = identify(outcome);
        self.accepted += usize::from(timer.accepted);
        let key = self.waiting.insert(timer);
        outcome.set_place(Place::Timer(key));
        self.order.push(Reverse((due, key)));
        self.alarm.is_none_or(|alarm| due < alarm).then(|| *self.alarm.insert(due))
    }

    /// The timer under `key`, if it is still the one with this `outcome`.
    pub(super) fn get(&self, key: usize, outcome: &Outcome) -> Option<&Timer> {
        self.waiting.get(key).filter(|timer| timer.job.id == identify(outcome))
    }

    pub(super) fn remove(&mut self, key: usize) -> Timer {
        let timer = self.waiting.remove(key);
        self.accepted -= usize::from(timer.accepted);
        if self.order.len() > 4 * self.waiting.len() + 64 {
            self.purge();
        }
        timer
    }

    #[cold]
    fn purge(&mut self) {
        let waiting = &self.waiting;
        self.order.retain(|&Reverse((due, key))| waiting.get(key).is_some_and(|it| it.due == due));
        self.order.shrink_to(2 * self.order.len());
        if self.waiting.is_empty() {
            self.waiting = Slab::new();
        }
    }

    fn pop_due(&mut self, now: Instant) -> Option<Timer> {
        while let Some(&Reverse((due, key))) = self.order.peek() {
            let is_live = self.waiting.get(key).is_some_and(|timer| timer.due == due);
            if is_live && due > now {
                break;
            }
            self.order.pop();
            if is_live {
                return Some(self.remove(key));
            }
        }
        None
    }

    /// Gives back the memory that a burst took.
    pub(super) fn trim(&mut self) {
        if self.waiting.is_empty() {
            self.purge();
        }
    }

    pub(super) fn extract(&mut self, goes: impl Fn(&Timer) -> bool) -> impl Iterator<Item = Timer> {
        let keys: Vec<_> =
            self.waiting.iter().filter(|(_, t)| goes(t)).map(|(key, _)| key).collect();
        keys.into_iter().map(|key| self.remove(key))
    }
}

impl Engine {
    /// Sets a timer whose job has this `outcome`. Returns the time to set the alarm for, if any.
    pub(crate) fn set_timer(
        self: &Arc<Self>,
        timer: Timer,
        outcome: &Outcome,
    ) -> Result<Option<Instant>, Refusal> {
        let refuse = |reason, timer: Timer| Err(Refusal { reason, job: timer.job });
        if self.is_orphaned() {
            return refuse(RejectReason::Forked, timer);
        }
        let is_open = || self.state.load().is_open();
        if is_open() {
            let mut intake = self.intake.lock();
            if is_open() && (!timer.accepted || intake.accepted < intake.ceiling) {
                intake.accepted += u64::from(timer.accepted);
                return Ok(intake.timers.insert(timer, outcome));
            }
        }
        if !timer.accepted {
            return refuse(self.refusal, timer);
        }
        let mut locked = match self.admit(Door::Wait) {
            Ok(pass) => pass.locked,
            Err(reason) => return refuse(reason, timer),
        };
        if locked.intake.settled && self.is_past_deadline(timer.due) {
            return refuse(locked.reject(RejectReason::ShuttingDown), timer);
        }
        locked.intake.accepted += 1;
        Ok(locked.intake.timers.insert(timer, outcome))
    }

    /// Answers the alarm: queues the timers that are due. Returns when to ring it next.
    pub(crate) fn ring(self: &Arc<Self>) -> Option<Instant> {
        let mut locked = self.lock();
        locked.queue_due_timers();
        let timers = &mut locked.intake.timers;
        timers.alarm = timers.order.peek().map(|&Reverse((due, ..))| due);
        timers.alarm
    }
}

impl Locked<'_> {
    /// Moves a bounded number, so that a flood of timers does not keep others from the locks.
    pub(super) fn queue_due_timers(&mut self) {
        let now = Instant::now();
        for _ in 0..256 {
            let Some(Timer { job, accepted, .. }) = self.intake.timers.pop_due(now) else {
                break;
            };
            let (_, outcome) = job.describe();
            self.intake.accepted += u64::from(!accepted);
            self.intake.enqueue(job, outcome.as_deref());
        }
        self.staff();
    }
}

/// Keys are reused, so a waiting job's id says whose it is: the address of the outcome that it holds.
fn identify(outcome: &Outcome) -> u64 {
    ptr::from_ref(outcome).addr() as u64
}
