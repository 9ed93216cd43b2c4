//! What can be asked for a task, beyond running it.

use std::time::Duration;

use super::key::KeyId;
use crate::clock::Time;
use crate::ledger::Ending;

/// Which of a pool's waiting tasks starts first.
///
/// A higher priority goes first, but a lower one that waits gets at least one start in 64. A running
/// task is never stopped for a more urgent one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Priority {
    /// After the others.
    Low,
    /// What a task has unless it is given another.
    #[default]
    Normal,
    /// Before the others.
    High,
}

/// Why a task's [rescue](crate::TaskBuilder::rescue) gets its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Unfinished {
    /// It returned an error, and had no retry left or called [`give_up`](crate::task::give_up).
    Failed,
    /// It panicked. The data is as the panic left it.
    Panicked,
    /// Its [time](crate::TaskBuilder::expire_after) was up before its next run.
    Expired,
    /// It was cancelled through its handle before its next run.
    Withdrawn,
    /// A shutdown, or [`Overflow::DropOldest`](crate::Overflow::DropOldest), dropped it.
    Dropped,
}

impl Unfinished {
    /// For a task that ended without a last run.
    pub(crate) fn of(ending: Ending) -> Self {
        match ending {
            Ending::Expired => Self::Expired,
            Ending::Withdrawn => Self::Withdrawn,
            _ => Self::Dropped,
        }
    }
}

/// When a repeat runs again.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cadence {
    /// This long after the last run was due. It is never zero.
    Rate(Duration),
    /// This long after the last run ended.
    Delay(Duration),
}

impl Cadence {
    /// After a run that was due at `last` and has ended `now`.
    pub(crate) fn next(self, last: Time, now: Time) -> Time {
        match self {
            Self::Delay(delay) => now.after(delay),
            Self::Rate(period) => {
                // Runs whose time has passed are skipped, and the phase is kept.
                let into_period = now.since(last).as_nanos() % period.as_nanos();
                now.max(last).after(period - Duration::from_nanos(into_period as u64))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub(crate) priority: Priority,
    pub(crate) key: Option<KeyId>,
    pub(crate) delay: Option<Duration>,
    pub(crate) expire_after: Option<Duration>,
    pub(crate) cadence: Option<Cadence>,
    /// The task is a copy of one in a durable queue, to which its rescue gives it back.
    pub(crate) is_stored: bool,
}

impl Options {
    /// Whether the task only has to be queued.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.key.is_none() && !self.is_timed()
    }

    /// Whether the task can be accepted without a look at the pool's queue or its clock.
    #[inline]
    pub(crate) fn fits_inbox(&self) -> bool {
        self.priority == Priority::Normal && !self.is_timed()
    }

    #[inline]
    fn is_timed(&self) -> bool {
        self.delay.is_some() || self.expire_after.is_some() || self.is_stored
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fixed_rate_skips_missed_runs_and_keeps_its_phase() {
        let rate = Cadence::Rate(Duration::from_nanos(50));
        let next = |last, now| rate.next(Time::from_nanos(last), Time::from_nanos(now)).as_nanos();
        assert_eq!(
            [next(10, 10), next(10, 59), next(10, 60), next(10, 2_025)],
            [60, 60, 110, 2_060]
        );
    }
}
