//! Work whose data the pool keeps between runs, so that it can retry it and hand it to a rescue.

use std::fmt::{self, Display};
use std::time::Duration;

use log::Level;

use super::attempt::run_as_attempt;
use super::options::Unfinished;
use super::work::{Origin, Ran, Step, Work};
use crate::contain::{Payload, contain};
use crate::ledger::Ending;
use crate::sys::fork::ForkGeneration;

/// The work of a [`Pool::task_with`](crate::Pool::task_with): data of type `D`, a function `F`, the
/// delays `I` before its retries, and a rescue `R`.
pub struct WithData<D, F, I, R> {
    data: D,
    function: F,
    delays: I,
    rescue: Option<R>,
    runs: u32,
}

impl<D, F, I, R> fmt::Debug for WithData<D, F, I, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithData").finish_non_exhaustive()
    }
}

impl<D, F, I, R> WithData<D, F, I, R> {
    pub(crate) fn new(data: D, function: F, delays: I) -> Self {
        Self { data, function, delays, rescue: None, runs: 0 }
    }

    pub(crate) fn with_delays<J>(self, delays: J) -> WithData<D, F, J, R> {
        WithData { data: self.data, function: self.function, delays, rescue: self.rescue, runs: 0 }
    }

    pub(crate) fn with_rescue<Q>(self, rescue: Q) -> WithData<D, F, I, Q> {
        let Self { data, function, delays, .. } = self;
        WithData { data, function, delays, rescue: Some(rescue), runs: 0 }
    }

    pub(crate) fn into_data(self) -> D {
        self.data
    }

    /// Gives the data to the rescue, if there is a reason to, and drops the rest. True if the
    /// rescue returned.
    fn finish(self, why: Option<Unfinished>) -> bool
    where
        R: FnOnce(D, Unfinished),
    {
        let Self { data, function, delays, rescue, .. } = self;
        let is_rescued = match (rescue, why) {
            (Some(rescue), Some(why)) => contain("a rescue", || rescue(data, why)),
            (rescue, _) => {
                contain("the destructor of a task's data", || drop(data));
                contain("the destructor of a task's rescue", || drop(rescue));
                false
            }
        };
        contain("the destructor of a task's function", || drop(function));
        contain("the destructor of a task's delays", || drop(delays));
        is_rescued
    }
}

impl<D, F, I, R, T, E> Work for WithData<D, F, I, R>
where
    D: Send,
    F: FnMut(&mut D) -> Result<T, E> + Send,
    I: Iterator<Item = Duration> + Send,
    R: FnOnce(D, Unfinished) + Send,
    E: Display,
{
    type Output = Result<T, E>;

    fn run(mut self, origin: Origin<'_>) -> Step<Self> {
        self.runs = self.runs.saturating_add(1);
        let process = ForkGeneration::current();
        let run = || origin.catch(|| (self.function)(&mut self.data));
        let (result, gave_up): (Result<_, Payload>, _) = run_as_attempt(self.runs, run);

        let (ending, why) = match &result {
            Ok(Ok(_)) => (Ending::Succeeded, None),
            Ok(Err(error)) => {
                let mut delay = None;
                if !gave_up {
                    contain("the delays of a retry", || delay = self.delays.next());
                }
                if let Some(delay) = delay {
                    origin.log(Level::Info, "failed, and asks for a retry", error);
                    contain("the destructor of a task's error", || drop(result));
                    return Step::Again(self, Ran::Retry(delay));
                }
                origin.log(Level::Error, "failed", error);
                (Ending::Failed, Some(Unfinished::Failed))
            }
            Err(_) => (Ending::Panicked, Some(Unfinished::Panicked)),
        };
        // If the task has forked and this is the child, the data is the parent's to rescue.
        let why = if process.is_current() { why } else { None };
        Step::Done(result, if self.finish(why) { Ran::Rescued(ending) } else { Ran::Ended(ending) })
    }

    fn has_rescue(&self) -> bool {
        self.rescue.is_some()
    }

    fn discard(self, why: Unfinished) -> bool {
        self.finish(Some(why))
    }
}
