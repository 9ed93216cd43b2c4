//! Tasks that wait for their own pool, which must not become a wait for themselves.

use std::sync::{Arc, mpsc};
use std::thread;

use pool_factory::{JoinError, Overflow, Pool, Registry, RejectReason, TaskHandle, task};

use crate::support::*;

/// Runs `f` on a pool of one thread with five tasks queued behind it, and counts those that had run
/// by the time it returned.
fn with_tasks_behind<T: Send + 'static>(
    sizing: Sizing,
    f: fn(Arc<Registry>, &Pool) -> T,
) -> (T, u64) {
    let (registry, ran, gate) = (Arc::new(Registry::new()), Counter::new(), Gate::new());
    let pool = pool_with(&registry, "io", sizing.threads(1));
    let (own, counter, wait) = (pool.clone(), ran.clone(), gate.task());
    let handle = pool.submit(move || {
        wait();
        let (value, took) = timed(|| f(registry, &own));
        assert!(took < SLACK, "it waited {took:?}");
        (value, counter.get())
    });
    (0..5).for_each(|_| pool.execute(ran.task()).unwrap());
    gate.open();
    handle.unwrap().join().unwrap()
}

/// Has one task on each of `pools` run `f` with the next pool, once all of them are running.
fn in_a_circle<T: Send + 'static>(pools: &[Pool], f: fn(&Pool) -> T) -> Vec<T> {
    let (met, all) = (Counter::new(), pools.len() as u64);
    let start = |(pool, next): (&Pool, &Pool)| {
        let (met, next) = (met.clone(), next.clone());
        pool.submit(move || (met.bump(), met.wait_for(all), f(&next)).2).unwrap()
    };
    let handles: Vec<_> = pools.iter().zip(pools.iter().cycle().skip(1)).map(start).collect();
    handles.into_iter().map(|handle| handle.join().unwrap()).collect()
}

#[test]
fn a_task_can_shut_all_down() {
    each_sizing(|_, sizing| {
        let (report, ran) = with_tasks_behind(sizing, |registry, _| registry.shutdown_all());
        assert_eq!((ran, report.drained(), report.abandoned()), (5, 5, 0));
        assert!(report.is_clean() && report.met_deadline() && !report.is_cleaning_up());
    });
}

#[test]
fn a_task_can_shut_its_own_pool_down() {
    each_sizing(|_, sizing| {
        let (report, ran) = with_tasks_behind(sizing, |it, _| it.shutdown("io").unwrap());
        assert_eq!((ran, report.drained(), report.is_clean()), (5, 5, true));
    });
}

#[test]
fn a_task_can_drop_the_registry() {
    each_sizing(|_, sizing| {
        let outcome = with_tasks_behind(sizing, |last, _| (drop(last), task::is_draining()).1);
        assert_eq!(outcome, (true, 5));
    });
}

#[test]
fn a_task_can_wait_for_its_pool_to_be_idle() {
    each_sizing(|registry, sizing| {
        assert_eq!(with_tasks_behind(sizing, |_, pool| pool.wait_idle()), ((), 5));

        let pool = pool_with(registry, "io", sizing.threads(2));
        let (_blocker, own) = (occupy(&pool, 1), pool.clone());
        assert!(!pool.submit(move || own.wait_idle_timeout(MOMENT)).unwrap().join().unwrap());
    });
}

#[test]
fn a_pool_is_back_to_its_size_after_a_task_waited_for_it() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let own = pool.clone();
        let waiter = pool.submit(move || (own.execute(|| ()).unwrap(), own.wait_idle()));
        waiter.unwrap().join().unwrap();
        let (_blocker, extra) = (occupy(&pool, 1), pool.submit(|| ()).unwrap());
        assert!(!extra.wait_timeout(MOMENT));
        eventually("one thread is left", || pool.stats().threads == 1);
    });
}

#[test]
fn every_worker_can_wait_for_the_pool_at_once() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(4));
        assert_eq!(in_a_circle(&vec![pool; 4], |pool| pool.wait_idle_timeout(HOUR)), [true; 4]);
    });
}

