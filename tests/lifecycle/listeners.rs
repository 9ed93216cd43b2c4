//! The application's own signal handling keeps working, whether it came before or after `install`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::{process, thread};

use libc::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use pool_factory::{Lifecycle, LifecycleBuilder, Phase, PoolFactory};
use signal_hook::iterator::Signals;
use signal_hook::low_level::raise;
use tokio::signal::unix::{SignalKind, signal};

use crate::support::End::{Code, Signal};
use crate::support::*;

const ORDERS: [&str; 2] = ["listener first", "listener last"];

/// Installs and adds a listener, in the order that the case names.
fn install_beside<L>(builder: LifecycleBuilder, listen: impl FnOnce() -> L) -> (Lifecycle, L) {
    if case().contains("listener first") {
        let listener = listen();
        (builder.install().unwrap(), listener)
    } else {
        (builder.install().unwrap(), listen())
    }
}

/// Says whether the shutdown stays in `StopIntake`, with the pools open.
fn say_whether_intake_stays_open() {
    Lifecycle::started(Phase::StopIntake).wait();
    let went_on = Lifecycle::started(Phase::Cleanup).wait_timeout(ms(100));
    say(format_args!("open: {}", !went_on && PoolFactory::try_get("work").is_ok()));
}

struct SaysWhenDropped;

impl Drop for SaysWhenDropped {
    fn drop(&mut self) {
        say("destructor");
    }
}

#[test]
fn axums_own_graceful_shutdown_finishes_its_request_and_keeps_its_status() {
    async fn order() {
        say("in a request");
        tokio::task::spawn_blocking(say_whether_intake_stays_open).await.unwrap();
        leave_work();
    }

    #[tokio::main(flavor = "current_thread")]
    async fn service() {
        let _local = SaysWhenDropped;
        let (_lifecycle, mut terminate) =
            install_beside(patient(), || signal(SignalKind::terminate()).unwrap());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        println!("listening on {}", listener.local_addr().unwrap());
        let app = axum::Router::new().route("/", axum::routing::get(order));
        let stop = async move { terminate.recv().await.unwrap() };
        axum::serve(listener, app).with_graceful_shutdown(stop).await.unwrap();
    }

    split(service, |program| {
        for order in ORDERS {
            let mut child = program.case(order).start();
            let mut client = TcpStream::connect(child.line_after("listening on ")).unwrap();
            client.write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n").unwrap();
            child.hear("in a request");
            child.signal(SIGTERM);
            let said = ["in a request", "open: true", "drained", "destructor"];
            child.finish().expect(Code(0), &said);
            let mut answer = String::new();
            client.read_to_string(&mut answer).unwrap();
            assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        }
    });
}

#[test]
fn each_way_for_the_application_to_finish_lets_the_drain_begin() {
    split(
        || {
            let (lifecycle, mut signals) =
                install_beside(patient(), || Signals::new([SIGINT]).unwrap());
            say("ready");
            signals.forever().next();
            say_whether_intake_stays_open();
            leave_work();
            match case().split(',').next().unwrap() {
                "drop" => drop(lifecycle),
                "stop" => _ = Lifecycle::stop().wait(),
                "wait" => _ = Lifecycle::ended().wait(),
                "await" => _ = futures_lite::future::block_on(Lifecycle::ended()),
                "exit" => Lifecycle::exit(7),
                _ => {}
            }
            process::exit(7);
        },
        |program| {
            for way in ["drop", "stop", "wait", "await", "exit", "process::exit"] {
                for order in ORDERS {
                    let child = program.case(&format!("{way},{order}")).signalled(SIGINT);
                    child.finish().expect(Code(7), &["open: true", "drained"]);
                }
            }
        },
    );
}

#[test]
fn an_application_that_is_waiting_for_the_end_already_is_not_waited_for() {
    split(
        || {
            let _both = install_beside(patient(), || Signals::new([SIGTERM]).unwrap());
            leave_work();
            let mut ended = Lifecycle::ended();
            assert!(
                futures_lite::future::block_on(futures_lite::future::poll_once(&mut ended))
                    .is_none()
            );
            raise(SIGTERM).unwrap();
            Lifecycle::started(Phase::Flush).wait();
        },
        |program| _ = program.run().expect(Code(0), &["drained"]),
    );
}

