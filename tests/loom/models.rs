//! The races that the engine's protocols are there to win.

use std::sync::Arc;
use std::time::Duration;

use crate::error::JoinError;
use crate::rig::*;
use crate::sync::Latch;

#[test]
fn a_submit_that_races_the_close_is_run_or_handed_back() {
    // With a task before it, the submit takes the fast path.
    for earlier in [0, 1] {
        model(3, move || {
            let (pool, runs) = (pool(threads(1)), Runs::default());
            (0..earlier).for_each(|_| assert!(execute(&pool, runs.task())));
            let (theirs, task) = (Arc::clone(&pool), runs.task());
            let outsider = spawn(move || execute(&theirs, task));

            close(&[&pool]);
            wait_until_drained(&pool);
            let ran_in_time = runs.count();
            let accepted = outsider.join().unwrap();
            assert_eq!(ran_in_time, earlier + u64::from(accepted));
            assert_eq!(pool.stats().rejected, u64::from(!accepted));
            give_up(&pool);
        });
    }
}

#[test]
fn a_worker_that_is_falling_asleep_is_woken() {
    model(4, || {
        let (pool, runs) = (pool(threads(1)), Runs::default());
        (0..3).for_each(|_| assert!(execute(&pool, runs.task())));
        stop(&pool);
        assert_eq!(runs.count(), 3);
    });
}

#[test]
fn a_task_behind_a_blocked_one_gets_a_thread() {
    model(3, || {
        let (pool, released) = (pool(threads(2)), Arc::new(Latch::new()));
        let awaited = Arc::clone(&released);
        assert!(execute(&pool, move || assert!(awaited.wait(None))));
        assert!(execute(&pool, move || released.set()));
        stop(&pool);
        assert_eq!(pool.stats().completed, 2);
    });
}

#[test]
fn a_worker_that_retires_strands_no_task() {
    model(4, || {
        let (pool, runs) = (pool(threads(1).keep_alive(Duration::ZERO)), Runs::default());
        (0..2).for_each(|_| assert!(execute(&pool, runs.task())));
        stop(&pool);
        assert_eq!((runs.count(), pool.stats().threads), (2, 0));
    });
}

#[test]
fn a_producer_that_waits_for_room_is_woken() {
    model(4, || {
        let (pool, runs) = (pool(threads(1).queue_capacity(0)), Runs::default());
        (0..3).for_each(|_| assert!(execute(&pool, runs.task())));
        stop(&pool);
        assert_eq!(runs.count(), 3);
    });
}

#[test]
fn all_is_not_quiet_while_a_follow_up_is_on_its_way() {
    for sender_first in [false, true] {
        model(3, move || {
            let (sender, receiver, runs) = (pool(threads(1)), pool(threads(1)), Runs::default());
            let (theirs, follow_up) = (Arc::clone(&receiver), runs.task());
            assert!(execute(&sender, move || assert!(execute(&theirs, follow_up))));

            let pools = if sender_first { [&sender, &receiver] } else { [&receiver, &sender] };
            close(&pools);
            if looks_quiet(&pools) {
                assert_eq!(runs.count(), 1);
            }
            [&sender, &receiver].into_iter().for_each(stop);
            assert_eq!(runs.count(), 1);
        });
    }
}

#[test]
fn no_queued_task_starts_after_the_deadline() {
    model(3, || {
        let (pool, runs) = (pool(threads(1)), Runs::default());
        (0..3).for_each(|_| assert!(execute(&pool, runs.task())));
        close(&[&pool]);

        pool.state.cut();
        let at_deadline = pool.stats();
        pass_deadline(&pool);
        stop(&pool);

        let at_end = pool.stats();
        assert_eq!(runs.count(), at_deadline.completed + at_deadline.running);
        assert_eq!((at_end.completed, at_end.dropped), (runs.count(), at_deadline.queued));
    });
}

#[test]
fn a_handle_agrees_with_the_books_on_run_cancel_drop_or_abandon() {
    model(3, || {
        let (pool, runs) = (pool(threads(1)), Runs::default());
        let handle = submit(&pool, runs.task());
        let (theirs, awaited) = (Arc::clone(&pool), Arc::clone(&handle));
        let owner = spawn(move || {
            let withdrawn = theirs.cancel(&*awaited);
            assert!(awaited.wait(None));
            (withdrawn, awaited.take())
        });

        close(&[&pool]);
        pass_deadline(&pool);
        give_up(&pool);
        let (withdrawn, result) = owner.join().unwrap();
        assert!(pool.wait_idle(None));

        let (stats, abandoned) = (pool.stats(), pool.account().0.abandoned);
        let books = [stats.completed, stats.withdrawn, stats.dropped, abandoned];
        let expected = match result {
            Ok(()) => [1, 0, 0, 0],
            Err(JoinError::Cancelled) => [0, 1, 0, 0],
            Err(JoinError::Dropped) => [0, 0, 1, 0],
            Err(JoinError::Abandoned) => [1, 0, 0, 1],
            Err(error) => panic!("{error}"),
        };
        assert_eq!(books, expected);
        assert_eq!((runs.count(), u64::from(withdrawn)), (stats.completed, stats.withdrawn));
    });
}
