//! A forked child has none of its parent's threads, and must take no part in its shutdown.

use std::os::unix::process::ExitStatusExt;
use std::process;

use libc::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};
use pool_factory::{Lifecycle, Phase, PoolFactory};

use crate::support::End::Code;
use crate::support::*;

#[test]
fn a_forked_child_exits_without_its_parents_hooks_or_drain() {
    split(
        || {
            let lifecycle = patient().install().unwrap();
            let hold = Lifecycle::hold(Phase::Cleanup, "parent").unwrap();
            saying_hook(Phase::Flush, "flush");
            leave_work();
            let Some(child) = os::fork() else {
                PoolFactory::get("work").execute(|| ()).unwrap_err();
                drop((hold, lifecycle));
                process::exit(5);
            };
            say(os::wait(child).code().unwrap());
        },
        |program| _ = program.run().expect(Code(0), &["5", "drained", "flush"]),
    );
}

#[test]
fn a_signal_kills_a_forked_child_and_leaves_its_parent_running() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            let Some(child) = os::fork() else {
                std::thread::sleep(ms(10_000));
                process::exit(0);
            };
            os::kill(child, SIGTERM);
            assert_eq!(os::wait(child).signal(), Some(SIGTERM));
            say(Lifecycle::is_stopping());
        },
        |program| _ = program.run().expect(Code(0), &["false"]),
    );
}

#[test]
fn a_forked_child_can_install_a_lifecycle_of_its_own() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            saying_hook(Phase::Flush, "parent's hook");
            let Some(child) = os::fork() else {
                let _own = Lifecycle::install().unwrap();
                saying_hook(Phase::Flush, "child's hook");
                signal_hook::low_level::raise(SIGTERM).unwrap();
                return;
            };
            assert_eq!(os::wait(child).signal(), Some(SIGTERM));
        },
        |program| _ = program.run().expect(Code(0), &["child's hook", "parent's hook"]),
    );
}

#[test]
fn a_forked_childs_lifecycle_leaves_no_signal_of_its_parents_unheard() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            for signal in [SIGHUP, SIGUSR2, SIGTERM] {
                let Some(child) = os::fork() else {
                    let own =
                        if case() == "none" { patient().signals([SIGINT]) } else { patient() };
                    let _own = own.install().unwrap();
                    saying_hook(Phase::Flush, "hook");
                    signal_hook::low_level::raise(signal).unwrap();
                    // The signal's status comes first, unless it was ignored.
                    process::exit(9);
                };
                let status = os::wait(child);
                say(status.signal().map_or_else(|| status.to_string(), |died| died.to_string()));
            }
        },
        |program| {
            let [hup, usr2, term] = [SIGHUP, SIGUSR2, SIGTERM].map(|signal| signal.to_string());
            program.run().expect(Code(0), &["hook", &hup, "hook", "exit status: 0", "hook", &term]);
            program.case("none").run().expect(Code(0), &[&hup, &usr2, &term]);
        },
    );
}
