//! A panic in user code goes no further.

use std::panic::resume_unwind;

use pool_factory::{JoinError, Overflow, Pool, RejectReason, task};

use crate::support::*;

fn bomb() -> OnDrop {
    OnDrop::new(|| panic_quietly("a destructor"))
}

/// Checks that the pool still runs this many tasks at once, on no more threads than that.
#[track_caller]
fn assert_capacity(pool: &Pool, threads: u64) {
    let _all_at_once = occupy(pool, threads);
    assert_eq!(assert_balanced(pool).threads, threads);
}

#[test]
fn one_panic_among_eight_tasks_costs_one_value_and_no_thread() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(4));
        assert_capacity(&pool, 4);
        let submit = |id| pool.submit(move || if id == 3 { panic!("task {id}") } else { id });
        let mut results =
            Vec::from([0, 1, 2, 3, 4, 5, 6, 7].map(submit).map(|it| it.unwrap().join()));
        assert_is!(results.remove(3), Err(JoinError::Panicked(ref it)) if it.message() == "task 3");
        assert!(results.into_iter().map(Result::unwrap).eq([0, 1, 2, 4, 5, 6, 7]));
        assert_eq!((pool.stats().panicked, pool.stats().threads), (1, 4));
        assert_capacity(&pool, 4);
    });
}

#[test]
fn the_payload_reaches_the_waiter() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let result = pool.submit(|| resume_unwind(Box::new(17_u32))).unwrap().join();
        let Err(JoinError::Panicked(panic)) = result else { panic!("{result:?}") };
        assert_eq!(panic.into_payload().downcast_ref(), Some(&17_u32));
    });
}

#[test]
fn panics_of_captures_values_and_payloads_cost_no_capacity() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(2).queue_capacity(5));
        let blocker = occupy(&pool, 2);
        pool.execute(|| panic_quietly("a body")).unwrap();
        pool.execute(bomb().into_task()).unwrap();
        pool.execute(|| resume_unwind(Box::new(bomb()))).unwrap();
        drop(pool.submit(|| resume_unwind(Box::new(bomb()))).unwrap());
        drop(pool.submit(bomb).unwrap());
        drop(blocker);
        pool.wait_idle();

        assert_eq!(pool.stats().panicked, 5);
        assert_capacity(&pool, 2);
        assert!(registry.shutdown_all().is_clean());
    });
}

#[test]
fn a_task_run_by_its_caller_does_not_unwind_into_it() {
    each_sizing(|registry, sizing| {
        let config = sizing.threads(1).queue_capacity(0).overflow(Overflow::CallerRuns);
        let pool = pool_with(registry, "io", config);
        let _blocker = occupy(&pool, 1);
        pool.execute(|| panic_quietly("here")).unwrap();
        assert_is!(
            pool.submit(|| panic_quietly("here")).unwrap().join(),
            Err(JoinError::Panicked(_))
        );
        assert_eq!(assert_balanced(&pool).panicked, 2);
    });
}

#[test]
fn evicting_or_withdrawing_a_task_does_not_unwind_into_the_caller() {
    each_sizing(|registry, sizing| {
        let config = sizing.threads(1).queue_capacity(1).overflow(Overflow::DropOldest);
        let pool = pool_with(registry, "io", config);
        let _blocker = occupy(&pool, 1);
        let [evicted, withdrawn] = [(); 2].map(|()| pool.submit(bomb().into_task()).unwrap());
        assert!(withdrawn.cancel());
        assert_is!(
            (evicted.join(), withdrawn.join()),
            (Err(JoinError::Dropped), Err(JoinError::Cancelled))
        );
    });
}

#[test]
fn a_panicking_rescue_or_destructor_does_not_stop_the_others() {
    each_sizing(|registry, sizing| {
        let (pool, rescued) = (pool_with(registry, "mail", sizing.threads(1)), Counter::new());
        let _busy = occupy_until_cancelled(&pool);
        let fail = |rescued: Counter| {
            rescued.bump();
            panic_quietly("a rescue")
        };
        for _ in 0..10 {
            pool.execute(bomb().into_task()).unwrap();
            pool.execute_or(rescued.clone(), drop, fail).unwrap();
        }
        let report = registry.shutdown_all_with(hasty());
        assert_eq!((report.dropped(), report.is_cleaning_up(), rescued.get()), (20, false, 10));
        assert_eq!(pool.execute_or(rescued, drop, fail), Err(RejectReason::ShuttingDown));
    });
}

#[test]
fn a_task_whose_run_panics_is_not_rescued() {
    each_sizing(|registry, sizing| {
        let (pool, rescued) = (pool_with(registry, "mail", sizing.threads(1)), Counter::new());
        pool.execute_or(rescued.clone(), |_| panic_quietly("run"), |it| it.bump()).unwrap();
        registry.shutdown_all();
        assert_eq!((pool.stats().panicked, rescued.get()), (1, 0));
    });
}

#[test]
fn a_panicking_callback_harms_neither_its_task_nor_the_other_callbacks() {
    each_sizing(|registry, sizing| {
        let (pool, started) = (pool_with(registry, "io", sizing.threads(2)), Counter::new());
        let [by_handle, by_deadline] = [(); 2].map(|()| {
            let (start, fired) = (started.task(), Counter::new());
            let handle = pool.submit(move || {
                let register = |()| {
                    let fire = fired.task();
                    task::on_cancel(|| {
                        fire();
                        panic_quietly("a callback")
                    })
                };
                let _guards = [(); 3].map(register);
                start();
                fired.wait_for(3);
                drop(register(()));
            });
            handle.unwrap()
        });
        started.wait_for(2);
        by_handle.cancel();
        assert_is!(by_handle.join(), Ok(()));
        assert_eq!(registry.shutdown_all_with(hasty()).interrupted(), 1);
        assert_is!(by_deadline.join(), Ok(()));
    });
}

#[test]
fn a_panicking_waker_costs_no_capacity() {
    each_sizing(|registry, sizing| {
        let (pool, gate) = (pool_with(registry, "io", sizing.threads(1)), Blocker::new());
        let mut handle = pool.submit(gate.task()).unwrap();
        await_with(&mut handle, || panic_quietly("a waker"));
        drop(gate);
        assert_is!(handle.join(), Ok(()));
        assert_capacity(&pool, 1);
    });
}

#[test]
fn panicking_thread_hooks_cost_no_capacity() {
    each_sizing(|registry, sizing| {
        let hook = || panic_quietly("a hook");
        let config =
            sizing.threads(2).on_thread_start(panics_at_first("a hook")).on_thread_stop(hook);
        assert_capacity(&pool_with(registry, "io", config), 2);
        let report = registry.shutdown_all();
        assert!(report.is_clean() && !report.is_cleaning_up(), "{report}");
    });
}
