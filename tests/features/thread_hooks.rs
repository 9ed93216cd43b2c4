//! Hooks at the start and the end of a pool's threads.

use std::cell::Cell;
use std::sync::{Arc, mpsc};

use pool_factory::{PoolConfig, Registry};

use crate::support::*;

fn each_backend_with_own_threads(test: fn(&Registry, Backend)) {
    for backend in [Backend::Elastic, Backend::Fixed, Backend::Compute] {
        println!("on the {backend:?} backend");
        with_registry(move |registry| test(registry, backend));
    }
}

#[test]
fn each_thread_runs_both_hooks_once_around_its_tasks() {
    thread_local!(static STARTS: Cell<u32> = const { Cell::new(0) });
    each_backend_with_own_threads(|registry, backend| {
        let ((stopped, stops), arrived) = (mpsc::channel(), Counter::new());
        let config = backend
            .config(3)
            .on_thread_start(|| STARTS.set(STARTS.get() + 1))
            .on_thread_stop(move || stopped.send((thread_name(), STARTS.get())).unwrap());
        let pool = pool_with(registry, "io", config);
        let starts = pool.map(0..3, move |_| {
            meet(&arrived, 3)();
            STARTS.get()
        });
        assert!(starts.map(Result::unwrap).eq([1, 1, 1]));
        assert!(stops.try_recv().is_err());

        registry.shutdown_all_with(patient());
        let mut stops: Vec<_> = stops.try_iter().collect();
        stops.sort();
        // A rayon pool has two more threads, which run the pieces of its tasks.
        let threads = if backend.can_resize() { 3 } else { 5 };
        assert_eq!(stops, Vec::from_iter((0..threads).map(|index| (format!("io-{index}"), 1))));
    });
}

#[test]
fn a_thread_that_retires_runs_the_stop_hook() {
    with_registry(|registry| {
        let stops = Counter::new();
        let counted = stops.clone();
        let config = PoolConfig::new().keep_alive(ms(1)).on_thread_stop(move || counted.bump());
        let pool = pool_with(registry, "io", config);
        for round in 1..=3 {
            pool.execute(|| ()).unwrap();
            stops.wait_for(round);
        }
    });
}

#[test]
fn a_panic_in_a_hook_harms_neither_tasks_nor_the_shutdown() {
    each_backend_with_own_threads(|registry, backend| {
        let config = backend.config(1).on_thread_start(panics_at_first("start"));
        let pool = pool_with(registry, "io", config.on_thread_stop(|| panic_quietly("stop")));
        assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
        let report = registry.shutdown_all_with(patient());
        assert!(report.is_clean() && !report.is_cleaning_up(), "{report}");
    });
}

#[test]
fn a_stuck_start_hook_does_not_hold_the_shutdown_past_its_end() {
    each_backend_with_own_threads(|registry, backend| {
        let blocker = Blocker::new();
        let gate = Gate::clone(&blocker);
        let pool =
            pool_with(registry, "io", backend.config(1).on_thread_start(move || gate.wait()));
        pool.execute(|| ()).unwrap();
        blocker.wait_for_arrivals(1);
        let (report, took) = timed(|| registry.shutdown_all_with(options(10, 10)));
        assert_on_time(took, ms(20));
        assert_eq!((report.dropped(), report.is_cleaning_up()), (1, true));
    });
}

#[test]
fn a_hook_may_use_its_own_registry() {
    each_backend_with_own_threads(|_, backend| {
        let (registry, (saw, pools)) = (Arc::new(Registry::new()), mpsc::channel());
        let own = Arc::downgrade(&registry);
        let look = move || saw.send(own.upgrade().unwrap().snapshot().pools.len()).unwrap();
        let config = backend.config(1).on_thread_start(look.clone()).on_thread_stop(look);
        pool_with(&registry, "io", config).execute(|| ()).unwrap();
        registry.shutdown_all_with(patient());
        assert!(pools.try_iter().eq([1, 1]));
    });
}

#[test]
fn a_clone_of_the_settings_keeps_the_hooks_through_a_live_change() {
    with_registry(|registry| {
        let starts = Counter::new();
        let counted = starts.clone();
        let config = PoolConfig::new().on_thread_start(move || counted.bump());
        let pool = pool_with(registry, "io", config.clone().threads(1));
        let _first = occupy(&pool, 1);
        registry.configure("io", config.threads(2)).unwrap();
        let _second = occupy(&pool, 1);
        assert_eq!(starts.get(), 2);
    });
}
