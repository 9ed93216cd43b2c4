//! What the tests with sqlx and `server.rs` need of the library's test helpers. All of those would
//! bring the library's development dependencies along.

use std::thread;
use std::time::{Duration, Instant};

/// How long to wait for something that must happen. It only tells "done" from "hung".
pub const PATIENCE: Duration = Duration::from_secs(20);

pub const HOUR: Duration = Duration::from_secs(3600);

/// Polls for a state that no event announces. Only `server.rs` calls it.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "it never came about that {what}");
        thread::sleep(Duration::from_millis(1));
    }
}
