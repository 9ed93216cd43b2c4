//! The producers' half of a pool, under the intake lock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::crew::Crew;
use super::queue::Backlog;
use super::timers::Timers;
use crate::backend::Lender;
use crate::config::Plan;
use crate::error::RejectReason;
use crate::job::{Job, Outcome, Place};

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
        }
    }

    /// Appends a job that has been counted as accepted. `outcome` is the job's own.
    #[inline]
    pub(super) fn enqueue(&mut self, mut job: Job, outcome: Option<&Outcome>) {
        let id = self.next_id;
        self.next_id += 1;
        job.id = id;
        if let Some(outcome) = outcome {
            outcome.set_place(Place::Queue(id));
        }
        self.backlog.push(job);
        if id >= self.sampler.next_id {
            self.sample(id);
        }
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
