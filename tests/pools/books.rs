//! Every accepted task is counted once, under what really became of it.

use std::sync::Barrier;
use std::thread;

use pool_factory::{Overflow, PoolStats, Registry, RejectReason};

use crate::support::*;

#[test]
fn a_new_pool_has_no_threads_and_empty_books() {
    each_sizing(|registry, sizing| {
        assert_eq!(pool_with(registry, "io", sizing.threads(4)).stats(), PoolStats::default());
        assert_eq!(registry.get("unconfigured").stats(), PoolStats::default());
    });
}

#[test]
fn a_running_task_is_neither_queued_nor_completed() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let blocker = occupy(&pool, 1);
        let stats = assert_balanced(&pool);
        assert_eq!((stats.running, stats.queued, stats.completed), (1, 0, 0));

        drop(blocker);
        pool.wait_idle();
        let stats = assert_balanced(&pool);
        assert_eq!((stats.running, stats.queued, stats.completed), (0, 0, 1));
    });
}

#[test]
fn each_fate_is_counted_under_its_own_name() {
    each_sizing(|registry, sizing| {
        let config = sizing.threads(1).queue_capacity(7).overflow(Overflow::DropOldest);
        let pool = pool_with(registry, "io", config);
        (0..2).for_each(|_| pool.submit(|| ()).unwrap().join().unwrap());
        (0..3).for_each(|_| drop(pool.submit(|| panic_quietly("no")).unwrap().join()));
        let _blocker = occupy(&pool, 1);
        (0..4).for_each(|_| assert!(pool.submit(|| ()).unwrap().cancel()));
        (0..12).for_each(|_| pool.execute(|| ()).unwrap());

        let s = assert_balanced(&pool);
        let counts = [s.running, s.completed, s.panicked, s.withdrawn, s.dropped, s.queued];
        assert_eq!((counts, s.accepted, s.rejected), ([1, 2, 3, 4, 5, 7], 22, 0));
    });
}

#[test]
fn a_task_runs_until_its_captures_and_its_unwanted_value_are_released() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(2));
        let (first, destructors) = (occupy(&pool, 2), Blocker::new());
        let (capture, value) = (OnDrop::new(destructors.task()), OnDrop::new(destructors.task()));
        pool.execute(capture.into_task()).unwrap();
        drop(pool.submit(|| value).unwrap());
        drop(first);

        destructors.wait_for_arrivals(2);
        assert!(!pool.wait_idle_timeout(MOMENT));
        assert_eq!(assert_balanced(&pool).running, 2);
    });
}

#[test]
fn the_tasks_of_many_producers_each_run_once() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(4).queue_capacity(300));
        let (sender, ran) = std::sync::mpsc::channel();
        thread::scope(|scope| {
            for producer in 0..4 {
                let (pool, sender) = (&pool, &sender);
                scope.spawn(move || {
                    for id in producer * 5_000..(producer + 1) * 5_000 {
                        let sender = sender.clone();
                        pool.execute(move || sender.send(id).unwrap()).unwrap();
                    }
                });
            }
        });
        pool.wait_idle();

        let mut ran: Vec<u32> = ran.try_iter().collect();
        ran.sort_unstable();
        assert!(ran.into_iter().eq(0..20_000));
        assert_eq!(assert_balanced(&pool).completed, 20_000);
    });
}

#[test]
fn a_submit_that_races_a_shutdown_is_accepted_or_handed_back() {
    const ATTEMPTS: u64 = 20;
    each_sizing(|_, sizing| {
        for round in 0..1_000 {
            let registry = Registry::new();
            let pool = pool_with(&registry, "io", sizing.threads(2).queue_capacity(round % 8));
            let (ran, handed_back, start) = (Counter::new(), Counter::new(), Barrier::new(3));
            let produce = || {
                start.wait();
                for _ in 0..ATTEMPTS {
                    if let Err(rejected) = pool.execute(ran.task()) {
                        assert_eq!(rejected.reason(), RejectReason::ShuttingDown);
                        handed_back.bump();
                    }
                }
            };
            let (report, ran_by_then) = thread::scope(|scope| {
                (0..2).for_each(|_| drop(scope.spawn(produce)));
                start.wait();
                ran.wait_for(round as u64 % 5);
                (registry.shutdown_all_with(patient()), ran.get())
            });

            let stats = assert_balanced(&pool);
            assert!(report.is_clean(), "{report}");
            assert_eq!(stats.accepted + stats.rejected, 2 * ATTEMPTS);
            assert_eq!((stats.accepted, stats.completed), (ran_by_then, ran_by_then));
            assert_eq!(stats.rejected, handed_back.get());
        }
    });
}

#[test]
fn a_report_is_frozen_while_the_stats_go_on() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let blocker = occupy(&pool, 1);
        let text = registry.shutdown_all_with(options(0, 0)).to_string();
        assert_eq!(assert_balanced(&pool).running, 1);

        drop(blocker);
        pool.wait_idle();
        pool.execute(|| ()).unwrap_err();
        let (stats, report) = (assert_balanced(&pool), registry.shutdown_all());
        assert_eq!((stats.running, stats.completed, stats.rejected), (0, 1, 1));
        assert_eq!((report.abandoned(), report.drained(), report.interrupted()), (1, 0, 0));
        assert_eq!(report.to_string(), text);
    });
}

#[test]
fn wait_idle_covers_the_tasks_that_tasks_submit() {
    fn chain(pool: pool_factory::Pool, links: u64, ran: Counter) {
        ran.bump();
        if links > 1 {
            pool.clone().execute(move || chain(pool, links - 1, ran)).unwrap();
        }
    }
    each_sizing(|registry, sizing| {
        let (pool, ran) = (pool_with(registry, "io", sizing.threads(3)), Counter::new());
        chain(pool.clone(), 500, ran.clone());
        pool.wait_idle();
        assert_eq!(ran.get(), 500);
    });
}

#[test]
fn a_timed_wait_for_a_busy_pool_never_ends_early() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(2));
        let _blocker = occupy(&pool, 1);
        pool.execute(|| ()).unwrap();
        let (idle, took) = timed(|| pool.wait_idle_timeout(MOMENT));
        assert!(!idle);
        assert_on_time(took, MOMENT);
    });
}
