//! Which signals are taken, what a second one does, and how the process then dies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{process, thread};

use libc::{SIGHUP, SIGINT, SIGKILL, SIGSEGV, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};
use pool_factory::{AfterSignal, Cause, Error, Lifecycle, Phase, PoolFactory, task};
use tokio::signal::unix::{SignalKind, signal};

use crate::support::End::{Code, Signal};
use crate::support::*;

/// Two of Ctrl-C within 250 ms of each other are one press.
fn pause_between_presses() {
    thread::sleep(ms(600));
}

#[test]
fn each_default_signal_drains_and_gives_its_status() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            Lifecycle::hook(Phase::Flush, "cause", || say(Lifecycle::cause().unwrap())).unwrap();
            leave_work();
            ready();
        },
        |program| {
            for (signal, name, end) in [
                (SIGTERM, "SIGTERM", Signal(SIGTERM)),
                (SIGINT, "SIGINT", Signal(SIGINT)),
                (SIGHUP, "SIGHUP", Signal(SIGHUP)),
                (SIGUSR2, "SIGUSR2", Code(0)),
            ] {
                program.signalled(signal).finish().expect(end, &["drained", name]);
            }
        },
    );
}

#[test]
fn sigusr2_exits_with_1_when_the_deadline_is_missed() {
    split(
        || {
            let _lifecycle = impatient().install().unwrap();
            leave_stuck_task();
            ready();
        },
        |program| _ = program.signalled(SIGUSR2).finish().expect(Code(1), &[]),
    );
}

#[test]
fn no_signal_is_taken_without_install() {
    split(
        || {
            saying_hook(Phase::Flush, "flush");
            leave_work();
            ready();
        },
        |program| _ = program.signalled(SIGTERM).finish().expect(Signal(SIGTERM), &[]),
    );
}

#[test]
fn the_set_of_signals_can_be_changed() {
    split(
        || {
            let _lifecycle = patient().signals([SIGUSR1, SIGWINCH, SIGTSTP]).install().unwrap();
            leave_work();
            ready();
        },
        |program| {
            program.signalled(SIGUSR1).finish().expect(Signal(SIGUSR1), &["drained"]);
            program.signalled(SIGTERM).finish().expect(Signal(SIGTERM), &[]);
            // Neither of these kills by default.
            for signal in [SIGWINCH, SIGTSTP] {
                program.signalled(signal).finish().expect(Code(128 + signal), &["drained"]);
            }
        },
    );
}

#[test]
fn a_signal_that_cannot_be_handled_is_refused_and_nothing_is_taken() {
    split(
        || {
            for bad in [SIGKILL, SIGSEGV, 0, -1, 1_000] {
                let error = patient().signals([SIGTERM, bad]).install().unwrap_err();
                assert!(matches!(error, Error::InvalidSignal { signal } if signal == bad));
            }
            let _lifecycle = patient().signals([]).install().unwrap();
            leave_work();
            ready();
        },
        |program| _ = program.signalled(SIGTERM).finish().expect(Signal(SIGTERM), &[]),
    );
}

#[test]
fn after_signal_can_exit_with_a_code() {
    split(
        || {
            let _lifecycle = patient().after_signal(AfterSignal::Exit(7)).install().unwrap();
            leave_work();
            ready();
        },
        |program| _ = program.signalled(SIGTERM).finish().expect(Code(7), &["drained"]),
    );
}

#[test]
fn after_signal_can_leave_the_ending_to_the_application_until_ctrl_c() {
    split(
        || {
            let _lifecycle = patient().after_signal(AfterSignal::Return).install().unwrap();
            leave_work();
            say("ready");
            assert_eq!(Lifecycle::ended().wait().cause(), Cause::Signal(SIGTERM));
            say("went on");
            if case() == "dawdle" {
                hang();
            }
        },
        |program| {
            program.signalled(SIGTERM).finish().expect(Code(0), &["drained", "went on"]);

            let mut child = program.case("dawdle").signalled(SIGTERM);
            child.hear("went on");
            pause_between_presses();
            child.signal(SIGINT);
            child.finish().expect(Signal(SIGINT), &["drained", "went on"]);
        },
    );
}

#[test]
fn a_signal_after_the_guard_has_dropped_still_ends_the_process() {
    split(
        || {
            saying_hook(Phase::Flush, "flush");
            drop(patient().install().unwrap());
            ready();
        },
        |program| _ = program.signalled(SIGTERM).finish().expect(Signal(SIGTERM), &["flush"]),
    );
}

#[test]
fn two_signals_close_together_are_one_request() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            let work = || {
                assert!(task::wait_draining(AGES));
                say(format_args!("cancelled: {}", task::sleep(ms(300)).is_err()));
            };
            PoolFactory::get("work").execute(work).unwrap();
            ready();
        },
        |program| {
            let child = program.signalled(SIGINT);
            thread::sleep(ms(5));
            child.signal(SIGINT);
            child.finish().expect(Signal(SIGINT), &["cancelled: false"]);
        },
    );
}

#[test]
fn a_supervisor_that_repeats_its_signal_hurries_nothing() {
    split(
        || {
            let _lifecycle = patient().after_signal(AfterSignal::Return).install().unwrap();
            let work = || {
                assert!(task::wait_draining(AGES));
                say("draining");
                wait_for_go();
                say(format_args!("cancelled: {}", task::is_cancelled()));
            };
            PoolFactory::get("work").execute(work).unwrap();
            say("ready");
            Lifecycle::ended().wait();
            say("over");
            wait_for_go();
        },
        |program| {
            let mut child = program.signalled(SIGTERM);
            for event in ["draining", "over"] {
                child.hear(event);
                pause_between_presses();
                [SIGTERM, SIGHUP, SIGUSR2].into_iter().for_each(|signal| child.signal(signal));
                pause_between_presses();
                child.go();
            }
            child.finish().expect(Code(0), &["draining", "cancelled: false", "over"]);
        },
    );
}

