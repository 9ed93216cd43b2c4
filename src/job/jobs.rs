//! A row of jobs, stored in one of two ways.
//!
//! A job takes a cache line, and most of what a tiny task costs is bringing that line to another
//! core. But tasks that come fast come from a loop: one closure type, one call site. Such a streak is
//! stored as its captures alone, and made into jobs again on the way out.

use std::any::{Any, TypeId};
use std::collections::VecDeque;
use std::ptr;
use std::sync::Arc;

use super::{Body, Job, Outcome};
use crate::ledger::Site;

/// What jobs must share to form a streak.
#[derive(Clone, Copy)]
pub(crate) struct Kind {
    body: TypeId,
    pub(crate) site: Site,
}

impl Kind {
    #[inline]
    pub(crate) fn of<B: Body>(site: Site) -> Self {
        Self { body: TypeId::of::<B>(), site }
    }
}

impl PartialEq for Kind {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.site, other.site) && self.body == other.body
    }
}

pub(crate) enum Jobs {
    Mixed(VecDeque<Job>),
    /// Jobs without handles, and with consecutive ids.
    Streak {
        kind: Kind,
        first_id: u64,
        len: usize,
        bodies: Box<dyn Bodies>,
    },
}

pub(crate) trait Bodies: Any + Send {
    /// Makes `job` the first of them, reusing its room if it was of the same kind.
    fn pop_into(&mut self, job: &mut Job, site: Site);

    /// How many make up `ROW_BYTES`.
    fn row_len(&self) -> usize;
}

const ROW_BYTES: usize = 16 * 1024;

impl<B: Body> Bodies for VecDeque<B> {
    fn pop_into(&mut self, job: &mut Job, site: Site) {
        let mut pop = || self.pop_front().expect("the streak knows its length");
        match job.packed_as::<B>() {
            Some(packed) => *packed = Some((pop(), site)),
            None => *job = Job::pack(pop(), site),
        }
    }

    fn row_len(&self) -> usize {
        (ROW_BYTES / size_of::<B>().max(8)).max(16).next_power_of_two()
    }
}

impl Default for Jobs {
    fn default() -> Self {
        Self::Mixed(VecDeque::new())
    }
}

impl Jobs {
    /// An empty streak for jobs like `job`.
    pub(crate) fn streak_of(job: &Job, kind: Kind) -> Self {
        Self::Streak { kind, first_id: 0, len: 0, bodies: job.packed.no_bodies() }
    }

    #[inline]
    pub(crate) fn kind(&self) -> Option<&Kind> {
        match self {
            Self::Mixed(_) => None,
            Self::Streak { kind, .. } => Some(kind),
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Mixed(jobs) => jobs.len(),
            Self::Streak { len, .. } => *len,
        }
    }

    /// How many to put in one row.
    pub(crate) fn row_len(&self) -> usize {
        match self {
            Self::Mixed(_) => ROW_BYTES / size_of::<Job>(),
            Self::Streak { bodies, .. } => bodies.row_len(),
        }
    }

    pub(crate) fn first_id(&self) -> Option<u64> {
        match self {
            Self::Mixed(jobs) => jobs.front().map(|job| job.id),
            Self::Streak { first_id, len, .. } => (*len > 0).then_some(*first_id),
        }
    }

    /// If this is a streak of `B`s from `site`, counts one more, for the caller to push.
    #[inline(always)]
    pub(crate) fn extend_streak<B: Body>(
        &mut self,
        id: u64,
        site: Site,
    ) -> Option<&mut VecDeque<B>> {
        let Self::Streak { kind, first_id, len, bodies } = self else {
            return None;
        };
        let bodies =
            (&mut **bodies as &mut dyn Any).downcast_mut().filter(|_| ptr::eq(kind.site, site))?;
        *first_id = id - *len as u64;
        *len += 1;
        Some(bodies)
    }

    /// Moves the first job into `job`, which must be spent. A job that is passed by value is copied
    /// several times, which takes longer than all else that a worker does for it.
    #[inline(always)]
    pub(crate) fn pop_into(&mut self, job: &mut Job) -> bool {
        match self {
            Self::Mixed(jobs) => jobs.pop_front().map(|first| *job = first).is_some(),
            Self::Streak { len: 0, .. } => false,
            Self::Streak { kind, first_id, len, bodies } => {
                bodies.pop_into(job, kind.site);
                job.id = *first_id;
                *first_id += 1;
                *len -= 1;
                true
            }
        }
    }

    /// A streak takes only the next job of its kind.
    #[inline(always)]
    pub(crate) fn push(&mut self, mut job: Job) {
        match self {
            Self::Mixed(jobs) => jobs.push_back(job),
            Self::Streak { first_id, len, bodies, .. } => {
                *first_id = job.id - *len as u64;
                *len += 1;
                job.packed.move_to(&mut **bodies);
            }
        }
    }

    /// Only a job with a handle is ever looked for.
    pub(crate) fn remove(&mut self, id: u64) -> Option<Job> {
        let Self::Mixed(jobs) = self else {
            return None;
        };
        jobs.remove(jobs.binary_search_by_key(&id, |job| job.id).ok()?)
    }

    /// Frees the room that a row has to spare, if that is over a `fraction`th of it.
    pub(crate) fn shrink(&mut self, fraction: usize) {
        if let Self::Mixed(jobs) = self
            && jobs.capacity() - jobs.len() > jobs.capacity() / fraction
        {
            jobs.shrink_to_fit();
        }
    }

    /// Calls `f` with a call site, a number of jobs from there, and the handle's cell if any.
    pub(crate) fn describe(&self, mut f: impl FnMut(Site, u64, Option<Arc<Outcome>>)) {
        match self {
            Self::Mixed(jobs) => {
                jobs.iter().map(Job::describe).for_each(|(site, it)| f(site, 1, it))
            }
            Self::Streak { kind, len, .. } => f(kind.site, *len as u64, None),
        }
    }
}

impl Iterator for Jobs {
    type Item = Job;

    fn next(&mut self) -> Option<Job> {
        let mut job = Job::spent();
        self.pop_into(&mut job).then_some(job)
    }
}
