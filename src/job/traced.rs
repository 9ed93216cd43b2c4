//! Running a task in the `tracing` span, and under the subscriber, that it was submitted in.

use super::options::Unfinished;
use super::trace_context::TraceContext;
use super::work::{Origin, Step, Work};

pub(crate) struct Traced<W> {
    pub(crate) context: Option<TraceContext>,
    pub(crate) work: W,
}

fn within<R>(context: Option<&TraceContext>, f: impl FnOnce() -> R) -> R {
    match context {
        Some(context) => context.enter(f),
        None => f(),
    }
}

impl<W: Work> Work for Traced<W> {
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
