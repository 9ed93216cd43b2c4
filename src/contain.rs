//! Calling user code (callbacks, destructors, loggers) so that its panics go no further.

use std::any::Any;
use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::mem;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::OnceLock;
use std::task::Waker;

use log::{Level, LevelFilter};

/// What a panic carries.
pub(crate) type Payload = Box<dyn Any + Send>;

/// Whose panic was caught.
#[derive(Clone, Copy)]
pub(crate) enum Culprit<'a> {
    Task { pool: &'a str, site: &'static Location<'static> },
    Other(&'a str),
}

impl fmt::Display for Culprit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task { pool, site } => {
                write!(f, "pool \"{pool}\": the task from {}:{}", site.file(), site.line())
            }
            Self::Other(what) => f.write_str(what),
        }
    }
}

/// Sandboxes are built on this module, so they are told through this.
static OBSERVER: OnceLock<fn(Culprit<'_>, &str)> = OnceLock::new();

/// Has `observer` called with the message of each panic that is caught, on the thread that panicked.
pub(crate) fn observe_panics(observer: fn(Culprit<'_>, &str)) {
    OBSERVER.get_or_init(|| observer);
}

#[cold]
pub(crate) fn report_panic(culprit: Culprit<'_>, payload: &Payload) {
    let message = panic_message(&**payload);
    if let Some(observer) = OBSERVER.get() {
        observer(culprit, message);
    }
    log(Level::Error, format_args!("{culprit} panicked: {}", OneLine(message)));
}

/// Runs `f` and logs its panic, if any. True if it returned.
pub(crate) fn contain(what: &str, f: impl FnOnce()) -> bool {
    let Err(payload) = catch_unwind(AssertUnwindSafe(f)) else {
        return true;
    };
    report_panic(Culprit::Other(what), &payload);
    release(payload);
    false
}

/// A waker is its runtime's code.
pub(crate) fn wake(waker: Waker) {
    contain("a waker", || waker.wake());
}

/// Drops a panic's payload, whose destructor may panic in turn.
pub(crate) fn release(payload: Payload) {
    if let Err(another) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        mem::forget(another);
    }
}

pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let literal = payload.downcast_ref::<&str>().copied();
    literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str)).unwrap_or("(no text)")
}

/// Logs, and outlives a logger that panics.
pub(crate) fn log(level: Level, message: fmt::Arguments<'_>) {
    let write = || log::log!(target: "pool_factory", level, "{message}");
    if let Err(payload) = catch_unwind(AssertUnwindSafe(write)) {
        to_stderr(format_args!("the logger panicked on: {message}"));
        release(payload);
    }
}

/// Warns of lost work, which must leave a trace even in a program without a logger.
pub(crate) fn warn_or_stderr(message: fmt::Arguments<'_>) {
    match log::max_level() {
        LevelFilter::Off => to_stderr(message),
        _ => log(Level::Warn, message),
    }
}

fn to_stderr(message: fmt::Arguments<'_>) {
    let line = format!("pool-factory: {message}\n");
    // `eprint!` panics on a closed stderr, but the test harness captures nothing else. So it is used
    // only in a process that has had a sandbox.
    match OBSERVER.get() {
        Some(_) => _ = catch_unwind(|| eprint!("{line}")),
        None => _ = io::stderr().write_all(line.as_bytes()),
    }
}

/// Shows a user's text with its control characters escaped, so that it cannot forge a log line.
pub(crate) struct OneLine<'a>(pub(crate) &'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match is_control(c) {
            true => write!(f, "{}", c.escape_default()),
            false => f.write_char(c),
        })
    }
}

/// Control characters, and Unicode's own line and paragraph separators.
pub(crate) fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')
}

/// As much of the start of `text` as fits in this many bytes.
pub(crate) fn prefix(text: &str, bytes: usize) -> &str {
    (0..=bytes).rev().find_map(|end| text.get(..end.min(text.len()))).unwrap_or_default()
}
