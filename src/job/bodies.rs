//! The kinds of task behind `execute`, `execute_fallible`, `execute_or` and `submit`.

use std::fmt::Display;
use std::sync::Arc;

use super::{Body, Origin, Outcome, Ran, ValueCell};
use crate::ledger::End;

pub(crate) struct Plain<F>(pub(crate) F);

impl<F: FnOnce() + Send + 'static> Body for Plain<F> {
    #[inline]
    fn run(self, _: Origin<'_>) -> Ran {
        (self.0)();
        Ran::Ended(End::Succeeded)
    }
}

pub(crate) struct Fallible<F>(pub(crate) F);

impl<F: FnOnce() -> Result<(), E> + Send + 'static, E: Display> Body for Fallible<F> {
    fn run(self, origin: Origin<'_>) -> Ran {
        let Err(error) = (self.0)() else {
            return Ran::Ended(End::Succeeded);
        };
        // The alternate form makes `anyhow` and its like show the whole chain of causes.
        origin.log_error("failed", &format!("{error:#}"));
        Ran::Ended(End::Failed)
    }
}

pub(crate) struct Rescued<D, F, R> {
    pub(crate) data: D,
    pub(crate) run: F,
    pub(crate) rescue: R,
}

impl<D, F, R> Body for Rescued<D, F, R>
where
    D: Send + 'static,
    F: FnOnce(D) + Send + 'static,
    R: FnOnce(D) + Send + 'static,
{
    fn run(self, _: Origin<'_>) -> Ran {
        (self.run)(self.data);
        Ran::Ended(End::Succeeded)
    }

    fn discard(self) {
        (self.rescue)(self.data);
    }
}

pub(crate) struct Submitted<F, T> {
    pub(crate) task: F,
    pub(crate) outcome: Arc<Outcome<ValueCell<T>>>,
}

impl<F: FnOnce() -> T + Send + 'static, T: Send + 'static> Body for Submitted<F, T> {
    fn run(self, origin: Origin<'_>) -> Ran {
        let result = origin.catch(self.task);
        let end = if result.is_ok() { End::Succeeded } else { End::Panicked };
        // Two references are this body's and the running task's. If there is no third, nobody
        // wants the value, and its destructor is part of the task.
        if Arc::strong_count(&self.outcome) > 2 {
            self.outcome.store(result);
        }
        Ran::Ended(end)
    }

    fn outcome(&self) -> Option<Arc<Outcome>> {
        Some(self.outcome.clone())
    }
}