#[test]
fn a_listener_that_never_stops_the_application_costs_only_time() {
    split(
        || {
            let builder = impatient().budget(ms(2_000));
            let _both = install_beside(builder, || Signals::new([SIGTERM]).unwrap());
            saying_hook(Phase::Flush, "flush");
            ready();
        },
        |program| {
            (program.signalled(SIGTERM).finish())
                .expect(Signal(SIGTERM), &["flush"])
                .expect_stderr(&["own handling of SIGTERM\" was not released in time"]);
        },
    );
}

#[test]
fn an_application_that_goes_on_after_stop_keeps_its_own_ctrl_c() {
    split(
        || {
            let _both = install_beside(patient(), || Signals::new([SIGINT]).unwrap());
            Lifecycle::stop().wait();
            for _ in 0..2 {
                raise(SIGINT).unwrap();
                thread::sleep(ms(400));
            }
        },
        |program| _ = program.run().expect(Code(0), &[]),
    );
}

#[test]
fn a_listener_for_one_signal_does_not_hold_up_another() {
    split(
        || {
            let _both = install_beside(patient(), || Signals::new([SIGINT]).unwrap());
            leave_work();
            ready();
        },
        |program| _ = program.signalled(SIGTERM).finish().expect(Signal(SIGTERM), &["drained"]),
    );
}

#[test]
fn sighup_and_sigusr2_are_the_applications_alone_unless_they_are_named() {
    split(
        || {
            let named = case().contains("named");
            let builder = if named { patient().signals([SIGHUP, SIGUSR2]) } else { patient() };
            let (_lifecycle, mut signals) =
                install_beside(builder, || Signals::new([SIGHUP, SIGUSR2]).unwrap());
            for signal in [SIGHUP, SIGUSR2] {
                // Every handler has run by the time that this returns.
                raise(signal).unwrap();
                assert_eq!(signals.forever().next(), Some(signal));
            }
            say(format_args!("stopping: {}", Lifecycle::is_stopping()));
        },
        |program| {
            for order in ORDERS {
                program.case(order).run().expect(Code(0), &["stopping: false"]);
                program.case(&format!("{order}, named")).run().expect(Code(0), &["stopping: true"]);
            }
        },
    );
}

#[test]
fn a_signal_that_the_program_inherited_as_blocked_is_heard() {
    split(
        || {
            assert!(os::is_blocked(SIGTERM));
            if case() == "pending" {
                os::kill(process::id(), SIGTERM);
            }
            leave_work();
            let _lifecycle = patient().install().unwrap();
            ready();
        },
        |program| {
            let launcher = thread::spawn(move || {
                os::block(SIGTERM);
                program.signalled(SIGTERM).finish().expect(Signal(SIGTERM), &["drained"]);
                program.case("pending").run().expect(Signal(SIGTERM), &["drained"]);
            });
            launcher.join().unwrap();
        },
    );
}

#[test]
fn a_signal_that_the_application_blocks_is_left_for_its_sigwait() {
    split(
        || {
            os::go_on_in_a_forked_child();
            let _lifecycle = patient().install().unwrap();
            for signal in [SIGTERM, SIGUSR1] {
                os::block(signal);
                os::kill(process::id(), signal);
                assert!(!Lifecycle::started(Phase::Deregister).wait_timeout(ms(50)));
                os::sigwait(signal);
            }
            leave_work();
            process::exit(0);
        },
        |program| _ = program.run().expect(Code(0), &["drained"]),
    );
}

#[test]
fn hooks_do_not_inherit_the_mask_of_the_thread_for_signals() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            Lifecycle::hook(Phase::Flush, "mask", || say(os::is_blocked(SIGTERM))).unwrap();
            ready();
        },
        |program| _ = program.signalled(SIGTERM).finish().expect(Signal(SIGTERM), &["false"]),
    );
}
