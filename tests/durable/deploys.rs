//! Shutdowns: what goes back, what stays claimed, and what the report says.

use std::collections::VecDeque;

use libc::SIGTERM;
use pool_factory::durable::{Filter, Store};
use pool_factory::{Cancelled, ShutdownOptions, task};

use crate::fixture::*;
use crate::programs::{End, Program};
use crate::replica::{journal, replica};

on! { [sqlite, postgres]
    fn tasks_that_have_not_started_go_back_at_once_and_are_not_lost(db: &Db) {
        let (queue, other, pool) = (db.queue(), db.queue::<u32>(), db.pool("jobs", 2));
        let blocker = occupy(&pool, 2);
        queue.push_all(0..100).unwrap();
        queue.task(&100).delay(HOUR).push().unwrap();
        queue.serve(&pool, |_: u32| Err("it must not start")).unwrap();
        eventually("two are queued", || pool.stats().queued == 2);

        let report = std::thread::scope(|scope| {
            let drain = scope.spawn(|| db.registry.shutdown_all_with(ShutdownOptions::new().grace(HOUR)));
            await_counts(&other, [101, 0, 0]);
            drop(blocker);
            drain.join().unwrap()
        });
        assert!(report.is_clean() && report.handed_over() == 2, "{report}");
        queue.push(&101).unwrap();
        assert_eq!(db.app().number("SELECT sum(failures + crashes) FROM pool_factory_tasks"), 0);
    }

    fn a_task_that_the_deadline_stops_goes_back_at_no_cost(db: &Db) {
        let (queue, other, started) = (db.queue().retry([]), db.queue::<u32>(), Counter::new());
        queue.push_all([1, 2]).unwrap();
        let count = started.clone();
        let handler = move |number: u32| {
            count.bump();
            match number {
                1 => task::sleep(HOUR),
                _ => task::wait_draining(HOUR).then_some(()).ok_or(Cancelled),
            }
        };
        queue.serve(&db.pool("jobs", 2), handler).unwrap();
        started.wait_for(2);
        let report = db.registry.shutdown_all_with(ShutdownOptions::new().grace(ms(1000)).cancel_wait(PATIENCE));
        assert!(report.is_clean() && (report.drained(), report.handed_over()) == (1, 1), "{report}");
        assert_eq!(counts(&other), [1, 0, 0]);
        assert_eq!(db.app().number("SELECT sum(failures + crashes) FROM pool_factory_tasks"), 0);
    }

    fn an_abandoned_task_keeps_its_claim(db: &Db) {
        let (queue, blocker) = (db.queue(), Blocker::new());
        let (old, gate) = (pool_factory::Registry::new(), blocker.clone());
        queue.push(&1).unwrap();
        queue.serve(&old.get("jobs"), move |_: u32| { gate.wait(); OK }).unwrap();
        blocker.wait_for_arrivals(1);
        assert_eq!(old.shutdown_all_with(options(0, 0)).abandoned(), 1);
        drop(queue);

        let queue = db.queue::<u32>();
        let ran = db.receive(&queue, 1);
        (0..4).for_each(|_| ran.assert_quiet());
        drop(blocker);
        await_counts(&queue, [0, 0, 0]);
        assert_eq!(ran.so_far(), [0; 0]);
    }

    fn an_abandoned_task_runs_again_once_its_process_has_ended(db: &Db) {
        let queue = db.queue();
        queue.push(&1).unwrap();
        let mut old = replica(db, "deaf").env("POOL_FACTORY_GRACE", "10ms").start();
        old.hear("started 1");
        old.signal(SIGTERM);
        assert_eq!(db.receive(&queue, 1).next(), 1);
        let stderr = old.finish().stderr;
        assert!(!stderr.contains("lost"), "{stderr}");
    }

    fn a_rolling_restart_that_abandons_tasks_holds_up_no_other_queue_and_is_no_crash(db: &Db) {
        let (slow, quick) = (db.queue::<u32>(), db.queue_named::<u32>("quick"));
        slow.push_all(0..12).unwrap();
        let start = || {
            let mut running = replica(db, "leaving").start();
            (0..4).for_each(|_| drop(running.line_after("> started")));
            running
        };
        let mut replicas = VecDeque::from([start(), start(), start()]);
        for _ in 0..6 {
            let old = replicas.pop_front().unwrap();
            old.signal(SIGTERM);
            assert_eq!(old.finish().end, End::Signal(SIGTERM));
            replicas.push_back(start());
            quick.push_all(0..20).unwrap();
            let ((), took) = timed(|| await_counts(&quick, [0, 0, 0]));
            assert!(took < SLACK, "{took:?}");
        }
        assert_eq!(counts(&slow), [0, 12, 0]);
        assert_eq!(db.app().number("SELECT sum(failures + crashes) FROM pool_factory_tasks"), 0);
    }

    fn the_end_of_main_and_a_call_of_exit_are_no_crashes_but_a_kill_is(db: &Db) {
        let queue = db.queue();
        queue.push(&1).unwrap();
        let start = |program: Program| {
            let mut running = program.start();
            running.hear("started 1");
            running
        };
        let (program, crashes) = (replica(db, "leaving"), || queue.tasks(&Filter::all(), 0, 1).unwrap()[0].crashes);
        for program in [program.clone(), program.env("CALLS_EXIT", "1")] {
            let mut running = start(program);
            running.go();
            assert_eq!(running.finish().end, End::Code(0));
        }
        let killed = start(program.clone());
        assert_eq!(crashes(), 0);
        drop(killed);
        let _last = start(program);
        assert_eq!(crashes(), 1);
    }

    fn a_deploy_under_load_repeats_nothing_and_push_works_to_the_end(db: &Db) {
        let (queue, mut pushed) = (db.queue::<u32>(), 0);
        for _ in 0..8 {
            queue.push_all(pushed..pushed + 3000).unwrap();
            pushed += 3000;
            let mut running = replica(db, "work").start();
            running.hear("working");
            running.signal(SIGTERM);
            let finished = running.finish();
            assert_eq!((finished.end, &*finished.stderr), (End::Signal(SIGTERM), ""));
            let ran = journal(db).lines().count() as u64;
            assert_eq!(counts(&queue), [u64::from(pushed) - ran, 0, 0]);
        }
        let _last = replica(db, "work").start();
        await_counts(&queue, [0, 0, 0]);
        let expected = sorted((0..pushed).map(|it| format!("{it} 1")).collect());
        assert!(sorted(journal(db).lines().collect()) == expected);
        let late = Store::open(&db.address).unwrap().queue::<u32>("late").unwrap();
        assert_eq!(counts(&late), [8, 0, 0]);
    }
}

#[cfg(feature = "sqlite")]
#[test]
fn mail_outbox_sends_each_mail_once_however_often_it_is_terminated() {
    let db = Db::sqlite();
    let sender = crate::programs::cargo::example("mail_outbox").args([&*db.address]);
    let recipients: Vec<_> = (0..400).map(|id| format!("user{id:03}@example.com")).collect();
    let mut sent = Vec::new();
    for run in 0..6 {
        let new = if run == 0 { &recipients[..] } else { &[] };
        let mut running = sender.args(new.iter().map(String::as_str)).start();
        let unsent = recipients.len() - sent.len();
        assert_eq!(running.line_after("unsent: "), unsent.to_string());
        if run < 5 && unsent > 0 {
            running.line_after("sent ");
            running.signal(SIGTERM);
        }
        let run = running.finish();
        assert!(matches!(run.end, End::Signal(SIGTERM) | End::Code(0)), "{run:#?}");
        assert!(!run.stderr.contains("lost"), "{run:#?}");
        sent.extend(run.stdout.iter().filter_map(|it| it.strip_prefix("sent ")).map(String::from));
    }
    assert_eq!(sorted(sent), recipients);
}
