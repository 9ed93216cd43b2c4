//! What every backend promises at shutdown.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread;

use pool_factory::{JoinError, Loss, OnShutdown, Pool, Registry, RejectReason, task};

use crate::support::*;

#[test]
fn queued_tasks_are_drained_while_outsiders_are_refused() {
    each_backend(|registry, backend| {
        let (pool, runs) = (backend.pool(registry, 2), Counter::new());
        let blocker = occupy(&pool, 2);
        (0..100).for_each(|_| pool.execute(runs.task()).unwrap());
        let report = during_drain(registry, patient(), || {
            assert_eq!(pool.execute(runs.task()).unwrap_err().reason(), RejectReason::ShuttingDown);
            blocker.open();
        });
        assert_eq!((report.drained(), runs.get()), (102, 100));
        assert!(report.is_clean() && report.met_deadline(), "{report}");
    });
}

#[test]
fn an_idle_pool_does_not_use_its_grace() {
    each_backend(|registry, backend| {
        backend.pool(registry, 2).submit(|| ()).unwrap().join().unwrap();
        let (report, took) = timed(|| registry.shutdown_all_with(patient()));
        assert!(report.is_clean() && took < SLACK, "{report}");
    });
}

#[test]
fn the_deadline_drops_the_queue_even_when_every_thread_is_stuck() {
    each_backend(|registry, backend| {
        let (pool, runs, released) = (backend.pool(registry, 2), Counter::new(), Counter::new());
        let blocker = Blocker::new();
        let stuck = [(); 2].map(|()| pool.submit(blocker.task()).unwrap());
        blocker.wait_for_arrivals(2);
        let queued = [(); 100].map(|()| {
            let (run, capture) = (runs.task(), released.on_drop());
            pool.submit(move || {
                run();
                drop(capture);
            })
            .unwrap()
        });

        let (report, took) = timed(|| registry.shutdown_all_with(options(20, 10)));
        assert_on_time(took, ms(30));
        assert_eq!((report.dropped(), report.abandoned(), report.drained()), (100, 2, 0));
        assert!(stuck.into_iter().all(|it| matches!(it.join(), Err(JoinError::Abandoned))));
        assert!(queued.into_iter().all(|it| matches!(it.join(), Err(JoinError::Dropped))));
        released.wait_for(100);

        blocker.open();
        pool.wait_idle();
        assert_eq!((runs.get(), assert_balanced(&pool).completed), (0, 2));
    });
}

#[test]
fn the_deadline_interrupts_a_running_task_and_rescues_a_queued_one() {
    each_backend(|registry, backend| {
        let (pool, started, rescued) = (backend.pool(registry, 1), Counter::new(), Counter::new());
        let start = started.task();
        let sleeper = pool
            .submit(|| {
                start();
                task::sleep(PATIENCE)
            })
            .unwrap();
        pool.execute_or(rescued.clone(), drop, |rescued| rescued.bump()).unwrap();
        started.wait_for(1);

        let report = registry.shutdown_all_with(cancelling());
        assert!(sleeper.join().unwrap().is_err());
        assert_eq!(rescued.get(), 1);
        let lost = report.pools()[0].lost().iter();
        let lost: Vec<_> = lost.map(|it| (it.loss, it.tasks, it.site.unwrap().file())).collect();
        assert_eq!(lost, [(Loss::Interrupted, 1, file!())]);
        assert_eq!((report.dropped(), report.rescued()), (1, 1));
    });
}

#[test]
fn discard_drops_the_queue_at_once_and_lets_running_tasks_finish() {
    each_backend(|registry, backend| {
        let config = backend.config(1).on_shutdown(OnShutdown::Discard);
        let pool = backend.named(registry, "work", config);
        let blocker = occupy(&pool, 1);
        let queued = pool.submit(|| ()).unwrap();
        let report = during_drain(registry, patient(), || {
            assert!(matches!(queued.join(), Err(JoinError::Dropped)));
            blocker.open();
        });
        assert_eq!((report.drained(), report.dropped(), report.met_deadline()), (1, 1, true));
    });
}

