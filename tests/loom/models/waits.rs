//! Waiting for room, and circles of waits. No nap ends here, so the wait that closes a circle must
//! be the one that finds it.

use std::sync::Arc;

use crate::engine::join;
use crate::job::{KeyId, Once, Options, Resolution};
use crate::machine::Machine;
use crate::rig::*;
use crate::sync::Latch;

pub(super) fn a_producer_that_waits_for_room_is_woken() {
    for (can_spin, capacity) in [(false, 0), (true, 0), (false, 1)] {
        Machine { can_spin, ..Machine::default() }.check(3, move || {
            let (pool, runs) = (Pool::new(threads(1).queue_capacity(capacity)), Events::default());
            for accepted in 1..=3 {
                pool.execute(runs.task());
                assert!(accepted - runs.count() <= 1 + capacity as u64);
            }
            pool.finish();
            assert_eq!(runs.count(), 3);
        });
    }
}

pub(super) fn a_worker_offers_room_before_it_starts_its_next_task() {
    Machine::default().check(3, || {
        let pool = Pool::new(threads(1).queue_capacity(1));
        let (block, release) = blocker_and_releaser();
        pool.execute(|| ());
        pool.execute(block);
        pool.execute(|| ());
        release();
        pool.finish();
    });
}

pub(super) fn tasks_that_wait_for_room_in_each_others_pools_go_on() {
    Machine::default().check(2, || {
        let pools = [(); 2].map(|()| Pool::new(threads(1).queue_capacity(0)));
        let (runs, are_full) = (Events::default(), Arc::new(Latch::new()));
        let tasks = [0, 1].map(|own| {
            let (other, task, are_full) = (pools[1 - own].clone(), runs.task(), are_full.clone());
            pools[own].submit(move || _ = (are_full.wait(None), other.execute(task)))
        });
        are_full.set();
        tasks.iter().for_each(|task| assert!(task.wait(None)));
        pools.iter().for_each(Pool::finish);
        assert_eq!(runs.count(), 2);
    });
}

/// One task waits for room in the pool of another, which joins it. Either may be the last to wait.
pub(super) fn a_join_that_closes_a_circle_lets_the_other_waiter_in() {
    Machine::default().check(2, || {
        let [first, second] = [(); 2].map(|()| Pool::new(threads(1).queue_capacity(0)));
        let (runs, (wait, is_full)) = (Events::default(), blocker_and_releaser());
        let (theirs, task) = (second.clone(), runs.task());
        let producer = first.submit(move || _ = (wait(), theirs.execute(task)));
        let theirs = first.clone();
        let joiner = second.submit(move || _ = join::wait(&theirs.0, &producer));
        is_full();
        assert!(joiner.wait(None));
        assert_eq!(first.stats().completed, 1);
        [first, second].iter().for_each(Pool::finish);
        assert_eq!(runs.count(), 1);
    });
}

pub(super) fn a_task_that_joins_a_later_one_of_its_key_withdraws_it() {
    Machine::default().check(3, || {
        let (pool, runs) = (Pool::new(threads(1)), Events::default());
        let options = Options { key: Some(KeyId::of(7)), ..Options::default() };
        let (own, events) = (pool.clone(), runs.clone());
        let first = move || {
            let later = own.submit_work(Once(events.task()), options);
            if join::wait(&own.0, &later).is_ok()
                && later.resolution() == Some(Resolution::Withdrawn)
            {
                events.note("withdrawn");
            }
        };
        pool.submit_work(Once(first), options);
        let other = runs.clone();
        pool.submit_work(Once(move || other.note("other")), options);
        pool.finish();
        assert_eq!(runs.list(), ["withdrawn", "other"]);
    });
}
