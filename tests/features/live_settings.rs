//! Changing the settings of a pool that is at work.

use std::thread;

use pool_factory::{Error, JoinError, OnShutdown, Overflow, PoolConfig, RejectReason};

use crate::support::*;

#[test]
fn more_threads_take_up_the_queue_at_once() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        let blocker = occupy(&pool, 1);
        (0..3).for_each(|_| pool.execute(blocker.task()).unwrap());
        let resized = registry.configure("work", backend.config(4));
        assert_eq!(resized.is_ok(), backend.can_resize(), "{resized:?}");
        let running = if backend.can_resize() { 4 } else { 1 };
        blocker.wait_for_arrivals(running);
        assert_eq!(assert_balanced(&pool).running, running);
    });
}

#[test]
fn fewer_threads_let_running_tasks_finish_and_then_hold() {
    each_backend(|registry, backend| {
        let (pool, later) = (backend.pool(registry, 3), Blocker::new());
        let blocker = occupy(&pool, 3);
        (0..3).for_each(|_| pool.execute(later.task()).unwrap());
        let resized = registry.configure("work", backend.config(1));
        assert_eq!(resized.is_ok(), backend.can_resize(), "{resized:?}");
        let threads = if backend.can_resize() { 1 } else { 3 };

        blocker.open();
        later.wait_for_arrivals(threads);
        eventually("the first three ended", || pool.stats().completed == 3);
        eventually("the others retired", || pool.stats().threads == threads);
        thread::sleep(MOMENT);
        assert_eq!(assert_balanced(&pool).running, threads);
    });
}

#[test]
fn a_larger_queue_lets_a_waiting_producer_in() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).queue_capacity(0));
        let _blocker = occupy(&pool, 1);
        let producer = thread::spawn(move || pool.execute(|| ()).is_ok());
        thread::sleep(MOMENT);
        registry.configure("work", backend.config(1).queue_capacity(1)).unwrap();
        assert!(producer.join().unwrap());
    });
}

#[test]
fn a_smaller_queue_keeps_what_it_holds_and_takes_no_more() {
    each_backend(|registry, backend| {
        let (pool, runs) = (backend.pool(registry, 1), Counter::new());
        let blocker = occupy(&pool, 1);
        (0..10).for_each(|_| pool.execute(runs.task()).unwrap());
        registry.configure("work", backend.config(1).queue_capacity(2)).unwrap();
        assert_eq!(pool.try_execute(|| ()).unwrap_err().reason(), RejectReason::Full);
        blocker.open();
        pool.wait_idle();
        assert_eq!((runs.get(), assert_balanced(&pool).dropped), (10, 0));
    });
}

#[test]
fn a_new_overflow_rule_reaches_a_producer_that_already_waits() {
    with_registry(|registry| {
        let config = PoolConfig::new().threads(1).queue_capacity(0);
        let pool = pool_with(registry, "io", config.clone());
        let _blocker = occupy(&pool, 1);
        let producer = thread::spawn(move || pool.execute(|| ()).unwrap_err().reason());
        thread::sleep(MOMENT);
        registry.configure("io", config.overflow(Overflow::Reject)).unwrap();
        assert_eq!(producer.join().unwrap(), RejectReason::Full);
    });
}

#[test]
fn a_shorter_keep_alive_reaches_threads_that_are_already_idle() {
    with_registry(|registry| {
        let pool = Backend::Fixed.pool(registry, 3);
        drop(occupy(&pool, 3));
        pool.wait_idle();
        registry.configure("work", PoolConfig::new().min_threads(1).keep_alive(ms(1))).unwrap();
        eventually("two threads retired", || pool.stats().threads == 1);
    });
}

#[test]
fn a_new_shutdown_rule_applies_to_tasks_that_are_already_queued() {
    with_registry(|registry| {
        let pool = Backend::Fixed.pool(registry, 1);
        let (blocker, queued) = (occupy(&pool, 1), pool.submit(|| ()).unwrap());
        let discarding = Backend::Fixed.config(1).on_shutdown(OnShutdown::Discard);
        registry.configure("work", discarding.clone()).unwrap();
        during_drain(registry, patient(), || {
            assert!(matches!(queued.join(), Err(JoinError::Dropped)));
            assert!(matches!(registry.configure("work", discarding), Err(Error::ShuttingDown)));
            blocker.open();
        });
    });
}

#[test]
fn no_task_is_lost_while_the_settings_keep_changing() {
    each_backend(|registry, backend| {
        let (pool, runs) = (backend.pool(registry, 2), Counter::new());
        thread::scope(|scope| {
            let producer =
                scope.spawn(|| (0..2000).for_each(|_| pool.execute(runs.task()).unwrap()));
            for round in (0..).take_while(|_| !producer.is_finished()) {
                let threads = if backend.can_resize() { 1 + round % 4 } else { 2 };
                let overflow = [Overflow::Block, Overflow::CallerRuns][round % 2];
                let config = backend.config(threads).queue_capacity(round % 7 * 5);
                registry.configure("work", config.overflow(overflow)).unwrap();
                thread::sleep(ms(1) / 5);
            }
        });
        assert!(pool.wait_idle_timeout(PATIENCE));
        assert_eq!((runs.get(), assert_balanced(&pool).completed), (2000, 2000));
    });
}

#[test]
fn what_a_thread_is_born_with_changes_only_while_there_is_none() {
    with_registry(|registry| {
        let pool = registry.get("io");
        let config = PoolConfig::new().threads(1).stack_size(1 << 20);
        registry.configure("io", config.clone()).unwrap();
        let _blocker = occupy(&pool, 1);
        for (changed, expected) in [
            (config.clone().stack_size(2 << 20), "stack_size"),
            (config.clone().on_thread_start(|| ()), "on_thread_start"),
            (config.clone().on_thread_stop(|| ()), "on_thread_stop"),
            (PoolConfig::compute().stack_size(1 << 20), "kind"),
        ] {
            let error = registry.configure("io", changed.threads(2)).unwrap_err();
            assert!(matches!(error, Error::CannotChange { setting, .. } if setting == expected));
        }
        assert_eq!(registry.snapshot().pools[0].max_threads, 1);
    });
}
