//! When to leave a pool alone for a moment.
//!
//! All the feeders of a group rest together. Otherwise the first to come back would get the pool's next
//! free threads, whatever its priority.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

/// Nothing tells us when a full pool has room again. We look after a pause: this at first, and at most.
const FULL_PAUSE: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(50));

/// How many milliseconds the other replicas get for claims that were late here. The time is random, so
/// that it cannot keep in step with the tasks that fill the pool.
const AFTER_LATE_CLAIMS: Range<u64> = 100..400;

#[derive(Clone, Copy, Debug)]
pub(super) enum Reason {
    /// The pool is full or paused.
    Full,
    /// Claims have gone back because they did not start in time.
    Late,
}

/// For each group, when its last rest ends, and how long that was.
#[derive(Default)]
pub(super) struct Rests(HashMap<u64, (Instant, Duration)>);

impl Rests {
    pub(super) fn begin(&mut self, group: u64, reason: Reason) {
        let length = match (reason, self.0.get(&group)) {
            (Reason::Full, None) => FULL_PAUSE.0,
            (Reason::Full, Some((_, last))) => (*last * 2).min(FULL_PAUSE.1),
            (Reason::Late, _) => Duration::from_millis(fastrand::u64(AFTER_LATE_CLAIMS)),
        };
        self.0.insert(group, (Instant::now() + length, length));
    }

    /// One of the group's tasks has run, so its pool is moving.
    pub(super) fn end(&mut self, group: u64) {
        if !self.0.is_empty() {
            self.0.remove(&group);
        }
    }

    pub(super) fn is_resting(&self, group: u64) -> bool {
        self.0.get(&group).is_some_and(|(until, _)| Instant::now() < *until)
    }

    pub(super) fn next_end(&self) -> Option<Instant> {
        let now = Instant::now();
        self.0.values().map(|(until, _)| *until).filter(|until| *until > now).min()
    }
}
