//! Giving up the only core, so that the thread that is waited for can run without a wake-up.
//!
//! That pays only while the core has nothing else to do. Beside a busy thread, a yield loses a whole time
//! slice. Since all threads share the core, they also share what one of them has learned of that.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// A yield that lasts this long has likely given a time slice to a busy thread.
const SLOW: Duration = Duration::from_millis(1);

/// How many waits do without a yield for each microsecond that a slow one took. It may have held up
/// dozens of tasks, and this keeps those out of the 99th percentile.
const SKIPS_A_MICROSECOND: u32 = 3;

/// A yield that took longer still, as when the process was stopped, counts as this long.
const SLOWEST: Duration = Duration::from_millis(10);

/// Only a hint, so it orders nothing.
static SKIPS_LEFT: AtomicU32 = AtomicU32::new(0);

/// Whether to yield for this wait.
pub(crate) fn may_yield() -> bool {
    SKIPS_LEFT.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
}

pub(crate) fn yield_core() {
    let began = Instant::now();
    thread::yield_now();
    let lost = began.elapsed().min(SLOWEST);
    if lost >= SLOW {
        SKIPS_LEFT.store(SKIPS_A_MICROSECOND * lost.as_micros() as u32, Relaxed);
    }
}
