//! What a waiting retry or key costs. The allocator counts for the whole process, so each test has
//! its own.

use std::sync::atomic::Ordering::Relaxed;

use pool_factory::{Backoff, Pool, PoolConfig, Registry};

use crate::counting::LIVE_BYTES;
use crate::support::trace::wait_until_queued;
use crate::support::*;

/// Just past a size at which a hash table doubles, so that each entry costs the most.
const TASKS: u64 = 28_700;

/// What may stay behind whatever the number of tasks.
const OVERHEAD: usize = 64 << 10;

/// Checks what `add` costs for each of the tasks, beyond their 8 bytes of data, and that all of it
/// comes back after `end`.
fn check_cost(add: impl Fn(&Pool, u64), end: impl FnOnce(&Registry, &Pool)) {
    keep_warnings_off_stderr();
    let registry = Registry::new();
    let pool = pool_with(&registry, "work", PoolConfig::new().threads(1).queue_capacity(1 << 20));
    pool.schedule(ms(1), || ()).unwrap().join().unwrap();
    let before = LIVE_BYTES.load(Relaxed);
    let taken = || LIVE_BYTES.load(Relaxed).saturating_sub(before);
    (0..TASKS).for_each(|index| add(&pool, index));
    if !pool.is_paused() {
        // Once this has run, so has each of the others.
        pool.submit(|| ()).unwrap().join().unwrap();
    }
    wait_until_queued(&pool, TASKS);
    let each = taken() / TASKS as usize - 8;
    println!("{each} bytes each");
    assert!(each <= 256, "{each} bytes each");
    end(&registry, &pool);
    eventually("the memory is back", || taken() < OVERHEAD);
}

fn resume(_: &Registry, pool: &Pool) {
    pool.resume();
    pool.wait_idle();
}

#[test]
fn a_waiting_retry_takes_at_most_256_bytes() {
    in_own_process(|| {
        let add = |pool: &Pool, index| {
            let builder = pool.task_with(index, |_| Err::<(), _>("down")).rescue(|_, _| ());
            builder.retry(Backoff::new(3).first(HOUR)).execute().unwrap();
        };
        check_cost(add, |registry, _| assert!(registry.shutdown_all_with(patient()).is_clean()));
    });
}

fn add_keyed(pool: &Pool, index: u64, key: u64) {
    pool.pause();
    pool.task(move || _ = std::hint::black_box(index)).key(key).execute().unwrap();
}

#[test]
fn a_waiting_key_takes_at_most_256_bytes_and_an_idle_one_none() {
    in_own_process(|| check_cost(|pool, index| add_keyed(pool, index, index), resume));
}

#[test]
fn so_does_a_task_in_the_line_of_its_key() {
    in_own_process(|| check_cost(|pool, index| add_keyed(pool, index, index / 2), resume));
}

#[test]
fn a_long_scope_does_not_keep_the_tasks_that_have_ended() {
    in_own_process(|| {
        let registry = Registry::new();
        let pool = pool_with(&registry, "work", PoolConfig::new().threads(1));
        let before = LIVE_BYTES.load(Relaxed);
        let outcome = pool.scope(|scope| {
            for _ in 0..200 {
                (0..99).for_each(|_| scope.execute(|| ()).unwrap());
                scope.submit(|| ()).unwrap().join().unwrap();
            }
            LIVE_BYTES.load(Relaxed) - before
        });
        assert!(outcome.unwrap() < 4 * OVERHEAD);
    });
}

#[test]
fn a_pool_that_is_shut_down_right_after_a_burst_gives_the_memory_back() {
    in_own_process(|| {
        let shut_down = |registry: &Registry, _: &Pool| assert!(registry.shutdown_all().is_clean());
        check_cost(|pool, index| add_keyed(pool, index, index), shut_down);
    });
}
