//! A `threadpool` that the application made, and goes on using.

use pool_factory::{Error, JoinError, Loss, Pool, PoolConfig, PoolFactory, Registry};
use threadpool::ThreadPool;

use crate::support::*;

fn adopted(registry: &Registry, threads: usize) -> (Pool, ThreadPool) {
    let theirs = ThreadPool::with_name("theirs".into(), threads);
    (registry.adopt("legacy", theirs.clone()).unwrap(), theirs)
}

#[test]
fn tasks_run_on_the_adopted_threads_under_the_given_name() {
    with_registry(|registry| {
        adopted(registry, 3);
        let pool = registry.get("legacy");
        assert_eq!(pool.submit(thread_name).unwrap().join().unwrap(), "theirs");
        assert_eq!(pool.stats().threads, 3);
    });
}

#[test]
fn the_factory_adopts_too() {
    watchdog(|| {
        PoolFactory::adopt("adopted", ThreadPool::with_name("theirs".into(), 1)).unwrap();
        let ran_on = PoolFactory::get("adopted").submit(thread_name).unwrap();
        assert!(PoolFactory::shutdown("adopted").unwrap().is_clean());
        assert_eq!(ran_on.join().unwrap(), "theirs");
    });
}

#[test]
fn a_name_that_is_taken_invalid_or_too_late_is_refused() {
    with_registry(|registry| {
        registry.get("io");
        let adopt = |name| registry.adopt(name, ThreadPool::new(1));
        assert!(matches!(adopt("io"), Err(Error::NameTaken(name)) if name == "io"));
        assert!(matches!(adopt(""), Err(Error::InvalidName { .. })));
        registry.shutdown_all();
        assert!(matches!(adopt("legacy"), Err(Error::ShuttingDown)));
    });
}

#[test]
fn the_applications_own_jobs_are_waited_for_but_not_counted() {
    with_registry(|registry| {
        let ((pool, theirs), runs) = (adopted(registry, 2), Counter::new());
        for _ in 0..10 {
            let run = runs.task();
            theirs.execute(|| {
                std::thread::sleep(ms(10));
                run()
            });
        }
        let report = registry.shutdown_all_with(patient());
        assert_eq!(runs.get(), 10);
        assert!(report.is_clean() && report.elapsed() < SLACK, "{report}");
        assert_eq!((report.drained(), pool.stats().accepted), (0, 0));
    });
}

#[test]
fn a_chain_of_the_applications_own_jobs_is_waited_for_to_its_end() {
    fn chain(pool: ThreadPool, runs: Counter) {
        runs.bump();
        if runs.get() < 2000 {
            pool.clone().execute(|| chain(pool, runs));
        }
    }
    with_registry(|registry| {
        let ((_, theirs), runs) = (adopted(registry, 2), Counter::new());
        chain(theirs, runs.clone());
        registry.shutdown_all_with(patient());
        assert_eq!(runs.get(), 2000);
    });
}

#[test]
fn own_jobs_that_outlast_the_deadline_are_abandoned_and_tasks_behind_them_dropped() {
    with_registry(|registry| {
        let ((pool, theirs), blocker) = (adopted(registry, 1), Blocker::new());
        (0..3).for_each(|_| theirs.execute(blocker.task()));
        blocker.wait_for_arrivals(1);
        let behind = pool.submit(|| ()).unwrap();

        let report = registry.shutdown_all_with(options(20, 10));
        assert_eq!((report.abandoned(), report.dropped(), report.met_deadline()), (3, 1, false));
        assert!(matches!(behind.join(), Err(JoinError::Dropped)));
        let lost = report.pools()[0].lost();
        assert!(lost.iter().any(|it| (it.loss, it.tasks, it.site) == (Loss::Abandoned, 3, None)));
    });
}

#[test]
fn a_backlog_of_tasks_does_not_starve_the_applications_own_jobs() {
    fn until_open(pool: Pool, gate: Gate) {
        if !gate.is_open() {
            pool.clone().execute(|| until_open(pool, gate)).unwrap();
        }
    }
    with_registry(|registry| {
        let ((pool, theirs), gate) = (adopted(registry, 1), Gate::new());
        until_open(pool.clone(), gate.clone());
        eventually("the chain ran", || pool.stats().completed > 0);
        theirs.execute(move || gate.open());
        assert!(pool.wait_idle_timeout(PATIENCE));
    });
}

#[test]
fn the_application_keeps_its_pool_unharmed_by_panics_and_the_shutdown() {
    with_registry(|registry| {
        let ((pool, theirs), runs) = (adopted(registry, 1), Counter::new());
        pool.execute(|| panic_quietly("ours")).unwrap();
        registry.shutdown_all();
        theirs.execute(runs.task());
        runs.wait_for(1);
        assert_eq!((theirs.panic_count(), pool.stats().panicked), (0, 1));
    });
}

#[test]
fn a_resize_by_the_application_is_followed() {
    with_registry(|registry| {
        let (pool, mut theirs) = adopted(registry, 1);
        theirs.set_num_threads(3);
        let _blocker = occupy(&pool, 3);
        assert_eq!(pool.stats().running, 3);
    });
}

#[test]
fn settings_without_a_size_leave_the_size_alone() {
    with_registry(|registry| {
        let (_, theirs) = adopted(registry, 2);
        registry.configure("legacy", PoolConfig::new().queue_capacity(5)).unwrap();
        let pool = &registry.snapshot().pools[0];
        assert_eq!((theirs.max_count(), pool.max_threads, pool.queue_capacity), (2, 2, 5));
    });
}

#[test]
fn settings_that_borrowed_threads_cannot_obey_are_refused_by_name() {
    with_registry(|registry| {
        let (_, theirs) = adopted(registry, 2);
        for (config, setting) in [
            (PoolConfig::new().stack_size(1 << 20), "stack_size"),
            (PoolConfig::new().on_thread_start(|| ()), "on_thread_start"),
            (PoolConfig::compute(), "kind"),
            (PoolConfig::new().min_threads(1).max_threads(4), "min_threads"),
        ] {
            let error = registry.configure("legacy", config).unwrap_err().to_string();
            assert!(error.contains(setting), "{error}");
        }
        assert_eq!(theirs.max_count(), 2);
    });
}

#[test]
fn a_minimum_above_the_size_is_obeyed_or_refused() {
    with_registry(|registry| {
        let (_, theirs) = adopted(registry, 2);
        let result = registry.configure("legacy", PoolConfig::new().min_threads(300));
        assert!(result.is_err() || theirs.max_count() == 300, "it was ignored");
    });
}
