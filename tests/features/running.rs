//! What every backend promises while it is open.

use std::sync::mpsc;
use std::thread;

use pool_factory::{JoinError, Overflow, Pool, Registry, RejectReason, task};

use crate::support::*;

/// A pool whose one thread is held, and whose queue has room for one task.
fn nearly_full(registry: &Registry, backend: Backend, overflow: Overflow) -> (Pool, Blocker) {
    let config = backend.config(1).queue_capacity(1).overflow(overflow);
    let pool = backend.named(registry, "work", config);
    let blocker = occupy(&pool, 1);
    (pool, blocker)
}

#[test]
fn each_task_of_many_producers_runs_once() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(3).queue_capacity(8));
        let (ran, runs) = mpsc::channel();
        thread::scope(|scope| {
            for producer in 0..4 {
                let (pool, ran) = (&pool, ran.clone());
                scope.spawn(move || {
                    for id in producer * 250..(producer + 1) * 250 {
                        let ran = ran.clone();
                        pool.execute(move || ran.send(id).unwrap()).unwrap();
                    }
                });
            }
        });
        pool.wait_idle();
        let mut runs: Vec<_> = runs.try_iter().collect();
        runs.sort_unstable();
        assert_eq!(runs, Vec::from_iter(0..1000));
        assert_eq!(assert_balanced(&pool).completed, 1000);
    });
}

#[test]
fn as_many_tasks_run_at_once_as_there_are_threads_and_no_more() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 4);
        let _blocker = occupy(&pool, 4);
        let fifth = pool.submit(|| ()).unwrap();
        assert!(!fifth.wait_timeout(MOMENT));
        let stats = assert_balanced(&pool);
        assert_eq!((stats.running, stats.queued, stats.threads), (4, 1, 4));
    });
}

#[test]
fn one_thread_starts_tasks_in_order() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        let (ran, order) = mpsc::channel();
        for id in 0..1000 {
            let ran = ran.clone();
            pool.execute(move || ran.send(id).unwrap()).unwrap();
        }
        pool.wait_idle();
        assert!(order.try_iter().eq(0..1000));
    });
}

#[test]
fn a_task_is_never_stranded_when_the_pool_falls_idle_between_tasks() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 2);
        for round in 0..100 {
            assert_eq!(pool.submit(move || round).unwrap().join().unwrap(), round);
        }
    });
}

#[test]
fn a_panic_reaches_the_handle_and_costs_no_thread() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 2);
        pool.execute(|| panic_quietly("unheard")).unwrap();
        let result = pool.submit(|| panic_quietly("heard")).unwrap().join();
        assert!(matches!(result, Err(JoinError::Panicked(panic)) if panic.message() == "heard"));
        drop(occupy(&pool, 2));
        pool.wait_idle();
        let stats = assert_balanced(&pool);
        assert_eq!((stats.panicked, stats.completed), (2, 2));
    });
}

#[test]
fn a_queued_task_can_be_withdrawn() {
    each_backend(|registry, backend| {
        let (pool, blocker) = nearly_full(registry, backend, Overflow::Reject);
        let runs = Counter::new();
        let handle = pool.submit(runs.task()).unwrap();
        assert!(handle.cancel());
        assert!(matches!(handle.join(), Err(JoinError::Cancelled)));
        pool.execute(|| ()).expect("its place is free again");
        blocker.open();
        pool.wait_idle();
        assert_eq!((runs.get(), assert_balanced(&pool).withdrawn), (0, 1));
    });
}

#[test]
fn cancelling_a_running_task_tells_that_task_alone() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        let started = Counter::new();
        let start = started.task();
        let sleeper = pool
            .submit(|| {
                start();
                task::sleep(PATIENCE)
            })
            .unwrap();
        let next = pool.submit(task::is_cancelled).unwrap();
        started.wait_for(1);
        assert!(!sleeper.cancel());
        assert!(sleeper.join().unwrap().is_err());
        assert!(!next.join().unwrap());
    });
}

#[test]
fn a_full_pool_that_rejects_hands_the_task_back() {
    each_backend(|registry, backend| {
        let (pool, _blocker) = nearly_full(registry, backend, Overflow::Reject);
        pool.execute(|| ()).unwrap();
        let rejected = pool.submit(|| 7).unwrap_err();
        assert_eq!((rejected.reason(), rejected.into_task()()), (RejectReason::Full, 7));
        let stats = assert_balanced(&pool);
        assert_eq!((stats.accepted, stats.rejected), (2, 1));
    });
}

#[test]
fn a_full_pool_that_blocks_holds_the_caller_until_there_is_room() {
    each_backend(|registry, backend| {
        let (pool, blocker) = nearly_full(registry, backend, Overflow::Block);
        pool.execute(|| ()).unwrap();
        let caller = thread::spawn(move || pool.submit(|| 7).unwrap());
        thread::sleep(MOMENT);
        assert!(!caller.is_finished());
        blocker.open();
        assert_eq!(caller.join().unwrap().join().unwrap(), 7);
    });
}

#[test]
fn a_full_pool_can_run_the_task_on_its_caller() {
    each_backend(|registry, backend| {
        let (pool, _blocker) = nearly_full(registry, backend, Overflow::CallerRuns);
        pool.execute(|| ()).unwrap();
        let ran_on = pool.submit(|| thread::current().id()).unwrap().join().unwrap();
        assert_eq!(ran_on, thread::current().id());
        assert_eq!(assert_balanced(&pool).completed, 1);
    });
}

#[test]
fn a_full_pool_can_drop_its_oldest_task() {
    each_backend(|registry, backend| {
        let (pool, blocker) = nearly_full(registry, backend, Overflow::DropOldest);
        let (old, new) = (pool.submit(|| 1).unwrap(), pool.submit(|| 2).unwrap());
        assert!(matches!(old.join(), Err(JoinError::Dropped)));
        blocker.open();
        assert_eq!(new.join().unwrap(), 2);
        assert_eq!(assert_balanced(&pool).dropped, 1);
    });
}

#[test]
fn a_task_can_overfill_and_join_its_own_one_thread_pool() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).queue_capacity(0));
        let own = pool.clone();
        let outer = pool.submit(move || own.submit(|| 7).unwrap().join().unwrap()).unwrap();
        assert_eq!(outer.join().unwrap(), 7);
        assert_eq!(assert_balanced(&pool).completed, 2);
    });
}

#[test]
fn a_task_that_waits_for_its_pool_to_be_idle_lets_the_queue_run() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        let own = pool.clone();
        let waiter = pool.submit(move || {
            let behind = own.submit(|| ()).unwrap();
            own.wait_idle();
            behind.is_finished()
        });
        assert!(waiter.unwrap().join().unwrap());
    });
}
