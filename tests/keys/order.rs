//! Tasks with equal keys run one at a time, in the order in which they were accepted.

use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::thread;

use futures_lite::future::{block_on, poll_once};
use pool_factory::{JoinError, KeyId, Overflow, Priority, RejectReason};

use crate::support::trace::*;
use crate::support::*;

#[test]
fn each_key_keeps_its_order_and_never_has_two_tasks_at_once() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(4).queue_capacity(50));
        let next = Arc::new([const { Mutex::new(0) }; 5]);
        for index in 0..2_000 {
            let next = Arc::clone(&next);
            let run = move || {
                let mut next = next[index % 5].try_lock().unwrap();
                assert_eq!(*next, index / 5);
                *next += 1;
            };
            let priority = [Priority::Low, Priority::Normal, Priority::High][index % 3];
            pool.task(run).key(index % 5).priority(priority).execute().unwrap();
        }
        pool.wait_idle();
        assert_eq!(assert_balanced(&pool).completed, 2_000);
    });
}

#[test]
fn a_waiting_key_holds_no_thread_and_nothing_overtakes_a_retry() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 1), Trace::default());
        let first = trace.flaky(&pool, "a", 1).key("k").retry([HOUR]).submit().unwrap();
        trace.sound(&pool, "b").key(String::from("k")).priority(Priority::High).execute().unwrap();
        trace.sound(&pool, "other").key("other").execute().unwrap();
        trace.expect(&["a", "other"]);
        pool.pause();
        assert!(first.cancel());
        trace.expect(&["a", "other", "a Withdrawn"]);
        pool.resume();
        trace.expect(&["a", "other", "a Withdrawn", "b"]);
    });
}

#[test]
fn equal_keys_on_two_pools_have_nothing_to_do_with_each_other() {
    each_backend(|registry, backend| {
        let arrived = Counter::new();
        let pools = ["one", "two"].map(|name| backend.named(registry, name, backend.config(1)));
        let handles = pools.map(|pool| pool.task(meet(&arrived, 2)).key(7).submit().unwrap());
        handles.into_iter().for_each(|handle| handle.join().unwrap());
    });
}

#[test]
fn a_delayed_task_takes_its_place_when_it_is_due() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 2), Trace::default());
        pool.task(trace.task("never")).key(1).delay(HOUR).execute().unwrap();
        pool.pause();
        pool.task(trace.task("a")).key(1).execute().unwrap();
        pool.task(trace.task("b")).key(1).delay(ms(1)).execute().unwrap();
        eventually("it is in line", || !registry.snapshot().pools[0].longest_lines.is_empty());
        pool.task(trace.task("c")).key(1).execute().unwrap();
        pool.resume();
        trace.expect(&["a", "b", "c"]);
    });
}

#[test]
fn a_key_is_not_free_until_the_rescue_of_a_failure_has_returned() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 2);
        let (trace, blocker) = (Trace::default(), Blocker::new());
        let wait = blocker.task();
        trace.flaky(&pool, "a", 1).key(1).rescue(|_, _| wait()).execute().unwrap();
        let second = pool.task(|| ()).key(1).submit().unwrap();
        blocker.wait_for_arrivals(1);
        assert!(!second.wait_timeout(MOMENT));
        drop(blocker);
        second.join().unwrap();
    });
}

#[test]
fn a_task_that_expires_or_is_withdrawn_is_rescued_at_once_and_holds_nothing() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 4), Trace::default());
        let rescue = Blocker::new();
        let stuck = |name| {
            let wait = rescue.task();
            trace.sound(&pool, name).rescue(|_, _| wait()).key(1)
        };
        pool.pause();
        let holder = stuck("a").submit().unwrap();
        stuck("b").expire_after(ms(1)).execute().unwrap();
        trace.sound(&pool, "c").key(1).execute().unwrap();
        rescue.wait_for_arrivals(1);
        assert!(holder.cancel());
        pool.resume();
        trace.expect(&["c"]);
    });
}

#[test]
fn where_caller_runs_would_overtake_the_caller_waits() {
    each_backend(|registry, backend| {
        let config = backend.config(1).queue_capacity(0).overflow(Overflow::CallerRuns);
        let (pool, trace) = (backend.named(registry, "work", config), Trace::default());
        let blocker = Blocker::new();
        pool.task(blocker.task()).key(1).execute().unwrap();
        let here = pool.task(|| thread::current().id()).key(2).submit().unwrap();
        assert_eq!(here.join().unwrap(), thread::current().id());
        thread::scope(|scope| {
            let caller = scope.spawn(|| pool.task(trace.task("b")).key(1).execute().unwrap());
            thread::sleep(MOMENT);
            assert!(!caller.is_finished());
            trace.note("a");
            blocker.open();
        });
        trace.expect(&["a", "b"]);
    });
}

