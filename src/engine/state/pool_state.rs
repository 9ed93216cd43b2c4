//! Everything that the pool's main lock guards, and the sums that follow from it.
//!
//! `accepted` leaves out the tasks that are still in the inbox. So a sum such as `room` is exact only under
//! both locks, when the inbox has just been emptied.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::rescues::Rescues;
use super::slots::Slots;
use super::waiters::{IdleWaiters, Idleness, RoomWaiters};
use super::workers::{Size, Source, Workers};
use crate::backend::{Lender, PoolThread};
use crate::clock::Time;
use crate::config::Plan;
use crate::engine::queue::{Batch, Queue, Taken};
use crate::engine::waits::excuse::Excuses;
use crate::engine::waits::polled::Polled;
use crate::error::RejectReason;
use crate::job::KeyId;
use crate::ledger::{Books, Ending, Entry, Period};

/// A pool keeps at least this many pending rescues before it counts as full.
const MIN_PENDING_RESCUES: u64 = 256;

/// Timings kept between two rounds of telemetry.
const TIMINGS: usize = 512;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) wait: Duration,
    pub(crate) run: Duration,
}

/// Each part keeps its own rules. The operations of the engine combine them.
#[repr(C)]
pub(crate) struct PoolState {
    // What a worker writes for each task comes first, in the cache line of the lock.
    /// Tasks that have succeeded while the pool was open, and are not in `books` yet.
    unbooked: u64,
    pub(crate) queue: Queue,
    pub(crate) slots: Slots,
    /// Whether a worker must take both locks after each task, because more may follow from its end.
    pub(super) needs_attention: bool,
    pub(crate) is_paused: bool,
    pub(crate) workers: Workers,
    pub(crate) plan: Plan,
    /// The application's threads, until the pool is over.
    pub(crate) lender: Option<Arc<dyn Lender>>,
    /// A compute pool's rayon pool. Dropping it lets its threads exit, which they do together.
    pub(crate) rayon: Option<Box<dyn Send>>,
    pub(crate) rayon_threads: Vec<Arc<PoolThread>>,
    /// Callers who have started the pool's first thread, and have yet to queue their task.
    pub(crate) entering: usize,

    pub(crate) accepted: u64,
    pub(crate) rejected: BTreeMap<RejectReason, u64>,
    pub(crate) books: Books,
    timings: Vec<Timing>,

    pub(crate) room_waiters: RoomWaiters,
    pub(crate) idle_waiters: IdleWaiters,
    pub(crate) close_waiters: BTreeMap<u64, std::task::Waker>,
    pub(crate) excuses: Excuses,
    pub(crate) polled: Polled,
    pub(crate) rescues: Rescues,

    /// Keys of which the drain has dropped a task, and how. Their later tasks go the same way.
    pub(crate) dropped_keys: BTreeMap<KeyId, Ending>,
    /// Counted as dropped, until the shutdown fetches them.
    pub(crate) dropped: Vec<(Batch, Entry)>,
    /// The repeats that the close has stopped, until the shutdown fetches them.
    pub(crate) stopped_repeats: Taken,
    /// When the timer thread has been asked to look next, and when the next upkeep is due.
    pub(super) alarm: Option<Time>,
    pub(super) upkeep: Option<Time>,
    /// A count of finished tasks, and when `time_without_progress` first saw it.
    progress: Option<(u64, Time)>,
}

impl PoolState {
    pub(crate) fn new(plan: Plan, lender: Option<Arc<dyn Lender>>) -> Self {
        Self {
            unbooked: 0,
            queue: Queue::default(),
            slots: Slots::default(),
            needs_attention: false,
            is_paused: false,
            workers: Workers::new(size(&plan, lender.as_deref())),
            plan,
            lender,
            rayon: None,
            rayon_threads: Vec::new(),
            entering: 0,
            accepted: 0,
            rejected: BTreeMap::new(),
            books: Books::default(),
            timings: Vec::new(),
            room_waiters: RoomWaiters::default(),
            idle_waiters: IdleWaiters::default(),
            close_waiters: BTreeMap::new(),
            excuses: Excuses::default(),
            polled: Polled::default(),
            rescues: Rescues::default(),
            dropped_keys: BTreeMap::new(),
            dropped: Vec::new(),
            stopped_repeats: Taken::default(),
            alarm: None,
            upkeep: None,
            progress: None,
        }
    }

