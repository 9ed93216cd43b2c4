//! A moment in one word, for the tables that hold a million of them.

use std::time::{Duration, Instant};

use crate::platform;

/// Longer than any process lives. A longer delay counts as this one.
pub(crate) const FOREVER: Duration = Duration::from_secs(50 * 365 * 24 * 60 * 60);

/// Where a sandbox's clock ends. A task's place holds 73 years, which is enough for [`FOREVER`] after this.
pub(crate) const LAST_IN_SANDBOX: Time = Time(20 * 365 * 24 * 60 * 60 * 1_000_000_000);

/// In a sandbox, a timer for this time or later was set for never.
pub(crate) const NEVER_IN_SANDBOX: Time = Time(FOREVER.as_nanos() as u64);

/// Nanoseconds since a moment early in the life of the process, or since a sandbox was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(u64);

impl Time {
    /// Later than any moment that `after` gives.
    pub(crate) const MAX: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn now() -> Self {
        Self(platform::nanos())
    }

    pub(crate) const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub(crate) const fn as_nanos(self) -> u64 {
        self.0
    }

    #[inline]
    pub(crate) fn after(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(delay.min(FOREVER).as_nanos() as u64))
    }

    /// Zero if `earlier` is in fact later.
    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The same moment, as the waits of this crate take it.
    pub(crate) fn to_instant(self) -> Option<Instant> {
        let left = self.since(Self::now());
        Instant::now().checked_add(left)
    }
}
