//! Running a task in the `tracing` span, and under the subscriber, that it was submitted in.

use std::borrow::Borrow;

use super::options::Unfinished;
use super::trace_context::TraceContext;
use super::work::{Origin, Step, Work};

/// A task that may wait for long has its context in a box, so that it pays little for having none.
pub(crate) struct Traced<W, C = TraceContext> {
    pub(crate) context: Option<C>,
    pub(crate) work: W,
}

/// Runs `f` in `context`, if there is one.
pub(crate) fn within<R>(context: Option<&impl Borrow<TraceContext>>, f: impl FnOnce() -> R) -> R {
    match context {
        Some(context) => context.borrow().enter(f),
        None => f(),
    }
}

impl<W: Work, C: Borrow<TraceContext> + Send> Work for Traced<W, C> {
    type Output = W::Output;

    fn run(self, origin: Origin<'_>) -> Step<Self> {
        let Self { context, work } = self;
        match within(context.as_ref(), || work.run(origin)) {
            Step::Done(result, ran) => Step::Done(result, ran),
            Step::Again(work, ran) => Step::Again(Self { context, work }, ran),
        }
    }

    fn has_rescue(&self) -> bool {
        self.work.has_rescue()
    }

    fn discard(self, why: Unfinished) -> bool {
        within(self.context.as_ref(), || self.work.discard(why))
    }
}
