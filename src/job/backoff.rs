//! The usual delays between the retries of a task.

use std::time::Duration;

/// Delays for [`retry`](crate::TaskBuilder::retry) that double from 100 ms up to 30 s.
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
    /// Whether `limit` was asked for. If not, it gives way to a longer first delay.
    has_limit: bool,
    jitter: bool,
}

impl Backoff {
    /// Delays for this many retries, so for one run more than that.
    pub const fn new(retries: u32) -> Self {
        Self {
            retries_left: retries,
            next: Duration::from_millis(100),
            limit: Duration::from_secs(30),
            has_limit: false,
            jitter: true,
        }
    }

    /// The delay before the first retry. The default is 100 ms.
    pub const fn first(self, delay: Duration) -> Self {
        Self { next: delay, ..self }
    }

    /// The longest delay. The default is 30 s, or the first delay if that is longer.
    pub const fn limit(self, delay: Duration) -> Self {
        Self { limit: delay, has_limit: true, ..self }
    }

    /// Whether to shorten each delay at random. It is on by default.
    pub const fn jitter(self, jitter: bool) -> Self {
        Self { jitter, ..self }
    }
}

impl Iterator for Backoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.retries_left = self.retries_left.checked_sub(1)?;
        let delay = if self.has_limit { self.next.min(self.limit) } else { self.next };
        self.next = delay.saturating_mul(2).min(self.limit.max(delay));
        let share = if self.jitter { fastrand::f64() / 4.0 } else { 0.0 };
        Some(delay - delay.mul_f64(share))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.retries_left as usize, Some(self.retries_left as usize))
    }
}

impl ExactSizeIterator for Backoff {}
