//! A forked child has none of its parent's threads, and takes no part in its shutdown. Once it uses
//! a pool, it has a shutdown of its own.

use std::os::unix::process::ExitStatusExt;
use std::process;

use libc::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};
use pool_factory::{AfterSignal, Lifecycle, Phase, PoolConfig, PoolFactory, Registry};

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
            let parents = PoolFactory::get("work");
            let Some(child) = os::fork() else {
                parents.execute(|| ()).unwrap_err();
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

#[test]
fn a_daemon_drains_its_own_work_as_its_parent_would() {
    split(
        || {
            let lifecycle = patient().after_signal(AfterSignal::Exit(7)).install().unwrap();
            PoolFactory::configure("work", PoolConfig::new().max_threads(3)).unwrap();
            saying_hook(Phase::Flush, "parent's hook");
            // As daemon(3) does, and twice as is the custom.
            os::go_on_in_a_forked_child();
            os::go_on_in_a_forked_child();
            say(PoolFactory::snapshot().pool("work").unwrap().max_threads);
            leave_work();
            match &*case() {
                "signal" => os::kill(process::id(), SIGTERM),
                "guard" => drop(lifecycle),
                _ => process::exit(5),
            }
            Lifecycle::ended().wait();
            process::exit(6);
        },
        |program| {
            for (case, code) in [("signal", 7), ("guard", 6), ("exit", 5)] {
                program.case(case).run().expect(Code(code), &["3", "drained"]);
            }
        },
    );
}

#[test]
fn a_forked_child_can_use_a_pool_and_still_install_its_own_lifecycle() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            os::go_on_in_a_forked_child();
            let registry = Registry::new();
            leave_work_on(&registry);
            let _own = patient().after_signal(AfterSignal::Exit(8)).install().unwrap();
            os::kill(process::id(), SIGTERM);
            hang();
        },
        |program| _ = program.run().expect(Code(8), &["drained"]),
    );
}

#[test]
fn a_forked_childs_own_listener_keeps_it_alive() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            os::go_on_in_a_forked_child();
            signal_hook::flag::register(SIGTERM, std::sync::Arc::default()).unwrap();
            signal_hook::low_level::raise(SIGTERM).unwrap();
            process::exit(4);
        },
        |program| _ = program.run().expect(Code(4), &[]),
    );
}
