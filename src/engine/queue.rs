//! The queue: jobs in order of arrival, in chunks that change hands whole.

use std::collections::VecDeque;
use std::mem;
use std::time::Instant;

use crate::job::Job;

/// 16 KiB of jobs.
pub(crate) const CHUNK_JOBS: usize = 256;

/// Emptied chunks kept for reuse while the pool is busy.
const SPARE_CHUNKS: usize = 64;

/// A job on its way out of the queue.
pub(super) struct Next {
    pub(super) job: Job,
    /// When it arrived, if it is one of the sample that is timed.
    pub(super) arrived: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Chunk {
    jobs: VecDeque<Job>,
    /// The ids and arrival times of the sampled jobs, in order.
    arrivals: VecDeque<(u64, Instant)>,
}

impl Chunk {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.jobs.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub(super) fn first_id(&self) -> Option<u64> {
        self.jobs.front().map(|job| job.id)
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Next> {
        let job = self.jobs.pop_front()?;
        let arrived = self.arrivals.pop_front_if(|(id, _)| *id == job.id).map(|(_, at)| at);
        Some(Next { job, arrived })
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Job> {
        let index = self.jobs.binary_search_by_key(&id, |job| job.id).ok()?;
        self.arrivals.retain(|&(sampled, _)| sampled != id);
        self.jobs.remove(index)
    }

    pub(super) fn into_jobs(self) -> VecDeque<Job> {
        self.jobs
    }
}

/// The part of the queue that the workers have not fetched yet.
#[derive(Default)]
pub(super) struct Backlog {
    /// The chunk that is being filled.
    newest: Chunk,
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
        self.older.front().unwrap_or(&self.newest).first_id()
    }

    #[inline]
    pub(super) fn push(&mut self, job: Job) {
        if self.newest.len() == CHUNK_JOBS {
            self.begin_chunk();
        }
        self.newest.jobs.push_back(job);
    }

    /// Makes the job that was just pushed one of the sample.
    pub(super) fn note_arrival(&mut self, id: u64) {
        self.newest.arrivals.push_back((id, Instant::now()));
    }

    #[cold]
    fn begin_chunk(&mut self) {
        let mut fresh = self.spare.pop().unwrap_or_default();
        fresh.jobs.reserve_exact(CHUNK_JOBS);
        self.older_jobs += self.newest.len();
        self.older.push_back(mem::replace(&mut self.newest, fresh));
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
        if self.newest.first_id().is_some_and(|first| first <= id) {
            return self.newest.remove(id);
        }
        let index =
            self.older.partition_point(|chunk| chunk.first_id() <= Some(id)).checked_sub(1)?;
        let chunk = &mut self.older[index];
        let job = chunk.remove(id)?;
        self.older_jobs -= 1;
        if chunk.is_empty() {
            self.older.remove(index);
        } else if chunk.len() < chunk.jobs.capacity() / 4 {
            chunk.jobs.shrink_to_fit();
        }
        Some(job)
    }

    /// Gives back the memory that a burst took.
    pub(super) fn trim(&mut self) {
        if self.len() == 0 {
            *self = Self::default();
        }
    }

    pub(super) fn into_chunks(self) -> impl Iterator<Item = Chunk> {
        self.older.into_iter().chain([self.newest])
    }
}
