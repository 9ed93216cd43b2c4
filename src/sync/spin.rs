//! Waiting in a busy loop, for what should come sooner than a sleeping thread could be woken.
//!
//! Only on one core does anything here yield. Among busy threads a yield costs a whole time slice, and
//! no wake-up can cut it short.

use std::time::Duration;

use crate::clock::Time;
use crate::platform::{LOOKS_PER_CLOCK_READ, can_spin, may_yield, spin_loop, yield_core};

/// Spins only where that has lately paid. After each failure in a row it skips twice as many waits,
/// so a thread that spins in vain, or keeps its partner from the core, soon all but stops.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spinner {
    failures: u8,
    skips_left: u16,
}

impl Spinner {
    /// At worst one wait in 512 is a spin, which keeps it out of the 99th percentile.
    const MOST_FAILURES: u8 = 9;

    pub(crate) const fn new() -> Self {
        Self { failures: 0, skips_left: 0 }
    }

    /// Whether to spin for this wait.
    #[inline]
    pub(crate) fn wants_to_spin(&mut self) -> bool {
        let is_due = self.skips_left == 0;
        self.skips_left = self.skips_left.saturating_sub(1);
        is_due && (can_spin() || may_yield())
    }

    /// Watches for `ready` for at most `limit`. True if it came. On one core it yields once instead.
    pub(crate) fn spin(&mut self, limit: Duration, ready: impl Fn() -> bool) -> bool {
        let came = if can_spin() {
            spin_until(limit, ready)
        } else {
            yield_core();
            ready()
        };
        if came {
            self.failures = self.failures.saturating_sub(1);
        } else {
            self.note_failure();
        }
        came
    }

    /// Counts a spin as one that has not paid.
    pub(crate) fn note_failure(&mut self) {
        self.skips_left = (1 << self.failures) - 1;
        self.failures = (self.failures + 2).min(Self::MOST_FAILURES);
    }
}

/// Watches for `ready` for about `limit`. True if it came.
pub(crate) fn spin_until(limit: Duration, ready: impl Fn() -> bool) -> bool {
    let mut end = None;
    loop {
        for _ in 0..LOOKS_PER_CLOCK_READ {
            if ready() {
                return true;
            }
            spin_loop();
        }
        // The first look comes before the clock is read, since the answer is often there at once.
        let now = Time::now();
        if now >= *end.get_or_insert(now.after(limit)) {
            return false;
        }
    }
}
