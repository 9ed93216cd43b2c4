//! A shutdown that runs out of time.

use std::sync::{Arc, mpsc};
use std::thread;

use pool_factory::{JoinError, PoolFactory, Registry, ShutdownReport, task};

use crate::drain::on_thread_exit;
use crate::support::*;

/// Shuts down in spite of whatever is stuck, and checks that this takes the time allowed.
#[track_caller]
fn give_up_on(registry: &Registry) -> ShutdownReport {
    let (report, took) = timed(|| registry.shutdown_all_with(options(30, 30)));
    assert_on_time(took, ms(60));
    report
}

#[test]
fn a_task_that_ignores_the_deadline_is_abandoned() {
    each_sizing(|registry, sizing| {
        let (pool, stuck) = (pool_with(registry, "io", sizing.threads(1)), Blocker::new());
        let handle = pool.submit(stuck.task()).unwrap();
        stuck.wait_for_arrivals(1);
        thread::scope(|scope| {
            let waiter = scope.spawn(|| handle.join());
            let report = give_up_on(registry);
            assert_eq!((report.abandoned(), report.interrupted(), report.drained()), (1, 0, 0));
            assert!(!report.is_clean() && !report.met_deadline());
            assert_is!(waiter.join().unwrap(), Err(JoinError::Abandoned));
        });
    });
}

#[test]
fn an_abandoned_task_does_not_keep_the_process_from_exiting() {
    let began = std::time::Instant::now();
    in_own_process(|| {
        let pool = PoolFactory::get("io");
        pool.execute(|| thread::sleep(ms(60_000))).unwrap();
        eventually("the task runs", || pool.stats().running == 1);
        assert_eq!(PoolFactory::shutdown_all_with(options(20, 20)).abandoned(), 1);
    });
    assert!(began.elapsed() < PATIENCE);
}

#[test]
fn stuck_pools_share_one_deadline() {
    each_sizing(|registry, sizing| {
        let stick =
            |name: u8| occupy(&pool_with(registry, &name.to_string(), sizing.threads(1)), 1);
        let _stuck: Vec<_> = (0..64).map(stick).collect();
        let (report, took) = timed(|| registry.shutdown_all_with(options(100, 100)));
        assert_on_time(took, ms(200));
        assert_eq!(report.abandoned(), 64);
    });
}

#[test]
fn queued_tasks_are_dropped_and_never_run() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let (blocker, ran, released) = (occupy(&pool, 1), Counter::new(), Counter::new());
        let submit = |_| {
            let (run, capture) = (ran.task(), released.on_drop());
            pool.submit(move || (run(), drop(capture))).unwrap()
        };
        let handles: Vec<_> = (0..100).map(submit).collect();
        assert_eq!(give_up_on(registry).dropped(), 100);
        handles.into_iter().for_each(|it| assert_is!(it.join(), Err(JoinError::Dropped)));
        released.wait_for(100);

        drop(blocker);
        eventually("the worker left", || pool.stats().threads == 0);
        let stats = assert_balanced(&pool);
        assert_eq!((ran.get(), stats.dropped, stats.queued), (0, 100, 0));
    });
}

#[test]
fn a_worker_that_comes_free_within_the_cancel_wait_starts_nothing() {
    each_sizing(|registry, sizing| {
        let (pool, ran) = (pool_with(registry, "io", sizing.threads(1)), Counter::new());
        let busy = occupy_until_cancelled(&pool);
        (0..1_000).for_each(|_| pool.execute(ran.task()).unwrap());
        let (report, took) = timed(|| registry.shutdown_all_with(hasty()));
        assert_on_time(took, ms(20));
        assert_eq!((report.interrupted(), report.dropped(), report.abandoned()), (1, 1_000, 0));
        assert_is!((busy.join(), ran.get()), (Ok(()), 0));
    });
}

#[test]
fn once_one_task_is_told_no_pool_starts_another() {
    each_sizing(|registry, sizing| {
        let (gate, ran) = (Blocker::new(), Counter::new());
        for name in 0..16 {
            let pool = pool_with(registry, &name.to_string(), sizing.threads(1));
            pool.execute(gate.task()).unwrap();
            pool.execute(ran.task()).unwrap();
        }
        let (opener, wait) = (gate.clone(), gate.task());
        let open_when_told = || {
            let _guard = task::on_cancel(move || opener.open());
            wait();
        };
        registry.get("signal").execute(open_when_told).unwrap();
        gate.wait_for_arrivals(17);
        assert_eq!((registry.shutdown_all_with(hasty()).dropped(), ran.get()), (16, 0));
    });
}

#[test]
fn a_deadline_amid_a_flood_splits_the_tasks_exactly() {
    each_sizing(|_, sizing| {
        for grace in 0..8 {
            let (registry, ran, rescued) = (Registry::new(), Counter::new(), Counter::new());
            let pool = pool_with(&registry, "io", sizing.threads(4));
            for _ in 0..4 {
                drop(when_draining(&pool, || ()));
            }
            for _ in 0..3_000 {
                let counters = (ran.clone(), rescued.clone());
                pool.execute_or(counters, |it| it.0.bump(), |it| it.1.bump()).unwrap();
            }
            let report = registry.shutdown_all_with(patient().grace(ms(grace) / 2));
            assert_eq!(ran.get() + rescued.get(), 3_000);
            assert_eq!(report.drained() + report.interrupted() + report.dropped(), 3_004);
            assert!((0..=4).contains(&(report.dropped() - rescued.get())), "{report}");
        }
    });
}

