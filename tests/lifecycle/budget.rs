//! One budget bounds the whole shutdown, whatever hangs, and the operator has the last word on it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};
use std::{io, thread};

use libc::SIGTERM;
use pool_factory::{Lifecycle, Phase, PoolConfig, PoolFactory, ShutdownOptions, task};

use crate::support::End::{Code, Signal};
use crate::support::*;

#[test]
fn the_report_and_flush_hooks_come_before_the_supervisor_kills() {
    const KILL_AFTER: Duration = Duration::from_secs(4);
    split(
        || {
            logger::buffered();
            let _lifecycle = Lifecycle::install().unwrap();
            leave_stuck_task();
            for phase in [Phase::Deregister, Phase::StopIntake, Phase::Cleanup] {
                Lifecycle::hook(phase, "hangs", hang).unwrap();
            }
            let report = || say(Lifecycle::report().unwrap().abandoned());
            Lifecycle::hook(Phase::Flush, "report", report).unwrap();
            ready();
        },
        |program| {
            let child = program.env("POOL_FACTORY_BUDGET", "2s").signalled(SIGTERM);
            let signalled = Instant::now();
            let child = child.finish();
            assert!(signalled.elapsed() < KILL_AFTER);
            child.expect(Signal(SIGTERM), &["1"]).expect_stderr(&[
                "Deregister hook \"hangs\" timed out",
                "StopIntake hook \"hangs\" timed out",
                "1 abandoned",
                "Cleanup hook \"hangs\" timed out",
            ]);
        },
    );
}

#[test]
fn a_hook_that_hangs_and_a_hold_never_dropped_do_not_take_the_drains_time() {
    split(
        || {
            let options = ShutdownOptions::new().grace(ms(700)).cancel_wait(ms(0));
            let _lifecycle = patient().budget(ms(1_600)).shutdown(options).install().unwrap();
            Lifecycle::hook(Phase::Deregister, "hangs", hang).unwrap();
            let _hold = Lifecycle::hold(Phase::StopIntake, "forgotten").unwrap();
            let work = || {
                assert!(task::wait_draining(AGES));
                say(format_args!("cancelled: {}", task::sleep(ms(300)).is_err()));
            };
            PoolFactory::get("work").execute(work).unwrap();
            let outcome = Lifecycle::stop().wait();
            assert_eq!(outcome.overdue_holds(), [(Phase::StopIntake, "forgotten".into())]);
        },
        |program| {
            let child = program.run();
            child.expect(Code(0), &["cancelled: false"]).expect_stderr(&["hangs", "forgotten"]);
        },
    );
}

#[test]
fn a_hook_can_learn_its_share_of_the_budget() {
    split(
        || {
            assert_eq!(Lifecycle::time_left(), None);
            let share = || say(Lifecycle::time_left().unwrap().as_millis());
            Lifecycle::hook(Phase::Deregister, "share", share).unwrap();
        },
        |program| {
            // Of the default 25 s, the drain keeps 11.
            let share: u64 = program.run().said()[0].parse().unwrap();
            assert!((2_000..14_000).contains(&share), "{share}");
        },
    );
}

#[test]
fn a_rescue_that_hangs_is_given_up_on_within_the_budget() {
    split(
        || {
            let _lifecycle = impatient().budget(ms(600)).install().unwrap();
            PoolFactory::configure("stuck", PoolConfig::new().threads(1)).unwrap();
            leave_stuck_task();
            PoolFactory::get("stuck").execute_or((), drop, |()| hang()).unwrap();
            say(Lifecycle::stop().wait().rescues_done());
        },
        |program| _ = program.run().expect(Code(1), &["false"]).expect_stderr(&["did not finish"]),
    );
}

#[test]
fn the_watchdog_says_what_is_stuck_and_ends_the_process() {
    extern "C" fn never_returns() {
        hang();
    }
    split(
        || {
            os::at_exit(never_returns);
            let _lifecycle = Lifecycle::builder().budget(ms(300)).install().unwrap();
            if case() == "exit" {
                Lifecycle::exit(3);
            }
        },
        |program| {
            let children = [("exit", 3), ("return", 1)];
            for (child, code) in children.map(|(case, code)| (program.case(case).start(), code)) {
                (child.finish())
                    .expect(Code(code), &[])
                    .expect_stderr(&["budget of 300ms", "stuck in an exit handler"]);
            }
        },
    );
}

#[test]
fn lifecycle_exit_is_bounded_even_without_install() {
    extern "C" fn teardown() {
        match &*case() {
            "from a handler" => Lifecycle::exit(3),
            _ => hang(),
        }
    }
    split(
        || {
            os::at_exit(teardown);
            saying_hook(Phase::Flush, "flush");
            if case() == "after stop" {
                Lifecycle::stop().wait();
            }
            if case() != "from a handler" {
                Lifecycle::exit(3);
            }
        },
        |program| {
            let program = program.env("POOL_FACTORY_BUDGET", "400ms");
            // Where the 0 of `main` is known, it came first.
            let returned = if cfg!(target_env = "gnu") { 1 } else { 3 };
            let cases = [("first", 3), ("after stop", 3), ("from a handler", returned)];
            for (child, code) in cases.map(|(case, code)| (program.case(case).start(), code)) {
                child.finish().expect(Code(code), &["flush"]).expect_stderr(&["budget of 400ms"]);
            }
        },
    );
}

#[test]
fn the_watchdog_leaves_alone_a_process_that_goes_on_after_its_shutdown() {
    split(
        || {
            drop(Lifecycle::builder().budget(ms(200)).install().unwrap());
            thread::sleep(ms(700));
            say("went on");
        },
        |program| _ = program.run().expect(Code(0), &["went on"]),
    );
}

