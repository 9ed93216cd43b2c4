//! A shutdown that ends in time.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use pool_factory::{JoinError, OnShutdown, Pool, PoolConfig, Registry, RejectReason, task};

use crate::support::*;

/// Has each of the pool's `threads` run a destructor from `make` when it exits.
pub fn on_thread_exit(pool: &Pool, threads: u64, make: impl Fn() -> OnDrop) {
    thread_local!(static AT_EXIT: Cell<Option<OnDrop>> = const { Cell::new(None) });
    let gate = Blocker::new();
    for _ in 0..threads {
        let (destructor, wait) = (make(), gate.task());
        pool.execute(|| (AT_EXIT.set(Some(destructor)), wait()).1).unwrap();
    }
    gate.wait_for_arrivals(threads);
    drop(gate);
    pool.wait_idle();
}

/// A destructor that takes a moment, and counts when it is through.
fn slow(done: &Counter) -> OnDrop {
    let count = done.task();
    OnDrop::new(|| (thread::sleep(MOMENT), count()).1)
}

#[test]
fn queued_tasks_run_before_the_call_returns() {
    each_sizing(|registry, sizing| {
        let (pool, ran) = (pool_with(registry, "io", sizing.threads(2)), Counter::new());
        let blocker = occupy(&pool, 2);
        (0..1_000).for_each(|_| pool.execute(ran.task()).unwrap());
        let report = during_drain(registry, patient(), || drop(blocker));
        assert_eq!((ran.get(), report.drained()), (1_000, 1_002));
        assert!(report.is_clean() && report.met_deadline() && !report.is_cleaning_up());
    });
}

#[test]
fn idle_pools_wait_out_neither_keep_alive_nor_grace() {
    each_sizing(|registry, sizing| {
        for name in 0..16 {
            let pool = pool_with(registry, &name.to_string(), sizing.threads(4));
            drop(occupy(&pool, 4));
            pool.wait_idle();
        }
        let (report, took) = timed(|| registry.shutdown_all());
        assert!(took < SLACK, "{took:?}");
        assert_eq!((report.pools().len(), report.drained()), (16, 0));
    });
}

#[test]
fn the_call_returns_when_the_last_task_ends() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let _last = when_draining(&pool, || thread::sleep(MOMENT));
        assert_on_time(timed(|| registry.shutdown_all()).1, MOMENT);
    });
}

#[test]
fn all_pools_close_first_and_then_drain_side_by_side() {
    each_sizing(|registry, sizing| {
        let met = Counter::new();
        let meet = |name: u8| {
            let met = met.clone();
            let pool = pool_with(registry, &name.to_string(), sizing.threads(1));
            let _first = when_draining(&pool, || ());
            pool.execute(move || (met.bump(), met.wait_for(8)).1).unwrap();
        };
        (0..8).for_each(meet);
        let report = registry.shutdown_all_with(patient());
        assert_eq!((report.drained(), report.panicked()), (16, 0));
    });
}

#[test]
fn threads_have_exited_and_run_their_destructors_by_the_return() {
    each_sizing(|registry, sizing| {
        let (all, one) = (Counter::new(), Counter::new());
        let pools = ["all", "one"].map(|name| pool_with(registry, name, sizing.threads(4)));
        on_thread_exit(&pools[0], 4, || slow(&all));
        on_thread_exit(&pools[1], 4, || slow(&one));

        registry.shutdown("one").unwrap();
        assert_eq!((one.get(), all.get()), (4, 0));
        registry.shutdown_all();
        assert_eq!((all.get(), pools.map(|pool| pool.stats().threads)), (4, [0, 0]));
    });
}

#[test]
fn a_thread_that_was_already_retiring_is_waited_for() {
    watchdog(|| {
        let (registry, exited) = (Registry::new(), Counter::new());
        let pool = pool_with(&registry, "io", PoolConfig::new().keep_alive(ms(0)));
        on_thread_exit(&pool, 4, || slow(&exited));
        eventually("all retired", || pool.stats().threads == 0);
        registry.shutdown_all();
        assert_eq!(exited.get(), 4);
    });
}

#[test]
fn the_thread_of_an_interrupted_task_is_waited_for() {
    each_sizing(|registry, sizing| {
        let (pool, exited) = (pool_with(registry, "io", sizing.threads(1)), Counter::new());
        on_thread_exit(&pool, 1, || slow(&exited));
        let _busy = occupy_until_cancelled(&pool);
        assert_eq!((registry.shutdown_all_with(hasty()).interrupted(), exited.get()), (1, 1));
    });
}

#[test]
fn discard_drops_the_queue_at_once_and_lets_running_tasks_end() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "cache", sizing.threads(1).on_shutdown(OnShutdown::Discard));
        let (blocker, ran) = (occupy(&pool, 1), Counter::new());
        let queued = [(); 5].map(|()| pool.submit(ran.task()).unwrap());
        let report = during_drain(registry, patient(), || {
            queued.into_iter().for_each(|it| assert_is!(it.join(), Err(JoinError::Dropped)));
            drop(blocker);
        });
        assert_eq!((ran.get(), report.drained(), report.dropped()), (0, 1, 5));
        assert!(report.met_deadline() && !report.is_clean());
    });
}

#[test]
fn rescues_are_done_by_the_return() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "mail", sizing.threads(1).on_shutdown(OnShutdown::Discard));
        let (_first, rescued) = (when_draining(&pool, || ()), Counter::new());
        (0..3).for_each(|_| pool.execute_or(slow(&rescued), std::mem::forget, drop).unwrap());
        let report = registry.shutdown_all_with(patient());
        assert_eq!((rescued.get(), report.is_cleaning_up()), (3, false));
    });
}

