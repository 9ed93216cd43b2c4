//! The producers' half of a pool, under the intake lock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::Fallout;
use super::crew::Crew;
use super::queue::Backlog;
use super::timers::Timers;
use crate::backend::Lender;
use crate::config::Plan;
use crate::error::RejectReason;
use crate::job::{Body, Job, Outcome, Place};
use crate::ledger::Site;

pub(super) struct Intake {
    pub(super) accepted: u64,
    /// While `accepted` is below this, there is surely room. It spares producers a look at the
    /// workers' count, and is brought up to date when the pool seems full.
    pub(super) ceiling: u64,
    pub(super) next_id: u64,
    pub(super) sampler: Sampler,
    pub(super) backlog: Backlog,
    pub(super) crew: Crew,
    pub(super) timers: Timers,
    pub(super) rejected: BTreeMap<RejectReason, u64>,
    /// Jobs with ids below each mark had arrived by its time. This gives the queue's age without a
    /// clock read for each task.
    pub(super) marks: VecDeque<(u64, Instant)>,
    /// Whether the close of intake has been acted on.
    pub(super) settled: bool,
    /// What that has left, until the shutdown fetches it.
    pub(super) fallout: Fallout,
}

impl Intake {
    pub(super) fn new(plan: Plan, lender: Option<Arc<dyn Lender>>) -> Self {
        Self {
            accepted: 0,
            ceiling: 0,
            next_id: 0,
            sampler: Sampler::default(),
            backlog: Backlog::default(),
            crew: Crew::new(plan, lender),
            timers: Timers::default(),
            rejected: BTreeMap::new(),
            marks: VecDeque::new(),
            settled: false,
            fallout: Fallout::default(),
        }
    }

    /// Appends a job that has been counted as accepted. `outcome` is the job's own.
    #[inline(always)]
    pub(super) fn enqueue(&mut self, mut job: Job, outcome: Option<&Outcome>) {
        job.id = self.next_id;
        outcome.inspect(|outcome| outcome.set_place(Place::Queue(job.id)));
        let kind = outcome.is_none().then(|| job.kind());
        self.backlog.push(job, kind);
        self.advance();
    }

    /// Accepts and appends a task. `outcome` is its own.
    #[inline(always)]
    pub(super) fn accept<B: Body>(&mut self, body: B, site: Site, outcome: Option<&Outcome>) {
        self.accepted += 1;
        if outcome.is_some() {
            return self.enqueue(Job::pack(body, site), outcome);
        }
        self.backlog.push_body(self.next_id, body, site);
        self.advance();
    }

    #[inline(always)]
    fn advance(&mut self) {
        if self.next_id >= self.sampler.next_id {
            self.sample(self.next_id);
        }
        self.next_id += 1;
    }

    #[cold]
    fn sample(&mut self, id: u64) {
        self.backlog.note_arrival(id);
        self.sampler.taken += 1;
        self.sampler.next_id = id + (1 << (self.sampler.taken / 32).min(10));
    }
}

/// Picks the tasks to time: a clock read costs more than the rest of a task's way through the
/// pool. It takes every task at first, and then half as many after each 32, down to 1 in 1,024.
/// The telemetry thread starts it afresh on each round.
#[derive(Default)]
pub(super) struct Sampler {
    next_id: u64,
    taken: u64,
}