    /// Follows a change of the plan, or of an adopted pool's size.
    pub(crate) fn update_size(&mut self) {
        let size = size(&self.plan, self.lender.as_deref());
        if size != self.workers.size() {
            self.workers.resize(size);
        }
    }

    /// Counts one task that has ended.
    #[inline(always)]
    pub(crate) fn count(&mut self, entry: Entry) {
        if entry == USUAL {
            self.unbooked += 1;
        } else {
            self.books.record(entry, 1);
        }
    }

    /// Brings `books` up to date. Taking both locks does that too.
    #[inline]
    pub(crate) fn all_books(&mut self) -> &Books {
        if self.unbooked > 0 {
            self.books.record(USUAL, std::mem::take(&mut self.unbooked));
        }
        &self.books
    }

    #[inline]
    pub(crate) fn needs_attention(&self) -> bool {
        self.needs_attention
    }

    #[inline]
    pub(crate) fn finished(&self) -> u64 {
        self.books.finished() + self.unbooked
    }

    #[inline]
    pub(crate) fn unfinished(&self) -> u64 {
        self.accepted - self.finished()
    }

    pub(crate) fn running(&self) -> u64 {
        self.unfinished() - self.queue.len() as u64
    }

    /// The threads that tasks can run on. An adopted pool has its own even while we borrow none.
    pub(crate) fn threads(&self) -> usize {
        let lent = self.lender.as_ref().map_or(0, |_| self.workers.size().threads);
        lent + self.workers.of(Source::Own) + self.workers.of(Source::Rayon)
    }

    /// The most unfinished tasks.
    #[inline]
    pub(crate) fn bound(&self) -> u64 {
        (self.workers.size().threads as u64).saturating_add(self.plan.queue_capacity as u64)
    }

    /// Whether so many rescues are pending that the pool must take no task that could add one.
    #[inline]
    pub(crate) fn has_too_many_rescues(&self) -> bool {
        self.rescues.pending() >= self.bound().max(MIN_PENDING_RESCUES)
    }

    /// How many more tasks fit.
    #[inline]
    pub(crate) fn room(&self) -> u64 {
        // A task that waits for the drain must not hold a place that the drain waits for.
        let bound = self.bound().saturating_add(self.excuses.count());
        if self.has_too_many_rescues() { 0 } else { bound.saturating_sub(self.unfinished()) }
    }

    pub(crate) fn is_key_full(&self, key: KeyId) -> bool {
        self.queue.keys().tasks_of(key) >= self.plan.key_capacity
    }

    pub(crate) fn is_idle(&self, idleness: Idleness) -> bool {
        let (rescues, rescues_done) = self.rescues.begun_and_done();
        let left = self.unfinished() + rescues - rescues_done;
        let excused = self.excuses.count();
        match idleness {
            Idleness::Whole => left == 0,
            Idleness::ButForWaiters => {
                self.queue.len() == 0 && left <= excused + self.idle_waiters.inside.all
            }
            Idleness::Drained => left <= excused,
        }
    }

    /// How long no task has ended, counted from the first call that saw the last one's end.
    pub(crate) fn time_without_progress(&mut self) -> Duration {
        let (finished, now) = (self.finished(), Time::now());
        match self.progress {
            Some((seen, since)) if seen == finished => now.since(since),
            _ => {
                self.progress = Some((finished, now));
                Duration::ZERO
            }
        }
    }

    #[cold]
    pub(crate) fn note_timing(&mut self, timing: Timing) {
        if self.timings.len() < TIMINGS {
            self.timings.push(timing);
        }
    }

    pub(crate) fn take_timings(&mut self) -> Vec<Timing> {
        std::mem::take(&mut self.timings)
    }
}

const USUAL: Entry = Entry { period: Period::Open, ending: Ending::Succeeded };

fn size(plan: &Plan, lender: Option<&dyn Lender>) -> Size {
    let (threads, source) = match lender {
        Some(lender) => (lender.threads(), Source::Lent),
        None if plan.compute && cfg!(feature = "rayon") => (plan.max_threads, Source::Rayon),
        None => (plan.max_threads, Source::Own),
    };
    Size { threads, source, has_start_hook: plan.setup.has_start_hook(), cores: plan.cores }
}
