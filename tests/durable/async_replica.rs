//! Async handlers in a process of their own: its threads, its memory, its spans and its SIGTERM.

use std::env;
use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pool_factory::durable::{Attempt, Filter, State, Store};
use pool_factory::{Lifecycle, PoolFactory};

use crate::async_handlers::runtime;
use crate::fixture::*;
use crate::programs::{End, Program, Running, hang, say};
use crate::stored::*;

fn start(db: &Db, role: &str) -> Running {
    Program::new(env::current_exe().unwrap())
        .args(["--exact", "async_replica::main", "--ignored", "--nocapture"])
        .env("ROLE", role)
        .env("STORE", &db.address)
        .env("POOL_FACTORY_GRACE", "50ms")
        .start()
}

#[test]
#[ignore = "other tests run it as a child process"]
fn main() {
    let Ok(role) = env::var("ROLE") else { return };
    // The test harness has left a line open.
    println!();
    let (_lifecycle, runtime) = (Lifecycle::install().unwrap(), runtime());
    let (store, pool) =
        (Store::open(env::var("STORE").unwrap()).unwrap(), PoolFactory::get("jobs"));
    let _inside = runtime.enter();
    if role == "traced" {
        tracing_subscriber::fmt().with_ansi(false).without_time().with_target(false).init();
        let fail = |number: u32, _: Attempt| {
            tracing::info!("payload {number}");
            Err("down")
        };
        let [blocking, later] =
            ["blocking", "async"].map(|it| store.queue(it).unwrap().retry([ms(1)]));
        blocking.serve_with(&pool, fail).unwrap();
        let handler = move |number, attempt| async move {
            tokio::task::yield_now().await;
            fail(number, attempt)
        };
        later.serve_async(&pool, handler).unwrap();
    } else {
        let queue = store.queue("jobs").unwrap().retry([]).concurrency(10_000).timeout(HOUR);
        let started = AtomicU32::new(1);
        let handler = move |_: u32, _| {
            if let count @ (10 | 10_000) = started.fetch_add(1, Relaxed) {
                say(format_args!("{count} in flight"));
            }
            pending::<Result<(), &str>>()
        };
        queue.serve_async(&pool, handler).unwrap();
    }
    hang();
}

/// A number from the kernel's status of the process.
#[cfg(target_os = "linux")]
fn status(process: &Running, name: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

#[cfg(target_os = "linux")]
on! { [sqlite, postgres]
    fn ten_thousand_attempts_take_no_more_threads_than_ten_and_under_100_mb(db: &Db) {
        let queue = db.queue::<u32>();
        queue.push_all(0..10).unwrap();
        let mut replica = start(db, "hanging");
        replica.hear("10 in flight");
        // The timer's thread starts with the first timeout, which may be a moment later.
        await_counts(&queue, [0, 10, 0]);
        let few = status(&replica, "Threads:");
        queue.push_all(10..12_000).unwrap();
        replica.hear("10000 in flight");
        await_counts(&queue, [2000, 10_000, 0]);

        // On a busy machine, claims that are late are withdrawn on a short-lived thread.
        eventually("it has no more threads than before", || status(&replica, "Threads:") <= few);
        let kilobytes = status(&replica, "VmHWM:");
        println!("{:?}: {few} threads, and at most {kilobytes} kB", db.kind);
        // A sanitizer's own memory is several times the program's.
        assert!(kilobytes < 100_000 || option_env!("SANITIZER").is_some(), "{kilobytes} kB");
    }
}

on! { [sqlite, postgres]
    fn sigterm_gives_the_tasks_back_with_no_failure_counted(db: &Db) {
        let queue = db.queue::<u32>();
        queue.push_all(0..500).unwrap();
        let mut replica = start(db, "hanging");
        replica.hear("10 in flight");
        replica.signal(libc::SIGTERM);
        let finished = replica.finish();
        assert_eq!(finished.end, End::Signal(libc::SIGTERM));
        assert!(!finished.stderr.contains("lost"), "{finished:#?}");
        let tasks = listed(&queue, &Filter::all());
        let ends: Vec<_> = tasks.iter().map(|it| (it.state, it.attempts, it.crashes)).collect();
        assert_eq!(ends, [(State::Waiting, 0, 0); 500]);
    }
}

#[cfg(feature = "tracing")]
on! { [sqlite, postgres]
    fn each_attempt_has_a_span_with_its_queue_id_and_number(db: &Db) {
        let (store, mut replica) = (Store::open(&db.address).unwrap(), start(db, "traced"));
        for name in ["blocking", "async"] {
            let queue = store.queue::<u32>(name).unwrap();
            queue.push(&7).unwrap();
            let id = await_one(&queue, State::Dead).id;
            for number in [1, 2] {
                let span = format!(r#" INFO attempt{{queue="{name}" id={id} number={number}}}: "#);
                assert_eq!(replica.line_after(&span), "payload 7");
            }
        }
    }
}
