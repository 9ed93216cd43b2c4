//! An error is not a success.

use std::fmt;

use log::Level;
use pool_factory::{RejectReason, task};

use crate::support::observers::{Log, Metrics};
use crate::support::*;

#[test]
fn an_error_counts_as_failed_and_as_completed() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        for result in [Ok(()), Err("no disk"), Err("no route")] {
            pool.execute_fallible(move || result).unwrap();
        }
        pool.execute_fallible::<_, &str>(|| panic_quietly("no luck")).unwrap();
        pool.wait_idle();
        let stats = assert_balanced(&pool);
        assert_eq!((stats.completed, stats.failed, stats.panicked), (3, 2, 1));
    });
}

#[test]
fn an_error_is_logged_on_one_line_with_its_call_site() {
    with_registry(|registry| {
        let (pool, log) = (registry.get("logged"), Log::of("logged"));
        pool.execute_fallible(|| Ok::<(), &str>(())).unwrap();
        let line = line!() + 1;
        pool.execute_fallible(|| Err("550 no such\nuser")).unwrap();
        pool.wait_idle();
        let [logged] = &log.at(Level::Error)[..] else { panic!("{:?}", log.at(Level::Error)) };
        assert!(logged.contains(&format!("{}:{line} ", file!())), "{logged}");
        assert!(logged.ends_with(r"550 no such\nuser"), "{logged}");
    });
}

#[test]
fn the_report_counts_the_errors_of_the_drain_and_the_metrics_all() {
    with_registry(|registry| {
        let (pool, metrics) = (registry.get("failing"), Metrics::of("failing"));
        pool.execute_fallible(|| Err("before")).unwrap();
        pool.wait_idle();
        pool.execute_fallible(|| {
            task::wait_draining(PATIENCE);
            Err("during")
        })
        .unwrap();

        let report = registry.shutdown_all_with(patient());
        assert_eq!((report.drained(), report.failed(), report.is_clean()), (1, 1, true));
        assert!(report.to_string().contains("1 failed"), "{report}");
        eventually("both were published", || metrics.get("tasks_failed_total") == Some(2.0));
        assert_eq!(metrics.get("tasks_completed_total"), Some(2.0));
    });
}

#[test]
fn a_refused_task_comes_back_with_its_result_type() {
    with_registry(|registry| {
        registry.shutdown_all();
        let rejected = registry.get("io").execute_fallible(|| Err("no disk")).unwrap_err();
        assert_eq!(rejected.reason(), RejectReason::ShuttingDown);
        assert_eq!(rejected.into_task()(), Err("no disk"));
    });
}

#[test]
fn an_error_that_panics_when_it_is_shown_is_no_success_either() {
    struct Unspeakable;
    impl fmt::Display for Unspeakable {
        fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
            panic_quietly("unspeakable")
        }
    }
    with_registry(|registry| {
        let pool = Backend::Fixed.pool(registry, 1);
        pool.execute_fallible(|| Err(Unspeakable)).unwrap();
        assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
        let stats = assert_balanced(&pool);
        assert_eq!(stats.failed + stats.panicked, 1);
    });
}
