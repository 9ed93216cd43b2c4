//! One-off timers.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use pool_factory::{JoinError, Overflow, PoolConfig, RejectReason, task};

use crate::support::*;

#[test]
fn a_timer_runs_on_its_pool_and_never_early() {
    each_backend(|registry, backend| {
        let (pool, began) = (backend.pool(registry, 1), Instant::now());
        let worker = pool.submit(|| std::thread::current().id()).unwrap().join().unwrap();
        let timers = [15, 0, 1, 7].map(|delay| {
            let task = move || (began.elapsed(), std::thread::current().id());
            (began.elapsed() + ms(delay), pool.schedule(ms(delay), task).unwrap())
        });
        for (due, timer) in timers {
            let (ran_at, ran_on) = timer.join().unwrap();
            assert_on_time(ran_at, due);
            assert_eq!(ran_on, worker);
        }
    });
}

#[test]
fn timers_with_one_delay_run_in_the_order_they_were_set() {
    with_registry(|registry| {
        let (pool, (ran, order)) = (Backend::Fixed.pool(registry, 1), mpsc::channel());
        for id in 0..3000 {
            let ran = ran.clone();
            drop(pool.schedule(ms(20), move || ran.send(id).unwrap()).unwrap());
        }
        pool.wait_idle();
        assert!(order.try_iter().eq(0..3000));
    });
}

#[test]
fn an_early_timer_overtakes_later_ones_of_any_pool() {
    with_registry(|registry| {
        let (a, b) = (registry.get("a"), registry.get("b"));
        let late = [a.schedule(Duration::MAX, || ()).unwrap(), b.schedule(HOUR, || ()).unwrap()];
        for pool in [a, b] {
            assert!(pool.schedule(ms(1), || ()).unwrap().wait_timeout(PATIENCE));
        }
        assert!(late.iter().all(|timer| timer.cancel()));
    });
}

#[test]
fn a_stuck_pool_does_not_delay_the_timers_of_another() {
    with_registry(|registry| {
        let config = PoolConfig::new().threads(1).queue_capacity(1).overflow(Overflow::CallerRuns);
        let stuck = pool_with(registry, "stuck", config);
        let blocker = occupy(&stuck, 1);
        let due = stuck.schedule(Duration::ZERO, blocker.task()).unwrap();
        assert!(registry.get("io").schedule(ms(5), || ()).unwrap().wait_timeout(SLACK));
        assert!(!due.is_finished());
    });
}

#[test]
fn a_waiting_timer_is_queued_takes_room_and_keeps_one_thread() {
    with_registry(|registry| {
        let config = PoolConfig::new().max_threads(1).queue_capacity(0).overflow(Overflow::Reject);
        let pool = pool_with(registry, "io", config);
        let timer = pool.schedule(HOUR, || ()).unwrap();
        let stats = assert_balanced(&pool);
        assert_eq!((stats.queued, stats.threads), (1, 1));
        assert!(!pool.wait_idle_timeout(Duration::ZERO));

        let rejected = pool.schedule(HOUR, || 7).unwrap_err();
        assert_eq!((rejected.reason(), rejected.into_task()()), (RejectReason::Full, 7));
        timer.cancel();
        assert_eq!(pool.submit(|| 8).unwrap().join().unwrap(), 8);
    });
}

#[test]
fn cancelling_a_timer_releases_its_captures_at_once() {
    with_registry(|registry| {
        let (pool, released) = (registry.get("io"), Counter::new());
        let timer = pool.schedule(HOUR, released.on_drop().into_task()).unwrap();
        assert!(timer.cancel() && !timer.cancel());
        assert_eq!((released.get(), assert_balanced(&pool).withdrawn), (1, 1));
        assert!(matches!(timer.join(), Err(JoinError::Cancelled)));
    });
}

#[test]
fn the_handle_of_a_past_timer_cannot_cancel_a_newer_one() {
    with_registry(|registry| {
        let pool = registry.get("io");
        let past = pool.schedule(Duration::ZERO, || 7).unwrap();
        assert!(past.wait_timeout(PATIENCE));
        let newer = pool.schedule(HOUR, || ()).unwrap();
        assert!(!past.cancel());
        assert_eq!(past.join().unwrap(), 7);
        assert!(newer.cancel());
    });
}

#[test]
fn a_cancel_that_races_its_timer_either_wins_or_says_that_it_lost() {
    with_registry(|registry| {
        let (pool, runs) = (registry.get("io"), Counter::new());
        let set = |n: u64| pool.schedule(Duration::from_micros(n % 50 * 100), runs.task()).unwrap();
        let timers: Vec<_> = (0..2000).map(set).collect();
        let withdrawn = timers.iter().rev().filter(|timer| timer.cancel()).count() as u64;
        pool.wait_idle();
        assert_eq!((runs.get(), assert_balanced(&pool).withdrawn), (2000 - withdrawn, withdrawn));
    });
}

