//! Retries, and the two ways in which a task with a rescue ends.

use std::iter;
use std::time::{Duration, Instant};

use pool_factory::{Backoff, JoinError, RejectReason, Unfinished, task};

use crate::support::trace::*;
use crate::support::*;

#[test]
fn a_retry_keeps_its_data_and_its_handle_and_is_counted_once() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 2);
        let run = |runs: &mut Vec<(u32, Instant)>| {
            runs.push((task::attempt(), Instant::now()));
            if runs.len() < 3 { Err("down") } else { Ok(runs.clone()) }
        };
        let handle = pool.task_with(Vec::new(), run).retry([ms(5), ms(10), HOUR]).submit();
        let runs = handle.unwrap().join().unwrap().unwrap();
        assert!(runs.iter().map(|run| run.0).eq(1..=3));
        assert!(runs[1].1 - runs[0].1 >= ms(5) && runs[2].1 - runs[1].1 >= ms(10));
        let s = assert_balanced(&pool);
        assert_eq!((s.accepted, s.completed, s.failed, s.retried), (1, 1, 0, 2));
        assert_eq!(pool.submit(task::attempt).unwrap().join().unwrap(), 1);
    });
}

#[test]
fn after_the_last_retry_the_rescue_gets_the_data_and_the_handle_the_error() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 1), Trace::default());
        let handle = trace.flaky(&pool, "a", 9).retry(vec![ms(0), ms(1)]).submit().unwrap();
        assert_eq!(handle.join().unwrap(), Err("down"));
        assert_eq!(trace.events(), ["a", "a", "a", "a Failed"]);
        let s = assert_balanced(&pool);
        assert_eq!((s.completed, s.failed, s.retried), (1, 1, 2));
    });
}

#[test]
fn a_retry_waits_without_a_thread_but_keeps_its_place_under_the_bound() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).queue_capacity(1));
        let trace = Trace::default();
        let first = trace.flaky(&pool, "a", 1).retry([HOUR]).submit().unwrap();
        trace.flaky(&pool, "b", 1).retry([Duration::MAX]).execute().unwrap();
        trace.expect(&["a", "b"]);
        wait_until_queued(&pool, 2);
        assert_eq!(pool.try_execute(|| ()).unwrap_err().reason(), RejectReason::Full);
        assert!(first.cancel());
        assert_is!(first.join(), Err(JoinError::Cancelled));
        trace.expect(&["a", "b", "a Withdrawn"]);
        pool.try_execute(|| ()).unwrap();
        assert!(registry.shutdown_all_with(patient()).is_clean());
        trace.expect(&["a", "b", "a Withdrawn", "b Dropped"]);
    });
}

#[test]
fn neither_a_panic_nor_an_error_after_give_up_is_retried() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 1), Trace::default());
        let run = |name: &mut Name| -> Result<(), u32> {
            match *name {
                "panics" => panic_quietly("broken"),
                _ if task::attempt() == 2 => task::give_up(),
                _ => {}
            }
            Err(task::attempt())
        };
        let submit = |name| {
            let builder = pool.task_with(name, run).rescue(trace.rescue());
            builder.retry(iter::repeat(ms(0))).submit().unwrap().join()
        };
        assert_is!(submit("panics"), Err(JoinError::Panicked(_)));
        assert_is!(submit("gives up"), Ok(Err(2)));
        // The thread does not remember that for its next task.
        assert_is!(submit("gives up"), Ok(Err(2)));
        trace.expect(&["panics Panicked", "gives up Failed", "gives up Failed"]);
    });
}

#[test]
fn a_task_that_runs_inside_another_has_its_own_attempt() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        let outer = |pool: &mut pool_factory::Pool| {
            let inner = pool.submit(|| (task::give_up(), task::attempt()).1);
            Err::<(), _>(format!("{} in {}", inner.unwrap().join().unwrap(), task::attempt()))
        };
        let handle = pool.task_with(pool.clone(), outer).retry([ms(0); 2]).submit().unwrap();
        assert_eq!(handle.join().unwrap().unwrap_err(), "1 in 3");
    });
}