#[test]
fn follow_ups_pass_to_and_from_a_pool_that_has_not_run_anything() {
    fn relay(here: Pool, there: Pool, hops: u32) {
        if hops > 0 {
            there.clone().execute(move || relay(there, here, hops - 1)).unwrap();
        }
    }
    each_backend(|registry, backend| {
        let (io, pool) = (registry.get("io"), backend.pool(registry, 1));
        let first = move |io| {
            task::wait_draining(PATIENCE);
            relay(io, pool, 50);
        };
        io.clone().execute(move || first(io)).unwrap();
        let report = registry.shutdown_all_with(patient());
        assert_eq!((report.drained(), report.panicked()), (51, 0));
    });
}

#[test]
fn a_producer_that_waits_for_room_is_turned_away_when_intake_closes() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).queue_capacity(0));
        let blocker = occupy(&pool, 1);
        let producer = thread::spawn(move || pool.execute(|| ()).unwrap_err().reason());
        thread::sleep(MOMENT);
        during_drain(registry, patient(), || {
            assert_eq!(producer.join().unwrap(), RejectReason::ShuttingDown);
            blocker.open();
        });
    });
}

#[test]
fn a_submit_that_races_the_shutdown_is_run_dropped_or_handed_back() {
    each_backend(|_, backend| {
        for round in 0..20 {
            let (registry, runs) = (Registry::new(), Counter::new());
            let pool = backend.named(&registry, "work", backend.config(2).queue_capacity(16));
            let accepted = thread::scope(|scope| {
                let producer =
                    scope.spawn(|| (0..).take_while(|_| pool.execute(runs.task()).is_ok()).count());
                runs.wait_for(round);
                let terms = if round % 2 == 0 { patient() } else { cancelling() };
                assert_eq!(registry.shutdown_all_with(terms).abandoned(), 0);
                producer.join().unwrap() as u64
            });
            let stats = assert_balanced(&pool);
            assert_eq!((stats.accepted, stats.rejected), (accepted, 1));
            assert_eq!((stats.completed, stats.dropped), (runs.get(), accepted - runs.get()));
        }
    });
}

#[test]
fn a_task_can_shut_its_own_pool_down() {
    each_backend(|_, backend| {
        let registry = Arc::new(Registry::new());
        let (pool, gate) = (backend.pool(&registry, 1), Gate::new());
        let wait = gate.task();
        let closer = pool
            .submit(move || {
                wait();
                registry.shutdown_all_with(patient())
            })
            .unwrap();
        let behind = pool.submit(|| 7).unwrap();
        gate.open();
        assert_eq!(behind.join().unwrap(), 7);
        let report = closer.join().unwrap();
        assert!(report.is_clean() && report.elapsed() < SLACK, "{report}");
    });
}

#[test]
fn shutting_one_pool_down_frees_its_name_and_spares_the_others() {
    each_backend(|registry, backend| {
        let (old, other) = (backend.pool(registry, 1), registry.get("io"));
        old.execute(|| _ = task::wait_draining(PATIENCE)).unwrap();
        assert_eq!(registry.shutdown("work").unwrap().drained(), 1);
        assert_eq!(old.execute(|| ()).unwrap_err().reason(), RejectReason::ShuttingDown);
        for pool in [backend.pool(registry, 1), other] {
            assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
        }
    });
}

#[test]
fn the_threads_that_a_pool_started_have_exited_when_the_shutdown_returns() {
    thread_local!(static LOCAL: RefCell<Option<OnDrop>> = const { RefCell::new(None) });
    each_backend(|registry, backend| {
        let (pool, arrived, exited) = (backend.pool(registry, 3), Counter::new(), Counter::new());
        for _ in 0..3 {
            let (local, meet) = (exited.on_drop(), meet(&arrived, 3));
            pool.execute(move || {
                LOCAL.set(Some(local));
                meet()
            })
            .unwrap();
        }
        registry.shutdown_all_with(patient());
        if !backend.starts_its_threads() {
            exited.wait_for(3);
        }
        assert_eq!((exited.get(), pool.stats().threads), (3, 0));
    });
}
