//! Waiting for one task, and withdrawing it.

use std::sync::mpsc;
use std::thread;

use futures_lite::future::block_on;
use pool_factory::{Cancelled, Error, JoinError, Pool, Registry, RejectReason, Rejected};

use crate::support::*;

#[test]
fn a_value_can_be_joined_or_awaited() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(2));
        assert_eq!(pool.submit(|| 1).unwrap().join().unwrap(), 1);
        assert_eq!(pool.try_submit(|| 2).unwrap().join().unwrap(), 2);
        assert_eq!(block_on(pool.submit(|| 3).unwrap()).unwrap(), 3);
        let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
        assert_eq!(tokio.block_on(pool.submit(|| 4).unwrap()).unwrap(), 4);
    });
}

#[test]
fn only_the_latest_waker_is_woken() {
    each_sizing(|registry, sizing| {
        let (pool, gate) = (pool_with(registry, "io", sizing.threads(1)), Blocker::new());
        let mut handle = pool.submit(gate.task()).unwrap();
        let (sender, woken) = mpsc::channel();
        for name in ["first", "second"] {
            let sender = sender.clone();
            await_with(&mut handle, move || sender.send(name).unwrap());
        }
        drop((gate, sender));
        assert_eq!(woken.iter().collect::<Vec<_>>(), ["second"]);
    });
}

#[test]
fn a_waker_is_woken_by_every_fate() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let (stuck, woken) = (Blocker::new(), Counter::new());
        let mut handles = [(); 3].map(|()| pool.submit(stuck.task()).unwrap());
        for handle in &mut handles {
            let woken = woken.clone();
            await_with(handle, move || woken.bump());
        }
        stuck.wait_for_arrivals(1);
        handles[1].cancel();
        registry.shutdown_all_with(options(0, 0));

        woken.wait_for(3);
        assert_is!(
            handles.map(block_on),
            [Err(JoinError::Abandoned), Err(JoinError::Cancelled), Err(JoinError::Dropped)]
        );
    });
}

#[test]
fn several_threads_can_wait_for_one_handle() {
    each_sizing(|registry, sizing| {
        let (pool, gate) = (pool_with(registry, "io", sizing.threads(1)), Blocker::new());
        let handle = pool.submit(gate.task()).unwrap();
        thread::scope(|scope| {
            let waiters = [(); 4].map(|()| scope.spawn(|| handle.wait_timeout(HOUR)));
            assert!(!handle.wait_timeout(MOMENT));
            gate.open();
            assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [true; 4]);
        });
    });
}

#[test]
fn a_timed_wait_never_ends_early() {
    each_sizing(|registry, sizing| {
        let (pool, gate) = (pool_with(registry, "io", sizing.threads(1)), Blocker::new());
        let handle = pool.submit(gate.task()).unwrap();
        thread::current().unpark();
        let (finished, took) = timed(|| handle.wait_timeout(MOMENT));
        assert!(!finished && !handle.is_finished());
        assert_on_time(took, MOMENT);
    });
}

#[test]
fn dropping_a_handle_lets_its_task_run() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let (blocker, ran) = (occupy(&pool, 1), Counter::new());
        drop(pool.submit(ran.task()).unwrap());
        drop(blocker);
        pool.wait_idle();
        assert_eq!(ran.get(), 1);
    });
}

#[test]
fn a_task_cancelled_before_its_start_never_runs_and_frees_its_captures() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let (blocker, ran, released) = (occupy(&pool, 1), Counter::new(), Counter::new());
        let (run, capture) = (ran.task(), released.on_drop());
        let handle = pool.submit(move || (run(), drop(capture))).unwrap();
        assert!(handle.cancel() && handle.is_finished());
        released.wait_for(1);
        assert!(!handle.cancel(), "it is withdrawn only once");

        drop(blocker);
        pool.wait_idle();
        assert_is!(handle.join(), Err(JoinError::Cancelled));
        assert_eq!((ran.get(), assert_balanced(&pool).withdrawn), (0, 1));
    });
}

#[test]
fn withdrawing_from_anywhere_in_a_long_queue_leaves_the_rest_in_order() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let (blocker, (sender, ran)) = (occupy(&pool, 1), mpsc::channel());
        let submit = |id| {
            let sender = sender.clone();
            (id, pool.submit(move || sender.send(id).unwrap()).unwrap())
        };
        let mut handles: Vec<_> = (0..3_000).map(submit).collect();
        let stays = |id: &u32| id % 7 == 3 && !(500..1_500).contains(id);
        fastrand::Rng::with_seed(1).shuffle(&mut handles);
        handles.iter().filter(|(id, _)| !stays(id)).for_each(|(_, it)| assert!(it.cancel()));

        drop(blocker);
        pool.wait_idle();
        assert!(ran.try_iter().eq((0..3_000).filter(stays)));
    });
}

#[test]
fn a_result_outlasts_a_late_cancel_and_the_registry() {
    each_sizing(|_, sizing| {
        let registry = Registry::new();
        let pool = pool_with(&registry, "io", sizing.threads(1));
        let handle = pool.submit(|| 7).unwrap();
        assert!(handle.wait_timeout(PATIENCE) && !handle.cancel());
        drop(registry);
        assert_eq!((handle.join().unwrap(), pool.stats().withdrawn), (7, 0));
    });
}

#[test]
fn an_abandoned_handle_stays_so_when_its_task_ends() {
    each_sizing(|registry, sizing| {
        let (pool, gate) = (pool_with(registry, "io", sizing.threads(1)), Blocker::new());
        let handle = pool.submit(gate.task()).unwrap();
        gate.wait_for_arrivals(1);
        registry.shutdown_all_with(options(0, 0));
        gate.open();
        pool.wait_idle();
        assert_is!(handle.join(), Err(JoinError::Abandoned));
    });
}

#[test]
fn a_cancel_that_races_the_start_either_withdraws_or_lets_run() {
    each_sizing(|registry, sizing| {
        let (pool, ran) = (pool_with(registry, "io", sizing.threads(2)), Counter::new());
        let mut withdrawn = 0;
        for round in 0..3_000 {
            let handle = pool.submit(ran.task()).unwrap();
            (0..round % 300).for_each(|_| std::hint::spin_loop());
            let won = handle.cancel();
            withdrawn += u64::from(won);
            assert_is!((won, handle.join()), (true, Err(JoinError::Cancelled)) | (false, Ok(())));
        }
        pool.wait_idle();
        assert_eq!((ran.get(), assert_balanced(&pool).withdrawn), (3_000 - withdrawn, withdrawn));
    });
}

#[test]
fn errors_cross_threads_and_explain_themselves() {
    fn text(error: impl std::error::Error + Send + Sync + 'static) -> String {
        error.to_string()
    }
    fn shared<T: Clone + Send + Sync + 'static>(value: T) -> T {
        value
    }
    let registry = Registry::new();
    let pool: Pool = shared(registry.get("io"));
    registry.shutdown_all();

    let rejected: Rejected<std::cell::Cell<u8>> = pool.submit(Default::default).unwrap_err();
    assert!(text(rejected).contains("shutting down"));
    assert!(text(RejectReason::Full).contains("full"));
    assert!(text(JoinError::Dropped).contains("dropped"));
    assert!(text(Error::TooManyPools).contains("4096"));
    assert!(text(Cancelled).contains("stop"));
}
