//! What a shutdown does with retries, keys and timers, and what it reports of them.

use std::iter;

use pool_factory::{JoinError, OnShutdown, Pool, Registry, task};

use crate::support::trace::*;
use crate::support::*;

fn pool_that(on_shutdown: OnShutdown, registry: &Registry, backend: Backend) -> Pool {
    backend.named(registry, "work", backend.config(2).on_shutdown(on_shutdown))
}

/// Returns once a task holds key 1, which calls `then` when intake has closed.
fn hold_key(pool: &Pool, then: impl FnOnce(&Pool) + Send + 'static) {
    let (own, started) = (pool.clone(), Counter::new());
    let start = started.task();
    let holder = move || {
        start();
        assert!(task::wait_draining(PATIENCE));
        then(&own);
    };
    pool.task(holder).key(1).execute().unwrap();
    started.wait_for(1);
}

#[test]
fn a_drain_runs_the_retries_that_are_due_in_time_and_the_tasks_behind_them() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 2), Trace::default());
        pool.pause();
        trace.flaky(&pool, "a", 2).key(1).retry([ms(5); 2]).execute().unwrap();
        trace.sound(&pool, "b").key(1).execute().unwrap();
        let report = registry.shutdown_all_with(patient());
        assert!(report.is_clean() && report.drained() == 2, "{report}");
        assert_eq!(trace.events(), ["a", "a", "a", "b"]);
    });
}

#[test]
fn a_retry_that_is_not_due_is_dropped_at_once_with_those_behind_it() {
    for fails_in_the_drain in [false, true] {
        with_registry(move |registry| {
            let (pool, trace) = (Backend::Fixed.pool(registry, 4), Trace::default());
            if fails_in_the_drain {
                pool.pause();
            }
            let first = trace.flaky(&pool, "a", 1).key(1).retry([HOUR]).submit().unwrap();
            trace.sound(&pool, "b").key(1).execute().unwrap();
            let last = trace.sound(&pool, "c").key(1).submit().unwrap();
            if !fails_in_the_drain {
                trace.expect(&["a"]);
            }
            wait_until_queued(&pool, 3);
            let report = registry.shutdown_all_with(patient());
            assert_eq!(trace.events(), ["a", "a Dropped", "b Dropped", "c Dropped"]);
            assert!(report.is_clean() && report.elapsed() < PATIENCE, "{report}");
            assert_eq!((report.dropped(), report.rescued()), (3, 3));
            assert_is!(first.join(), Err(JoinError::Dropped));
            assert_is!(last.join(), Err(JoinError::Dropped));
            assert_balanced(&pool);
        });
    }
}

#[test]
fn a_retry_that_nobody_rescues_is_lost_work() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        pool.task_with((), |()| Err::<(), _>("down")).retry([HOUR]).execute().unwrap();
        let report = registry.shutdown_all_with(patient());
        assert!(!report.is_clean() && report.dropped() == 1, "{report}");
        assert_eq!(report.pools()[0].lost()[0].site.unwrap().file(), file!());
    });
}

#[test]
fn a_timer_that_is_dropped_takes_no_other_task_of_its_key_along() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 1), Trace::default());
        pool.pause();
        pool.task(|| ()).key(1).delay(HOUR).execute().unwrap();
        for name in ["a", "b"] {
            trace.sound(&pool, name).key(1).execute().unwrap();
        }
        assert_eq!(registry.shutdown_all_with(patient()).dropped(), 1);
        assert_eq!(trace.events(), ["a", "b"]);
    });
}

#[test]
fn nor_does_a_delayed_follow_up_that_is_discarded() {
    each_backend(|registry, backend| {
        let pool = pool_that(OnShutdown::DiscardDelayed, registry, backend);
        let trace = Trace::default();
        hold_key(&pool, |pool| pool.task(|| ()).key(1).delay(HOUR).execute().unwrap());
        trace.sound(&pool, "b").key(1).execute().unwrap();
        assert_eq!(registry.shutdown_all_with(patient()).dropped(), 1);
        assert_eq!(trace.events(), ["b"]);
    });
}

