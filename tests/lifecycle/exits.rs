//! Leaving `main`, and exiting from any thread: one sequence, and the right status.

use std::sync::{Arc, Barrier, mpsc};
use std::{process, thread};

use libc::SIGTERM;
use pool_factory::{
    Error, Lifecycle, Phase, PoolConfig, PoolFactory, Registry, ShutdownOptions, task,
};

use crate::support::End::{Code, Signal};
use crate::support::*;

/// Ends the process, or at least its pools, in the way that `how` names.
fn end(how: &str, code: i32) {
    match how {
        "process::exit" => process::exit(code),
        "Lifecycle::exit" => Lifecycle::exit(code),
        "shutdown_all" => assert!(PoolFactory::shutdown_all().is_clean()),
        _ => assert_eq!(how, "return"),
    }
}

const EXITS: [&str; 2] = ["process::exit", "Lifecycle::exit"];

#[test]
fn every_ending_runs_the_same_sequence_once() {
    split(
        || {
            let case = case();
            let (guard, how) = case.split_once(' ').unwrap();
            let _lifecycle = (guard == "guard").then(|| patient().install().unwrap());
            for (phase, event) in [
                (Phase::Flush, "flush"),
                (Phase::Cleanup, "cleanup"),
                (Phase::StopIntake, "stop intake"),
                (Phase::Deregister, "deregister"),
            ] {
                saying_hook(phase, event);
            }
            leave_work();
            match how.strip_prefix("thread ") {
                Some(how) => thread::scope(|scope| _ = scope.spawn(|| end(how, 3))),
                None if how == "signal" => ready(),
                None => end(how, 3),
            }
        },
        |program| {
            let sequence = ["deregister", "stop intake", "drained", "cleanup", "flush"];
            for guard in ["guard", "bare"] {
                let run = |how: &str| program.case(&format!("{guard} {how}")).run();
                run("return").expect(Code(0), &sequence);
                for how in EXITS {
                    run(how).expect(Code(3), &sequence);
                    run(&format!("thread {how}")).expect(Code(3), &sequence);
                }
            }
            let child = program.case("guard signal").signalled(SIGTERM);
            child.finish().expect(Signal(SIGTERM), &sequence);
        },
    );
}

#[test]
fn returning_from_main_drains_queued_work_under_a_tracing_subscriber() {
    split(
        || {
            tracing_subscriber::fmt().with_writer(std::io::stderr).init();
            // This gives the thread the thread-locals that are gone in an exit handler.
            log::info!("from main");
            PoolFactory::configure("work", PoolConfig::new().threads(1)).unwrap();
            leave_work();
            for _ in 0..100 {
                PoolFactory::get("work").execute(|| log::info!("from a task")).unwrap();
            }
            end(&case(), 0);
        },
        |program| {
            // Only with the second does the exit handler run on the thread that has logged.
            for how in ["return", "process::exit"] {
                let child = program.case(how).run();
                child.expect(Code(0), &["drained"]);
                assert_eq!(child.stderr.matches("from a task").count(), 100);
                assert!(!child.stderr.contains("panicked at"), "{child:#?}");
            }
        },
    );
}

#[test]
fn the_guard_drains_while_earlier_locals_are_alive() {
    struct Local;
    impl Drop for Local {
        fn drop(&mut self) {
            say("local dropped");
        }
    }
    split(
        || {
            let _local = Local;
            let _lifecycle = patient().install().unwrap();
            leave_work();
        },
        |program| _ = program.run().expect(Code(0), &["drained", "local dropped"]),
    );
}

#[test]
fn all_live_registries_drain_as_one() {
    split(
        || {
            let registry = Box::leak(Box::new(Registry::new()));
            let global = PoolFactory::get("work");
            let hand_over = move || {
                assert!(task::wait_draining(AGES));
                global.execute(|| say("follow-up")).unwrap();
            };
            registry.get("private").execute(hand_over).unwrap();
        },
        |program| _ = program.run().expect(Code(0), &["follow-up"]),
    );
}

#[test]
fn a_private_registry_is_drained_at_exit_although_nothing_else_was_used() {
    static REGISTRY: std::sync::LazyLock<Registry> = std::sync::LazyLock::new(Registry::new);
    split(|| leave_work_on(&REGISTRY), |program| _ = program.run().expect(Code(0), &["drained"]));
}