#[test]
fn every_handle_of_every_pool_resolves_before_any_rescue() {
    each_sizing(|registry, sizing| {
        let pools = ["a", "b", "c"].map(|name| pool_with(registry, name, sizing.threads(1)));
        let _busy = pools.each_ref().map(occupy_until_cancelled);
        let handles = Arc::new(std::sync::OnceLock::<Vec<pool_factory::TaskHandle<()>>>::new());
        let (sender, all_resolved) = mpsc::channel();
        for pool in &pools {
            let (handles, sender) = (Arc::clone(&handles), sender.clone());
            let look = move |()| {
                sender.send(handles.wait().iter().all(|it| it.is_finished())).unwrap();
            };
            pool.execute_or((), drop, look).unwrap();
        }
        let behind = pools.iter().cycle().take(3_000).map(|pool| pool.submit(|| ()).unwrap());
        handles.set(behind.collect()).unwrap();

        registry.shutdown_all_with(hasty());
        assert_eq!(all_resolved.try_iter().collect::<Vec<_>>(), [true; 3]);
    });
}

#[test]
fn a_stuck_destructor_holds_up_neither_the_call_nor_the_other_tasks() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let (_busy, stuck, released) = (occupy(&pool, 1), Blocker::new(), Counter::new());
        pool.execute(OnDrop::new(stuck.task()).into_task()).unwrap();
        let behind = pool.submit(released.on_drop().into_task()).unwrap();

        let report = give_up_on(registry);
        assert!(report.is_cleaning_up() && report.to_string().contains("clean-up"), "{report}");
        assert_is!(behind.join(), Err(JoinError::Dropped));
        released.wait_for(1);
    });
}

#[test]
fn slow_rescues_go_on_behind_the_call() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "mail", sizing.threads(1));
        let (_busy, stuck, stored) = (occupy(&pool, 1), Blocker::new(), Counter::new());
        for _ in 0..500 {
            let (wait, store) = (stuck.task(), stored.task());
            pool.execute_or((), drop, |()| (wait(), store()).1).unwrap();
        }
        let report = give_up_on(registry);
        assert_eq!((report.dropped(), report.is_cleaning_up(), stored.get()), (500, true, 0));
        drop(stuck);
        stored.wait_for(500);
    });
}

#[test]
fn a_stuck_callback_holds_up_neither_the_call_nor_the_other_callbacks() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(3));
        let (in_task, in_callback) = (Blocker::new(), Blocker::new());
        for _ in 0..3 {
            let (wait, callback) = (in_task.task(), in_callback.task());
            pool.execute(|| (task::on_cancel(callback), wait()).1).unwrap();
        }
        in_task.wait_for_arrivals(3);
        assert!(give_up_on(registry).is_cleaning_up());
        in_callback.wait_for_arrivals(3);
    });
}

#[test]
fn a_stuck_waker_holds_up_neither_the_call_nor_the_other_waiters() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let (in_task, in_waker) = (Blocker::new(), Blocker::new());
        let mut handles = [(); 3].map(|()| pool.submit(in_task.task()).unwrap());
        for handle in &mut handles {
            let gate = in_waker.clone();
            await_with(handle, move || gate.wait());
        }
        in_task.wait_for_arrivals(1);
        assert!(give_up_on(registry).is_cleaning_up());
        in_waker.wait_for_arrivals(3);
    });
}

#[test]
fn a_stuck_thread_exit_is_reported_for_its_own_pool_alone() {
    each_sizing(|registry, sizing| {
        let (stuck, exited) = (Blocker::new(), Counter::new());
        let pool = |name: &str| pool_with(registry, name, sizing.threads(1));
        on_thread_exit(&pool("stuck"), 1, || OnDrop::new(stuck.task()));
        (0..16).for_each(|name| on_thread_exit(&pool(&name.to_string()), 1, || exited.on_drop()));

        let (report, took) = timed(|| registry.shutdown_all_with(options(400, 0)));
        assert_on_time(took, ms(400));
        let behind = report.pools().iter().filter(|it| it.is_cleaning_up()).map(|it| it.name());
        assert_eq!((behind.collect::<Vec<_>>(), exited.get()), (vec!["stuck"], 16));
        assert!(report.is_clean());
    });
}

#[test]
fn a_task_that_joins_a_dropped_task_is_released_by_the_deadline() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let (_busy, queued) = (occupy_until_cancelled(&pool), pool.submit(|| ()).unwrap());
        let joiner = registry.get("other").submit(|| queued.join()).unwrap();
        eventually("the joiner runs", || registry.get("other").stats().running == 1);
        assert_eq!(registry.shutdown_all_with(hasty()).interrupted(), 2);
        assert_is!(joiner.join(), Ok(Err(JoinError::Dropped)));
    });
}

#[test]
fn wait_idle_ends_when_the_deadline_has_emptied_the_pool() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let _busy = occupy_until_cancelled(&pool);
        pool.execute(|| ()).unwrap();
        thread::scope(|scope| {
            let waiter = scope.spawn(|| pool.wait_idle_timeout(HOUR));
            registry.shutdown_all_with(hasty());
            assert!(waiter.join().unwrap());
        });
    });
}

#[test]
fn giving_up_on_thousands_of_pools_is_on_time() {
    in_own_process(|| {
        keep_warnings_off_stderr();
        let registry = Registry::new();
        let stick = |name: u32| registry.get(&name.to_string()).track(async {}).unwrap();
        let _stuck: Vec<_> = (0..4096).map(stick).collect();
        assert_eq!(give_up_on(&registry).abandoned(), 4096);
    });
}
