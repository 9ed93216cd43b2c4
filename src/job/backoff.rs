//! The usual delays between the retries of a task.

use std::time::Duration;

/// The default limit is this many times the first delay, but at least `MIN_DEFAULT_LIMIT`.
const DEFAULT_GROWTH: u32 = 300;
const MIN_DEFAULT_LIMIT: Duration = Duration::from_secs(30);

/// Delays for [`retry`](crate::TaskBuilder::retry) that double, by default from 100 ms up to 30 s.
///
/// Each is shortened at random by up to a quarter, so that tasks that failed together do not all
/// come back together.
///
/// ```
/// use pool_factory::Backoff;
/// use std::time::Duration;
///
/// let second = Duration::from_secs(1);
/// let delays = Backoff::new(4).first(second).limit(3 * second).jitter(false);
/// assert!(delays.eq([second, 2 * second, 3 * second, 3 * second]));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Backoff {
    retries_left: u32,
    next: Duration,
    limit: Duration,
    /// Whether `limit` was asked for. If not, it follows the first delay.
    has_limit: bool,
    jitter: bool,
}

impl Backoff {
    /// Delays for this many retries, so for one run more than that.
    pub const fn new(retries: u32) -> Self {
        Self {
            retries_left: retries,
            next: Duration::from_millis(100),
            limit: MIN_DEFAULT_LIMIT,
            has_limit: false,
            jitter: true,
        }
    }

    /// The delay before the first retry. The default is 100 ms.
    pub const fn first(self, delay: Duration) -> Self {
        let limit = if self.has_limit { self.limit } else { default_limit(delay) };
        Self { next: delay, limit, ..self }
    }

    /// The longest delay. The default is 300 times the first delay, and at least 30 s.
    pub const fn limit(self, delay: Duration) -> Self {
        Self { limit: delay, has_limit: true, ..self }
    }

    /// Whether to shorten each delay at random. It is on by default.
    pub const fn jitter(self, jitter: bool) -> Self {
        Self { jitter, ..self }
    }
}

const fn default_limit(first: Duration) -> Duration {
    let grown = first.saturating_mul(DEFAULT_GROWTH);
    if grown.as_nanos() > MIN_DEFAULT_LIMIT.as_nanos() { grown } else { MIN_DEFAULT_LIMIT }
}

impl Iterator for Backoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.retries_left = self.retries_left.checked_sub(1)?;
        let delay = self.next.min(self.limit);
        self.next = delay.saturating_mul(2);
        let share = if self.jitter { fastrand::f64() / 4.0 } else { 0.0 };
        Some(delay - delay.mul_f64(share))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.retries_left as usize, Some(self.retries_left as usize))
    }
}

impl ExactSizeIterator for Backoff {}
