//! The workers' half of a pool, under the outlet lock: the oldest jobs, the running tasks, the
//! books, and those who wait for a task to end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use slab::Slab;

use super::excuse::Wait;
use super::queue::{Chunk, Hand};
use crate::contain::contain;
use crate::job::{CancelToken, Fate, Job, Outcome, Place};
use crate::ledger::{End, Ledger, Loss, Losses, Period, Site, State};
use crate::sync::REAL_TIME;

/// Tasks shorter than this get through one thread faster than through two that share the lock.
pub(super) const BRISK: Duration = Duration::from_nanos(250);

/// Timings kept between two rounds of telemetry.
const TIMINGS: usize = 512;

#[derive(Default)]
pub(super) struct Outlet {
    /// The head of the queue. All workers share it, so nothing is stranded behind one of them.
    pub(super) chunk: Chunk,
    pub(super) slots: Slab<Slot>,
    pub(super) ledger: Ledger,
    /// The thread limit has shrunk: each worker must look at it before its next task.
    pub(super) recheck: bool,
    /// The tasks have lately been shorter than `BRISK`.
    pub(super) brisk: bool,
    /// Who waits for room, by `Waiter` and in order of arrival.
    pub(super) want_room: [BTreeMap<u64, Waker>; 2],
    /// Who waits for the pool to be idle.
    pub(super) want_idle: BTreeMap<u64, Waker>,
    /// Running tasks that are themselves in a wait for this pool, by `Wait`.
    pub(super) excused: [u64; 2],
    pub(super) timings: Vec<Timing>,
    /// Losses for the shutdown's report.
    pub(super) losses: Losses,
    /// Losses at other times, until the telemetry thread warns of them.
    pub(super) unreported: Losses,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) wait: Duration,
    pub(crate) run: Duration,
}

/// Whose a slot is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder {
    /// A thread that runs one queued task after another: this member of the crew, or a lent one.
    Worker(Option<usize>),
    /// An `install`, which keeps one of rayon's threads from the workers.
    Install,
    /// An `install` from a thread of another rayon pool, which goes past the queue and takes no turn.
    #[cfg_attr(not(feature = "rayon"), expect(dead_code))]
    Visitor,
    /// One task on a thread that it borrows from its caller, or from another task.
    Caller,
    /// A tracked future, which has no thread.
    Future,
}

/// A place for one running task.
pub(super) struct Slot {
    pub(super) holder: Holder,
    pub(super) thread: Option<Thread>,
    /// `Some` while a task runs.
    pub(super) site: Option<Site>,
    pub(super) outcome: Option<Arc<Outcome>>,
    pub(super) notes: Option<Box<Notes>>,
    /// How to wake a tracked future at the deadline.
    pub(super) waker: Option<Waker>,
}

/// What only a few tasks ever need, kept out of the way of the others.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) token: Option<CancelToken>,
    pub(super) label: Option<String>,
    pub(super) first_seen: Option<Instant>,
    pub(super) warned: bool,
    pub(super) excused: Option<Wait>,
}

impl Slot {
    pub(super) fn notes(&mut self) -> &mut Notes {
        self.notes.get_or_insert_default()
    }

    /// Whether a task runs here on one of the pool's threads, and is the outermost on it.
    pub(super) fn holds_thread(&self) -> bool {
        self.site.is_some() && !matches!(self.holder, Holder::Caller | Holder::Future)
    }

    /// The running task's token. One without a handle can only be cancelled by the `deadline`.
    pub(super) fn token(&mut self, deadline: &CancelToken) -> &CancelToken {
        let has_handle = self.outcome.is_some();
        let make = || if has_handle { deadline.child() } else { deadline.clone() };
        self.notes().token.get_or_insert_with(make)
    }
}

/// What a task leaves in its slot, to be released once the lock is.
#[derive(Default)]
#[must_use]
pub(super) struct Remains {
    outcome: Option<Arc<Outcome>>,
    awaited: bool,
    notes: Option<Box<Notes>>,
}

impl Remains {
    /// Resolves a task's handle, if it has one.
    #[inline]
    pub(super) fn resolve(outcome: Option<Arc<Outcome>>, fate: Fate) -> Self {
        let awaited = outcome.as_ref().is_some_and(|outcome| outcome.resolve(fate));
        Self { outcome, awaited, notes: None }
    }

    #[inline]
    pub(super) fn had_notes(&self) -> bool {
        self.notes.is_some()
    }

    /// Whether `release` may run a waker, or the destructor of the task's value.
    #[inline]
    pub(super) fn runs_user_code(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| self.awaited || Arc::strong_count(outcome) == 1)
    }

    #[inline]
    pub(super) fn release(self) {
        if let Some(outcome) = self.outcome {
            if self.awaited {
                outcome.wake();
            }
            contain("the destructor of a task's value", || drop(outcome));
        }
    }
}

impl Outlet {
    #[inline]
    pub(super) fn is_room_wanted(&self) -> bool {
        self.want_room.iter().any(|line| !line.is_empty())
    }

    #[inline]
    pub(super) fn open_slot(&mut self, holder: Holder, site: Option<Site>) -> usize {
        let thread = (holder != Holder::Future).then(thread::current);
        self.slots.insert(Slot { holder, thread, site, outcome: None, notes: None, waker: None })
    }

    /// Starts the oldest job in `slot`, and puts it in `hand`. False if the chunk is empty.
    #[inline(always)]
    pub(super) fn start_next(&mut self, slot: usize, hand: &mut Hand) -> bool {
        if !self.chunk.pop_into(hand) {
            return false;
        }
        match self.chunk.jobs.kind() {
            Some(streak) => self.slots[slot].site = Some(streak.site),
            None => self.start(slot, &hand.job),
        }
        true
    }

    #[inline]
    pub(super) fn start(&mut self, slot: usize, job: &Job) {
        let (site, outcome) = job.describe();
        let running = &mut self.slots[slot];
        running.site = Some(site);
        if let Some(outcome) = outcome {
            outcome.set_place(Place::Slot(slot));
            running.outcome = Some(outcome);
        }
    }

    /// Counts the task in `slot` and resolves its handle, as one step: who has seen either may rely
    /// on the other.
    #[inline(always)]
    pub(super) fn finish(&mut self, slot: usize, end: End, state: State) -> Remains {
        let period = state.period();
        self.ledger.record(period, end, 1);
        let ended = &mut self.slots[slot];
        let site = ended.site.take();
        let (outcome, notes) = (ended.outcome.take(), ended.notes.take());
        if (end != End::Succeeded || period == Period::Cancelling)
            && let Some(site) = site
        {
            self.note_loss(site, end, period);
        }
        Remains { notes, ..Remains::resolve(outcome, Fate::Ran) }
    }

    /// Keeps the call site, if ending this way in this period is a loss.
    #[cold]
    pub(super) fn note_loss(&mut self, site: Site, end: End, period: Period) {
        if End::DROPPED.contains(&end) {
            let in_report = Period::SHUTDOWN.contains(&period);
            let losses = if in_report { &mut self.losses } else { &mut self.unreported };
            losses.add(Loss::Dropped, site, 1);
        } else if period == Period::Cancelling && End::COMPLETED.contains(&end) {
            self.losses.add(Loss::Interrupted, site, 1);
        }
    }

    #[cold]
    pub(super) fn note_timing(&mut self, timing: Timing) {
        self.brisk = REAL_TIME && timing.run < BRISK;
        if self.timings.len() < TIMINGS {
            self.timings.push(timing);
        }
    }
}
