//! The ways in which a task can end, and a count for each.

use super::losses::Loss;
use super::stage::Period;

/// How an accepted task ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// Completed without an error.
    Succeeded,
    /// Completed, and returned an error.
    Failed,
    Panicked,
    Withdrawn,
    /// Dropped by `Overflow::DropOldest`.
    Evicted,
    /// Dropped when intake closed, because the settings ask for that.
    Discarded,
    /// Dropped because it had not started when its time was up.
    Expired,
    /// Dropped because its timer or retry was not due before the deadline.
    NotDue,
    /// Dropped at the deadline.
    Overdue,
    /// A tracked future that its runtime dropped.
    Unpolled,
}

impl Ending {
    /// In the order of their numbers.
    pub(crate) const ALL: &[Self] = &[
        Self::Succeeded,
        Self::Failed,
        Self::Panicked,
        Self::Withdrawn,
        Self::Evicted,
        Self::Discarded,
        Self::Expired,
        Self::NotDue,
        Self::Overdue,
        Self::Unpolled,
    ];
    pub(crate) const COMPLETED: &[Self] = &[Self::Succeeded, Self::Failed];
    pub(crate) const DROPPED: &[Self] = Self::ALL.split_at(Self::Evicted as usize).1;

    /// Whether a drain has dropped the task.
    pub(crate) fn is_by_drain(self) -> bool {
        matches!(self, Self::Discarded | Self::NotDue | Self::Overdue)
    }

    /// Whether the settings, or the task's own options, ask for the task to be dropped like this.
    pub(crate) fn is_intended(self) -> bool {
        matches!(self, Self::Discarded | Self::Expired)
    }
}

/// A task's place in the books.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) period: Period,
    pub(crate) ending: Ending,
}

impl Entry {
    /// How the task's work is lost, unless a rescue takes its data.
    pub(crate) fn loss(self) -> Option<Loss> {
        if Ending::DROPPED.contains(&self.ending) {
            return Some(Loss::Dropped);
        }
        let was_told_to_stop = self.period == Period::Cancelling;
        (was_told_to_stop && Ending::COMPLETED.contains(&self.ending)).then_some(Loss::Interrupted)
    }
}

/// A number of tasks for each entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Counts([[u64; Ending::ALL.len()]; Period::ALL.len()]);

impl Counts {
    #[inline]
    pub(super) fn add(&mut self, entry: Entry, tasks: u64) {
        self.0[entry.period as usize][entry.ending as usize] += tasks;
    }

    pub(crate) fn count(&self, periods: &[Period], endings: &[Ending]) -> u64 {
        let rows = periods.iter().map(|&period| &self.0[period as usize]);
        rows.flat_map(|row| endings.iter().map(|&ending| row[ending as usize])).sum()
    }

    pub(crate) fn total(&self, endings: &[Ending]) -> u64 {
        self.count(Period::ALL, endings)
    }

    pub(crate) fn drained(&self) -> u64 {
        self.count(&[Period::Draining], Ending::COMPLETED)
    }

    pub(crate) fn interrupted(&self) -> u64 {
        self.count(&[Period::Cancelling], Ending::COMPLETED)
    }

    /// The tasks that were dropped or interrupted in the shutdown.
    pub(crate) fn unfinished_in_shutdown(&self) -> u64 {
        self.count(Period::SHUTDOWN, Ending::DROPPED) + self.interrupted()
    }

    /// The tasks that the deadline dropped or stopped.
    pub(crate) fn cut_short(&self) -> u64 {
        let running = [Ending::Succeeded, Ending::Failed, Ending::Panicked, Ending::Unpolled];
        self.count(Period::SHUTDOWN, &[Ending::Overdue])
            + self.count(&[Period::Cancelling], &running)
    }
}
