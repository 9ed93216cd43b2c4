//! A task's way in. Usually there is surely room, and the intake lock is all it takes. If not, the
//! caller asks in a [`Line`](super::Line), and `admission` decides.

use std::collections::VecDeque;
use std::sync::Arc;

use super::outlet::Holder;
use super::{Door, Engine, Guest, Intake, Refusal};
use crate::error::RejectReason;
#[cfg(feature = "tracing")]
use crate::job::span;
use crate::job::{Body, Job, Outcome};
use crate::ledger::Site;
use crate::sync::{HotGuard, Parker};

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

    /// Accepts and queues `job` in the usual case. If it comes back, it has to ask in a line.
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
        if self.is_orphaned() || !self.admits_caller() {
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
    fn has_sure_room(&self, intake: &Intake) -> bool {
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
        if !self.is_orphaned() && self.admits_caller() {
            let (mut outlet, mut intake) = (self.outlet.lock(), self.intake.lock());
            if self.has_sure_room(&intake) {
                intake.accepted += 1;
                return Ok(Guest::new(self, outlet.open_slot(Holder::Future, Some(site))));
            }
        }
        Ok(self.admit(Door::Strict)?.start(Holder::Future, site))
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