#[test]
fn three_quick_presses_of_ctrl_c_hurry() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            saying_hook(Phase::Deregister, "stopping");
            leave_stuck_task();
            ready();
        },
        |program| {
            let mut child = program.signalled(SIGINT);
            child.hear("stopping");
            for _ in 0..2 {
                thread::sleep(ms(300));
                child.signal(SIGINT);
            }
            child.finish().expect(Signal(SIGINT), &["stopping"]);
        },
    );
}

#[test]
fn a_second_ctrl_c_skips_the_waiting_but_not_the_report() {
    split(
        || {
            let linger = if case() == "linger" { AGES } else { ms(0) };
            let _lifecycle = patient().linger(linger).install().unwrap();
            let _never_dropped = Lifecycle::hold(Phase::Cleanup, "forgotten").unwrap();
            saying_hook(Phase::Deregister, "stopping");
            Lifecycle::hook(Phase::Cleanup, "stuck", hang).unwrap();
            let report = || say(Lifecycle::report().unwrap().interrupted());
            Lifecycle::hook(Phase::Flush, "report", report).unwrap();
            let work = || {
                say("ready");
                task::sleep(AGES).unwrap_err();
                say("cancelled");
            };
            PoolFactory::get("work").execute(work).unwrap();
            hang();
        },
        |program| {
            let mut children = ["drain", "linger"].map(|case| program.case(case).signalled(SIGINT));
            children.iter_mut().for_each(|child| child.hear("stopping"));
            pause_between_presses();
            children.iter().for_each(|child| child.signal(SIGINT));
            for child in children {
                (child.finish())
                    .expect(Signal(SIGINT), &["stopping", "cancelled", "1"])
                    .expect_stderr(&["interrupted", "\"stuck\" timed out", "\"forgotten\""]);
            }
        },
    );
}

#[test]
fn sighup_is_left_alone_under_nohup_or_with_a_handler_of_the_applications() {
    split(
        || {
            if case() == "handled" {
                signal_hook::flag::register(SIGHUP, Arc::default()).unwrap();
            }
            let _lifecycle = patient().install().unwrap();
            // The handler, if there is one, has run by the time that this returns.
            signal_hook::low_level::raise(SIGHUP).unwrap();
            say(format_args!("stopping: {}", Lifecycle::is_stopping()));
        },
        |program| {
            program.under(&["nohup"]).run().expect(Code(0), &["stopping: false"]);
            program.case("handled").run().expect(Code(0), &["stopping: false"]);
        },
    );
}

#[test]
fn a_signal_counts_from_the_moment_that_its_handler_has_run() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            let _hold = Lifecycle::hold(Phase::Flush, "main").unwrap();
            signal_hook::low_level::raise(SIGINT).unwrap();
            say(format_args!("stopping: {}", Lifecycle::is_stopping()));
        },
        |program| _ = program.run().expect(Signal(SIGINT), &["stopping: true"]),
    );
}

#[test]
fn other_listeners_hear_the_signal_whichever_came_first() {
    split(
        || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let _context = runtime.enter();
            let install = || patient().install().unwrap();
            let first = (case() == "first").then(install);
            let flag = Arc::new(AtomicBool::new(false));
            signal_hook::flag::register(SIGTERM, Arc::clone(&flag)).unwrap();
            let mut terminate = signal(SignalKind::terminate()).unwrap();
            let _lifecycle = first.unwrap_or_else(install);

            let _listening = Lifecycle::hold(Phase::Deregister, "listeners").unwrap();
            leave_work();
            say("ready");
            runtime.block_on(terminate.recv());
            // The handler may be on another thread, and still going through its listeners.
            Lifecycle::started(Phase::Deregister).wait();
            say(format_args!("both heard: {}", flag.load(SeqCst)));
        },
        |program| {
            for order in ["first", "last"] {
                let child = program.case(order).signalled(SIGTERM);
                child.finish().expect(Code(0), &["both heard: true", "drained"]);
            }
        },
    );
}

#[test]
#[cfg(target_os = "linux")]
fn as_pid_1_sigterm_drains_and_exits_with_143() {
    split(
        || {
            os::go_on_in_a_forked_child();
            // Containers and some distributions allow no namespace. The imitation needs no rights.
            if case() == "namespace" && os::make_next_child_pid_1() {
                os::go_on_in_a_forked_child();
                assert_eq!(process::id(), 1);
            } else {
                os::discard_raised_signals();
            }
            let _lifecycle = patient().install().unwrap();
            leave_work();
            os::kill(process::id(), SIGTERM);
            hang();
        },
        |program| {
            for case in ["namespace", "imitation"] {
                program.case(case).run().expect(Code(143), &["drained"]);
            }
        },
    );
}

#[test]
fn a_second_ctrl_c_cuts_a_long_cancel_wait_short_too() {
    split(
        || {
            let options = pool_factory::ShutdownOptions::new().grace(AGES).cancel_wait(AGES);
            let _lifecycle = patient().shutdown(options).install().unwrap();
            saying_hook(Phase::Deregister, "stopping");
            let report = || say(Lifecycle::report().unwrap().abandoned());
            Lifecycle::hook(Phase::Flush, "report", report).unwrap();
            leave_stuck_task();
            ready();
        },
        |program| {
            let mut child = program.signalled(SIGINT);
            child.hear("stopping");
            pause_between_presses();
            child.signal(SIGINT);
            child.finish().expect(Signal(SIGINT), &["stopping", "1"]);
        },
    );
}