#[test]
fn a_task_can_join_a_timer_of_its_own_one_thread_pool() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        let own = pool.clone();
        let waited = pool.submit(move || timed(|| own.schedule(ms(10), || ()).unwrap().join()));
        let (result, took) = waited.unwrap().join().unwrap();
        result.unwrap();
        assert_on_time(took, ms(10));
    });
}

#[test]
fn a_shutdown_runs_timers_due_before_the_deadline_and_does_not_wait_for_later_ones() {
    each_backend(|registry, backend| {
        let (pool, began) = (backend.pool(registry, 1), Instant::now());
        let soon = pool.schedule(ms(30), move || began.elapsed()).unwrap();
        let late = [HOUR, Duration::MAX].map(|delay| pool.schedule(delay, || ()).unwrap());
        let report = registry.shutdown_all_with(patient());
        assert_on_time(began.elapsed(), ms(30));
        assert_on_time(soon.join().unwrap(), ms(30));
        assert!(late.into_iter().all(|timer| matches!(timer.join(), Err(JoinError::Dropped))));
        assert_eq!((report.dropped(), report.is_clean(), report.met_deadline()), (2, false, true));
    });
}

#[test]
fn a_late_timer_is_dropped_and_counted_while_the_drain_goes_on() {
    with_registry(|registry| {
        let pool = registry.get("io");
        let (blocker, late) = (occupy(&pool, 1), pool.schedule(HOUR, || ()).unwrap());
        let report = during_drain(registry, patient(), || {
            assert!(matches!(late.join(), Err(JoinError::Dropped)));
            assert_eq!(pool.stats().dropped, 1);
            blocker.open();
        });
        assert_eq!((report.drained(), report.dropped()), (1, 1));
    });
}

#[test]
fn an_endless_grace_does_not_wait_for_an_endless_timer() {
    with_registry(|registry| {
        drop(registry.get("io").schedule(Duration::MAX, || ()).unwrap());
        assert_eq!(registry.shutdown_all_with(patient().grace(Duration::MAX)).dropped(), 1);
    });
}

#[test]
fn a_draining_task_can_set_a_timer_that_is_due_in_time() {
    with_registry(|registry| {
        let pool = registry.get("io");
        let own = pool.clone();
        let timers = pool.submit(move || {
            task::wait_draining(PATIENCE);
            (own.schedule(ms(10), || 7).unwrap(), own.schedule(HOUR, || ()))
        });
        let report = registry.shutdown_all_with(patient());
        let (soon, late) = timers.unwrap().join().unwrap();
        assert_eq!(soon.join().unwrap(), 7);
        assert!(late.map_or(true, |late| matches!(late.join(), Err(JoinError::Dropped))));
        assert!(report.met_deadline() && report.elapsed() < SLACK, "{report}");
        assert_eq!(pool.schedule(ms(1), || ()).unwrap_err().reason(), RejectReason::ShuttingDown);
    });
}

#[cfg(target_os = "linux")]
mod in_the_process {
    use std::fs;

    use pool_factory::Registry;

    use crate::support::*;

    fn timer_threads() -> usize {
        let names = fs::read_dir("/proc/self/task").unwrap();
        let names = names.filter_map(|task| fs::read(task.ok()?.path().join("comm")).ok());
        names.filter(|name| name == b"pool-timer\n").count()
    }

    fn resident_kib() -> u64 {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    }

    #[test]
    fn all_pools_share_one_timer_thread_that_starts_on_first_use() {
        in_own_process(|| {
            let registries = [Registry::new(), Registry::new()];
            let pools: Vec<_> =
                registries.iter().flat_map(|it| [it.get("a"), it.get("b")]).collect();
            assert_eq!(timer_threads(), 0);
            pools.iter().for_each(|pool| pool.schedule(ms(1), || ()).unwrap().join().unwrap());
            assert_eq!(timer_threads(), 1);
        });
    }

    #[test]
    fn cancelled_timers_take_no_memory() {
        in_own_process(|| {
            let registry = Registry::new();
            let pool = registry.get("io");
            // An earlier timer stays, so that the cancelled ones never come up by themselves.
            let first = pool.schedule(HOUR / 2, || ()).unwrap();
            let churn = |timers| (0..timers).all(|_| pool.schedule(HOUR, || ()).unwrap().cancel());
            assert!(churn(5_000));
            let before = resident_kib();
            assert!(churn(100_000));
            let grown = resident_kib().saturating_sub(before);
            assert!(grown < 1500, "100,000 cancelled timers took {grown} KiB");
            first.cancel();
        });
    }
}
