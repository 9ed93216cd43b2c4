//! When to connect again to a host that has failed.

use std::time::{Duration, Instant};

use crate::durable::Error;

/// The pauses, in milliseconds, while a host is unavailable. The last one repeats. It is short,
/// because the other replicas take us for dead if we return a second later than they do.
const WHILE_UNAVAILABLE: &[u64] = &[0, 50, 100, 250];

/// The pauses while a host refuses. Someone has to mend that, and each try fills the server's log.
const WHILE_REFUSED: &[u64] = &[500, 1000, 2000, 5000];

/// A failure that comes this long after a try was due counts as a first one again.
const FORGET_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Backoff {
    error: Error,
    /// How many failures of this kind came before it, in a row.
    repeats: usize,
    next_try: Instant,
}

impl Backoff {
    /// A login that works does not end a series, since its connection may be of no use either.
    pub(super) fn after(previous: Option<&Self>, error: Error, now: Instant) -> Self {
        let repeats = match previous {
            Some(it) if is_refusal(&it.error) != is_refusal(&error) => 0,
            Some(it) if now < it.next_try + FORGET_AFTER => it.repeats + 1,
            _ => 0,
        };
        let pauses = if is_refusal(&error) { WHILE_REFUSED } else { WHILE_UNAVAILABLE };
        let pause = Duration::from_millis(pauses[repeats.min(pauses.len() - 1)]);
        Self { error, repeats, next_try: now + pause }
    }

    pub(super) fn error(&self) -> &Error {
        &self.error
    }

    pub(super) fn next_try(&self) -> Instant {
        self.next_try
    }
}

pub(super) fn is_refusal(error: &Error) -> bool {
    !matches!(error, Error::Unavailable(_))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pauses after these failures, each of which comes so many seconds after its try was due.
    fn pauses(failures: &[(&Error, u64)]) -> Vec<u128> {
        let (mut last, mut due, mut pauses) = (None, Instant::now(), Vec::new());
        for &(error, late) in failures {
            let now = due + Duration::from_secs(late);
            let backoff = Backoff::after(last.as_ref(), error.clone(), now);
            due = backoff.next_try();
            pauses.push((due - now).as_millis());
            last = Some(backoff);
        }
        pauses
    }

    #[test]
    fn pauses_grow_to_a_limit_and_begin_anew_after_a_quiet_time_or_another_kind_of_error() {
        let (down, refused) = (&Error::unavailable("down"), &Error::Refused("no".into()));
        assert_eq!(pauses(&[(down, 0); 6]), [0, 50, 100, 250, 250, 250]);
        assert_eq!(pauses(&[(refused, 0); 5]), [500, 1000, 2000, 5000, 5000]);
        assert_eq!(pauses(&[(down, 0), (down, 3), (down, 60)]), [0, 50, 0]);
        assert_eq!(pauses(&[(down, 0), (down, 0), (refused, 0), (down, 0)]), [0, 50, 500, 0]);
    }
}
