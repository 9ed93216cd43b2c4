//! Many tasks in one call.

use std::sync::mpsc;

use pool_factory::{Overflow, PoolConfig, RejectReason};

use crate::support::*;

fn senders(ids: std::ops::Range<u32>) -> (Vec<impl FnOnce() + Send>, mpsc::Receiver<u32>) {
    let (ran, runs) = mpsc::channel();
    (ids.map(|id| (id, ran.clone())).map(|(id, ran)| move || ran.send(id).unwrap()).collect(), runs)
}

#[test]
fn a_batch_larger_than_the_queue_runs_whole_and_in_order() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).queue_capacity(100));
        let (tasks, runs) = senders(0..2000);
        assert_eq!(pool.execute_batch(tasks).unwrap(), 2000);
        assert!(runs.iter().eq(0..2000));
        pool.wait_idle();
        assert_eq!(assert_balanced(&pool).completed, 2000);
    });
}

#[test]
fn a_batch_gets_every_thread() {
    each_backend(|registry, backend| {
        let (pool, arrived) = (backend.pool(registry, 6), Counter::new());
        pool.execute_batch((0..6).map(|_| meet(&arrived, 6))).unwrap();
        pool.wait_idle();
        assert_eq!(pool.stats().completed, 6);
    });
}

#[test]
fn an_empty_batch_starts_no_thread() {
    with_registry(|registry| {
        let pool = registry.get("io");
        assert_eq!(pool.execute_batch(Vec::<fn()>::new()).unwrap(), 0);
        assert_eq!(pool.stats().threads, 0);
    });
}

#[test]
fn the_refused_part_is_handed_back_in_order() {
    with_registry(|registry| {
        let config = PoolConfig::new().threads(1).queue_capacity(3).overflow(Overflow::Reject);
        let pool = pool_with(registry, "io", config);
        let (blocker, (tasks, runs)) = (occupy(&pool, 1), senders(0..2000));
        let rest = pool.execute_batch(tasks).unwrap_err();
        assert_eq!((rest.reason(), rest.accepted()), (RejectReason::Full, 3));
        assert_eq!((pool.stats().accepted, pool.stats().rejected), (4, 1));

        blocker.open();
        pool.wait_idle();
        rest.into_tasks().for_each(|task| task());
        assert!(runs.iter().eq(0..2000));
    });
}

#[test]
fn an_endless_batch_ends_with_the_shutdown_and_loses_nothing() {
    with_registry(|registry| {
        let pool = pool_with(registry, "io", PoolConfig::new().threads(2).queue_capacity(10));
        let runs = Counter::new();
        let counted = runs.clone();
        let tasks = std::iter::repeat_with(move || counted.task());
        let producer = std::thread::spawn(move || pool.execute_batch(tasks).unwrap_err());
        runs.wait_for(100);
        registry.shutdown_all_with(patient());
        let rest = producer.join().unwrap();
        assert_eq!(
            (rest.reason(), rest.accepted() as u64),
            (RejectReason::ShuttingDown, runs.get())
        );
    });
}

#[test]
fn tasks_are_not_held_up_by_an_iterator_that_waits_for_the_next() {
    with_registry(|registry| {
        let runs = Counter::new();
        let tasks = (0..3)
            .filter(|&sent| {
                runs.wait_for(sent);
                true
            })
            .map(|_| runs.task());
        assert_eq!(registry.get("io").execute_batch(tasks).unwrap(), 3);
    });
}
