//! Running one test on every kind of pool, with the log captured.

use std::thread;

use pool_factory::{Registry, ShutdownOptions};

use super::observers::capture_log;
use super::{Backend, ms, patient, watchdog};

/// Runs `test` on each backend, with a fresh registry and under the watchdog.
#[track_caller]
pub fn each_backend(test: fn(&Registry, Backend)) {
    for &backend in Backend::ALL {
        println!("on the {backend:?} backend");
        with_registry(move |registry| test(registry, backend));
    }
}

/// Runs `test` with a fresh registry and under the watchdog.
#[track_caller]
pub fn with_registry(test: impl FnOnce(&Registry) + Send + 'static) {
    capture_log();
    watchdog(move || test(&Registry::new()));
}

/// A shutdown whose deadline is now, and which gives tasks all the time they need to stop.
pub fn cancelling() -> ShutdownOptions {
    patient().grace(ms(0))
}

pub fn thread_name() -> String {
    thread::current().name().unwrap_or_default().to_owned()
}
