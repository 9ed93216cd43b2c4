//! Where a pool stands in its life. It only moves forward:
//!
//! | Flag     | Set when                           | From then on                         |
//! |----------|------------------------------------|--------------------------------------|
//! | `CLOSED` | the shutdown begins                | outsiders are refused                |
//! | `SEALED` | all is quiet, or at the deadline   | follow-ups are refused too           |
//! | `CUT`    | the deadline passes                | no queued task starts; workers leave |
//! | `OVER`   | the shutdown is done, or gives up  | the report is frozen; workers leave  |
//!
//! Flags are set without a lock, so that a shutdown never queues behind busy threads, and are read
//! under the lock that guards what they forbid. Whoever sets a flag and then takes that lock knows
//! that everybody after them sees it.

use crate::sync::atomic::{AtomicU8, Ordering};

const CLOSED: u8 = 1;
const SEALED: u8 = 1 << 1;
const CUT: u8 = 1 << 2;
const OVER: u8 = 1 << 3;
/// Keeps the workers off a queue that is about to be discarded. The one flag that is cleared.
const DISCARDING: u8 = 1 << 4;
const REGISTRY_WIDE: u8 = 1 << 5;
const PROCESS_WIDE: u8 = 1 << 6;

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
    pub(crate) const ALL: &[Self] = &[Self::Open, Self::Draining, Self::Cancelling, Self::Over];
    /// What a report covers.
    pub(crate) const SHUTDOWN: &[Self] = &[Self::Draining, Self::Cancelling];
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct State(u8);

impl State {
    #[inline]
    pub(crate) fn is_open(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn is_sealed(self) -> bool {
        self.0 & SEALED != 0
    }

    #[inline]
    pub(crate) fn is_cut(self) -> bool {
        self.0 & CUT != 0
    }

    pub(crate) fn is_over(self) -> bool {
        self.0 & OVER != 0
    }

    pub(crate) fn is_discarding(self) -> bool {
        self.0 & DISCARDING != 0
    }

    #[inline]
    pub(crate) fn may_start(self) -> bool {
        self.0 & (CUT | OVER | DISCARDING) == 0
    }

    pub(crate) fn needs_workers(self) -> bool {
        self.0 & (CUT | OVER) == 0
    }

    pub(crate) fn reach(self) -> Reach {
        match self.0 & (REGISTRY_WIDE | PROCESS_WIDE) {
            0 => Reach::Pool,
            REGISTRY_WIDE => Reach::Registry,
            _ => Reach::Process,
        }
    }

    #[inline]
    pub(crate) fn period(self) -> Period {
        match self.0 & (CLOSED | CUT | OVER) {
            0 => Period::Open,
            CLOSED => Period::Draining,
            flags if flags & OVER == 0 => Period::Cancelling,
            _ => Period::Over,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct AtomicState(AtomicU8);

impl AtomicState {
    #[inline]
    pub(crate) fn load(&self) -> State {
        State(self.0.load(Ordering::Acquire))
    }

    pub(crate) fn close(&self, reach: Reach, follow_ups: bool, discard: bool) {
        let reach = match reach {
            Reach::Pool => 0,
            Reach::Registry => REGISTRY_WIDE,
            Reach::Process => PROCESS_WIDE,
        };
        let sealed = if follow_ups { 0 } else { SEALED };
        self.set(CLOSED | reach | sealed | if discard { DISCARDING } else { 0 });
    }

    pub(crate) fn end_discarding(&self) {
        self.0.fetch_and(!DISCARDING, Ordering::AcqRel);
    }

    pub(crate) fn seal(&self) {
        self.set(SEALED);
    }

    pub(crate) fn cut(&self) {
        self.set(SEALED | CUT);
    }

    pub(crate) fn end(&self) {
        self.set(CLOSED | SEALED | OVER);
    }

    fn set(&self, flags: u8) {
        self.0.fetch_or(flags, Ordering::AcqRel);
    }
}
