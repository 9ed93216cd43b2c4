//! `install`: a closure that borrows, counted and refused like any task.

use std::panic::catch_unwind;
use std::sync::mpsc;
use std::thread;

use futures_lite::future::block_on;
use pool_factory::{Overflow, Pool, PoolConfig, Registry, RejectReason, task};
use rayon::prelude::*;

use crate::support::*;

fn one_thread(registry: &Registry, queue: usize, overflow: Overflow) -> Pool {
    let config = PoolConfig::compute().threads(1).queue_capacity(queue).overflow(overflow);
    pool_with(registry, "math", config)
}

/// Calls `install` on another thread, and returns once that waits in the queue.
fn queue_install<T: Send + 'static>(
    pool: &Pool,
    task: impl FnOnce() -> T + Send + 'static,
) -> thread::JoinHandle<Result<T, RejectReason>> {
    let (queued, theirs) = (pool.stats().queued, pool.clone());
    let caller = thread::spawn(move || theirs.install(task));
    eventually("the install was queued", || pool.stats().queued > queued);
    caller
}

#[test]
fn it_borrows_runs_on_the_pool_and_is_counted() {
    with_registry(|registry| {
        let (pool, mut numbers) = (registry.get("cpu"), vec![1, 2, 3]);
        let inside = pool.install(|| {
            numbers.par_iter_mut().for_each(|number| *number *= 2);
            (thread_name().starts_with("cpu-"), pool.stats().running)
        });
        assert_eq!((inside, numbers), (Ok((true, 1)), vec![2, 4, 6]));
        assert_eq!(assert_balanced(&pool).completed, 1);
    });
}

#[test]
fn it_is_refused_by_a_pool_that_is_full_closed_or_not_for_computing() {
    with_registry(|registry| {
        let (math, io) = (one_thread(registry, 0, Overflow::Reject), registry.get("io"));
        assert_eq!(io.install(|| ()), Err(RejectReason::NotCompute));
        let blocker = occupy(&math, 1);
        assert_eq!(math.install(|| ()), Err(RejectReason::Full));
        blocker.open();
        registry.shutdown_all();
        assert_eq!(math.install(|| ()), Err(RejectReason::ShuttingDown));
        assert_eq!((io.stats().rejected, math.stats().rejected), (1, 2));
    });
}

#[test]
fn its_panic_is_counted_and_reaches_the_caller() {
    with_registry(|registry| {
        let pool = one_thread(registry, 0, Overflow::Reject);
        let payload = catch_unwind(|| pool.install(|| panic_quietly("no sum"))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"no sum"));
        assert_eq!(pool.install(|| 7), Ok(7));
        assert_eq!(assert_balanced(&pool).panicked, 1);
    });
}

#[test]
fn it_takes_its_turn_in_the_queue() {
    with_registry(|registry| {
        let (pool, (ran, order)) = (one_thread(registry, 9, Overflow::Block), mpsc::channel());
        let [first, second, third] =
            [1, 2, 3].map(|id| (id, ran.clone())).map(|(id, ran)| move || ran.send(id).unwrap());
        let blocker = occupy(&pool, 1);
        pool.execute(first).unwrap();
        let caller = queue_install(&pool, second);
        pool.execute(third).unwrap();
        blocker.open();
        caller.join().unwrap().unwrap();
        pool.wait_idle();
        assert!(order.try_iter().eq([1, 2, 3]));
    });
}

#[test]
fn a_waiting_one_is_drained() {
    with_registry(|registry| {
        let pool = one_thread(registry, 9, Overflow::Block);
        let blocker = occupy(&pool, 1);
        let caller = queue_install(&pool, task::is_draining);
        assert_eq!(during_drain(registry, patient(), || blocker.open()).drained(), 2);
        assert_eq!(caller.join().unwrap(), Ok(true));
    });
}

#[test]
fn a_waiting_one_is_turned_away_at_the_deadline_though_every_thread_is_stuck() {
    with_registry(|registry| {
        let pool = one_thread(registry, 9, Overflow::Block);
        let _blocker = occupy(&pool, 1);
        let caller = queue_install(&pool, || ());
        let report = registry.shutdown_all_with(options(0, 0));
        assert_eq!(caller.join().unwrap(), Err(RejectReason::ShuttingDown));
        assert_eq!((report.dropped(), report.abandoned()), (1, 1));
    });
}

#[test]
fn a_waiting_one_can_be_dropped_as_the_oldest() {
    with_registry(|registry| {
        let pool = one_thread(registry, 1, Overflow::DropOldest);
        let _blocker = occupy(&pool, 1);
        let caller = queue_install(&pool, || ());
        pool.execute(|| ()).unwrap();
        assert_eq!(caller.join().unwrap(), Err(RejectReason::Full));
        assert_eq!(assert_balanced(&pool).dropped, 1);
    });
}

#[test]
fn a_running_one_is_interrupted_at_the_deadline() {
    with_registry(|registry| {
        let (pool, started) = (registry.get("cpu"), Counter::new());
        let start = started.task();
        let caller = thread::spawn(move || {
            pool.install(|| {
                start();
                task::sleep(PATIENCE)
            })
        });
        started.wait_for(1);
        assert_eq!(registry.shutdown_all_with(cancelling()).interrupted(), 1);
        assert!(caller.join().unwrap().unwrap().is_err());
    });
}

