//! When threads start, which one takes a task, and when they retire.

use std::collections::HashSet;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use pool_factory::{PoolConfig, Registry};

use crate::support::*;

#[test]
fn as_many_tasks_as_threads_all_run_at_once() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(8));
        for _ in 0..50 {
            let _met = occupy(&pool, 8);
            let stats = pool.stats();
            assert_eq!((stats.running, stats.threads), (8, 8));
        }
    });
}

#[test]
fn no_more_tasks_than_threads_run_at_once() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(3));
        let (_blocker, extra) = (occupy(&pool, 3), pool.submit(|| ()).unwrap());
        assert!(!extra.wait_timeout(MOMENT));
        assert_eq!(pool.stats().threads, 3);
    });
}

#[test]
fn an_unconfigured_pool_grows_to_sixty_four_threads_or_four_a_core() {
    watchdog(|| {
        let most = (4 * thread::available_parallelism().unwrap().get() as u64).max(64);
        let registry = Registry::new();
        let pool = registry.get("io");
        let (_blocker, extra) = (occupy(&pool, most), pool.submit(|| ()).unwrap());
        assert!(!extra.wait_timeout(MOMENT));
        assert_eq!(pool.stats().threads, most);
    });
}

#[test]
fn blocking_tasks_amid_a_flood_of_tiny_ones_still_get_a_thread_each() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(6));
        for _ in 0..10 {
            let gate = Blocker::new();
            for _ in 0..6 {
                (0..500).for_each(|_| pool.execute(|| ()).unwrap());
                pool.execute(gate.task()).unwrap();
            }
            gate.wait_for_arrivals(6);
            assert_eq!(pool.stats().running, 6);
        }
    });
}

#[test]
fn nothing_is_stranded_behind_a_blocked_worker() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(2));
        let (both, stuck, ran) = (occupy(&pool, 2), Blocker::new(), Counter::new());
        pool.execute(stuck.task()).unwrap();
        (0..1_000).for_each(|_| pool.execute(ran.task()).unwrap());
        drop(both);
        ran.wait_for(1_000);
        eventually("only the blocked task is left", || pool.stats().running == 1);
    });
}

#[test]
fn a_worker_that_is_held_up_by_a_waker_is_not_taken_for_an_idle_one() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(2));
        let (in_task, in_waker) = (Blocker::new(), Blocker::new());
        let (mut first, gate) = (pool.submit(in_task.task()).unwrap(), in_waker.clone());
        await_with(&mut first, move || gate.wait());
        drop(in_task);
        in_waker.wait_for_arrivals(1);
        assert!(pool.submit(|| ()).unwrap().wait_timeout(SLACK));
    });
}

#[test]
fn tasks_one_after_another_share_a_thread() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(100));
        let run = |_| pool.submit(|| thread::current().id()).unwrap().join().unwrap();
        let threads: HashSet<_> = (0..100).map(run).collect();
        // The next task may arrive while the last one's thread is still on its way back.
        assert!(threads.len() <= 4 && pool.stats().threads <= 4, "{threads:?}");
    });
}

#[test]
fn idle_threads_are_used_before_new_ones() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(100));
        drop(occupy(&pool, 5));
        pool.wait_idle();
        let threads = pool.stats().threads;
        let _blocker = occupy(&pool, 5);
        assert_eq!((threads, pool.stats().threads), (5, 5));
    });
}

#[test]
fn one_thread_starts_tasks_in_order() {
    each_sizing(|registry, sizing| {
        let config = sizing.threads(1).queue_capacity(700).keep_alive(Duration::ZERO);
        let (pool, (sender, ran)) = (pool_with(registry, "io", config), mpsc::channel());
        for id in 0..5_000 {
            let sender = sender.clone();
            pool.execute(move || sender.send(id).unwrap()).unwrap();
        }
        registry.shutdown_all_with(patient());
        assert!(ran.try_iter().eq(0..5_000));
    });
}

#[test]
fn idle_threads_retire_down_to_the_minimum() {
    watchdog(|| {
        let registry = Registry::new();
        for minimum in [0, 2, 6] {
            let config = PoolConfig::new().min_threads(minimum).max_threads(6).keep_alive(ms(5));
            let pool = pool_with(&registry, &minimum.to_string(), config);
            drop(occupy(&pool, 6));
            eventually("threads retired", || pool.stats().threads <= minimum as u64);
            thread::sleep(MOMENT);
            assert_eq!(pool.stats().threads, minimum as u64);
            drop(occupy(&pool, 6));
        }
    });
}

#[test]
fn a_thread_stays_for_its_keep_alive() {
    watchdog(|| {
        let registry = Registry::new();
        let pool = pool_with(&registry, "io", PoolConfig::new().keep_alive(ms(100)));
        let ((), took) = timed(|| {
            pool.execute(|| ()).unwrap();
            eventually("the thread retired", || pool.stats().threads == 0);
        });
        assert_on_time(took, ms(100));
    });
}

#[test]
fn a_task_that_races_a_retirement_still_runs() {
    watchdog(|| {
        let registry = Registry::new();
        for micros in [0, 20, 100] {
            let keep_alive = Duration::from_micros(micros);
            let config = PoolConfig::new().max_threads(1).keep_alive(keep_alive);
            let pool = pool_with(&registry, &micros.to_string(), config);
            for round in 0..300 {
                assert_eq!(pool.submit(move || round).unwrap().join().unwrap(), round);
                thread::sleep(Duration::from_micros(round % 3 * micros));
            }
        }
    });
}

#[test]
fn a_task_that_parks_or_unparks_its_thread_does_not_disturb_the_pool() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let worker = pool.submit(thread::current).unwrap().join().unwrap();
        pool.wait_idle();
        worker.unpark();
        let (_, took) =
            pool.submit(|| timed(|| thread::park_timeout(HOUR))).unwrap().join().unwrap();
        assert!(took < SLACK, "the pool took the thread's park token");
    });
}

#[test]
fn a_thread_has_the_stack_that_was_asked_for() {
    fn descend(frames: usize) -> usize {
        let frame = std::hint::black_box([1_u8; 64 << 10]);
        if frames == 0 { 0 } else { descend(frames - 1) + usize::from(frame[frames]) }
    }
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "deep", sizing.threads(1).stack_size(64 << 20));
        assert_eq!(pool.submit(|| descend(128)).unwrap().join().unwrap(), 128);
    });
}
