//! What a worker learns about its tasks from the clock. None of it affects which tasks run.
//!
//! Each worker has its own, so nothing here is shared or locked.

use std::time::Duration;

use crate::clock::Time;
use crate::platform::{TASKS_IN_WINDOW, can_spin};

/// What a task asks of the pool. The more that is, the longer the pool's own part takes.
#[derive(Clone, Copy)]
pub(super) enum Weight {
    Closure,
    Task,
    Keyed,
}

impl Weight {
    /// A task that takes less than this, with the pool's own part, is *tiny*: a read of the clock
    /// would add much to its cost, and so would a second worker at the lock.
    #[inline(always)]
    const fn tiny_nanos(self) -> u32 {
        match self {
            Self::Closure => 150,
            Self::Task => 300,
            Self::Keyed => 600,
        }
    }
}

/// Times a worker's tasks, a window of them at a time, to learn whether they are tiny.
pub(super) struct Window {
    began: Time,
    tasks: u32,
    /// The nanoseconds that those tasks may take if they are tiny.
    budget: u32,
    were_tiny: bool,
}

impl Window {
    pub(super) fn new() -> Self {
        Self { began: Time::now(), tasks: 0, budget: 0, were_tiny: false }
    }

    /// Counts a task. At the end of a window, says whether its tasks were tiny.
    #[inline(always)]
    pub(super) fn count_task(&mut self, weight: Weight) -> Option<bool> {
        self.budget += weight.tiny_nanos();
        self.tasks += 1;
        if self.tasks == TASKS_IN_WINDOW { Some(self.close()) } else { None }
    }

    #[cold]
    fn close(&mut self) -> bool {
        let (began, budget) = (self.began, Duration::from_nanos(self.budget.into()));
        self.restart();
        self.were_tiny = self.began.since(began) < budget;
        self.were_tiny
    }

    /// Tiny tasks share one read of the clock for each window.
    #[inline]
    pub(super) fn is_worth_a_clock_read(&self) -> bool {
        !self.were_tiny || self.tasks == 0
    }

    /// Drops the window so far, which says more about a wait for the lock than about the tasks.
    pub(super) fn restart(&mut self) {
        (self.began, self.tasks, self.budget) = (Time::now(), 0, 0);
    }

    /// Leaves out the time for which the worker had no task.
    pub(super) fn leave_out(&mut self, time: Duration) {
        self.began = self.began.after(time);
    }
}

/// Keeps a worker from following a producer too closely.
///
/// Each fetch from the inbox takes cache lines from the producer, and costs it as much as dozens of
/// submits. A worker that keeps up with a stream of tiny tasks fetches every few, and so slows the
/// stream to a crawl. It does better to pause until a good batch has gathered. Whether there is such
/// a stream is found by trying: the pause grows for as long as it keeps paying.
#[derive(Default)]
pub(super) struct Batching {
    /// Zero when there is no stream.
    pause: Duration,
    /// How many tasks a fetch brought without a pause.
    baseline: usize,
    /// Fetches to let pass before the next try. It doubles with each failure in a row.
    skips_left: u32,
    failures: u32,
}

impl Batching {
    const SHORTEST: Duration = Duration::from_micros(1);
    const LONGEST: Duration = Duration::from_micros(16);
    /// A pause pays if a task arrives at least this often meanwhile.
    const STREAM: Duration = Duration::from_nanos(500);
    /// Enough to make a fetch worth its cost.
    const BATCH: usize = 256;

    /// How long to wait before the next fetch, if at all.
    #[inline]
    pub(super) fn pause(&self) -> Option<Duration> {
        Some(self.pause).filter(|pause| !pause.is_zero())
    }

    #[inline]
    pub(super) fn note_fetch(&mut self, tasks: usize) {
        if self.pause.is_zero() {
            // One task alone is a caller who waits for its answer.
            if self.skips_left == 0 && (2..Self::BATCH).contains(&tasks) && can_spin() {
                (self.pause, self.baseline) = (Self::SHORTEST, tasks);
            }
            self.skips_left = self.skips_left.saturating_sub(1);
            return;
        }
        let gained = tasks.saturating_sub(self.baseline) as u32;
        if tasks >= 4 * Self::BATCH {
            // The producer is ahead by more than the pause can explain.
            self.pause = Duration::ZERO;
        } else if Self::STREAM * gained < self.pause {
            let has_paid_well = self.pause >= 8 * Self::SHORTEST;
            self.failures = if has_paid_well { 0 } else { (self.failures + 1).min(8) };
            (self.pause, self.skips_left) = (Duration::ZERO, (1 << self.failures) - 1);
        } else if tasks < Self::BATCH {
            self.pause = Self::LONGEST.min(2 * self.pause);
        }
    }
}