#[test]
fn a_draining_task_can_install_as_a_follow_up() {
    with_registry(|registry| {
        let cpu = registry.get("cpu");
        let task = move || (task::wait_draining(PATIENCE), cpu.install(|| 7));
        let handle = registry.get("io").submit(task).unwrap();
        assert_eq!(registry.shutdown_all_with(patient()).drained(), 2);
        assert_eq!(handle.join().unwrap(), (true, Ok(7)));
    });
}

#[test]
fn it_nests_in_a_full_one_thread_pool() {
    with_registry(|registry| {
        let pool = one_thread(registry, 0, Overflow::Block);
        assert_eq!(pool.install(|| pool.install(|| 7)), Ok(Ok(7)));
        assert_eq!(assert_balanced(&pool).completed, 2);
    });
}

#[test]
fn it_reaches_the_pools_threads_from_a_future_that_the_pool_tracks() {
    with_registry(|registry| {
        let pool = one_thread(registry, 9, Overflow::Block);
        let tracked = pool.track(async { pool.install(thread_name) }).unwrap();
        assert_eq!(block_on(tracked).unwrap().unwrap(), "math-0");
    });
}

#[test]
fn many_callers_share_the_pool_with_plain_tasks() {
    with_registry(|registry| {
        let pool = pool_with(registry, "math", PoolConfig::compute().threads(2).queue_capacity(2));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..50 {
                        pool.execute(|| ()).unwrap();
                        assert_eq!(pool.install(|| rayon::join(|| 1, || 2)), Ok((1, 2)));
                    }
                });
            }
        });
        pool.wait_idle();
        assert_eq!(assert_balanced(&pool).completed, 400);
    });
}

#[test]
fn two_pools_can_install_on_each_other() {
    with_registry(|registry| {
        let one = PoolConfig::compute().threads(1);
        let (a, b) = (pool_with(registry, "a", one.clone()), pool_with(registry, "b", one));
        let name = a.install(|| b.install(|| a.install(thread_name)));
        assert_eq!(name, Ok(Ok(Ok("a-0".to_owned()))));
        assert_eq!((assert_balanced(&a).completed, assert_balanced(&b).completed), (2, 1));
    });
}

/// Calls `install` from a thread of some other rayon pool.
fn install_from_rayon<T: Send>(
    pool: &Pool,
    task: impl FnOnce() -> T + Send,
) -> Result<T, RejectReason> {
    let other = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    other.install(|| pool.install(task))
}

#[test]
fn one_from_another_rayon_pool_gets_past_a_queue_that_never_empties() {
    fn keep_busy(pool: Pool, done: Gate) {
        if !done.is_open() {
            let _ = pool.clone().execute(|| keep_busy(pool, done));
        }
    }
    with_registry(|registry| {
        let (pool, done) = (one_thread(registry, 9, Overflow::Block), Blocker::new());
        keep_busy(pool.clone(), done.clone());
        eventually("the chain runs", || pool.stats().completed > 0);
        assert_eq!(install_from_rayon(&pool, thread_name).unwrap(), "math-0");
        let completed = pool.stats().completed;
        eventually("the chain goes on", || pool.stats().completed > completed);
    });
}

#[test]
fn it_runs_while_the_pools_only_thread_waits_for_it() {
    with_registry(|registry| {
        let (pool, gate) = (one_thread(registry, 9, Overflow::Block), Blocker::new());
        let (own, wait) = (pool.clone(), gate.task());
        let waiter = pool.submit(move || {
            wait();
            own.wait_idle();
        });
        gate.wait_for_arrivals(1);
        let caller = queue_install(&pool, || 7);
        gate.open();
        waiter.unwrap().join().unwrap();
        assert_eq!(caller.join().unwrap(), Ok(7));
        assert_eq!(assert_balanced(&pool).completed, 2);
    });
}

#[test]
fn one_from_another_rayon_pool_runs_while_the_pools_only_thread_waits_for_it() {
    with_registry(|registry| {
        let (pool, gate) = (one_thread(registry, 9, Overflow::Block), Blocker::new());
        let (own, tracked) = (pool.clone(), pool.track(async {}).unwrap());
        let wait = gate.task();
        let waiter = pool.submit(move || {
            own.execute(wait).unwrap();
            own.wait_idle();
        });
        gate.wait_for_arrivals(1);
        gate.open();
        assert_eq!(install_from_rayon(&pool, || 7), Ok(7));
        block_on(tracked).unwrap();
        waiter.unwrap().join().unwrap();
    });
}

#[test]
fn one_from_another_rayon_pool_can_shut_down() {
    with_registry(|registry| {
        let (pool, ran) = (one_thread(registry, 9, Overflow::Block), Counter::new());
        let report = install_from_rayon(&pool, || {
            pool.execute(ran.task()).unwrap();
            registry.shutdown_all_with(options(5_000, 0))
        });
        let report = report.unwrap();
        assert!(report.is_clean() && !report.is_cleaning_up() && ran.get() == 1, "{report}");
    });
}

#[test]
fn a_compute_pool_refuses_a_minimum_that_it_would_not_keep_to() {
    let config = PoolConfig::compute().min_threads(0);
    let error = Registry::new().configure("math", config).unwrap_err();
    assert!(error.to_string().contains("min_threads"), "{error}");
}