#[test]
fn a_logger_that_hangs_or_panics_stops_neither_the_drain_nor_the_hooks() {
    split(
        || {
            logger::broken(if case() == "hangs" { hang } else { || panic!("in the logger") });
            let options = ShutdownOptions::new().grace(ms(400)).cancel_wait(ms(0));
            let _lifecycle = patient().budget(ms(1_200)).shutdown(options).install().unwrap();
            saying_hook(Phase::Flush, "flush");
            leave_work();
        },
        |program| {
            for (case, complaint) in [("hangs", "logger is stuck"), ("panics", "logger panicked")] {
                let child = program.case(case).run();
                child.expect(Code(0), &["drained", "flush"]).expect_stderr(&[complaint]);
            }
        },
    );
}

#[test]
fn a_slow_logger_takes_the_time_of_neither_the_hooks_nor_the_drain() {
    split(
        || {
            logger::slow(ms(50));
            let _lifecycle = patient().budget(ms(4_000)).install().unwrap();
            // The lines about these take longer than the budget.
            for _ in 0..100 {
                Lifecycle::hook(Phase::StopIntake, "quick", || ()).unwrap();
            }
            Lifecycle::hook(Phase::Flush, "hurries", || log::set_max_level(log::LevelFilter::Off))
                .unwrap();
            leave_work();
            say(Lifecycle::stop().wait().is_clean());
        },
        |program| _ = program.run().expect(Code(0), &["drained", "true"]),
    );
}

#[test]
fn a_thread_that_keeps_stdout_locked_does_not_keep_the_process_alive() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            let _locked = io::stdout().lock();
            ready();
        },
        |program| _ = program.signalled(SIGTERM).finish().expect(Signal(SIGTERM), &[]),
    );
}

#[test]
fn the_shortest_and_longest_durations_are_fine() {
    split(
        || {
            let time = if case() == "zero" { Duration::ZERO } else { Duration::MAX };
            let options = ShutdownOptions::new().grace(time).cancel_wait(time);
            let _lifecycle = Lifecycle::builder().budget(time).shutdown(options).install().unwrap();
            say(PoolFactory::get("work").submit(|| "ran").unwrap().join().unwrap());
            PoolFactory::get("work").wait_idle();
        },
        |program| {
            program.case("zero").run().expect(Code(0), &["ran"]);
            program.case("max").run().expect(Code(0), &["ran"]);
        },
    );
}

#[test]
fn the_environment_overrides_the_code_and_the_defaults() {
    split(
        || {
            let _lifecycle = (case() == "guard").then(|| patient().install().unwrap());
            let work = || _ = task::sleep(AGES).inspect_err(|_| say("cancelled"));
            PoolFactory::get("work").execute(work).unwrap();
            while PoolFactory::get("work").stats().running == 0 {
                thread::yield_now();
            }
        },
        |program| {
            for (case, variable, value) in [
                ("guard", "POOL_FACTORY_GRACE", "50ms"),
                ("guard", "POOL_FACTORY_BUDGET", "0.8s"),
                ("bare", "POOL_FACTORY_GRACE", "50 ms"),
            ] {
                let started = Instant::now();
                program.case(case).env(variable, value).run().expect(Code(1), &["cancelled"]);
                assert!(started.elapsed() < Duration::from_secs(10), "the default grace applied");
            }
        },
    );
}

#[test]
fn a_bad_variable_is_an_error_from_install_and_a_warning_without_it() {
    split(
        || match Lifecycle::install() {
            Ok(_lifecycle) => say("installed"),
            Err(error) => {
                say(error);
                leave_work();
            }
        },
        |program| {
            for variable in ["POOL_FACTORY_BUDGET", "POOL_FACTORY_GRACE"] {
                for (value, cause) in [(&b"9"[..], "unit needed"), (b"\xff", "expected number")] {
                    let child = program.env(variable, OsStr::from_bytes(value)).run();
                    let error = child.said()[0];
                    assert!(error.contains(variable) && error.contains(cause), "{error}");
                    child.expect(Code(0), &[error, "drained"]).expect_stderr(&[error]);
                }
                program.env(variable, "").run().expect(Code(0), &["installed"]);
            }
        },
    );
}

#[test]
fn a_budget_that_would_drop_the_queue_is_refused() {
    split(
        || {
            say(Lifecycle::install().unwrap_err());
            leave_work();
        },
        |program| {
            for value in ["0", "0s", "5ms"] {
                let child = program.env("POOL_FACTORY_BUDGET", value).run();
                let error = child.said()[0];
                assert!(error.contains("would drop every queued task"), "{error}");
                child.expect(Code(0), &[error, "drained"]);
            }
        },
    );
}

#[test]
fn an_earlier_drain_with_a_long_cancel_wait_keeps_its_grace() {
    split(
        || {
            let _lifecycle = Lifecycle::install().unwrap();
            let registry = &*Box::leak(Box::new(pool_factory::Registry::new()));
            let (draining, is_draining) = std::sync::mpsc::channel();
            let work = move || {
                draining.send(task::wait_draining(AGES)).unwrap();
                Lifecycle::started(Phase::StopIntake).wait();
                say(task::sleep(ms(300)).map_or("cancelled", |()| "drained"));
            };
            registry.get("work").execute(work).unwrap();
            let options = ShutdownOptions::new().cancel_wait(Duration::MAX);
            thread::spawn(move || registry.shutdown_all_with(options));
            assert!(is_draining.recv().unwrap());
        },
        |program| _ = program.run().expect(Code(0), &["drained"]),
    );
}
