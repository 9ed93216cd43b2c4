//! Hooks: their order, what they can do and learn, and what their failures cannot do.

use std::thread;

use libc::SIGTERM;
use pool_factory::{
    Error, HookEnd, Lifecycle, Phase, PoolConfig, PoolFactory, RejectReason, ShutdownOptions, task,
};

use crate::support::End::{Code, Signal};
use crate::support::*;

#[test]
fn hooks_run_by_phase_then_in_the_order_added_unless_removed() {
    split(
        || {
            saying_hook(Phase::Cleanup, "z");
            saying_hook(Phase::Deregister, "y");
            let removed = Lifecycle::hook(Phase::Cleanup, "removed", || say("removed")).unwrap();
            let _lifecycle = patient().install().unwrap();
            saying_hook(Phase::Cleanup, "a");
            saying_hook(Phase::Deregister, "b");
            assert!(Lifecycle::remove_hook(removed).unwrap());
            assert!(!Lifecycle::remove_hook(removed).unwrap());
        },
        |program| _ = program.run().expect(Code(0), &["y", "b", "z", "a"]),
    );
}

#[test]
fn hooks_and_holds_cannot_change_during_the_shutdown() {
    /// Would deadlock if a refused hook were dropped under the lock.
    struct Reentrant;
    impl Drop for Reentrant {
        fn drop(&mut self) {
            assert!(Lifecycle::report().is_none());
        }
    }
    split(
        || {
            let kept = Lifecycle::hook(Phase::Flush, "kept", || say("kept")).unwrap();
            let meddle = move || {
                let capture = Reentrant;
                let added = Lifecycle::hook(Phase::Flush, "late", move || drop(capture));
                assert!(matches!(added, Err(Error::ShuttingDown)));
                assert!(matches!(Lifecycle::remove_hook(kept), Err(Error::ShuttingDown)));
                assert!(matches!(Lifecycle::hold(Phase::Flush, "late"), Err(Error::ShuttingDown)));
                say("refused");
            };
            Lifecycle::hook(Phase::Deregister, "meddles", meddle).unwrap();
        },
        |program| _ = program.run().expect(Code(0), &["refused", "kept"]),
    );
}

#[test]
fn however_a_hook_ends_the_next_runs_and_the_end_is_logged_and_returned() {
    split(
        || {
            logger::buffered();
            let options = ShutdownOptions::new().grace(ms(100)).cancel_wait(ms(0));
            let _lifecycle = patient().budget(ms(2_000)).shutdown(options).install().unwrap();
            Lifecycle::hook(Phase::Cleanup, "panics", || panic!("oh\nno")).unwrap();
            Lifecycle::hook_fallible(Phase::Cleanup, "fails", || Err("no answer")).unwrap();
            Lifecycle::hook(Phase::Cleanup, "waits", || drop(Lifecycle::ended().wait())).unwrap();
            Lifecycle::hook(Phase::Cleanup, "hangs", hang).unwrap();
            Lifecycle::hook(Phase::Cleanup, "works", || thread::sleep(ms(10))).unwrap();

            let outcome = Lifecycle::stop().wait();
            let hooks = outcome.hooks();
            let ends: Vec<_> = hooks.iter().map(|hook| (hook.name(), hook.end().clone())).collect();
            let expected = [
                ("panics", HookEnd::Panicked("oh\nno".into())),
                ("fails", HookEnd::Failed("no answer".into())),
                ("waits", HookEnd::Exited),
                ("hangs", HookEnd::TimedOut),
                ("works", HookEnd::Completed),
            ];
            assert_eq!(ends, expected);
            assert!(hooks.iter().all(|hook| hook.phase() == Phase::Cleanup));
            assert!((ms(10)..outcome.elapsed()).contains(&hooks[4].elapsed()));
            assert!(outcome.report().is_clean() && !outcome.is_clean());
            assert!(outcome.to_string().contains("Cleanup hook \"hangs\" timed out after"));
        },
        |program| {
            program.run().expect(Code(0), &[]).expect_stderr(&[
                "WARN Cleanup hook \"panics\" panicked (oh\\nno) after",
                "WARN Cleanup hook \"fails\" failed (no answer) after",
                "INFO Cleanup hook \"waits\" exited after",
                "WARN Cleanup hook \"hangs\" timed out after",
                "INFO Cleanup hook \"works\" completed after",
            ]);
        },
    );
}

