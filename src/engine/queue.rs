//! The queue: jobs in order of arrival, in chunks that change hands whole.

use std::collections::VecDeque;
use std::mem;
use std::time::Instant;

use crate::job::{Body, Job, Jobs, Kind};
use crate::ledger::Site;

/// After this many jobs of one kind in a row, more are expected.
const STREAK: u64 = 64;

/// Emptied chunks kept for reuse while the pool is busy.
const SPARE_CHUNKS: usize = 64;

/// Where a worker holds the job that it has taken.
pub(super) struct Hand {
    pub(super) job: Job,
    /// When it arrived, if it is one of the sample that is timed.
    pub(super) arrived: Option<Instant>,
}

impl Hand {
    pub(super) fn empty() -> Self {
        Self { job: Job::spent(), arrived: None }
    }
}

#[derive(Default)]
pub(super) struct Chunk {
    pub(super) jobs: Jobs,
    /// The length at which it is full. It is 0 until the first job comes.
    full_at: usize,
    /// The ids and arrival times of the sampled jobs, in order.
    arrivals: VecDeque<(u64, Instant)>,
}

impl Chunk {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.jobs.len()
    }

    #[inline(always)]
    pub(super) fn pop_into(&mut self, hand: &mut Hand) -> bool {
        if !self.jobs.pop_into(&mut hand.job) {
            return false;
        }
        if let Some((_, at)) = self.arrivals.pop_front_if(|(id, _)| *id == hand.job.id) {
            hand.arrived = Some(at);
        }
        true
    }

    pub(super) fn pop(&mut self) -> Option<Job> {
        let mut hand = Hand::empty();
        self.pop_into(&mut hand).then_some(hand.job)
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Job> {
        let job = self.jobs.remove(id)?;
        self.arrivals.retain(|&(sampled, _)| sampled != id);
        Some(job)
    }
}

/// The part of the queue that the workers have not fetched yet.
#[derive(Default)]
pub(super) struct Backlog {
    /// The chunk that is being filled.
    newest: Chunk,
    /// The latest job's kind, and the id of the first in that row of its kind.
    latest: Option<(Kind, u64)>,
    /// Oldest first, and none of them empty.
    older: VecDeque<Chunk>,
    older_jobs: usize,
    spare: Vec<Chunk>,
}

impl Backlog {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.older_jobs + self.newest.len()
    }

    pub(super) fn first_id(&self) -> Option<u64> {
        self.older.front().unwrap_or(&self.newest).jobs.first_id()
    }

    /// The same as `push` for a body with no handle, but a streak goes on without making a job.
    #[inline(always)]
    pub(super) fn push_body<B: Body>(&mut self, id: u64, body: B, site: Site) {
        if self.newest.len() < self.newest.full_at
            && let Some(bodies) = self.newest.jobs.extend_streak(id, site)
        {
            return bodies.push_back(body);
        }
        let mut job = Job::pack(body, site);
        job.id = id;
        self.push(job, Some(Kind::of::<B>(site)));
    }

    /// Appends the job with the next id. One with a handle has no `kind`.
    #[inline(always)]
    pub(super) fn push(&mut self, job: Job, kind: Option<Kind>) {
        let streak = match self.latest {
            Some((latest, since)) if Some(latest) == kind => {
                kind.filter(|_| job.id - since >= STREAK)
            }
            _ => {
                self.latest = kind.map(|kind| (kind, job.id));
                None
            }
        };
        if self.newest.jobs.kind() != streak.as_ref() || self.newest.len() >= self.newest.full_at {
            return self.push_to_fitting_chunk(job, streak);
        }
        self.newest.jobs.push(job);
    }

    #[cold]
    fn push_to_fitting_chunk(&mut self, job: Job, streak: Option<Kind>) {
        let fits = |chunk: &Chunk| chunk.jobs.kind() == streak.as_ref();
        let len = self.newest.len();
        if len > 0 && (!fits(&self.newest) || len >= self.newest.full_at) {
            let mut closed = mem::replace(&mut self.newest, self.spare.pop().unwrap_or_default());
            closed.jobs.shrink(8);
            self.older_jobs += len;
            self.older.push_back(closed);
        }
        if !fits(&self.newest) {
            self.newest.jobs =
                streak.map_or_else(Jobs::default, |kind| Jobs::streak_of(&job, kind));
        }
        self.newest.full_at = self.newest.jobs.row_len();
        self.newest.jobs.push(job);
    }

    /// Makes the job that was just pushed one of the sample.
    pub(super) fn note_arrival(&mut self, id: u64) {
        self.newest.arrivals.push_back((id, Instant::now()));
    }

    /// Exchanges an empty chunk for the oldest jobs.
    pub(super) fn refill(&mut self, empty: &mut Chunk) {
        let Some(oldest) = self.older.pop_front() else {
            return mem::swap(empty, &mut self.newest);
        };
        self.older_jobs -= oldest.len();
        let used = mem::replace(empty, oldest);
        if self.spare.len() < SPARE_CHUNKS {
            self.spare.push(used);
        }
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Job> {
        if self.newest.jobs.first_id().is_some_and(|first| first <= id) {
            return self.newest.remove(id);
        }
        let after = self.older.partition_point(|chunk| chunk.jobs.first_id() <= Some(id));
        let index = after.checked_sub(1)?;
        let chunk = &mut self.older[index];
        let job = chunk.remove(id)?;
        self.older_jobs -= 1;
        match chunk.len() {
            0 => drop(self.older.remove(index)),
            _ => chunk.jobs.shrink(2),
        }
        Some(job)
    }

    /// Gives back the memory that a burst took.
    pub(super) fn trim(&mut self) {
        if self.len() == 0 {
            *self = Self::default();
        }
    }

    pub(super) fn into_jobs(self) -> impl Iterator<Item = Jobs> {
        self.older.into_iter().chain([self.newest]).map(|chunk| chunk.jobs)
    }
}
