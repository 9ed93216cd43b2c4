//! What a handle can do to its task: withdraw it, tell it to stop, or run it.

use std::ptr;
use std::sync::Arc;
use std::time::Instant;

use super::{Engine, Guest, Locked};
use crate::job::{Callback, Fate, Job, Outcome, Place};
use crate::ledger::End;

/// What came of trying to run a task inline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    Ran,
    /// It is a timer, due then.
    NotBefore(Instant),
    /// It has started, or will be dropped.
    Gone,
}

impl Engine {
    /// Withdraws the task if it has not started, and returns true. If it runs, tells it to stop.
    pub(crate) fn cancel(self: &Arc<Self>, outcome: &Outcome) -> bool {
        if outcome.is_resolved() || self.is_orphaned() {
            return false;
        }
        let mut locked = self.lock();
        let unrun = match outcome.place() {
            Some(Place::Queue(id)) => locked.unqueue(id).map(|job| (job, true)),
            Some(Place::Timer(key)) if locked.intake.timers.get(key, outcome).is_some() => {
                let timer = locked.intake.timers.remove(key);
                Some((timer.job, timer.accepted))
            }
            Some(Place::Slot(slot)) => {
                let runs_there = |own: &Outcome| ptr::addr_eq(own, outcome);
                let slot = locked.outlet.slots.get_mut(slot);
                let slot = slot.filter(|slot| slot.outcome.as_deref().is_some_and(runs_there));
                let token = slot.map(|slot| slot.token(&self.deadline).clone());
                drop(locked);
                let mut callbacks = Vec::new();
                token.inspect(|token| token.fire(&mut callbacks));
                callbacks.into_iter().for_each(Callback::run);
                return false;
            }
            _ => None,
        };
        let Some((job, accepted)) = unrun else {
            return false;
        };
        let period = locked.state().period();
        locked.outlet.ledger.record(period, End::Withdrawn, u64::from(accepted));
        let awaited = outcome.resolve(Fate::Withdrawn);
        locked.notify();
        drop(locked);
        if awaited {
            outcome.wake();
        }
        job.discard();
        true
    }

    /// Runs the task on this thread if it is still queued.
    pub(crate) fn run_inline(self: &Arc<Self>, outcome: &Outcome) -> Claim {
        if outcome.is_resolved() || self.is_orphaned() {
            return Claim::Gone;
        }
        let mut locked = self.lock();
        if !locked.state().may_start() {
            return Claim::Gone;
        }
        if let Some(Place::Timer(_)) = outcome.place() {
            locked.queue_due_timers();
        }
        match outcome.place() {
            Some(Place::Queue(id)) => locked.unqueue(id).map_or(Claim::Gone, |job| {
                Guest::run(locked, job);
                Claim::Ran
            }),
            Some(Place::Timer(key)) => {
                let timer = locked.intake.timers.get(key, outcome);
                timer.map_or(Claim::Gone, |timer| Claim::NotBefore(timer.due))
            }
            _ => Claim::Gone,
        }
    }
}

impl Locked<'_> {
    fn unqueue(&mut self, id: u64) -> Option<Job> {
        self.outlet.chunk.remove(id).or_else(|| self.intake.backlog.remove(id))
    }
}
