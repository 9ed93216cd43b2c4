//! Panics: caught, in a task, in `main`, and under `panic = "abort"`.

use std::panic;

use libc::SIGABRT;
use pool_factory::{Lifecycle, PoolFactory};

use crate::support::End::{Code, Signal};
use crate::support::*;

#[test]
fn a_caught_panic_and_a_tasks_panic_leave_the_pools_open() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            let pool = PoolFactory::get("work");
            panic::catch_unwind(|| panic!("caught")).unwrap_err();
            pool.submit(|| panic!("in a task")).unwrap().join().unwrap_err();
            assert!(!Lifecycle::is_stopping());
            say(pool.submit(|| "still open").unwrap().join().unwrap());
        },
        |program| _ = program.run().expect(Code(0), &["still open"]),
    );
}

#[test]
fn a_panic_that_drops_the_guard_and_is_then_caught_sets_no_status() {
    split(
        || {
            let run = || {
                let _lifecycle = patient().install().unwrap();
                leave_work();
                panic!("caught");
            };
            panic::catch_unwind(run).unwrap_err();
            say("went on");
        },
        |program| _ = program.run().expect(Code(0), &["drained", "went on"]),
    );
}

#[test]
fn main_drains_and_keeps_its_status_when_it_panics_or_fails() {
    let program = Program::new(cargo::programs("unwind"));
    let run = |case| program.args([case]).run();
    run("main").expect(Code(101), &["drained", "Panic"]).expect_stderr(&["in main"]);
    run("code").expect(Code(3), &["drained", "GuardDropped"]);
    run("error").expect(Code(1), &["drained", "GuardDropped"]).expect_stderr(&["main's own error"]);
    let exit = if cfg!(target_env = "gnu") { "Exit(Some(101))" } else { "Exit(None)" };
    run("no guard").expect(Code(101), &["drained", exit]);
}

#[test]
fn an_aborting_panic_drains_first_unless_that_is_turned_off() {
    let program = Program::new(cargo::programs("abort"));
    let run = |case| program.args([case]).run();
    run("turned off").expect(Signal(SIGABRT), &[]);
    run("later hook").expect(Signal(SIGABRT), &["own hook", "drained", "Panic"]);
    run("after stop").expect(Signal(SIGABRT), &["drained", "Stop"]);
    run("main").expect(Signal(SIGABRT), &["drained", "Panic"]).expect_stderr(&["in main"]);
    run("task").expect(Signal(SIGABRT), &["drained", "Panic"]).expect_stderr(&["in a task"]);
    run("hook").expect(Signal(SIGABRT), &["drained", "GuardDropped"]).expect_stderr(&["in a hook"]);
}