#[test]
fn a_task_that_joins_a_later_one_of_its_key_withdraws_it() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 2);
        for delay in [ms(0), ms(5)] {
            let (own, trace) = (pool.clone(), Trace::default());
            let noted = trace.clone();
            let first = move || noted.sound(&own, "b").key(1).delay(delay).submit().unwrap().join();
            let first = pool.task(first).key(1).submit().unwrap();
            assert_is!(first.join(), Ok(Err(JoinError::Cancelled)));
            trace.expect(&["b Withdrawn"]);
        }
        pool.task(|| ()).key(1).submit().unwrap().join().unwrap();
    });
}

#[test]
fn on_one_thread_a_task_can_join_the_last_of_another_keys_line() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 1), Trace::default());
        let (own, noted) = (pool.clone(), trace.clone());
        let outer = pool.submit(move || {
            noted.flaky(&own, "a", 1).retry([ms(1)]).key(1).execute().unwrap();
            noted.sound(&own, "b").key(1).execute().unwrap();
            noted.sound(&own, "c").key(1).submit().unwrap().join()
        });
        assert_is!(outer.unwrap().join(), Ok(Ok(Ok(()))));
        trace.expect(&["a", "a", "b", "c"]);
    });
}

#[test]
fn a_full_key_alone_counts_as_full_under_every_rule() {
    use Overflow::{Block, CallerRuns, DropOldest, Reject};
    each_backend(|registry, backend| {
        for overflow in [Block, Reject, CallerRuns, DropOldest] {
            let config = backend.config(1).key_capacity(2).overflow(overflow);
            let pool = backend.named(registry, &format!("{overflow:?}"), config);
            let (blocker, trace) = (occupy(&pool, 1), Trace::default());
            pool.task(|| ()).key(2).try_execute().unwrap();
            for name in ["a", "b"] {
                trace.sound(&pool, name).key(1).try_execute().unwrap();
            }
            pool.task(|| ()).key(3).try_execute().unwrap();
            let mut third = Box::pin(trace.sound(&pool, "c").key(1).execute_async());
            match (overflow, block_on(poll_once(&mut third))) {
                (Reject, Some(Err(refused))) => {
                    assert_eq!(refused.reason(), RejectReason::Full);
                    drop(blocker);
                    trace.expect(&["a", "b"]);
                }
                (DropOldest, Some(Ok(()))) => {
                    trace.expect(&["a Dropped"]);
                    drop(blocker);
                    trace.expect(&["a Dropped", "b", "c"]);
                }
                (Block | CallerRuns, None) => {
                    drop(blocker);
                    block_on(third).unwrap();
                    trace.expect(&["a", "b", "c"]);
                }
                other => panic!("{other:?}"),
            }
        }
    });
}

#[test]
fn by_default_a_key_holds_65_536_tasks() {
    with_registry(|registry| {
        let pool = registry.get("work");
        pool.pause();
        let accepted = (0..70_000).take_while(|_| pool.task(|| ()).key(1).try_execute().is_ok());
        assert_eq!(accepted.count(), 65_536);
        pool.task(|| ()).key(2).try_execute().unwrap();
        registry.shutdown_all_with(cancelling());
    });
}

#[test]
fn keys_are_equal_by_value_whatever_their_types() {
    assert_eq!(KeyId::of("a"), KeyId::of(String::from("a")));
    assert_eq!(KeyId::of((7_u32, "a")), KeyId::of((7_u64, String::from("a"))));
    assert_eq!(KeyId::of(-7_i8), KeyId::of(-7_i64));
    assert_ne!(KeyId::of(-1_i64), KeyId::of(u64::MAX));
    assert_ne!(KeyId::of(("ab", "c")), KeyId::of(("a", "bc")));
}

#[test]
fn a_hash_that_panics_reaches_the_caller_before_anything_is_accepted() {
    struct Broken;
    impl Hash for Broken {
        fn hash<H: Hasher>(&self, _: &mut H) {
            panic_quietly("the hash")
        }
    }
    with_registry(|registry| {
        let pool = registry.get("work");
        assert!(catch_unwind(AssertUnwindSafe(|| pool.task(|| ()).key(Broken).execute())).is_err());
        assert_eq!(assert_balanced(&pool).accepted, 0);
        pool.task(|| ()).key(1).submit().unwrap().join().unwrap();
    });
}
