//! No run or retry starts after a task's time is up.

use std::iter;
use std::time::Duration;

use pool_factory::{JoinError, Overflow};

use crate::support::trace::*;
use crate::support::*;

#[test]
fn a_task_expires_wherever_it_waits_even_while_every_worker_is_stuck() {
    each_backend(|registry, backend| {
        let (pool, trace, blocker) = (backend.pool(registry, 1), Trace::default(), Blocker::new());
        pool.task(blocker.task()).key(1).execute().unwrap();
        blocker.wait_for_arrivals(1);
        let ((), took) = timed(|| {
            let builders = [
                trace.sound(&pool, "ready"),
                trace.sound(&pool, "in line").key(1),
                trace.sound(&pool, "delayed").delay(Duration::MAX),
            ];
            for handle in builders.map(|it| it.expire_after(ms(20)).submit().unwrap()) {
                assert_is!(handle.join(), Err(JoinError::Dropped));
            }
        });
        assert_on_time(took, ms(20));
        trace.expect(&["ready Expired", "in line Expired", "delayed Expired"]);
        let s = assert_balanced(&pool);
        assert_eq!((s.dropped, s.expired, s.queued), (3, 3, 0));
    });
}

#[test]
fn an_expired_task_gives_up_its_captures_its_room_and_its_key() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).queue_capacity(0));
        let released = Counter::new();
        pool.pause();
        pool.task(released.on_drop().into_task()).key(1).expire_after(ms(5)).execute().unwrap();
        let next = pool.task(|| ()).key(1).submit().unwrap();
        released.wait_for(1);
        pool.resume();
        next.join().unwrap();
    });
}

#[test]
fn a_run_that_has_begun_goes_on_but_is_not_retried() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 1), Trace::default());
        // On a loaded machine the first run may not begin in time.
        for lifetime in iter::successors(Some(ms(20)), |&it| Some(2 * it)) {
            let noted = trace.clone();
            let run = move |_: &mut Name| {
                noted.note(pool_factory::task::sleep(lifetime).is_ok());
                Err::<(), _>("down")
            };
            let builder = pool.task_with("a", run).retry(iter::repeat(ms(0)));
            let handle = builder.expire_after(lifetime).submit().unwrap();
            assert_is!(handle.join(), Err(JoinError::Dropped));
            if !trace.events().is_empty() {
                break;
            }
        }
        assert_eq!(trace.events(), ["true"]);
        assert_eq!(assert_balanced(&pool).retried, 0);
    });
}

#[test]
fn expiry_ends_endless_retries() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 1), Trace::default());
        for delay in [ms(1), HOUR] {
            let builder = pool.task_with("a", |_| Err::<(), _>("down")).rescue(trace.rescue());
            let handle = builder.retry(iter::repeat(delay)).expire_after(ms(15)).submit();
            assert_is!(handle.unwrap().join(), Err(JoinError::Dropped));
        }
        trace.expect(&["a Expired", "a Expired"]);
    });
}

#[test]
fn a_lifetime_of_zero_never_runs_and_the_longest_always_does() {
    each_backend(|registry, backend| {
        let config = backend.config(1).queue_capacity(0).overflow(Overflow::CallerRuns);
        let pool = backend.named(registry, "work", config);
        for is_full in [false, true] {
            let _blocker = is_full.then(|| occupy(&pool, 1));
            let run = |lifetime| pool.task(|| 7).expire_after(lifetime).submit().unwrap().join();
            assert_is!(run(Duration::ZERO), Err(JoinError::Dropped));
            assert_is!(run(Duration::MAX), Ok(7));
        }
    });
}
