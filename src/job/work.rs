//! The one trait for all kinds of work, and the simple kinds. A kind may wrap another.

use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use log::Level;

use super::options::Unfinished;
use crate::contain::{self, Culprit, OneLine, Payload, contain};
use crate::ledger::{Ending, Site};

/// What a task does. Neither method unwinds.
pub(crate) trait Work: Send + Sized {
    /// What a handle gives.
    type Output;

    fn run(self, origin: Origin<'_>) -> Step<Self>;

    /// Whether `discard` hands data to the application, so that the work is not lost.
    fn has_rescue(&self) -> bool {
        false
    }

    /// Ends work that will not run again. True if a rescue took the data and returned.
    fn discard(self, _why: Unfinished) -> bool {
        contain("the destructor of a task that did not run", || drop(self));
        false
    }
}

/// Runs work that has no handle, no retry and no rescue.
#[inline]
pub(crate) fn run_once<W: Work>(work: W, origin: Origin<'_>) -> Ending {
    match work.run(origin) {
        Step::Done(_, Ran::Ended(ending)) => ending,
        _ => unreachable!("plain work ends with its first run"),
    }
}

/// What one run leaves.
pub(crate) enum Step<W: Work> {
    Done(Result<W::Output, Payload>, Ran),
    /// The work itself, to run again or to discard.
    Again(W, Ran),
}

impl<W: Work> Step<W> {
    /// For work that is over with this result.
    #[inline]
    fn of(result: Result<W::Output, Payload>) -> Self {
        let ending = if result.is_ok() { Ending::Succeeded } else { Ending::Panicked };
        Self::Done(result, Ran::Ended(ending))
    }
}

/// What the pool needs to know of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ran {
    Ended(Ending),
    /// It ended without success, and its rescue has returned.
    Rescued(Ending),
    /// It failed, and asks to run again after this long.
    Retry(Duration),
    /// It left the queue, and could not be run after all.
    Skipped(Ending),
    /// A stored task has ended so for the pool, and its database will run it again.
    #[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), expect(dead_code))]
    RetriedFromStore(Ending),
    /// A stored task has not been done, and is back in its database.
    ReturnedToStore,
}

impl Ran {
    /// How this one run has ended.
    pub(crate) fn ending(self) -> Ending {
        match self {
            Self::Ended(ending) | Self::Rescued(ending) | Self::Skipped(ending) => ending,
            Self::Retry(_) | Self::RetriedFromStore(_) => Ending::Failed,
            Self::ReturnedToStore => Ending::Withdrawn,
        }
    }
}

/// What a log line says about where a task came from.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub(crate) pool: &'a str,
    pub(crate) site: Site,
}

impl Origin<'_> {
    /// Runs a task's own code, and logs its panic.
    #[inline]
    pub(crate) fn catch<T>(self, f: impl FnOnce() -> T) -> Result<T, Payload> {
        let result = catch_unwind(AssertUnwindSafe(f));
        if let Err(payload) = &result {
            self.log_panic(payload);
        }
        result
    }

    pub(crate) fn log_panic(self, payload: &Payload) {
        contain::report_panic(Culprit::Task { pool: self.pool, site: self.site }, payload);
    }

    #[cold]
    pub(super) fn log(self, level: Level, what: &str, text: &dyn Display) {
        if level > log::max_level() {
            return;
        }
        let (pool, file, line) = (self.pool, self.site.file(), self.site.line());
        contain("the `Display` of a task's error", || {
            // The alternate form makes `anyhow` and its like show the whole chain of causes.
            let text = format!("{text:#}");
            let text = OneLine(&text);
            contain::log(
                level,
                format_args!("pool \"{pool}\": the task from {file}:{line} {what}: {text}"),
            );
        });
    }
}

/// The work of a [`Pool::task`](crate::Pool::task): a closure that runs once.
pub struct Once<F>(pub(crate) F);

impl<F> fmt::Debug for Once<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").finish_non_exhaustive()
    }
}

impl<F: FnOnce() -> T + Send, T> Work for Once<F> {
    type Output = T;

    #[inline]
    fn run(self, origin: Origin<'_>) -> Step<Self> {
        Step::of(origin.catch(self.0))
    }
}

/// A closure whose error is logged and counted.
pub(crate) struct Fallible<F>(pub(crate) F);

impl<F: FnOnce() -> Result<(), E> + Send, E: Display> Work for Fallible<F> {
    type Output = ();

    fn run(self, origin: Origin<'_>) -> Step<Self> {
        let log = |error: E| origin.log(Level::Error, "failed", &error);
        match origin.catch(|| (self.0)().map_err(log)) {
            Ok(Err(())) => Step::Done(Ok(()), Ran::Ended(Ending::Failed)),
            other => Step::of(other.map(drop)),
        }
    }
}

/// Data that goes to exactly one of two closures.
pub(crate) struct EitherOr<D, F, R> {
    pub(crate) data: D,
    pub(crate) run: F,
    pub(crate) rescue: R,
}

impl<D: Send, F: FnOnce(D) + Send, R: FnOnce(D) + Send> Work for EitherOr<D, F, R> {
    type Output = ();

    fn run(self, origin: Origin<'_>) -> Step<Self> {
        Step::of(origin.catch(|| {
            let Self { data, run, rescue: _rescue } = self;
            run(data);
        }))
    }

    fn has_rescue(&self) -> bool {
        true
    }

    fn discard(self, _: Unfinished) -> bool {
        contain("a rescue", || {
            let Self { data, run: _run, rescue } = self;
            rescue(data);
        })
    }
}

/// A closure that is there for another run after each one.
pub(crate) struct Repeating<F>(pub(crate) F);

impl<F: FnMut() + Send> Work for Repeating<F> {
    type Output = ();

    fn run(mut self, origin: Origin<'_>) -> Step<Self> {
        let result = origin.catch(&mut self.0).map_err(contain::release);
        let ending = if result.is_ok() { Ending::Succeeded } else { Ending::Panicked };
        Step::Again(self, Ran::Ended(ending))
    }
}

/// Work that is too large to lie in a queue.
pub(crate) struct Boxed<W>(pub(crate) Box<W>);

impl<W: Work> Work for Boxed<W> {
    type Output = W::Output;

    fn run(self, origin: Origin<'_>) -> Step<Self> {
        match self.0.run(origin) {
            Step::Again(work, ran) => Step::Again(Self(Box::new(work)), ran),
            Step::Done(result, ran) => Step::Done(result, ran),
        }
    }
}

/// Work without a handle. Its output is dropped as a part of the task.
pub(crate) struct Detached<W>(pub(crate) W);

impl<W: Work> Work for Detached<W> {
    type Output = ();

    #[inline]
    fn run(self, origin: Origin<'_>) -> Step<Self> {
        match self.0.run(origin) {
            Step::Again(work, ran) => Step::Again(Self(work), ran),
            Step::Done(result, ran) => Step::Done(Ok(()), drop_result(result, ran, origin)),
        }
    }

    fn has_rescue(&self) -> bool {
        self.0.has_rescue()
    }

    fn discard(self, why: Unfinished) -> bool {
        self.0.discard(why)
    }
}

/// Drops a result that nobody wants. If its destructor panics, so has the task.
#[inline]
pub(super) fn drop_result<T>(result: Result<T, Payload>, ran: Ran, origin: Origin<'_>) -> Ran {
    match result.and_then(|output| origin.catch(|| drop(output))) {
        Ok(()) => ran,
        Err(payload) => {
            contain::release(payload);
            if ran == Ran::Ended(Ending::Succeeded) { Ran::Ended(Ending::Panicked) } else { ran }
        }
    }
}
