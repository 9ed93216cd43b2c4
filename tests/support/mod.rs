//! What the test binaries share: ways to wait for events, to hold a pool busy, and to fail rather
//! than hang.

// Each binary uses its own part of this.
#![allow(dead_code, unused_imports, unused_macros)]

mod backends;
mod calls;
mod each_backend;
mod events;
pub mod observers;
mod pools;
mod process;
pub mod trace;

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

pub use backends::{Backend, meet};
pub use calls::{Call, await_with, inside};
pub use each_backend::*;
pub use events::{Blocker, Counter, Gate, OnDrop};
pub use pools::*;
pub use process::{in_own_process, install_logger};

/// How long to wait for something that must happen. It only tells "done" from "hung".
pub const PATIENCE: Duration = Duration::from_secs(20);

/// How long to watch for something that must not happen.
pub const MOMENT: Duration = ms(30);

/// How late a timed call may return on a busy machine. A sanitizer makes everything several times slower.
pub const SLACK: Duration =
    Duration::from_secs(if option_env!("SANITIZER").is_some() { 8 } else { 2 });

/// A time that no test outlasts.
pub const HOUR: Duration = Duration::from_secs(3600);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Runs `test` on a thread of its own, and fails if it hangs.
#[track_caller]
pub fn watchdog<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    let (alive, ended) = mpsc::channel::<()>();
    let name = thread::current().name().unwrap_or("test").to_owned();
    let runner = thread::Builder::new().name(name).spawn(move || {
        let _alive = alive;
        test()
    });
    let runner = runner.expect("a thread for the test");
    let hung = ended.recv_timeout(2 * PATIENCE) == Err(RecvTimeoutError::Timeout);
    assert!(!hung, "the test hung");
    runner.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// Polls for a state that no event announces.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "it never came about that {what}");
        thread::sleep(ms(1));
    }
}

pub fn timed<T>(f: impl FnOnce() -> T) -> (T, Duration) {
    let began = Instant::now();
    (f(), began.elapsed())
}

/// Checks that a wait which `took` this long ended neither before it was `due` nor long after.
#[track_caller]
pub fn assert_on_time(took: Duration, due: Duration) {
    assert!(took >= due, "it ended after {took:?}, before it was due at {due:?}");
    assert!(took < due + SLACK, "it ended after {took:?}, but was due at {due:?}");
}

/// How much later than its grace and its cancel wait a shutdown may return.
pub const PROMISE: Duration = ms(50);

/// Checks that `round`, which gives the time that it has measured, stays within `limit`. A busy
/// machine can only make a round slower, so the best of several counts.
#[track_caller]
pub fn assert_best_within(limit: Duration, mut round: impl FnMut() -> Duration) {
    let mut times = Vec::new();
    while times.last().is_none_or(|&took| took > limit) {
        assert!(times.len() < 8, "no round stayed within {limit:?}: {times:?}");
        times.push(round());
    }
}

/// Panics without the panic hook, which keeps a test's output readable and its timing steady.
pub fn panic_quietly(text: &'static str) -> ! {
    resume_unwind(Box::new(text))
}

/// Checks that an expression matches a pattern, and shows its value if not.
macro_rules! assert_is {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            ref other => panic!("{other:?} is not {}", stringify!($pattern $(if $guard)?)),
        }
    };
}
pub(crate) use assert_is;

/// A hook that panics the first time that it is called.
pub fn panics_at_first(text: &'static str) -> impl Fn() + Send + Sync {
    let has_panicked = std::sync::atomic::AtomicBool::new(false);
    move || {
        if !has_panicked.swap(true, std::sync::atomic::Ordering::Relaxed) {
            panic_quietly(text);
        }
    }
}