#[test]
fn an_outsider_still_waits_for_a_task_that_is_excused() {
    each_sizing(|registry, sizing| {
        let (pool, gate) = (pool_with(registry, "io", sizing.threads(1)), Blocker::new());
        let (own, wait) = (pool.clone(), gate.task());
        pool.execute(move || (own.wait_idle(), wait()).1).unwrap();
        assert!(!pool.wait_idle_timeout(MOMENT));
        gate.wait_for_arrivals(1);
        assert_eq!(registry.shutdown_all_with(options(0, 0)).abandoned(), 1);
    });
}

#[test]
fn many_tasks_can_join_a_shutdown_that_is_under_way() {
    each_sizing(|_, sizing| {
        let registry = Arc::new(Registry::new());
        let pool = pool_with(&registry, "io", sizing.threads(2));
        let join_in = |()| {
            let registry = Arc::clone(&registry);
            when_draining(&pool, move || registry.shutdown_all().to_string())
        };
        let callers = [(); 6].map(join_in);
        let report = registry.shutdown_all_with(patient());
        assert!(report.is_clean() && report.met_deadline(), "{report}");
        callers.into_iter().for_each(|it| assert_eq!(it.join().unwrap(), report.to_string()));
    });
}

#[test]
fn a_task_that_shuts_down_does_not_keep_a_follow_up_waiting_for_its_place() {
    each_sizing(|_, sizing| {
        let registry = Arc::new(Registry::new());
        let pool = pool_with(&registry, "io", sizing.threads(1).queue_capacity(0));
        let target = pool.clone();
        let source = when_draining(&registry.get("source"), move || target.execute(|| ()));
        let caller = pool.submit(move || registry.shutdown_all_with(patient().grace(SLACK)));
        assert_is!(source.join(), Ok(Ok(())));
        assert_eq!(caller.unwrap().join().unwrap().drained(), 2);
    });
}

#[test]
fn the_caller_is_not_abandoned_with_a_stuck_neighbour() {
    each_sizing(|_, sizing| {
        let registry = Arc::new(Registry::new());
        let pool = pool_with(&registry, "io", sizing.threads(2));
        let _stuck = occupy(&pool, 1);
        let caller = pool.submit(move || registry.shutdown_all_with(options(10, 10))).unwrap();
        assert_eq!(caller.join().unwrap().abandoned(), 1);
    });
}

#[test]
fn a_task_that_runs_inside_another_can_shut_down() {
    each_sizing(|_, sizing| {
        let (report, ran) = with_tasks_behind(sizing, |registry, pool| {
            pool.submit(move || registry.shutdown_all()).unwrap().join().unwrap()
        });
        assert_eq!((ran, report.is_clean()), (5, true));
    });
}

#[test]
fn a_task_that_its_caller_runs_can_shut_down() {
    each_sizing(|_, sizing| {
        let registry = Arc::new(Registry::new());
        let config = sizing.threads(1).queue_capacity(0).overflow(Overflow::CallerRuns);
        let pool = pool_with(&registry, "io", config);
        let _filler = when_draining(&pool, || ());
        let report = pool.submit(move || registry.shutdown_all()).unwrap().join().unwrap();
        assert_eq!((report.drained(), report.is_clean()), (1, true));
    });
}

#[test]
fn joining_a_queued_task_of_the_own_pool_runs_it_and_no_other() {
    each_sizing(|_, sizing| {
        let outcome = with_tasks_behind(sizing, |registry, pool| {
            let inner = pool.submit(|| thread::current().id()).unwrap().join().unwrap();
            (inner == thread::current().id(), registry)
        });
        assert_is!(outcome, ((true, _), 0));
    });
}

#[test]
fn tasks_can_fork_and_join_deeper_than_the_pool_is_wide() {
    fn leaves(pool: &Pool, depth: u32) -> u64 {
        let half = |()| {
            let own = pool.clone();
            pool.submit(move || if depth == 1 { 1 } else { leaves(&own, depth - 1) }).unwrap()
        };
        [(); 2].map(half).into_iter().map(|handle| handle.join().unwrap()).sum()
    }
    each_sizing(|registry, sizing| {
        for threads in [1, 3] {
            let config = sizing.threads(threads).queue_capacity(2);
            let pool = pool_with(registry, &threads.to_string(), config);
            assert_eq!(leaves(&pool, 9), 512);
            assert_eq!(assert_balanced(&pool).completed, 1_022);
        }
    });
}

