//! The report matches what was really lost. `tests/lifecycle/losses.rs` has the exit status.

use std::sync::mpsc;
use std::thread;

use pool_factory::{Loss, Overflow, RejectReason};

use crate::support::*;

#[test]
fn a_refused_follow_up_is_reported_with_its_call_site() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        let own = pool.clone();
        let refused = when_draining(&pool, move || (own.schedule(HOUR, || ()).is_err(), line!()));
        let report = registry.shutdown_all_with(patient());
        let ((is_refused, line), lost) = (refused.join().unwrap(), report.pools()[0].lost());
        assert!(is_refused && !report.is_clean() && report.met_deadline(), "{report}");
        assert_eq!((report.refused(), lost.len(), lost[0].loss), (1, 1, Loss::Refused));
        assert_eq!(lost[0].site.unwrap().line(), line);
    });
}

#[test]
fn a_refused_batch_is_reported_whole_unless_it_is_taken_back() {
    each_backend(|registry, backend| {
        let config = backend.config(1).queue_capacity(0).overflow(Overflow::DropOldest);
        let pool = backend.named(registry, "work", config);
        let own = pool.clone();
        let taken_back = when_draining(&pool, move || {
            let refuse = |tasks| own.execute_batch((0..tasks).map(|_| || ())).unwrap_err();
            drop(refuse(83));
            refuse(5).into_tasks().count()
        });
        let report = registry.shutdown_all_with(patient());
        assert_eq!((report.refused(), taken_back.join().unwrap()), (83, 5));
    });
}

#[test]
fn a_follow_up_that_is_taken_back_or_never_welcome_is_not_lost() {
    each_backend(|registry, backend| {
        let pools = ["a", "b"].map(|name| backend.named(registry, name, backend.config(1)));
        let [a, b] = pools.clone();
        let _a = when_draining(&pools[0], move || {
            a.schedule(HOUR, || ()).unwrap_err().into_task()();
            a.task_with(7, |_| Ok::<_, String>(())).delay(HOUR).execute().unwrap_err().into_data()
        });
        let refused = when_draining(&pools[1], move || b.execute(|| ()).unwrap_err().reason());
        for (name, follow_ups) in [("a", true), ("b", false)] {
            let report = registry.shutdown_with(name, patient().follow_ups(follow_ups)).unwrap();
            assert!(report.is_clean() && report.refused() == 0, "{report}");
        }
        assert_eq!(refused.join().unwrap(), RejectReason::ShuttingDown);
    });
}

#[test]
fn rescued_tasks_are_not_lost_and_one_thread_rescues_them_in_order() {
    each_backend(|registry, backend| {
        let (pool, (sender, rescued)) = (backend.pool(registry, 1), mpsc::channel());
        let _busy = occupy_until_cancelled(&pool);
        for number in 0..100 {
            let sender = sender.clone();
            let rescue = move |number| (thread::sleep(ms(1) / 4), sender.send(number).unwrap()).1;
            pool.execute_or(number, drop, rescue).unwrap();
        }
        let report = registry.shutdown_all_with(hasty());
        assert_eq!((report.dropped(), report.rescued(), report.pending_rescues()), (100, 100, 0));
        assert!(report.pools()[0].lost().iter().all(|lost| lost.loss == Loss::Interrupted));
        assert!(rescued.try_iter().eq(0..100));
    });
}

#[test]
fn the_rescue_of_an_evicted_task_holds_up_the_shutdown_and_not_the_submitter() {
    each_backend(|registry, backend| {
        let config = backend.config(1).queue_capacity(1).overflow(Overflow::DropOldest);
        let pool = backend.named(registry, "work", config);
        let (busy, in_rescue) = (occupy(&pool, 1), Blocker::new());
        pool.execute_or(in_rescue.clone(), drop, |gate| gate.wait()).unwrap();
        pool.try_execute(|| ()).unwrap();
        in_rescue.wait_for_arrivals(1);
        drop(busy);
        let report = registry.shutdown_all_with(options(30, 0));
        assert!(!report.is_clean() && report.pending_rescues() == 1, "{report}");
    });
}

#[test]
fn a_shutdown_waits_for_the_destructor_of_a_repeat_that_was_running() {
    each_backend(|registry, backend| {
        let (pool, started, released) = (backend.pool(registry, 1), Counter::new(), Counter::new());
        let (release, start) = (released.task(), started.clone());
        let capture = OnDrop::new(move || (std::thread::sleep(MOMENT), release()).1);
        let run = move || {
            let _capture = &capture;
            start.bump();
            pool_factory::task::wait_draining(HOUR);
        };
        pool.schedule_with_fixed_delay(ms(0), HOUR, run).unwrap();
        started.wait_for(1);
        assert!(!registry.shutdown_all().pools()[0].is_cleaning_up());
        assert_eq!(released.get(), 1);
    });
}
