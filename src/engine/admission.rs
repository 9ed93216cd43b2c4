//! The rules of entry: who is let in, and what a full pool does with one more task.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::outlet::{Holder, Remains};
use super::{Engine, Guest, Locked, context};
use crate::config::Overflow;
use crate::error::RejectReason;
use crate::job::{Fate, Job};
use crate::ledger::{End, Reach, Site, State};

/// What a caller lets a full pool do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Door {
    /// Whatever its `Overflow` says.
    Any,
    /// Anything but run the task on the caller, who waits instead.
    Wait,
    /// Anything but make the caller wait or run the task.
    Try,
    /// Nothing but refuse.
    Strict,
}

pub(crate) struct Refusal {
    pub(crate) reason: RejectReason,
    pub(crate) job: Job,
}

impl Engine {
    /// Counts a refusal that was decided elsewhere.
    pub(crate) fn reject(self: &Arc<Self>, reason: RejectReason) -> RejectReason {
        if self.is_orphaned() { RejectReason::Forked } else { self.lock().reject(reason) }
    }

    /// Refuses a caller that the pool is closed to. It takes no lock, so callers who keep trying
    /// cannot keep the shutdown from one.
    pub(super) fn turn_away(&self) -> RejectReason {
        self.turned_away.fetch_add(1, Ordering::Relaxed);
        self.refusal
    }

    /// Whether the pool is open to this thread. A no is final.
    #[inline]
    pub(crate) fn admits_caller(&self) -> bool {
        self.admits(self.state.load())
    }

    /// The same in `state`. Under the intake lock, a yes holds until the task is counted.
    #[inline]
    pub(super) fn admits(&self, state: State) -> bool {
        state.is_open() || self.admits_follow_up(state)
    }

    #[cold]
    fn admits_follow_up(&self, state: State) -> bool {
        !state.is_sealed()
            && context::pools().any(|from| match state.reach() {
                Reach::Pool => from == self.id,
                Reach::Registry => from.registry == self.id.registry,
                Reach::Process => true,
            })
    }
}

/// Leave for one task to enter, good while the locks are held.
pub(crate) struct Pass<'a> {
    pub(super) locked: Locked<'a>,
    pub(super) run_here: bool,
}

impl Pass<'_> {
    pub(crate) fn submit(mut self, job: Job) -> Result<(), Refusal> {
        if self.run_here {
            self.locked.intake.accepted += 1;
            Guest::run(self.locked, job);
            return Ok(());
        }
        // The thread comes first, so that a task is never accepted by a pool that cannot run it.
        let queued = self.locked.queued() + 1;
        match self.locked.intake.crew.summon(self.locked.engine, queued) {
            Ok(worker) => worker.into_iter().for_each(|worker| self.locked.unpark_later(worker)),
            Err(reason) => return Err(Refusal { reason: self.locked.reject(reason), job }),
        }
        let (_, outcome) = job.describe();
        self.locked.intake.accepted += 1;
        self.locked.intake.enqueue(job, outcome.as_deref());
        Ok(())
    }

    /// Accepts a task that starts at once, without a job.
    pub(super) fn start(mut self, holder: Holder, site: Site) -> Guest {
        self.locked.intake.accepted += 1;
        let slot = self.locked.outlet.open_slot(holder, Some(site));
        Guest::new(self.locked.engine, slot)
    }
}

pub(super) enum Verdict {
    Enter,
    RunHere,
    Wait,
    Refuse(RejectReason),
}

impl Locked<'_> {
    pub(super) fn judge(&mut self, door: Door) -> Verdict {
        let state = self.state();
        if !self.engine.admits(state) {
            return Verdict::Refuse(self.engine.refusal);
        }
        if !state.is_open() {
            // A follow-up must not be discarded along with what was queued at the close.
            self.settle();
        }
        if self.room() > 0 {
            return Verdict::Enter;
        }
        match (self.intake.crew.plan.overflow, door) {
            (Overflow::Block, Door::Any | Door::Wait) => Verdict::Wait,
            (_, Door::Strict) => Verdict::Refuse(RejectReason::Full),
            _ if !state.is_open() => Verdict::Refuse(RejectReason::Full),
            (Overflow::CallerRuns, Door::Any) => Verdict::RunHere,
            (Overflow::CallerRuns, Door::Wait) => Verdict::Wait,
            (Overflow::DropOldest, _) if self.evict_oldest() => Verdict::Enter,
            _ => Verdict::Refuse(RejectReason::Full),
        }
    }

    fn evict_oldest(&mut self) -> bool {
        self.refill();
        let Some(oldest) = self.outlet.chunk.pop() else {
            return false;
        };
        let (period, (site, outcome)) = (self.state().period(), oldest.describe());
        self.outlet.ledger.record(period, End::Evicted, 1);
        self.outlet.note_loss(site, End::Evicted, period);
        self.after.remains = Remains::resolve(outcome, Fate::Dropped);
        self.after.then(|| oldest.discard());
        true
    }

    pub(super) fn reject(&mut self, reason: RejectReason) -> RejectReason {
        *self.intake.rejected.entry(reason).or_default() += 1;
        // The room that this caller may have been woken for is somebody else's now.
        self.notify();
        reason
    }
}