#[test]
fn every_caller_gets_the_report_of_the_one_drain() {
    each_sizing(|registry, sizing| {
        let blocker = occupy(&pool_with(registry, "io", sizing.threads(2)), 2);
        thread::scope(|scope| {
            let mut others = Vec::new();
            let first = during_drain(registry, patient(), || {
                let later = || registry.shutdown_all_with(patient());
                others.extend((0..4).map(|_| scope.spawn(later)));
                thread::sleep(MOMENT);
                drop(blocker);
            });
            assert_eq!((first.drained(), first.is_clean()), (2, true));
            for report in others.into_iter().map(|it| it.join().unwrap()) {
                assert_eq!(report.to_string(), first.to_string());
            }
            assert_eq!(registry.shutdown_all().to_string(), first.to_string());
        });
    });
}

#[test]
fn dropping_a_registry_drains_it() {
    each_sizing(|_, sizing| {
        let registry = Registry::new();
        let pool = pool_with(&registry, "io", sizing.threads(1));
        let last = when_draining(&pool, || thread::sleep(MOMENT));
        drop(registry);
        assert!(last.is_finished());
        assert_eq!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::ShuttingDown);
        assert_eq!(pool.stats().threads, 0);
    });
}

#[test]
fn one_pool_can_be_shut_down_alone_which_frees_its_name() {
    each_sizing(|registry, sizing| {
        let (old, other) = (pool_with(registry, "io", sizing.threads(1)), registry.get("other"));
        let _last = when_draining(&old, || ());
        let report = registry.shutdown("io").unwrap();
        assert_eq!((report.name(), report.drained()), ("io", 1));
        assert!(registry.shutdown("io").is_none() && registry.shutdown("unknown").is_none());

        assert_eq!(old.execute(|| ()).unwrap_err().reason(), RejectReason::ShuttingDown);
        assert!(!other.submit(pool_factory::task::is_draining).unwrap().join().unwrap());
        let new = registry.get("io");
        let _more_than_the_old_one_could = occupy(&new, 2);
        assert_eq!((new.stats().accepted, old.stats().accepted), (2, 1));
    });
}

#[test]
fn shutting_all_down_waits_for_a_pool_that_is_leaving_alone() {
    each_sizing(|_, sizing| {
        let registry = Arc::new(Registry::new());
        let (pool, gate) = (pool_with(&registry, "io", sizing.threads(1)), Blocker::new());
        let last = when_draining(&pool, gate.task());
        let shared = Arc::clone(&registry);
        let alone = thread::spawn(move || shared.shutdown_with("io", patient()).unwrap());
        gate.wait_for_arrivals(1);

        let _opener = when_draining(&registry.get("other"), || (thread::sleep(MOMENT), drop(gate)));
        let report = registry.shutdown_all_with(patient());
        assert!(last.is_finished() && report.is_clean());
        assert_eq!(alone.join().unwrap().drained(), 1);
    });
}

#[test]
fn shutting_one_pool_down_during_the_drain_of_all_gives_its_part() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let _last = when_draining(&pool, || thread::sleep(MOMENT));
        let all = during_drain(registry, patient(), || {
            assert_eq!(registry.shutdown("io").unwrap().drained(), 1);
        });
        assert_eq!(all.pool("io").unwrap().drained(), 1);
    });
}

/// Shuts down idle pools while a thread for each calls `pester` on it without a pause.
fn shut_down_pestered(pester: fn(&Pool)) {
    let (registry, started, stop) = (Registry::new(), Counter::new(), AtomicBool::new(false));
    let config = PoolConfig::new().max_threads(1).queue_capacity(10);
    let pools: Vec<_> =
        (0..8).map(|name| pool_with(&registry, &name.to_string(), config.clone())).collect();
    let report = thread::scope(|scope| {
        for pool in &pools {
            scope.spawn(|| {
                started.bump();
                while !stop.load(Ordering::Relaxed) {
                    pester(pool);
                }
            });
        }
        started.wait_for(8);
        let report = registry.shutdown_all_with(patient());
        stop.store(true, Ordering::Relaxed);
        report
    });
    assert!(report.is_clean() && report.elapsed() < SLACK, "{report}");
}

#[test]
fn outsiders_who_keep_submitting_do_not_hold_it_up() {
    watchdog(|| shut_down_pestered(|pool| drop(pool.execute(|| ()))));
}

#[test]
fn outsiders_who_keep_looking_do_not_hold_it_up() {
    watchdog(|| shut_down_pestered(|pool| _ = pool.stats()));
    watchdog(|| shut_down_pestered(|pool| _ = pool.wait_idle_timeout(ms(0))));
}

#[test]
fn a_task_hears_of_the_drain_only_once_every_pool_is_closed() {
    watchdog(|| {
        for _ in 0..10 {
            let (registry, started) = (Registry::new(), Counter::new());
            let pools: Vec<_> = (0..1000).map(|name| registry.get(&name.to_string())).collect();
            let (start, others) = (started.task(), pools.clone());
            let found_open = pools[0].submit(move || {
                start();
                while !task::is_draining() {}
                others.iter().any(|pool| pool.track(async {}).is_ok())
            });
            started.wait_for(1);
            registry.shutdown_all_with(patient().follow_ups(false));
            assert!(!found_open.unwrap().join().unwrap());
        }
    });
}
