//! Tests that need a process to themselves: for its logger, its recorder, its limits or its stderr.

use std::any::type_name_of_val;
use std::env;
use std::process::Command;

use log::{LevelFilter, Log, Metadata, Record};

use super::watchdog;

const IN_CHILD: &str = "POOL_FACTORY_TEST_CHILD";

/// Starts this binary again for the calling test alone, and runs `test` there. The closure must be
/// written in the test's own function, because the test's name is read from its type.
///
/// The parent gets the child's stderr, and the child `None`.
#[track_caller]
pub fn in_own_process(test: impl FnOnce() + Send + 'static) -> Option<String> {
    if env::var_os(IN_CHILD).is_some() {
        watchdog(test);
        return None;
    }
    let path = type_name_of_val(&test).trim_end_matches("::{{closure}}");
    let (_binary, name) = path.split_once("::").unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.args(["--exact", name, "--nocapture"]).env(IN_CHILD, "1").output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let passed = output.status.success() && stdout.contains(" 1 passed");
    assert!(passed, "the child ended with {}\n{stdout}\n{stderr}", output.status);
    Some(stderr.into_owned())
}

/// Makes `logger` the logger of the process, for `Info` and above.
pub fn install_logger(logger: impl Fn(&Record<'_>) + Send + Sync + 'static) {
    struct Logger<F>(F);
    impl<F: Fn(&Record<'_>) + Send + Sync> Log for Logger<F> {
        fn enabled(&self, _: &Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &Record<'_>) {
            (self.0)(record);
        }
        fn flush(&self) {}
    }
    log::set_logger(Box::leak(Box::new(Logger(logger)))).unwrap();
    log::set_max_level(LevelFilter::Info);
}
