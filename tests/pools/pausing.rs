//! Pausing a pool, asking about it, and what its snapshot and its metrics show.

use std::pin::pin;

use futures_lite::future::{block_on, poll_once};
use pool_factory::{KeyId, Overflow, PoolConfig, RejectReason, task};

use crate::support::observers::Metrics;
use crate::support::trace::*;
use crate::support::*;

#[test]
fn a_paused_pool_accepts_tasks_and_starts_none() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 1), Trace::default());
        let blocker = occupy(&pool, 1);
        pool.execute(trace.task("a")).unwrap();
        pool.pause();
        pool.pause();
        pool.execute(trace.task("b")).unwrap();
        pool.task(trace.task("c")).delay(ms(1)).execute().unwrap();
        drop(blocker);
        wait_until_queued(&pool, 3);
        assert!(!pool.wait_idle_timeout(MOMENT) && pool.is_paused() && !pool.is_closed());
        trace.expect_none();
        pool.resume();
        trace.expect(&["a", "b", "c"]);
    });
}

#[test]
fn no_caller_and_no_joining_task_runs_a_task_of_a_paused_pool() {
    each_backend(|registry, backend| {
        let config = backend.config(1).queue_capacity(1).overflow(Overflow::CallerRuns);
        let (pool, trace) = (backend.named(registry, "work", config), Trace::default());
        let (own, inner) = (pool.clone(), trace.task("joined"));
        pool.execute(move || (own.pause(), own.submit(inner).unwrap().join().unwrap()).1).unwrap();
        eventually("the pool is full", || pool.stats().queued == 1 && pool.is_paused());
        assert_eq!(pool.try_execute(|| ()).unwrap_err().reason(), RejectReason::Full);
        std::thread::scope(|scope| {
            scope.spawn(|| pool.execute(trace.task("caller")).unwrap());
            std::thread::sleep(MOMENT);
            let ran = trace.events();
            pool.resume();
            assert!(ran.is_empty(), "{ran:?}");
        });
        pool.wait_idle();
        assert_eq!(trace.events().len(), 2);
    });
}

#[test]
fn a_shutdown_resumes_a_pool_for_good() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        let own = pool.clone();
        pool.pause();
        pool.execute(move || own.pause()).unwrap();
        pool.execute(|| ()).unwrap();
        let report = registry.shutdown_all_with(patient());
        assert!(report.is_clean() && report.drained() == 2, "{report}");
        assert!(pool.is_closed() && !pool.is_paused());
    });
}

#[test]
fn config_gives_the_settings_so_that_one_of_them_can_be_changed() {
    each_backend(|registry, backend| {
        let config = backend.config(2).queue_capacity(7).key_capacity(3);
        let pool = backend.named(registry, "work", config.clone());
        pool.submit(|| ()).unwrap().join().unwrap();
        assert_eq!(pool.config(), config);
        registry.configure("work", pool.config().overflow(Overflow::Reject)).unwrap();
        assert_eq!(pool.config(), config.overflow(Overflow::Reject));
        assert!(registry.configure("work", PoolConfig::new().key_capacity(0)).is_err());
        for name in ["io", "cpu"] {
            let unconfigured = registry.get(name);
            unconfigured.submit(|| ()).unwrap().join().unwrap();
            registry.configure(name, unconfigured.config().queue_capacity(1)).unwrap();
        }
    });
}

#[test]
fn the_close_of_intake_can_be_awaited_inside_and_outside_a_task() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        let (mut closed, mut outside) = (pin!(pool.closed()), pin!(task::draining()));
        let in_task = pool.submit(|| (block_on(task::draining()), task::is_draining()).1).unwrap();
        let tracked = pool.track(task::draining()).unwrap();
        let tracked = std::thread::spawn(|| block_on(tracked));
        assert!(block_on(poll_once(&mut closed)).is_none() && !in_task.wait_timeout(MOMENT));
        assert!(registry.shutdown_all_with(patient()).is_clean());
        assert!(in_task.join().unwrap() && tracked.join().unwrap().is_ok());
        block_on(closed);
        block_on(pool.closed());
        assert!(block_on(poll_once(&mut outside)).is_none());
    });
}

#[test]
fn a_group_can_be_waited_for_with_a_limit() {
    each_backend(|registry, backend| {
        let (mut group, blocker) = (backend.pool(registry, 1).group(), Blocker::new());
        group.submit(blocker.task()).unwrap();
        let (next, took) = timed(|| group.next_timeout(ms(10)));
        assert!(next.is_none() && group.len() == 1);
        assert_on_time(took, ms(10));
        drop(blocker);
        assert_is!(group.next_timeout(std::time::Duration::MAX), Some(Ok(())));
        assert!(group.next_timeout(HOUR).is_none());
    });
}

#[test]
fn the_snapshot_and_the_metrics_show_retries_expiries_and_the_longest_lines() {
    with_registry(|registry| {
        let (metrics, trace) = (Metrics::of("shown"), Trace::default());
        let pool = Backend::Fixed.named(registry, "shown", PoolConfig::new().threads(1));
        trace.flaky(&pool, "a", 2).retry([ms(0); 2]).execute().unwrap();
        pool.task(|| ()).expire_after(ms(0)).execute().unwrap();
        pool.wait_idle();
        pool.pause();
        for (key, tasks) in (0..1_000).map(|key| (key, 2)).chain([(-1, 41), (-2, 51)]) {
            (0..tasks).for_each(|_| pool.task(|| ()).key(key).execute().unwrap());
        }

        let snapshot = registry.snapshot();
        let lines: Vec<_> = snapshot.pools[0].longest_lines.iter().collect();
        assert_eq!((lines[0].key, lines[0].waiting, lines.len()), (KeyId::of(-2), 50, 10));
        assert_eq!((lines[1].key, lines[1].waiting), (KeyId::of(-1), 40));
        assert_eq!(lines[0].site.file(), file!());
        let text = snapshot.to_string();
        assert!(text.contains("2 retries, 1 expired, paused") && text.contains("50 waiting"));
        eventually("the metrics show it", || metrics.get("longest_key_line") == Some(50.0));
        registry.shutdown_all_with(patient());
        eventually("the metrics count it", || {
            metrics.get("tasks_retried_total") == Some(2.0)
                && metrics.by_reason("tasks_dropped_total", "expired") == Some(1.0)
        });
    });
}
