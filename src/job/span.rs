//! Running a task in the `tracing` span that submitted it.

use std::sync::Arc;

use tracing::Span;

use super::{Body, Origin, Outcome, Ran};

/// The current span. Tasks submitted outside any stay as small as they are.
#[inline]
pub(crate) fn current() -> Option<Span> {
    Some(Span::current()).filter(|span| !span.is_none())
}

pub(crate) struct InSpan<B> {
    pub(crate) span: Span,
    pub(crate) body: B,
}

impl<B: Body> Body for InSpan<B> {
    fn run(self, origin: Origin<'_>) -> Ran {
        self.span.in_scope(|| self.body.run(origin))
    }

    fn discard(self) {
        self.span.in_scope(|| self.body.discard());
    }

    fn outcome(&self) -> Option<Arc<Outcome>> {
        self.body.outcome()
    }
}
