//! The books: how each accepted task ended, and in which period of its pool's life.
//!
//! Counts only grow. A task is entered under the period in which it ends, so the shutdown's report
//! is simply the rows of the drain, and is frozen once the last period begins.

mod losses;
mod state;
mod stats;

pub use losses::{Loss, LostWork};
pub(crate) use losses::{Losses, Site, list};
pub(crate) use state::{AtomicState, Period, Reach, State};
pub use stats::PoolStats;

/// How an accepted task ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// Completed without an error.
    Succeeded,
    /// Completed, and returned an error.
    Failed,
    Panicked,
    Withdrawn,
    /// Dropped by `Overflow::DropOldest`.
    Evicted,
    /// Dropped by `OnShutdown::Discard`.
    Discarded,
    /// Dropped because its timer was not due before the deadline.
    NotDue,
    /// Dropped at the deadline.
    Overdue,
    /// A tracked future that its runtime dropped.
    Unpolled,
}

impl End {
    const KINDS: usize = Self::Unpolled as usize + 1;
    pub(crate) const COMPLETED: &[Self] = &[Self::Succeeded, Self::Failed];
    pub(crate) const DROPPED: &[Self] =
        &[Self::Evicted, Self::Discarded, Self::NotDue, Self::Overdue, Self::Unpolled];
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ledger {
    /// The sum of `ended`.
    finished: u64,
    ended: [[u64; End::KINDS]; Period::ALL.len()],
    /// Tasks that were running when the shutdown gave up. They may yet end.
    pub(crate) abandoned: u64,
}

impl Ledger {
    #[inline]
    pub(crate) fn record(&mut self, period: Period, end: End, tasks: u64) {
        self.finished += tasks;
        self.ended[period as usize][end as usize] += tasks;
    }

    #[inline]
    pub(crate) fn finished(&self) -> u64 {
        self.finished
    }

    pub(crate) fn count(&self, periods: &[Period], ends: &[End]) -> u64 {
        let rows = periods.iter().map(|&period| &self.ended[period as usize]);
        rows.flat_map(|row| ends.iter().map(|&end| row[end as usize])).sum()
    }

    pub(crate) fn ended_in(&self, period: Period) -> u64 {
        self.ended[period as usize].iter().sum()
    }

    pub(crate) fn total(&self, ends: &[End]) -> u64 {
        self.count(Period::ALL, ends)
    }

    pub(crate) fn drained(&self) -> u64 {
        self.count(&[Period::Draining], End::COMPLETED)
    }

    pub(crate) fn interrupted(&self) -> u64 {
        self.count(&[Period::Cancelling], End::COMPLETED)
    }
}