#[test]
fn drain_at_exit_can_be_turned_off_but_not_under_a_lifecycle() {
    split(
        || {
            let _lifecycle = (case() == "guard").then(|| patient().install().unwrap());
            leave_work();
            PoolFactory::drain_at_exit(false);
            process::exit(0);
        },
        |program| {
            program.run().expect(Code(0), &[]);
            program.case("guard").run().expect(Code(0), &["drained"]);
        },
    );
}

#[test]
fn a_task_that_exits_is_not_waited_for_and_those_behind_it_run() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            let clean = || say(Lifecycle::report().unwrap().is_clean());
            Lifecycle::hook(Phase::Flush, "report", clean).unwrap();
            PoolFactory::configure("work", PoolConfig::new().threads(1)).unwrap();
            let (queued, is_queued) = mpsc::channel();
            let first = PoolFactory::get("work").submit(move || {
                is_queued.recv().unwrap();
                end(&case(), 0);
            });
            leave_work();
            queued.send(()).unwrap();
            first.unwrap().join().unwrap();
        },
        |program| {
            for how in ["process::exit", "Lifecycle::exit", "shutdown_all"] {
                program.case(how).run().expect(Code(0), &["drained", "true"]);
            }
        },
    );
}

#[test]
#[cfg(feature = "rayon")]
fn a_bare_rayon_job_that_exits_does_not_hold_up_the_drain() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            let clean = || say(Lifecycle::report().unwrap().is_clean());
            Lifecycle::hook(Phase::Flush, "report", clean).unwrap();
            PoolFactory::configure("cpu", PoolConfig::compute().threads(2)).unwrap();
            leave_work();
            let (started, has_started) = mpsc::channel();
            let job = move || (started.send(()).unwrap(), end(&case(), 0)).0;
            let task = move || (rayon::spawn(job), has_started.recv().unwrap()).1;
            PoolFactory::get("cpu").install(task).unwrap();
            loop {
                thread::park();
            }
        },
        |program| {
            for how in ["process::exit", "Lifecycle::exit"] {
                program.case(how).run().expect(Code(0), &["drained", "true"]);
            }
        },
    );
}

#[test]
fn a_hook_that_exits_is_not_waited_for_and_sets_the_status() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            Lifecycle::hook(Phase::StopIntake, "ends", || end(&case(), 3)).unwrap();
            Lifecycle::hook(Phase::Cleanup, "ends too", || Lifecycle::exit(4)).unwrap();
            saying_hook(Phase::Cleanup, "next");
            leave_work();
        },
        |program| {
            for (how, code) in [("process::exit", 3), ("Lifecycle::exit", 3), ("shutdown_all", 4)] {
                program.case(how).run().expect(Code(code), &["drained", "next"]);
            }
        },
    );
}

#[test]
fn whoever_comes_second_waits_and_the_first_status_stands() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            let (started, has_started) = mpsc::channel();
            let slow = move || {
                started.send(()).unwrap();
                // The second ending cannot be watched, only given time to do harm.
                thread::sleep(ms(50));
                say("hook done");
            };
            Lifecycle::hook(Phase::Cleanup, "slow", slow).unwrap();
            let case = case();
            let (first, second) = case.split_once(' ').unwrap();
            match first.to_owned() {
                first if first == "signal" => os::kill(process::id(), SIGTERM),
                first => _ = thread::spawn(move || end(&first, 3)),
            }
            has_started.recv().unwrap();
            match second {
                "signal" => (os::kill(process::id(), SIGTERM), hang()).1,
                _ => end(second, 4),
            }
        },
        |program| {
            for (case, end) in [
                ("signal return", Signal(SIGTERM)),
                ("signal process::exit", Signal(SIGTERM)),
                ("signal Lifecycle::exit", Signal(SIGTERM)),
                ("Lifecycle::exit return", Code(3)),
                ("Lifecycle::exit process::exit", Code(3)),
                ("Lifecycle::exit signal", Code(3)),
                ("process::exit return", Code(3)),
            ] {
                program.case(case).run().expect(end, &["hook done"]);
            }
        },
    );
}