#[test]
fn a_task_run_by_its_joiner_keeps_its_own_panic_and_cancellation() {
    each_sizing(|registry, sizing| {
        let (pool, gate) = (pool_with(registry, "io", sizing.threads(1)), Blocker::new());
        let (own, wait) = (pool.clone(), gate.task());
        let outer = pool.submit(move || {
            wait();
            let panicked = own.submit(|| panic_quietly("inner")).unwrap().join();
            let inner_cancelled = own.submit(task::is_cancelled).unwrap().join().unwrap();
            (panicked, inner_cancelled, task::is_cancelled())
        });
        let outer = outer.unwrap();
        gate.wait_for_arrivals(1);
        outer.cancel();
        gate.open();
        assert_is!(outer.join(), Ok((Err(JoinError::Panicked(_)), false, true)));
    });
}

#[test]
fn joining_does_not_start_a_task_after_the_deadline() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let (sender, inner) = mpsc::channel::<TaskHandle<()>>();
        let outer = pool.submit(move || (task::sleep(HOUR), inner.recv().unwrap().join()).1);
        sender.send(pool.submit(|| ()).unwrap()).unwrap();
        eventually("the task runs", || pool.stats().running == 1);
        registry.shutdown_all_with(hasty());
        assert_is!(outer.unwrap().join(), Ok(Err(JoinError::Dropped)));
    });
}

#[test]
fn neither_an_outsider_nor_another_pools_task_runs_what_it_joins() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1));
        let blocker = occupy(&pool, 1);
        let join = move || pool.submit(|| thread::current().id()).unwrap().join().unwrap();
        let outsider = thread::spawn(join.clone());
        let foreigner = registry.get("other").submit(join).unwrap();
        assert!(!foreigner.wait_timeout(MOMENT) && !outsider.is_finished());
        drop(blocker);
        assert_eq!(outsider.join().unwrap(), foreigner.join().unwrap());
    });
}

#[test]
fn a_task_is_let_into_its_own_full_pool_unless_it_only_tries() {
    each_sizing(|registry, sizing| {
        let pool = pool_with(registry, "io", sizing.threads(1).queue_capacity(0));
        let answers = in_a_circle(&[pool], |own| {
            (0..3).for_each(|_| own.execute(|| ()).unwrap());
            (own.stats().queued, own.try_execute(|| ()).unwrap_err().reason())
        });
        assert_eq!(answers, [(3, RejectReason::Full)]);
    });
}

#[test]
fn full_pools_that_feed_each_other_in_a_circle_all_go_on() {
    each_sizing(|registry, sizing| {
        for length in [2, 3, 5] {
            let config = sizing.threads(1).queue_capacity(0);
            let pool = |at| pool_with(registry, &format!("{at} of {length}"), config.clone());
            let pools: Vec<_> = (0..length).map(pool).collect();
            for _ in 0..20 {
                let accepted = in_a_circle(&pools, |next| next.execute(|| ()).is_ok());
                assert_eq!(accepted, vec![true; length]);
                pools.iter().for_each(Pool::wait_idle);
            }
        }
    });
}

#[test]
fn a_task_waits_for_room_in_a_pool_that_no_longer_waits_for_its_own() {
    each_sizing(|registry, sizing| {
        let config = sizing.threads(1).queue_capacity(0);
        let [a, b] = ["a", "b"].map(|name| pool_with(registry, name, config.clone()));
        for (source, full) in [(&a, &b), (&b, &a)] {
            let (blocker, target) = (occupy(full, 1), full.clone());
            let producer = source.submit(move || target.execute(|| ())).unwrap();
            assert!(!producer.wait_timeout(MOMENT));
            drop(blocker);
            assert_is!(producer.join(), Ok(Ok(())));
        }
    });
}
