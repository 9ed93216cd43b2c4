//! The one way in: whether a task is accepted, and what happens when the pool is full.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::outlet::{Holder, Remains};
use super::wait_graph::Edges;
use super::{Engine, Guest, Intake, Locked, context, pace, unique_id};
use crate::config::Overflow;
use crate::error::RejectReason;
#[cfg(feature = "tracing")]
use crate::job::span;
use crate::job::{Body, Fate, Job, Outcome};
use crate::ledger::{End, Reach, Site, State};
use crate::sync::{HotGuard, Parker, linger};

/// How often a producer lingers for room before it goes to sleep.
const BRISK_TRIES: usize = 8;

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
    /// Accepts and queues a task, whose own `outcome` must be given, or hands it back.
    #[inline(always)]
    pub(crate) fn submit<B: Body>(
        self: &Arc<Self>,
        body: B,
        site: Site,
        outcome: Option<&Outcome>,
        door: Door,
    ) -> Result<(), Refusal> {
        #[cfg(feature = "tracing")]
        if let Some(span) = span::current() {
            return self.submit_as_is(span::InSpan { span, body }, site, outcome, door);
        }
        self.submit_as_is(body, site, outcome, door)
    }

    #[inline(always)]
    fn submit_as_is<B: Body>(
        self: &Arc<Self>,
        body: B,
        site: Site,
        outcome: Option<&Outcome>,
        door: Door,
    ) -> Result<(), Refusal> {
        let Some(mut pass) = self.fast_pass() else {
            return self.submit_slowly(Job::pack(body, site), door);
        };
        pass.intake.accept(body, site, outcome);
        pass.release();
        Ok(())
    }

    /// Accepts and queues `job` in the usual case. If it comes back, it has to ask in a [`Line`].
    pub(crate) fn submit_fast(
        self: &Arc<Self>,
        job: Job,
        outcome: Option<&Outcome>,
    ) -> Option<Job> {
        let Some(mut pass) = self.fast_pass() else {
            return Some(job);
        };
        pass.intake.accepted += 1;
        pass.intake.enqueue(job, outcome);
        pass.release();
        None
    }

    /// Accepts `bodies`, which have no handles, from the front, up to the first that is refused.
    pub(crate) fn submit_all<B: Body>(
        self: &Arc<Self>,
        bodies: &mut VecDeque<B>,
        site: Site,
    ) -> Result<(), Refusal> {
        #[cfg(feature = "tracing")]
        let together = span::current().is_none();
        #[cfg(not(feature = "tracing"))]
        let together = true;
        // One goes the whole way, which makes room for those after it to go together.
        while let Some(body) = bodies.pop_front() {
            self.submit(body, site, None, Door::Any)?;
            if together
                && !bodies.is_empty()
                && let Some(mut pass) = self.fast_pass()
            {
                let intake = &mut *pass.intake;
                let count = (intake.ceiling - intake.accepted).min(bodies.len() as u64) as usize;
                bodies.drain(..count).for_each(|body| intake.accept(body, site, None));
                pass.release();
            }
        }
        Ok(())
    }

    /// The usual case, which needs the intake lock alone: there is surely room, and a worker is at
    /// hand.
    #[inline(always)]
    fn fast_pass<'a>(self: &'a Arc<Self>) -> Option<FastPass<'a>> {
        if self.is_orphaned() {
            return None;
        }
        let mut intake = self.intake.lock();
        if !self.has_sure_room(&intake) {
            return None;
        }
        let mut worker = None;
        if intake.crew.is_short() {
            let queued = intake.backlog.len() + 1;
            worker = intake.crew.summon(self, queued).ok()?;
        }
        Some(FastPass { intake, worker })
    }

    /// Whether this thread's task may enter, as far as the intake lock alone can tell.
    #[inline(always)]
    pub(super) fn has_sure_room(&self, intake: &Intake) -> bool {
        let state = self.state.load();
        intake.accepted < intake.ceiling
            && (state.is_open() || intake.settled && self.admits(state))
    }

    #[cold]
    fn submit_slowly(self: &Arc<Self>, job: Job, door: Door) -> Result<(), Refusal> {
        match self.admit(door) {
            Ok(pass) => pass.submit(job),
            Err(reason) => Err(Refusal { reason, job }),
        }
    }

    /// Counts a tracked future as running.
    #[inline]
    pub(crate) fn track(self: &Arc<Self>, site: Site) -> Result<Guest, RejectReason> {
        if !self.is_orphaned() {
            let (mut outlet, mut intake) = (self.outlet.lock(), self.intake.lock());
            if self.has_sure_room(&intake) {
                intake.accepted += 1;
                return Ok(Guest::new(self, outlet.open_slot(Holder::Future, Some(site))));
            }
        }
        Ok(self.admit(Door::Strict)?.start(Holder::Future, site))
    }

    /// Counts a refusal that was decided elsewhere.
    pub(crate) fn reject(self: &Arc<Self>, reason: RejectReason) -> RejectReason {
        if self.is_orphaned() { RejectReason::Forked } else { self.lock().reject(reason) }
    }

    /// Gets leave for one task to enter, waiting for it if the rules say so.
    pub(super) fn admit<'a>(self: &'a Arc<Self>, door: Door) -> Result<Pass<'a>, RejectReason> {
        let mut line = Line::new(self, door, Waiter::Thread);
        // While tasks are brisk, room comes sooner than a sleeper would wake.
        for _ in 0..BRISK_TRIES {
            match line.ask(None) {
                Poll::Ready(answer) => return answer,
                Poll::Pending if line.brisk => {}
                Poll::Pending => break,
            }
        }
        Parker::block_on(None, |waker| line.ask(Some(waker.clone())))
            .expect("a wait without a limit ends with an answer")
    }

    /// Whether the pool is open to this thread.
    pub(crate) fn admits_caller(&self) -> bool {
        self.admits(self.state.load())
    }

    /// Called under the intake lock, which makes the answer hold
    /// until the task is counted.
    #[inline]
    fn admits(&self, state: State) -> bool {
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

struct FastPass<'a> {
    intake: HotGuard<'a, Intake>,
    worker: Option<Arc<Parker>>,
}

