//! Without the `tracing` feature there is never a context, and a task has no room for one.

pub(crate) enum TraceContext {}

impl TraceContext {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        None
    }

    #[inline]
    pub(crate) fn without_span() -> Option<Self> {
        None
    }

    #[inline]
    pub(crate) fn outside_spans(f: impl FnOnce()) {
        f();
    }

    pub(crate) fn enter<R>(&self, _: impl FnOnce() -> R) -> R {
        match *self {}
    }
}
