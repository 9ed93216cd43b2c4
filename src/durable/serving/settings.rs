//! What a queue's builder methods set for a later `serve`.

use std::sync::Arc;
use std::time::Duration;

use crate::Backoff;
use crate::durable::error::Error;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) retry: Delays,
    pub(crate) retry_after_crash: Delays,
    pub(crate) keep_undecodable: Duration,
    pub(crate) timeout: Option<Duration>,
    pub(crate) concurrency: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            retry: Delays::new(Backoff::new(38).first(Duration::from_secs(1)).limit(HOUR)),
            retry_after_crash: Delays::new([0, 5, 60, 300, 900].map(Duration::from_secs)),
            keep_undecodable: 24 * HOUR,
            timeout: None,
            concurrency: None,
        }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.concurrency == Some(0) {
            return Err(Error::invalid("concurrency", "it must be at least 1"));
        }
        if self.timeout == Some(Duration::ZERO) {
            return Err(Error::invalid("timeout", "it must be longer than zero"));
        }
        Ok(())
    }

    /// When to try a payload again that has failed to decode for this long.
    pub(super) fn retry_undecodable(&self, waited: Duration) -> Option<Duration> {
        // Often at first, because in a rolling deploy the newer program is already there.
        let pause = (waited / 4).clamp(Duration::from_millis(250), Duration::from_secs(30));
        (waited < self.keep_undecodable).then(|| pause.min(self.keep_undecodable - waited))
    }
}

/// A list of delays, which may have no end.
#[derive(Clone)]
pub(crate) struct Delays(Arc<dyn Fn(usize) -> Option<Duration> + Send + Sync>);

impl Delays {
    pub(crate) fn new<I>(delays: I) -> Self
    where
        I: IntoIterator<Item = Duration, IntoIter: Clone + Send + Sync + 'static>,
    {
        let delays = delays.into_iter();
        Self(Arc::new(move |index| delays.clone().nth(index)))
    }

    /// The delay after the failure or crash with this number, which counts from 1. The list is the
    /// application's code, and one that panics has ended.
    pub(crate) fn after(&self, number: i64) -> Option<Duration> {
        let (index, mut delay) = (usize::try_from(number - 1).ok()?, None);
        crate::contain::contain("a list of delays", || delay = (self.0)(index));
        delay
    }
}
