//! Where a pool stands in its life. It only moves forward:
//!
//! | Flag            | Set when                          | From then on                         |
//! |-----------------|-----------------------------------|--------------------------------------|
//! | `CLOSED`        | the shutdown begins               | outsiders are refused                |
//! | `CLOSE_APPLIED` | the queue has been sorted out     | queued tasks start again             |
//! | `SEALED`        | all is quiet, or at the deadline  | follow-ups are refused too           |
//! | `PAST_DEADLINE` | the deadline passes               | no queued task starts; workers leave |
//! | `OVER`          | the shutdown is done, or gives up | the report is frozen; workers leave  |
//!
//! Flags are set without a lock, so that a shutdown never queues behind busy threads, and are read
//! under the lock that guards what they forbid. Whoever sets a flag and then takes that lock knows
//! that everybody after them sees it.

use crate::sync::atomic::{AtomicU8, Ordering};

const CLOSED: u8 = 1;
const CLOSE_APPLIED: u8 = 1 << 1;
const SEALED: u8 = 1 << 2;
const PAST_DEADLINE: u8 = 1 << 3;
const OVER: u8 = 1 << 4;

/// Which pools are drained together, and so whose tasks may send follow-ups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Pool,
    Registry,
    Process,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Period {
    Open,
    /// From the close of intake to the deadline.
    Draining,
    /// From the deadline until the shutdown gives up.
    Cancelling,
    Over,
}

impl Period {
    /// In the order of their numbers.
    pub(crate) const ALL: &[Self] = &[Self::Open, Self::Draining, Self::Cancelling, Self::Over];
    /// What a report covers.
    pub(crate) const SHUTDOWN: &[Self] = &[Self::Draining, Self::Cancelling];
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stage(u8);

impl Stage {
    #[inline]
    pub(crate) fn is_open(self) -> bool {
        self.0 == 0
    }

    /// Whether intake has closed, and the tasks that the close drops are still in the queue.
    #[inline]
    pub(crate) fn is_closing(self) -> bool {
        self.0 & (CLOSED | CLOSE_APPLIED) == CLOSED
    }

    pub(crate) fn is_sealed(self) -> bool {
        self.0 & SEALED != 0
    }

    #[inline]
    pub(crate) fn is_past_deadline(self) -> bool {
        self.0 & PAST_DEADLINE != 0
    }

    pub(crate) fn is_over(self) -> bool {
        self.0 & OVER != 0
    }

    #[inline]
    pub(crate) fn may_start(self) -> bool {
        self.needs_workers() && !self.is_closing()
    }

    #[inline]
    pub(crate) fn needs_workers(self) -> bool {
        self.0 & (PAST_DEADLINE | OVER) == 0
    }

    #[inline]
    pub(crate) fn period(self) -> Period {
        match self.0 & (CLOSED | PAST_DEADLINE | OVER) {
            0 => Period::Open,
            CLOSED => Period::Draining,
            flags if flags & OVER == 0 => Period::Cancelling,
            _ => Period::Over,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct AtomicStage(AtomicU8);

impl AtomicStage {
    #[inline]
    pub(crate) fn load(&self) -> Stage {
        Stage(self.0.load(Ordering::Acquire))
    }

    pub(crate) fn close(&self, follow_ups: bool) {
        self.set(if follow_ups { CLOSED } else { CLOSED | SEALED });
    }

    pub(crate) fn mark_close_applied(&self) {
        self.set(CLOSE_APPLIED);
    }

    pub(crate) fn seal(&self) {
        self.set(SEALED);
    }

    pub(crate) fn pass_deadline(&self) {
        self.set(SEALED | PAST_DEADLINE);
    }

    pub(crate) fn end(&self) {
        self.set(CLOSED | CLOSE_APPLIED | SEALED | OVER);
    }

    fn set(&self, flags: u8) {
        self.0.fetch_or(flags, Ordering::AcqRel);
    }
}