#[test]
fn discard_delayed_drains_the_queue_but_waits_for_no_timer_or_retry() {
    each_backend(|registry, backend| {
        let pool = pool_that(OnShutdown::DiscardDelayed, registry, backend);
        let (trace, ran) = (Trace::default(), Counter::new());
        pool.pause();
        let timer = pool.task(ran.task()).delay(HOUR).submit().unwrap();
        trace.flaky(&pool, "a", 1).key(1).retry([HOUR]).execute().unwrap();
        trace.sound(&pool, "b").key(1).execute().unwrap();
        (0..9).for_each(|_| pool.execute(ran.task()).unwrap());
        let report = registry.shutdown_all_with(patient().grace(2 * HOUR));
        assert_eq!((report.drained(), report.dropped(), report.rescued()), (9, 3, 2));
        assert!(!report.is_clean() && report.met_deadline(), "{report}");
        assert_is!(timer.join(), Err(JoinError::Dropped));
        assert_eq!(trace.events(), ["a", "a Dropped", "b Dropped"]);
    });
}

#[test]
fn a_follow_up_does_not_overtake_the_discarded_tasks_of_its_key() {
    each_backend(|registry, backend| {
        let (pool, trace) = (pool_that(OnShutdown::Discard, registry, backend), Trace::default());
        let noted = trace.clone();
        hold_key(&pool, move |pool| {
            noted.sound(pool, "d").key(1).execute().unwrap();
            pool.task(|| ()).key(2).submit().unwrap().join().unwrap();
            noted.note("a");
        });
        for name in ["b", "c"] {
            trace.sound(&pool, name).key(1).execute().unwrap();
        }
        // These keep the shutdown busy, so that the follow-up comes before it has seen to the line.
        (0..5_000).for_each(|_| pool.task(|| ()).key(1).execute().unwrap());
        let report = registry.shutdown_all_with(patient());
        assert_eq!(trace.events(), ["a", "b Dropped", "c Dropped", "d Dropped"]);
        assert_eq!((report.drained(), report.dropped()), (2, 5_003));
    });
}

#[test]
fn at_the_deadline_the_rescues_of_a_key_come_in_order_after_the_running_task() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 4), Trace::default());
        let noted = trace.clone();
        let run = move |_: &mut Name| {
            noted.note("a");
            let told = task::sleep(HOUR);
            std::thread::sleep(MOMENT);
            told
        };
        let first = pool.task_with("a", run).retry(iter::repeat(ms(0))).rescue(trace.rescue());
        first.key(1).execute().unwrap();
        for name in ["b", "c"] {
            trace.sound(&pool, name).key(1).execute().unwrap();
        }
        trace.expect(&["a"]);
        let report = registry.shutdown_all_with(cancelling());
        assert_eq!(trace.events(), ["a", "a Dropped", "b Dropped", "c Dropped"]);
        assert!(report.is_clean() && report.rescued() == 3, "{report}");
    });
}

#[test]
fn they_also_come_once_it_has_been_abandoned_with_its_data() {
    each_backend(|registry, backend| {
        let (pool, trace, blocker) = (backend.pool(registry, 2), Trace::default(), Blocker::new());
        let gate = Gate::clone(&blocker);
        let first = pool.task_with("a", move |_| {
            gate.wait();
            Ok::<_, Name>(())
        });
        let first = first.rescue(trace.rescue()).key(1).submit().unwrap();
        for name in ["b", "c"] {
            trace.sound(&pool, name).key(1).execute().unwrap();
        }
        blocker.wait_for_arrivals(1);
        let report = registry.shutdown_all_with(options(0, 10));
        assert!(!report.is_clean() && report.abandoned() == 1, "{report}");
        assert_is!(first.join(), Err(JoinError::Abandoned));
        trace.expect(&["b Dropped", "c Dropped"]);
    });
}

#[test]
fn a_task_still_expires_in_a_drain() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        hold_key(&pool, |pool| {
            let late = pool.task(|| ()).key(1).expire_after(ms(5)).submit().unwrap();
            assert!(late.wait_timeout(PATIENCE));
        });
        let report = registry.shutdown_all_with(patient());
        assert!(!report.is_clean() && report.met_deadline(), "{report}");
        assert_eq!((report.drained(), report.dropped(), pool.stats().expired), (1, 1, 1));
    });
}

#[test]
fn a_refused_follow_up_is_reported_unless_its_data_is_taken_back() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 1), Trace::default());
        let noted = trace.clone();
        hold_key(&pool, move |pool| {
            let refuse = |name| noted.sound(pool, name).delay(HOUR).execute().unwrap_err();
            assert_eq!(refuse("taken").into_data(), "taken");
            drop(refuse("left"));
        });
        let report = registry.shutdown_all_with(patient());
        assert!(!report.is_clean() && (report.drained(), report.refused()) == (1, 1), "{report}");
        trace.expect_none();
    });
}
