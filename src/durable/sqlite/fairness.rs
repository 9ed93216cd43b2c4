//! Leaving the file's one write lock to the application now and then.
//!
//! A store with a backlog would take the lock again as soon as it had released it. An application that
//! waits through SQLite's `busy_timeout` only tries now and then: at most 25 ms apart in its first
//! 128 ms, and more rarely later. So a busy store starts no write in the last part of each period of
//! the system's clock. All the stores on the machine then rest at the same time.

use std::time::{Duration, Instant, UNIX_EPOCH};

const PERIOD: Duration = Duration::from_millis(125);

/// Long enough for one try, after a transaction that began just before has ended.
const REST: Duration = Duration::from_millis(38);

/// A store that has held the lock for less of a period than this leaves gaps enough.
const BUSY: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(super) struct Fairness {
    /// The number of the present period, and for how much of it we have written or waited to.
    period: u128,
    used: Duration,
    writing_since: Option<Instant>,
}

impl Fairness {
    /// How long to wait before the next write, if the file has other writers.
    pub(super) fn rest(&mut self) -> Option<Duration> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let (period, gone) = (now / PERIOD.as_micros(), now % PERIOD.as_micros());
        if period != self.period {
            (self.period, self.used) = (period, Duration::ZERO);
        }
        let left = PERIOD - Duration::from_micros(gone as u64);
        (left <= REST && self.used >= BUSY).then_some(left)
    }

    pub(super) fn is_writing(&self) -> bool {
        self.writing_since.is_some()
    }

    pub(super) fn note_begin(&mut self) {
        self.writing_since = Some(Instant::now());
    }

    pub(super) fn note_end(&mut self) {
        if let Some(since) = self.writing_since.take() {
            self.used += since.elapsed();
        }
    }
}
