//! Runs one half of a test in a child process, and the other half in its parent.

pub mod cargo;
pub mod logger;
pub mod os;
mod program;

use std::time::Duration;
use std::{any, env, io, thread};

use pool_factory::{
    Lifecycle, LifecycleBuilder, Phase, PoolFactory, Registry, ShutdownOptions, task,
};
pub use program::{End, Program, Running};

/// Longer than a test is allowed to take: a child that waits this long fails its test.
pub const AGES: Duration = Duration::from_secs(600);

const CASE: &str = "LIFECYCLE_TEST_CASE";

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Calls `parent` with a program that runs this same test again, where it calls `child` instead.
///
/// `child` runs on a thread of the test harness, and the process returns from `main` after it.
pub fn split(child: impl FnOnce(), parent: impl FnOnce(Program)) {
    if env::var_os(CASE).is_some() {
        // The test harness has left a line open.
        println!();
        return child();
    }
    // The closure's type is named `<binary>::<module>::<test>::{{closure}}`.
    let path: Vec<_> = any::type_name_of_val(&child).split("::").collect();
    let test = path[1..path.len() - 1].join("::");
    let program = Program::new(env::current_exe().unwrap());
    parent(program.args(["--exact", &test, "--nocapture", "--test-threads=1"]).case(""));
}

impl Program {
    /// Sets what [`case`] gives in the child.
    pub fn case(&self, case: &str) -> Self {
        self.env(CASE, case)
    }
}

pub fn case() -> String {
    env::var(CASE).unwrap()
}

/// Tells the parent of an event.
pub fn say(event: impl std::fmt::Display) {
    println!("> {event}");
}

/// Blocks until the parent calls [`Running::go`].
pub fn wait_for_go() {
    assert_eq!(io::stdin().read_line(&mut String::new()).unwrap(), 1);
}

pub fn hang() {
    thread::sleep(AGES);
}

/// Says `ready`, and waits for whatever ends the process.
pub fn ready() {
    say("ready");
    hang();
}

/// Settings under which no deadline ever rescues a shutdown that waits for the wrong thing.
pub fn patient() -> LifecycleBuilder {
    Lifecycle::builder().budget(AGES * 10).shutdown(ShutdownOptions::new().grace(AGES))
}

/// Settings under which a stuck task is abandoned soon.
pub fn impatient() -> LifecycleBuilder {
    Lifecycle::builder().shutdown(ShutdownOptions::new().grace(ms(30)).cancel_wait(ms(30)))
}

/// Adds a hook that says `event`.
pub fn saying_hook(phase: Phase, event: &'static str) {
    Lifecycle::hook(phase, event, move || say(event)).unwrap();
}

/// Submits a task that says `drained`, and that cannot do so before the drain has begun.
pub fn leave_work() {
    leave_work_on(Registry::global());
}

pub fn leave_work_on(registry: &Registry) {
    let work = || {
        assert!(task::wait_draining(AGES));
        say("drained");
    };
    registry.get("work").execute(work).unwrap();
}

/// Starts a task that ignores cancellation, on the pool `stuck`.
pub fn leave_stuck_task() {
    let (started, has_started) = std::sync::mpsc::channel();
    let stuck = move || {
        started.send(()).unwrap();
        hang();
    };
    PoolFactory::get("stuck").execute(stuck).unwrap();
    has_started.recv().unwrap();
}
