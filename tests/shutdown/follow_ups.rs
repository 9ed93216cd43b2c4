//! Tasks that are submitted by the tasks of a drain.

use std::sync::Arc;
use std::thread;

use pool_factory::{OnShutdown, Pool, Registry, RejectReason, task};

use crate::support::*;

/// Hands one task on from pool to pool, until `hops` are used up or it is refused.
fn relay(pools: Arc<[Pool]>, hops: usize, ran: Counter) {
    ran.bump();
    if hops > 0 {
        let next = pools[hops % pools.len()].clone();
        drop(next.execute(move || relay(pools, hops - 1, ran)));
    }
}

fn ring(registry: &Registry, sizing: Sizing) -> Arc<[Pool]> {
    ["a", "b", "c"].map(|name| pool_with(registry, name, sizing.threads(2))).into()
}

#[test]
fn follow_ups_run_on_the_own_an_idle_an_unused_and_a_brand_new_pool() {
    each_sizing(|_, sizing| {
        let (registry, ran) = (Arc::new(Registry::new()), Counter::new());
        let [io, idle, _] =
            ["io", "idle", "unused"].map(|name| pool_with(&registry, name, sizing.threads(1)));
        idle.submit(|| ()).unwrap().join().unwrap();
        let (shared, counter) = (Arc::clone(&registry), ran.clone());
        let source = when_draining(&io, move || {
            thread::sleep(MOMENT);
            for name in ["io", "idle", "unused", "new", "cpu"] {
                shared.try_get(name).unwrap().execute(counter.task()).unwrap();
            }
        });

        let report = registry.shutdown_all_with(patient());
        source.join().unwrap();
        let drained: Vec<_> = report.pools().iter().map(|it| (it.name(), it.drained())).collect();
        assert_eq!(drained, [("cpu", 1), ("idle", 1), ("io", 2), ("new", 1), ("unused", 1)]);
        assert_eq!((ran.get(), registry.get("new").stats().threads), (5, 0));
    });
}

#[test]
fn a_pool_born_in_the_drain_is_draining_and_closed_to_outsiders() {
    each_sizing(|_, sizing| {
        let (registry, gate) = (Arc::new(Registry::new()), Blocker::new());
        let (shared, wait) = (Arc::clone(&registry), gate.task());
        let source = when_draining(&pool_with(&registry, "io", sizing.threads(1)), move || {
            shared.get("new").submit(|| (wait(), task::wait_draining(HOUR)).1).unwrap()
        });
        during_drain(&registry, patient(), || {
            gate.wait_for_arrivals(1);
            let reason = registry.get("new").execute(|| ()).unwrap_err().reason();
            assert_eq!(reason, RejectReason::ShuttingDown);
            gate.open();
        });
        assert!(source.join().unwrap().join().unwrap());
    });
}

#[test]
fn a_pool_born_in_the_drain_is_not_held_open_by_a_distant_timer() {
    watchdog(|| {
        let registry = Arc::new(Registry::new());
        let shared = Arc::clone(&registry);
        let _source = when_draining(&registry.get("io"), move || {
            drop(shared.get("new").schedule(HOUR, || ()));
        });
        let (report, took) = timed(|| registry.shutdown_all_with(patient().grace(2 * SLACK)));
        assert!(took < SLACK && report.met_deadline(), "{report}");
    });
}

#[test]
fn a_chain_that_hops_between_pools_is_never_taken_for_finished() {
    each_sizing(|_, sizing| {
        for _ in 0..50 {
            let (registry, ran) = (Registry::new(), Counter::new());
            let (pools, counter) = (ring(&registry, sizing), ran.clone());
            let _source = when_draining(&pools[0].clone(), || relay(pools, 30, counter));
            let report = registry.shutdown_all_with(patient());
            assert_eq!((ran.get(), report.drained()), (31, 31));
        }
    });
}

#[test]
fn an_endless_chain_stops_at_the_deadline() {
    each_sizing(|_, sizing| {
        for _ in 0..50 {
            let (registry, ran) = (Registry::new(), Counter::new());
            let pools = ring(&registry, sizing);
            relay(Arc::clone(&pools), usize::MAX, ran.clone());
            let (report, took) = timed(|| registry.shutdown_all_with(patient().grace(ms(2))));
            assert_on_time(took, ms(2));
            assert!(!report.met_deadline(), "{report}");
            let completed: u64 = pools.iter().map(|pool| assert_balanced(pool).completed).sum();
            assert_eq!((ran.get(), report.abandoned()), (1 + completed, 0));
        }
    });
}

#[test]
fn a_destructor_of_a_task_can_send_a_follow_up() {
    each_sizing(|registry, sizing| {
        let (pools, ran) = (ring(registry, sizing), Counter::new());
        let (next, run) = (pools[1].clone(), ran.task());
        let capture = OnDrop::new(move || next.execute(run).unwrap());
        let _source = when_draining(&pools[0], capture.into_task());
        assert_eq!((registry.shutdown_all_with(patient()).drained(), ran.get()), (2, 1));
    });
}