#[test]
fn a_hook_before_the_drain_can_submit_and_one_after_it_cannot() {
    split(
        || {
            let submit = || match PoolFactory::get("first use").execute(|| say("ran")) {
                Ok(()) => assert!(Lifecycle::report().is_none()),
                Err(rejected) => say(rejected.reason() == RejectReason::ShuttingDown),
            };
            let phase = if case() == "before" { Phase::StopIntake } else { Phase::Cleanup };
            Lifecycle::hook(phase, "submits", submit).unwrap();
        },
        |program| {
            program.case("before").run().expect(Code(0), &["ran"]);
            program.case("after").run().expect(Code(0), &["true"]);
        },
    );
}

#[test]
fn cleanup_has_the_report_and_starts_only_after_the_rescues() {
    split(
        || {
            let _lifecycle = impatient().install().unwrap();
            let report = || say(format_args!("dropped {}", Lifecycle::report().unwrap().dropped()));
            Lifecycle::hook(Phase::Cleanup, "report", report).unwrap();
            PoolFactory::configure("stuck", PoolConfig::new().threads(1)).unwrap();
            leave_stuck_task();
            let rescue = |mail| {
                // Well past the return of the drain.
                thread::sleep(ms(300));
                say(format_args!("rescued {mail}"));
            };
            PoolFactory::get("stuck").execute_or("mail", say, rescue).unwrap();
        },
        |program| _ = program.run().expect(Code(1), &["rescued mail", "dropped 1"]),
    );
}

#[test]
fn exit_waits_for_the_rescues_of_an_earlier_shutdown() {
    split(
        || {
            PoolFactory::configure("stuck", PoolConfig::new().threads(1)).unwrap();
            leave_stuck_task();
            let rescue = |mail| {
                Lifecycle::started(Phase::StopIntake).wait();
                thread::sleep(ms(100));
                say(format_args!("rescued {mail}"));
            };
            PoolFactory::get("stuck").execute_or("mail", say, rescue).unwrap();
            PoolFactory::shutdown_all_with(ShutdownOptions::new().grace(ms(0)).cancel_wait(ms(0)));
        },
        |program| _ = program.run().expect(Code(0), &["rescued mail"]),
    );
}

#[test]
fn the_last_tasks_line_and_the_report_reach_a_buffered_logger() {
    split(
        || {
            logger::buffered();
            let _lifecycle = patient().install().unwrap();
            Lifecycle::hook(Phase::Flush, "last", || log::info!("from the last hook")).unwrap();
            let work = || {
                assert!(task::wait_draining(AGES));
                log::info!("from the last task");
            };
            PoolFactory::get("work").execute(work).unwrap();
            ready();
        },
        |program| {
            program.signalled(SIGTERM).finish().expect(Signal(SIGTERM), &[]).expect_stderr(&[
                "shutting down on SIGTERM",
                "from the last task",
                "1 drained",
                "from the last hook",
            ]);
        },
    );
}

#[test]
fn the_warning_of_lost_work_reaches_a_logger_that_is_slower_than_the_drain() {
    split(
        || {
            logger::slow(ms(200));
            log::set_max_level(log::LevelFilter::Warn);
            let _lifecycle = impatient().install().unwrap();
            leave_stuck_task();
        },
        |program| _ = program.run().expect(Code(1), &[]).expect_stderr(&["lost work"]),
    );
}

#[test]
fn the_logger_is_flushed_even_if_logging_has_been_turned_off() {
    split(
        || {
            logger::buffered();
            let _lifecycle = patient().install().unwrap();
            log::info!("still in the buffer");
            log::set_max_level(log::LevelFilter::Off);
        },
        |program| _ = program.run().expect(Code(0), &[]).expect_stderr(&["still in the buffer"]),
    );
}