#[test]
fn a_task_that_is_cancelled_while_it_runs_is_not_retried() {
    each_backend(|registry, backend| {
        let (pool, trace, started) = (backend.pool(registry, 1), Trace::default(), Counter::new());
        let start = started.clone();
        let builder = pool.task_with("a", move |_| (start.bump(), task::sleep(HOUR)).1);
        let handle = builder.retry(iter::repeat(ms(0))).rescue(trace.rescue()).submit().unwrap();
        started.wait_for(1);
        assert!(!handle.cancel());
        assert_is!(handle.join(), Err(JoinError::Cancelled));
        trace.expect(&["a Withdrawn"]);
        assert_eq!((started.get(), assert_balanced(&pool).withdrawn), (1, 1));
    });
}

#[test]
fn delays_or_a_rescue_that_panic_lose_nothing_and_leave_the_key_free() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 2), Trace::default());
        let broken = |_: Name, _: Unfinished| panic_quietly("the rescue");
        pool.pause();
        let delays = iter::from_fn(|| panic_quietly("the delays"));
        trace.flaky(&pool, "a", 1).key(1).retry(delays).execute().unwrap();
        trace.flaky(&pool, "b", 1).key(1).rescue(broken).execute().unwrap();
        trace.sound(&pool, "c").key(1).execute().unwrap();
        let withdrawn = trace.sound(&pool, "never").key(2).rescue(broken).submit().unwrap();
        let behind = pool.task(|| ()).key(2).submit().unwrap();
        assert!(withdrawn.cancel());
        pool.resume();
        behind.join().unwrap();
        trace.expect(&["a", "a Failed", "b", "c"]);
    });
}

#[test]
fn a_rescue_needs_no_worker() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 1), Trace::default());
        let _blocker = occupy(&pool, 1);
        assert!(trace.sound(&pool, "a").submit().unwrap().cancel());
        trace.expect(&["a Withdrawn"]);
    });
}

#[test]
fn backoff_doubles_from_100_ms_to_30_s_with_jitter() {
    let plain: Vec<_> = Backoff::new(11).jitter(false).map(|it| it.as_millis()).collect();
    assert_eq!(plain, [100, 200, 400, 800, 1_600, 3_200, 6_400, 12_800, 25_600, 30_000, 30_000]);
    let backoff = Backoff::new(11);
    for (delay, most) in backoff.clone().zip(plain) {
        assert!((most * 3 / 4..=most).contains(&delay.as_millis()), "{delay:?} for {most} ms");
    }
    assert!(!backoff.clone().eq(backoff));
    assert_eq!(Backoff::new(0).next(), None);
    assert_eq!(Backoff::new(99).first(Duration::MAX).limit(Duration::MAX).count(), 99);
}

#[test]
fn the_default_limit_is_300_times_the_first_delay_and_at_least_30_s() {
    let minutes = Backoff::new(11).first(ms(60_000)).jitter(false).map(|it| it.as_secs() / 60);
    assert!(minutes.eq([1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]));

    let longest = |backoff: Backoff| backoff.jitter(false).last().unwrap();
    assert_eq!(longest(Backoff::new(40).first(ms(1))), ms(30_000));
    assert_eq!(longest(Backoff::new(40).first(ms(101))), ms(30_300));
    assert_eq!(longest(Backoff::new(40).first(HOUR).first(ms(1))), ms(30_000));
    assert_eq!(longest(Backoff::new(40).first(Duration::MAX)), Duration::MAX);
}

#[test]
fn only_a_limit_that_was_asked_for_shortens_the_first_delay() {
    let long = Backoff::new(2).first(HOUR).jitter(false);
    assert!(long.clone().eq([HOUR, 2 * HOUR]));
    assert!(long.limit(ms(5)).eq([ms(5), ms(5)]));
    assert!(Backoff::new(2).limit(ms(5)).first(HOUR).jitter(false).eq([ms(5), ms(5)]));
}
