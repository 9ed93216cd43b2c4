//! Waking, starting and retiring workers.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::admission::InboxPermit;
use crate::engine::join;
use crate::job::{Once, Options};
use crate::machine::{Machine, spawn};
use crate::rig::*;
use crate::sync::Latch;

pub(super) fn a_worker_that_is_falling_asleep_is_woken() {
    for can_spin in [false, true] {
        Machine { can_spin, ..Machine::default() }.check(3, || {
            let (pool, runs) = (Pool::new(threads(1)), Events::default());
            // Each task but the first may come under the inbox's allowance. The wait is on a latch,
            // since a look at the pool would take both locks, and so mend a lost wake-up.
            let (wait, last) = blocker_and_releaser();
            (0..2).for_each(|_| pool.execute(runs.task()));
            pool.execute(last);
            wait();
            assert_eq!(runs.count(), 2);
            pool.finish();
        });
    }
}

/// Hands over a task that blocks and one that releases it, and waits without a look at the pool.
fn run_a_task_behind_a_blocked_one(pool: &Pool) {
    let ((block, release), (wait, done)) = (blocker_and_releaser(), blocker_and_releaser());
    pool.execute(move || _ = (block(), done()));
    pool.execute(release);
    wait();
}

pub(super) fn a_task_behind_a_blocked_one_gets_a_thread() {
    Machine::default().check(3, || {
        let pool = Pool::new(threads(2));
        run_a_task_behind_a_blocked_one(&pool);
        pool.finish();
    });
}

/// While a worker spins, the allowance has no end and nobody else is called.
pub(super) fn a_spinning_worker_that_takes_one_task_calls_a_thread_for_the_next() {
    Machine { can_spin: true, ..Machine::default() }.check(2, || {
        let pool = Pool::new(threads(2));
        pool.execute(|| ());
        pool.wait_idle();
        run_a_task_behind_a_blocked_one(&pool);
        pool.finish();
    });
}

pub(super) fn the_watcher_takes_over_from_a_solo_worker_that_blocks() {
    for can_spin in [false, true] {
        let machine = Machine { has_tiny_tasks: true, naps_end: true, ..Machine::default() };
        Machine { can_spin, ..machine }.check(2, || {
            let pool = Pool::new(threads(2));
            // The second round needs a new watcher.
            for _ in 0..2 {
                pool.execute(|| ());
                run_a_task_behind_a_blocked_one(&pool);
            }
            pool.finish();
        });
    }
}

/// Tasks keep ending, as they would under `DropOldest` or `CallerRuns`, but none on a worker. A
/// watcher that took that for progress would nap for ever, and loom would run out of branches.
pub(super) fn tasks_that_end_elsewhere_do_not_hide_a_blocked_solo_worker() {
    Machine { has_tiny_tasks: true, naps_end: true, ..Machine::default() }.check(2, || {
        let (pool, (block, release)) = (Pool::new(threads(2)), blocker_and_releaser());
        pool.execute(|| ());
        pool.execute(block);
        let awaited = pool.submit(release);
        let later = Options { delay: Some(GRACE), ..Options::default() };
        while !awaited.is_resolved() {
            assert!(join::withdraw(&pool.0, &pool.submit_work(Once(|| ()), later)));
            loom::thread::yield_now();
        }
        pool.finish();
    });
}

/// Here no nap ends by itself: tasks that do not block must never need the watcher.
pub(super) fn a_solo_worker_that_falls_asleep_leaves_no_task_to_a_watcher() {
    Machine { has_tiny_tasks: true, ..Machine::default() }.check(2, || {
        let (pool, (wait, last)) = (Pool::new(threads(2)), blocker_and_releaser());
        (0..2).for_each(|_| pool.execute(|| ()));
        pool.wait_idle();
        pool.execute(last);
        wait();
        pool.finish();
    });
}

pub(super) fn a_worker_that_retires_strands_no_task() {
    Machine::default().check(3, || {
        let pool = Pool::new(threads(1).keep_alive(Duration::ZERO));
        let (runs, (wait, last)) = (Events::default(), blocker_and_releaser());
        pool.execute(runs.task());
        pool.execute(last);
        wait();
        pool.finish();
        assert_eq!((runs.count(), pool.stats().threads), (1, 0));
    });
}

pub(super) fn a_pool_that_can_get_no_more_threads_runs_a_task_or_refuses_it() {
    for (max, keep_alive) in [(1, Duration::ZERO), (2, Duration::ZERO), (2, Duration::MAX)] {
        Machine { pool_threads: Some(1), ..Machine::default() }.check(3, move || {
            let (pool, runs) = (Pool::new(threads(max).keep_alive(keep_alive)), Events::default());
            let accepted = (0..3).filter(|_| pool.try_execute(runs.task())).count();
            pool.finish();
            assert_eq!(runs.count(), accepted as u64);
            assert!(accepted == 3 || accepted > 0 && keep_alive.is_zero());
        });
    }
}

/// A worker has its place under the locks, and gets its thread outside them.
pub(super) fn callers_who_race_to_start_the_first_thread_keep_the_limit() {
    Machine::default().check(2, || {
        let (pool, runs) = (Pool::new(threads(1)), Events::default());
        let (theirs, task) = (pool.clone(), runs.task());
        let other = spawn(move || theirs.execute(task));
        pool.execute(runs.task());
        assert_eq!(pool.stats().threads, 1);
        other.join().unwrap();
        pool.finish();
        assert_eq!(runs.count(), 2);
    });
}

/// A third thread wants both locks meanwhile, and must not keep the main one while it waits.
pub(super) fn a_producer_that_stalls_in_the_inbox_holds_up_no_worker() {
    Machine::default().check(2, || {
        let (pool, has_begun) = (Pool::new(threads(1)), Arc::new(Latch::new()));
        let ((block, release), (wait, last)) = (blocker_and_releaser(), blocker_and_releaser());
        let begun = Arc::clone(&has_begun);
        pool.execute(move || _ = (begun.set(), block()));
        has_begun.wait(None);
        pool.execute(last);
        assert_eq!(pool.stats().queued, 1);

        let permit = InboxPermit::get(&pool.0).expect("the one worker is busy");
        let theirs = pool.clone();
        let onlooker = spawn(move || theirs.stats());
        release();
        wait();
        drop(permit);
        assert_eq!(onlooker.join().unwrap().accepted, 2);
        pool.finish();
    });
}
