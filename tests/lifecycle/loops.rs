//! The application's own loops take part: readiness, waits, holds, the linger and systemd.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use libc::{SIGINT, SIGTERM};
use pool_factory::{AfterSignal, Lifecycle, Phase, PoolFactory, task};

use crate::support::End::{Code, Signal};
use crate::support::*;

const PHASES: [Phase; 4] = [Phase::Deregister, Phase::StopIntake, Phase::Cleanup, Phase::Flush];

#[test]
fn each_phase_can_be_waited_for_or_awaited_and_stays_open_while_held() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            let holds = PHASES.map(|phase| Lifecycle::hold(phase, "main").unwrap());
            assert!(!Lifecycle::started(Phase::Deregister).wait_timeout(Duration::ZERO));
            let ended = Lifecycle::stop();
            for (index, hold) in holds.into_iter().enumerate() {
                let started = Lifecycle::started(PHASES[index]);
                match &*case() {
                    "await" => futures_lite::future::block_on(started),
                    _ => started.wait(),
                }
                for &later in &PHASES[index + 1..] {
                    assert!(!Lifecycle::started(later).wait_timeout(ms(5)));
                }
                assert!(ended.wait_timeout(ms(5)).is_none());
                drop(hold);
            }
            say(ended.wait_timeout(Duration::MAX).unwrap().is_clean());
        },
        |program| {
            for case in ["wait", "await"] {
                program.case(case).run().expect(Code(0), &["true"]);
            }
        },
    );
}

#[test]
fn a_future_keeps_only_its_latest_waker_and_none_once_dropped() {
    #[derive(Default)]
    struct Counter(AtomicUsize);
    impl Wake for Counter {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }
    split(
        || {
            let counter = Arc::new(Counter::default());
            let mut started = Box::pin(Lifecycle::started(Phase::Flush));
            for _ in 0..100 {
                let waker = Waker::from(Arc::clone(&counter));
                assert!(started.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            }
            say(Arc::strong_count(&counter) - 1);
            drop(started);
            say(Arc::strong_count(&counter) - 1);
        },
        |program| _ = program.run().expect(Code(0), &["1", "0"]),
    );
}

#[test]
fn an_async_main_shuts_down_without_blocking_its_runtime() {
    split(
        || {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            runtime.block_on(async {
                let _lifecycle = patient().install().unwrap();
                let runtime = tokio::runtime::Handle::current();
                let needs_the_runtime = move || {
                    assert!(task::wait_draining(AGES));
                    let answer = runtime.spawn(async { "the runtime answered" });
                    say(futures_lite::future::block_on(answer).unwrap());
                };
                PoolFactory::get("work").execute(needs_the_runtime).unwrap();
                say(Lifecycle::stop().await.report().drained());
            });
        },
        |program| _ = program.run().expect(Code(0), &["the runtime answered", "1"]),
    );
}

#[test]
fn a_consumer_holds_cleanup_for_its_last_commit_even_from_a_task() {
    split(
        || {
            let _lifecycle = patient().install().unwrap();
            saying_hook(Phase::Flush, "flush");
            let hold = Lifecycle::hold(Phase::Cleanup, "consumer").unwrap();
            let consume = move || {
                leave_work();
                say("ready");
                Lifecycle::started(Phase::Cleanup).wait();
                wait_for_go();
                say("committed");
                drop(hold);
            };
            match &*case() {
                "task" => PoolFactory::get("consumer").execute(consume).unwrap(),
                _ => _ = thread::spawn(consume),
            }
            Lifecycle::ended().wait();
            say("raced the end of the process");
        },
        |program| {
            for case in ["thread", "task"] {
                let mut child = program.case(case).signalled(SIGTERM);
                child.hear("drained");
                child.go();
                child.finish().expect(Signal(SIGTERM), &["drained", "committed", "flush"]);
            }
        },
    );
}

#[test]
fn the_pools_stay_open_through_the_linger() {
    split(
        || {
            let _lifecycle = patient().linger(ms(200)).install().unwrap();
            let (deregistered, when) = mpsc::channel();
            let deregister = move || deregistered.send(Instant::now()).unwrap();
            Lifecycle::hook(Phase::Deregister, "clock", deregister).unwrap();
            let stop_intake = move || {
                say(when.recv().unwrap().elapsed() >= ms(200));
                leave_work();
            };
            Lifecycle::hook(Phase::StopIntake, "clock", stop_intake).unwrap();
        },
        |program| _ = program.run().expect(Code(0), &["true", "drained"]),
    );
}

#[test]
fn by_default_there_is_no_linger_but_on_sigterm_while_serving() {
    split(
        || {
            logger::buffered();
            let _lifecycle = patient().install().unwrap();
            let _hold = (case() == "serving").then(|| Lifecycle::hold(Phase::StopIntake, "http"));
            say("ready");
            Lifecycle::started(Phase::StopIntake).wait();
        },
        |program| {
            for (case, signal) in [("serving", SIGINT), ("idle", SIGTERM)] {
                let child = program.case(case).signalled(signal).finish();
                child.expect(Signal(signal), &[]).expect_stderr(&["shutting down"]);
                assert!(!child.stderr.contains("still serving"), "{child:#?}");
            }
        },
    );
}

#[test]
#[cfg(target_os = "linux")]
fn systemd_is_told_before_the_first_hook() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    split(
        || {
            let _lifecycle = patient().install().unwrap();
            Lifecycle::hook(Phase::Deregister, "waits", || (say("ready"), wait_for_go()).1)
                .unwrap();
            Lifecycle::exit(0);
        },
        |program| {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("notify").display().to_string();
            for (name, address) in [
                (path.clone(), SocketAddr::from_pathname(&path)),
                (format!("@{path}"), SocketAddr::from_abstract_name(&path)),
            ] {
                let systemd = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
                systemd.set_nonblocking(true).unwrap();
                let mut child = program.env("NOTIFY_SOCKET", name).start();
                child.hear("ready");
                let mut message = [0; 64];
                let length = systemd.recv(&mut message).unwrap();
                assert_eq!(&message[..length], b"STOPPING=1\n");
                child.go();
                child.finish().expect(Code(0), &[]);
            }

            // The socket at this path is closed by now.
            let mut child = program.env("NOTIFY_SOCKET", path).start();
            child.go();
            child.finish().expect(Code(0), &[]).expect_stderr(&["systemd was not told"]);
        },
    );
}

#[test]
#[cfg(target_os = "linux")]
fn systemd_is_not_told_while_the_process_may_go_on() {
    split(
        || {
            let lifecycle = patient().after_signal(AfterSignal::Return).install().unwrap();
            match &*case() {
                "stop" => _ = Lifecycle::stop(),
                "signal" => os::kill(std::process::id(), SIGTERM),
                _ => drop(lifecycle),
            }
            Lifecycle::ended().wait();
            say("went on");
            wait_for_go();
        },
        |program| {
            for case in ["stop", "signal", "drop"] {
                let folder = tempfile::tempdir().unwrap();
                let path = folder.path().join("notify");
                let systemd = std::os::unix::net::UnixDatagram::bind(&path).unwrap();
                systemd.set_nonblocking(true).unwrap();
                let mut child = program.case(case).env("NOTIFY_SOCKET", path).start();
                child.hear("went on");
                systemd.recv(&mut [0; 64]).unwrap_err();
                child.go();
                child.finish().expect(Code(0), &["went on"]);
                assert_eq!(systemd.recv(&mut [0; 64]).unwrap(), "STOPPING=1\n".len());
            }
        },
    );
}