#[test]
fn many_tasks_can_call_lifecycle_exit_at_once() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            saying_hook(Phase::Flush, "flush");
            let together = Arc::new(Barrier::new(9));
            for _ in 0..8 {
                let together = Arc::clone(&together);
                let exit = move || {
                    together.wait();
                    Lifecycle::exit(0);
                };
                PoolFactory::get("work").execute(exit).unwrap();
            }
            together.wait();
        },
        |program| _ = program.run().expect(Code(0), &["flush"]),
    );
}

#[test]
fn a_missed_deadline_turns_only_success_into_failure() {
    split(
        || {
            let _lifecycle = impatient().install().unwrap();
            leave_stuck_task();
            let case = case();
            match case.split_once(' ') {
                Some((how, code)) => end(how, code.parse().unwrap()),
                None => ready(),
            }
        },
        |program| {
            for (case, code) in [
                ("return 0", 1),
                ("process::exit 0", 1),
                ("Lifecycle::exit 0", 1),
                ("process::exit 3", if cfg!(target_env = "gnu") { 3 } else { 1 }),
                ("Lifecycle::exit 3", 3),
            ] {
                let child = program.case(case).run();
                child.expect(Code(code), &[]).expect_stderr(&["stuck", "support/mod.rs"]);
            }
            program.signalled(SIGTERM).finish().expect(Signal(SIGTERM), &[]);
        },
    );
}

#[test]
fn the_applications_own_shutdown_never_changes_the_status() {
    split(
        || {
            leave_stuck_task();
            let options = ShutdownOptions::new().grace(ms(0)).cancel_wait(ms(0));
            say(PoolFactory::shutdown_all_with(options).abandoned());
        },
        |program| _ = program.run().expect(Code(0), &["1"]),
    );
}

#[test]
fn other_exit_handlers_run_unless_a_task_was_abandoned_and_output_is_flushed_either_way() {
    extern "C" fn teardown() {
        os::c_puts(c"> teardown");
    }
    split(
        || {
            os::at_exit(teardown);
            let _lifecycle = impatient().install().unwrap();
            if case() == "stuck" {
                leave_stuck_task();
            }
            os::c_puts(c"> buffered by C");
            Lifecycle::exit(3);
        },
        |program| {
            program.run().expect(Code(3), &["buffered by C", "teardown"]);
            program.case("stuck").run().expect(Code(3), &["buffered by C"]);
        },
    );
}

#[test]
fn the_sequence_runs_even_if_the_os_refuses_its_threads() {
    split(
        || {
            PoolFactory::configure("work", PoolConfig::new().stack_size(1 << 20)).unwrap();
            saying_hook(Phase::Deregister, "deregister");
            saying_hook(Phase::Flush, "flush");
            leave_work();
            thread::Builder::new().spawn(|| ()).unwrap_err();
        },
        |program| {
            // No address space has room for a stack of this default size.
            let child = program.env("RUST_MIN_STACK", (usize::MAX / 4).to_string()).run();
            child.expect(Code(0), &["deregister", "drained", "flush"]);
        },
    );
}

#[test]
fn install_is_refused_the_second_time_and_once_it_is_too_late() {
    split(
        || {
            let lifecycle = Lifecycle::install().unwrap();
            assert!(matches!(Lifecycle::install(), Err(Error::AlreadyInstalled)));
            say(Lifecycle::is_stopping());
            drop(lifecycle);
            assert!(matches!(Lifecycle::install(), Err(Error::ShuttingDown)));
        },
        |program| _ = program.run().expect(Code(0), &["false"]),
    );
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn the_exit_handler_survives_the_unloading_of_its_library() {
    split(
        || os::run_plugin(&case()),
        |program| {
            let plugin = cargo::programs("unwind").with_file_name("libplugin.so");
            program.case(plugin.to_str().unwrap()).run().expect(Code(0), &["plugin's hook"]);
        },
    );
}

#[test]
fn main_cannot_return_from_under_a_shutdown_that_was_never_arranged() {
    split(
        || {
            let registry = Box::leak(Box::new(Registry::new()));
            let work = || {
                assert!(task::wait_draining(AGES));
                thread::sleep(ms(50));
                say("drained");
            };
            registry.get("private").execute(work).unwrap();
            thread::spawn(|| Lifecycle::exit(3));
            Lifecycle::started(Phase::Deregister).wait();
        },
        |program| _ = program.run().expect(Code(3), &["drained"]),
    );
}