impl FastPass<'_> {
    #[inline]
    fn release(self) {
        drop(self.intake);
        if let Some(worker) = self.worker {
            worker.unpark();
        }
    }
}

/// Leave for one task to enter, good while the locks are held.
pub(crate) struct Pass<'a> {
    pub(super) locked: Locked<'a>,
    run_here: bool,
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

enum Verdict {
    Enter,
    RunHere,
    Wait,
    Refuse(RejectReason),
}

impl Locked<'_> {
    fn judge(&mut self, door: Door) -> Verdict {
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

    /// How long a producer should keep off the workers' heels, in a pool that is nearly full.
    fn linger_for_room(&mut self, door: Door) -> Option<Duration> {
        let crew = &self.intake.crew;
        let waits = crew.plan.overflow == Overflow::Block && matches!(door, Door::Any | Door::Wait);
        let bound = crew.bound();
        let time = pace::time_to_make_room(self.room(), bound)?;
        (waits && self.outlet.brisk && !context::works_for(self.engine)).then_some(time)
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

/// A future that is woken may not be polled for a long time, for instance because its executor's
/// thread is in line too. So each kind has a line of its own, and both are offered the same room.
#[derive(Clone, Copy)]
pub(crate) enum Waiter {
    Thread,
    Future,
}

/// One caller's place in the line for room.
pub(crate) struct Line<'a> {
    engine: &'a Arc<Engine>,
    door: Door,
    waiter: Waiter,
    /// Kept when the caller is woken and finds the room taken, so that it stays in front.
    ticket: Option<u64>,
    edges: Option<Edges>,
    /// Whether the caller lingered after it last asked.
    brisk: bool,
}

impl<'a> Line<'a> {
    pub(crate) fn new(engine: &'a Arc<Engine>, door: Door, waiter: Waiter) -> Self {
        Self { engine, door, waiter, ticket: None, edges: None, brisk: false }
    }

    /// If the answer is to wait, `waker` is woken when it is worth asking again.
    pub(crate) fn ask(&mut self, waker: Option<Waker>) -> Poll<Result<Pass<'a>, RejectReason>> {
        if self.engine.is_orphaned() {
            return Poll::Ready(Err(RejectReason::Forked));
        }
        let mut locked = self.engine.lock();
        let verdict = locked.judge(self.door);
        if waker.is_none() && matches!(verdict, Verdict::Enter | Verdict::Wait) {
            let time = locked.linger_for_room(self.door);
            self.brisk = time.map(|time| locked.after.then(move || linger(time))).is_some();
        }
        if matches!(verdict, Verdict::Wait) && self.may_wait() {
            let ticket = *self.ticket.get_or_insert_with(unique_id);
            let replaced = waker.and_then(|waker| {
                locked.outlet.want_room[self.waiter as usize].insert(ticket, waker)
            });
            drop(locked);
            drop(replaced);
            return Poll::Pending;
        }
        self.leave(&mut locked);
        locked.after.drop_unwoken(waker);
        Poll::Ready(match verdict {
            Verdict::Refuse(reason) => Err(locked.reject(reason)),
            Verdict::RunHere => Ok(Pass { locked, run_here: true }),
            Verdict::Enter | Verdict::Wait => Ok(Pass { locked, run_here: false }),
        })
    }

    /// False if the wait could never end, in which case the task goes in past the bound.
    fn may_wait(&mut self) -> bool {
        if self.edges.is_none() {
            self.edges = Edges::add(context::pools().map(|id| id.pool), self.engine.id.pool);
        }
        self.edges.is_some()
    }

    fn leave(&mut self, locked: &mut Locked<'_>) {
        self.edges = None;
        if let Some(ticket) = self.ticket.take() {
            locked
                .after
                .drop_unwoken(locked.outlet.want_room[self.waiter as usize].remove(&ticket));
        }
    }
}

impl Drop for Line<'_> {
    fn drop(&mut self) {
        if self.ticket.is_some() && !self.engine.is_orphaned() {
            let mut locked = self.engine.lock();
            self.leave(&mut locked);
            locked.notify();
        }
    }
}
