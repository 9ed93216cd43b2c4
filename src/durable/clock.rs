//! The time that stored tasks follow: the database's clock, plus the offset of a test's sandbox.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::clock::Time;
use crate::testing::SandboxClock;

/// A stored time that never comes.
const NEVER: i64 = 1 << 60;

/// Later times count as never. The inbox refuses those that look like microseconds.
const LATEST: u128 = 900_000_000_000_000;

#[derive(Clone)]
pub(super) struct Clock(Option<SandboxClock>);

impl Clock {
    /// The clock for a store that this thread opens.
    pub(super) fn current() -> Self {
        Self(SandboxClock::current())
    }

    pub(super) fn sandbox(&self) -> Option<&SandboxClock> {
        self.0.as_ref()
    }

    fn offset(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, SandboxClock::elapsed)
    }

    pub(super) fn offset_millis(&self) -> i64 {
        self.offset().as_millis() as i64
    }

    /// A delay for a clock that counts whole milliseconds. The clock may be most of one ahead of what it
    /// shows, so one more is added. A sandbox does without, so that advancing by a delay ends it.
    pub(super) fn delay_millis(&self, delay: Duration) -> i64 {
        millis(delay) + i64::from(!delay.is_zero() && self.0.is_none())
    }

    /// This process's own view of the time, which only moves forward.
    pub(super) fn now(&self) -> Time {
        Time::now().after(self.offset())
    }
}

fn millis(time: Duration) -> i64 {
    match time.as_nanos().div_ceil(1_000_000) {
        millis if millis > LATEST => NEVER,
        millis => millis as i64,
    }
}

/// Milliseconds since 1970, rounded up. An earlier time counts as 1970.
pub(super) fn stored_time(time: SystemTime) -> i64 {
    millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// The opposite of `stored_time`. Where the system cannot hold a time, it gives the year 10,000.
pub(super) fn system_time(millis: i64) -> SystemTime {
    let time = UNIX_EPOCH.checked_add(Duration::from_millis(millis.max(0) as u64));
    time.unwrap_or(UNIX_EPOCH + Duration::from_secs(253_402_300_800))
}
