//! No wait and no loss is silent.

use std::io::{BufRead, BufReader};
use std::thread;

use libc::{SIGINT, SIGTERM};
use pool_factory::{Lifecycle, Phase, PoolFactory};

use crate::support::End::{Code, Signal};
use crate::support::*;

/// Waits for the first notice on this process's stderr, and says it.
fn say_first_notice(stderr: std::fs::File) {
    let mut lines = BufReader::new(stderr).lines().map(Result::unwrap);
    say(lines.find(|line| line.contains("waiting for")).unwrap().trim_end());
}

#[test]
fn without_a_logger_a_wait_is_announced_with_the_line_that_it_is_for() {
    split(
        || {
            let stderr = os::redirect_stderr_to_a_pipe();
            let (hold, hook, task) = (line!() + 2, line!() + 3, line!() + 4);
            match &*case() {
                "hold" => std::mem::forget(Lifecycle::hold(Phase::StopIntake, "http")),
                "hook" => _ = Lifecycle::hook(Phase::Cleanup, "database", hang),
                _ => PoolFactory::get("mail").execute(hang).unwrap(),
            }
            say(format_args!("{hold} {hook} {task}"));
            thread::spawn(move || say_first_notice(stderr));
        },
        |program| {
            let cases = [
                ("hold", "the StopIntake hold \"http\""),
                ("hook", "the Cleanup hook \"database\""),
                ("task", "pool \"mail\": 0 queued, 1 running"),
            ];
            let children = cases.map(|(case, awaited)| (program.case(case).start(), awaited));
            for (index, (mut child, awaited)) in children.into_iter().enumerate() {
                let lines = child.line_after("> ");
                let line = lines.split(' ').nth(index).unwrap();
                let notice = child.line_after("> pool-factory: shutting down for ");
                let expected = format!("waiting for {awaited} from {}:{line}", file!());
                assert!(notice.ends_with(&expected), "{notice}");
            }
        },
    );
}

#[test]
fn on_a_terminal_the_notice_comes_despite_a_logger_and_says_how_to_hurry() {
    split(
        || {
            logger::buffered();
            let _lifecycle = patient().install().unwrap();
            let terminal = os::redirect_stderr_to_a_terminal();
            leave_stuck_task();
            say("ready");
            say_first_notice(terminal);
        },
        |program| {
            let children = [(SIGINT, "again"), (SIGTERM, "twice")];
            for (mut child, how) in children.map(|(signal, how)| (program.signalled(signal), how)) {
                let notice = child.line_after("> pool-factory: ");
                let hint = format!("(press Ctrl-C {how} to stop waiting)");
                assert!(notice.contains("pool \"stuck\"") && notice.ends_with(&hint), "{notice}");
            }
        },
    );
}

#[test]
fn a_service_with_a_logger_and_no_terminal_gets_no_notice() {
    split(
        || {
            logger::broken(|| ());
            let _lifecycle = patient().linger(ms(1_300)).install().unwrap();
        },
        |program| assert_eq!(program.run().expect(Code(0), &[]).stderr, ""),
    );
}

#[test]
fn lost_work_is_on_stderr_once_whether_or_not_a_logger_swallows_the_warning() {
    split(
        || {
            if case() == "logger" {
                logger::broken(|| ());
            }
            let _lifecycle = impatient().install().unwrap();
            leave_stuck_task();
            ready();
        },
        |program| {
            for case in ["logger", "no logger"] {
                let child = program.case(case).signalled(SIGTERM).finish();
                child.expect(Signal(SIGTERM), &[]);
                child.expect_stderr(&["pool \"stuck\" lost work: 1 abandoned", "support/mod.rs:"]);
                assert_eq!(child.stderr.matches("lost work").count(), 1, "{child:#?}");
            }
        },
    );
}
