//! The `tracing` span and subscriber that a task was submitted in.

use std::mem;

use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Span, dispatcher};

use crate::contain::contain;

pub(crate) struct TraceContext {
    dispatch: Dispatch,
    span: Span,
}

impl TraceContext {
    /// `None` without a subscriber, so that such a program's tasks stay as small as they are.
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        let mut context = Self::without_span()?;
        context.span = Span::current();
        Some(context)
    }

    /// For a repeat, which would keep its creator's span open for ever.
    #[inline]
    pub(crate) fn without_span() -> Option<Self> {
        let dispatch = dispatcher::get_default(|it| (!it.is::<NoSubscriber>()).then(|| it.clone()));
        Some(Self { dispatch: dispatch?, span: Span::none() })
    }

    /// Leaves the spans that this thread is in while it runs `f`, which must not unwind.
    #[inline]
    pub(crate) fn outside_spans(f: impl FnOnce()) {
        let mut left = Vec::new();
        contain("a `tracing` subscriber", || {
            // The limit is for a subscriber that goes on naming a span that has been left.
            while let Some(span) = Some(Span::current()).filter(|it| {
                !it.is_none() && left.iter().rev().take_while(|&last| last == it).count() < 64
            }) {
                span.with_subscriber(|(id, subscriber)| subscriber.exit(id));
                left.push(span);
            }
        });
        f();
        for span in left.into_iter().rev() {
            let enter = move || _ = span.with_subscriber(|(id, subscriber)| subscriber.enter(id));
            contain("a `tracing` subscriber", enter);
        }
    }

    /// A subscriber that panics on entering or leaving the span does not stop `f`.
    pub(crate) fn enter<R>(&self, f: impl FnOnce() -> R) -> R {
        dispatcher::with_default(&self.dispatch, || {
            let mut entered = None;
            contain("a `tracing` subscriber", || entered = Some(self.span.enter()));
            let result = f();
            contain("a `tracing` subscriber", || drop(entered));
            result
        })
    }
}

/// Closing a span looks for its parent in the thread's default subscriber.
impl Drop for TraceContext {
    fn drop(&mut self) {
        let span = mem::replace(&mut self.span, Span::none());
        if !span.is_none() {
            let close = || dispatcher::with_default(&self.dispatch, || drop(span));
            contain("a `tracing` subscriber", close);
        }
    }
}
