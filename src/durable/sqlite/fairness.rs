//! Leaving the file's one write lock to the application now and then.
//!
//! A store with a backlog would take the lock again as soon as it had released it. An application that
//! waits through SQLite's `busy_timeout` only tries now and then: at most 25 ms apart in its first
//! 128 ms, and more rarely later. So a busy store leaves a gap in the last part of each period of the
//! system's clock. All the stores on the machine then do so at the same time.

use std::time::{Duration, Instant, UNIX_EPOCH};

const PERIOD: Duration = Duration::from_millis(125);

/// The part of a period in which no write starts. It allows for one that began just before.
const REST: Duration = Duration::from_millis(38);

/// A gap of this length has room for one of the application's tries.
const GAP: Duration = Duration::from_millis(28);

/// A store that has held the lock for less of a period than this leaves gaps enough.
const BUSY: Duration = Duration::from_millis(25);

pub(super) struct Fairness {
    /// Since when we count, and for how long we have written or waited to since then.
    counted_since: Instant,
    used: Duration,
    last_end: Instant,
    writing_since: Option<Instant>,
}

impl Fairness {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self { counted_since: now, used: Duration::ZERO, last_end: now, writing_since: None }
    }

    /// How long to wait before the next write, if the file has other writers.
    pub(super) fn rest(&mut self) -> Option<Duration> {
        let clock = UNIX_EPOCH.elapsed().unwrap_or_default();
        let left = PERIOD - Duration::from_micros((clock.as_micros() % PERIOD.as_micros()) as u64);
        let rest_of_gap = GAP.saturating_sub(self.last_end.elapsed());
        let rest = if rest_of_gap.is_zero() {
            Duration::ZERO
        } else if left <= REST {
            left.max(rest_of_gap)
        } else if self.counted_since.elapsed() >= PERIOD {
            // A long transaction has run through the time for the rest.
            rest_of_gap
        } else {
            return None;
        };
        self.counted_since = Instant::now();
        let was_busy = std::mem::take(&mut self.used) >= BUSY;
        (was_busy && !rest.is_zero()).then_some(rest)
    }

    pub(super) fn is_writing(&self) -> bool {
        self.writing_since.is_some()
    }

    pub(super) fn note_begin(&mut self) {
        self.writing_since = Some(Instant::now());
    }

    pub(super) fn note_end(&mut self) {
        if let Some(since) = self.writing_since.take() {
            self.last_end = Instant::now();
            self.used += self.last_end - since;
        }
    }
}
