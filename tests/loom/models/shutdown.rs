//! The close of intake, and the deadline.

use crate::engine::{close, join};
use crate::job::Resolution;
use crate::machine::{Machine, spawn};
use crate::rig::*;

pub(super) fn a_submit_that_races_the_close_is_run_or_handed_back() {
    // With a task before it, the submit may go through the inbox. While a worker spins, even the
    // inbox of a drained pool has an allowance.
    for (earlier, can_spin) in [(0, false), (1, false), (1, true)] {
        Machine { can_spin, ..Machine::default() }.check(2, move || {
            let (pool, runs) = (Pool::new(threads(1)), Events::default());
            (0..earlier).for_each(|_| pool.execute(runs.task()));
            let (theirs, task) = (pool.clone(), runs.task());
            let outsider = spawn(move || theirs.try_execute(task));

            pool.close();
            pool.wait_until_drained();
            let ran_in_time = runs.count();
            let accepted = outsider.join().unwrap();
            pool.finish();
            assert_eq!(ran_in_time, earlier + u64::from(accepted));
            assert_eq!(pool.stats().rejected, u64::from(!accepted));
        });
    }
}

pub(super) fn all_is_not_quiet_while_a_follow_up_is_on_its_way() {
    for sender_first in [false, true] {
        Machine::default().check(2, move || {
            let (sender, receiver) = (Pool::new(threads(1)), Pool::new(threads(1)));
            let runs = Events::default();
            let (theirs, follow_up) = (receiver.clone(), runs.task());
            sender.execute(move || theirs.execute(follow_up));

            let pools = if sender_first { [&sender, &receiver] } else { [&receiver, &sender] };
            close_all(&pools);
            if looks_quiet(&pools) {
                assert_eq!(runs.count(), 1);
            }
            [&sender, &receiver].into_iter().for_each(Pool::finish);
            assert_eq!(runs.count(), 1);
        });
    }
}

pub(super) fn no_queued_task_starts_after_the_deadline() {
    Machine::default().check(3, || {
        let (pool, runs) = (Pool::new(threads(1)), Events::default());
        (0..3).for_each(|_| pool.execute(runs.task()));
        pool.close();

        pool.0.flags().pass_deadline();
        let at_deadline = pool.stats();
        pool.pass_deadline();
        pool.finish();

        let at_end = pool.stats();
        assert_eq!(runs.count(), at_deadline.completed + at_deadline.running);
        assert_eq!((at_end.completed, at_end.dropped), (runs.count(), at_deadline.queued));
    });
}

pub(super) fn a_handle_agrees_with_the_books_on_run_cancel_drop_or_abandon() {
    Machine::default().check(2, || {
        let (pool, runs) = (Pool::new(threads(1)), Events::default());
        let (theirs, task) = (pool.clone(), pool.submit(runs.task()));
        let owner = spawn(move || {
            let withdrawn = join::cancel(&theirs.0, &task);
            assert!(join::wait(&theirs.0, &task).is_ok());
            (withdrawn, task.resolution().unwrap())
        });

        pool.close();
        pool.pass_deadline();
        pool.abandon();
        let (withdrawn, resolution) = owner.join().unwrap();
        pool.finish();

        let (stats, abandoned) = (pool.stats(), close::account(&pool.0).0.abandoned());
        let books = [stats.completed, stats.withdrawn, stats.dropped, abandoned];
        let expected = match resolution {
            Resolution::Ran => [1, 0, 0, 0],
            Resolution::Withdrawn => [0, 1, 0, 0],
            Resolution::Dropped => [0, 0, 1, 0],
            Resolution::Abandoned => [1, 0, 0, 1],
        };
        assert_eq!(books, expected);
        assert_eq!((runs.count(), u64::from(withdrawn)), (stats.completed, stats.withdrawn));
    });
}