#[test]
fn a_discarding_pool_still_runs_follow_ups() {
    each_sizing(|_, sizing| {
        for _ in 0..100 {
            let (registry, ran) = (Registry::new(), Counter::new());
            let config = sizing.threads(1).on_shutdown(OnShutdown::Discard);
            let pool = |name: u8| pool_with(&registry, &name.to_string(), config.clone());
            let (pools, counter): (Vec<_>, _) = ((0..8).map(pool).collect(), ran.clone());
            let source = registry.get("source");
            let eager = move || {
                counter.bump();
                while !task::is_draining() {
                    thread::yield_now();
                }
                pools.iter().for_each(|pool| drop(pool.execute(counter.task())));
            };
            source.execute(eager).unwrap();
            ran.wait_for(1);
            assert_eq!(registry.shutdown_all_with(patient()).dropped(), 0);
        }
    });
}

#[test]
fn follow_ups_can_be_turned_off() {
    each_sizing(|_, sizing| {
        let registry = Arc::new(Registry::new());
        let (pools, shared) = (ring(&registry, sizing), Arc::clone(&registry));
        let reasons = when_draining(&pools[0], move || {
            ["a", "b", "new"].map(|name| shared.get(name).execute(|| ()).unwrap_err().reason())
        });
        assert_eq!(registry.shutdown_all_with(patient().follow_ups(false)).drained(), 1);
        assert_eq!(reasons.join().unwrap(), [RejectReason::ShuttingDown; 3]);
    });
}

#[test]
fn after_the_deadline_follow_ups_are_refused() {
    each_sizing(|_, sizing| {
        let registry = Arc::new(Registry::new());
        let (pools, shared) = (ring(&registry, sizing), Arc::clone(&registry));
        let reasons = when_draining(&pools[0], move || {
            task::sleep(HOUR).unwrap_err();
            ["a", "b", "new"].map(|name| shared.get(name).execute(|| ()).unwrap_err().reason())
        });
        eventually("the task runs", || pools[0].stats().running == 1);
        registry.shutdown_all_with(hasty());
        assert_eq!(reasons.join().unwrap(), [RejectReason::ShuttingDown; 3]);
    });
}

#[test]
fn a_tasks_own_thread_and_another_registrys_task_are_outsiders() {
    each_sizing(|registry, sizing| {
        let (pool, other) = (pool_with(registry, "io", sizing.threads(2)), Registry::new());
        let (own, foreign) = (pool.clone(), other.get("io"));
        let reasons = when_draining(&pool, move || {
            let attempt = move || own.execute(|| ()).unwrap_err().reason();
            let from_thread = thread::spawn(attempt.clone()).join().unwrap();
            [from_thread, foreign.submit(attempt).unwrap().join().unwrap()]
        });
        registry.shutdown_all_with(patient());
        assert_eq!(reasons.join().unwrap(), [RejectReason::ShuttingDown; 2]);
    });
}

#[test]
fn a_pool_that_drains_alone_takes_only_its_own_follow_ups() {
    each_sizing(|registry, sizing| {
        let pools = ring(registry, sizing);
        let (own, neighbour) = (pools[0].clone(), pools[1].clone());
        let answers = when_draining(&pools[0], move || {
            let attempt = move || own.execute(|| ()).map_err(|rejected| rejected.reason());
            [attempt(), neighbour.submit(attempt).unwrap().join().unwrap()]
        });
        assert_eq!(registry.shutdown("a").unwrap().drained(), 2);
        assert_eq!(answers.join().unwrap(), [Ok(()), Err(RejectReason::ShuttingDown)]);
    });
}

#[test]
fn a_follow_up_waits_for_room_across_the_close() {
    each_sizing(|registry, sizing| {
        let full = pool_with(registry, "full", sizing.threads(1).queue_capacity(0));
        let (blocker, source) = (occupy(&full, 1), registry.get("source"));
        let attempt = move || full.execute(|| ());
        let early = source.submit(attempt.clone()).unwrap();
        let late = when_draining(&source, attempt);
        assert!(!early.wait_timeout(MOMENT));
        let report = during_drain(registry, patient(), || {
            assert!(!late.wait_timeout(MOMENT) && !early.is_finished());
            drop(blocker);
        });
        assert_is!([early.join(), late.join()], [Ok(Ok(())), Ok(Ok(()))]);
        assert_eq!(report.pool("full").unwrap().drained(), 3);
    });
}

#[test]
fn a_follow_up_waits_for_room_only_until_the_deadline() {
    each_sizing(|registry, sizing| {
        let full = pool_with(registry, "full", sizing.threads(1).queue_capacity(0));
        let (blocker, source) = (occupy(&full, 1), registry.get("source"));
        let waiter = when_draining(&source, move || {
            let _until_the_answer = blocker;
            (full.execute(|| ()).unwrap_err().reason(), task::is_cancelled())
        });
        eventually("the task runs", || source.stats().running == 1);
        registry.shutdown_all_with(hasty());
        assert_eq!(waiter.join().unwrap(), (RejectReason::ShuttingDown, true));
    });
}
