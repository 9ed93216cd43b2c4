//! Which waiting task starts first, and which one a full pool drops.

use pool_factory::Overflow;
use pool_factory::Priority::{High, Low, Normal};

use crate::support::trace::*;
use crate::support::*;

#[test]
fn a_higher_priority_starts_first_and_equal_ones_in_order() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 1), Trace::default());
        let blocker = occupy(&pool, 1);
        for (name, priority) in [("e", Low), ("c", Normal), ("a", High)] {
            pool.task(trace.task(name)).priority(priority).execute().unwrap();
        }
        for (name, priority) in [("f", Low), ("d", Normal), ("b", High)] {
            trace.sound(&pool, name).priority(priority).execute().unwrap();
        }
        drop(blocker);
        trace.expect(&["a", "b", "c", "d", "e", "f"]);
    });
}

#[test]
fn an_urgent_task_starts_as_the_next_thread_falls_free() {
    each_backend(|registry, backend| {
        let (pool, ran, blocker) = (backend.pool(registry, 1), Counter::new(), Blocker::new());
        pool.pause();
        (0..100).for_each(|_| pool.execute(ran.task()).unwrap());
        pool.execute(blocker.task()).unwrap();
        (0..5_000).for_each(|_| pool.execute(ran.task()).unwrap());
        pool.resume();
        blocker.wait_for_arrivals(1);
        let urgent = pool.task(move || ran.get()).priority(High).submit().unwrap();
        drop(blocker);
        assert_eq!(urgent.join().unwrap(), 100);
    });
}

#[test]
fn a_level_that_has_had_its_turn_since_it_was_passed_over_does_not_overtake() {
    each_backend(|registry, backend| {
        let (pool, trace, blocker) = (backend.pool(registry, 1), Trace::default(), Blocker::new());
        pool.pause();
        (0..60).for_each(|_| pool.task(|| ()).priority(High).execute().unwrap());
        pool.execute(blocker.task()).unwrap();
        pool.execute(trace.task("normal")).unwrap();
        pool.resume();
        blocker.wait_for_arrivals(1);
        (0..4).for_each(|_| pool.task(trace.task("high")).priority(High).execute().unwrap());
        drop(blocker);
        trace.expect(&["high", "high", "high", "high", "normal"]);
    });
}

#[test]
fn each_waiting_level_gets_one_start_in_64() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 1), Trace::default());
        pool.pause();
        for (name, priority, tasks) in [("l", Low, 20), ("n", Normal, 20), ("h", High, 640)] {
            (0..tasks)
                .for_each(|_| pool.task(trace.task(name)).priority(priority).execute().unwrap());
        }
        pool.resume();
        pool.wait_idle();
        for starts in trace.events()[..640].windows(64) {
            let count = |name| starts.iter().filter(|it| *it == name).count();
            assert!(count("l") >= 1 && count("n") >= 1 && count("h") >= 60, "{starts:?}");
        }
    });
}

#[test]
fn a_retry_keeps_its_priority() {
    each_backend(|registry, backend| {
        let (pool, trace) = (backend.pool(registry, 1), Trace::default());
        pool.pause();
        pool.execute(trace.task("b")).unwrap();
        trace.flaky(&pool, "a", 1).priority(High).retry([ms(0)]).execute().unwrap();
        pool.resume();
        trace.expect(&["a", "a", "b"]);
    });
}

#[test]
fn drop_oldest_takes_from_the_lowest_level() {
    each_backend(|registry, backend| {
        let config = backend.config(1).queue_capacity(4).overflow(Overflow::DropOldest);
        let (pool, trace) = (backend.named(registry, "work", config), Trace::default());
        let blocker = occupy(&pool, 1);
        trace.sound(&pool, "a").priority(High).key(1).execute().unwrap();
        trace.sound(&pool, "b").execute().unwrap();
        trace.sound(&pool, "c").priority(Low).key(1).execute().unwrap();
        trace.sound(&pool, "d").execute().unwrap();
        (0..3).for_each(|_| pool.task(|| ()).priority(High).execute().unwrap());
        trace.expect(&["c Dropped", "b Dropped", "d Dropped"]);
        drop(blocker);
        trace.expect(&["c Dropped", "b Dropped", "d Dropped", "a"]);
    });
}
