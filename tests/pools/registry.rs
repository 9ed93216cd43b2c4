//! Names, and the pools that they lead to.

use std::sync::{Arc, Barrier};
use std::thread;

use pool_factory::{
    Error, Overflow, Pool, PoolConfig, PoolFactory, Registry, RejectReason, ShutdownOptions, task,
};

use crate::support::*;

fn names(pools: &[Pool]) -> Vec<&str> {
    pools.iter().map(Pool::name).collect()
}

#[track_caller]
fn assert_closed(registry: &Registry) {
    for name in ["old", "new", "cpu"] {
        let reason = registry.get(name).execute(|| ()).unwrap_err().reason();
        assert_eq!((reason, registry.get(name).name()), (RejectReason::ShuttingDown, name));
        assert_is!(registry.try_get(name), Err(Error::ShuttingDown));
        assert_is!(registry.configure(name, PoolConfig::new()), Err(Error::ShuttingDown));
    }
}

#[test]
fn a_name_leads_to_one_pool_in_each_registry() {
    watchdog(|| {
        let registries = [Registry::new(), Registry::new()];
        for _ in 0..3 {
            for (which, registry) in registries.iter().enumerate() {
                for name in 0..40 {
                    let pool = registry.get(&name.to_string());
                    (0..(name + which) % 2).for_each(|_| pool.execute(|| ()).unwrap());
                }
            }
        }
        for (which, registry) in registries.iter().enumerate() {
            let accepted = (0..40).map(|name| registry.get(&name.to_string()).stats().accepted);
            assert!(accepted.eq((0..40).map(|name| 3 * ((name + which as u64) % 2))));
        }
    });
}

#[test]
fn pools_are_listed_by_name_until_they_are_shut_down_alone() {
    let registry = Registry::new();
    ["mail", "io", "IO", "io"].into_iter().for_each(|name| drop(registry.get(name)));
    assert_eq!(names(&registry.pools()), ["IO", "io", "mail"]);
    registry.shutdown("io");
    assert_eq!(names(&registry.pools()), ["IO", "mail"]);
}

#[test]
fn racing_gets_make_one_pool() {
    watchdog(|| {
        let (registry, start) = (Registry::new(), Barrier::new(4));
        let race = || {
            for name in 0..50 {
                start.wait();
                registry.get(&name.to_string()).execute(|| ()).unwrap();
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(race))));
        let accepted: Vec<_> = registry.pools().iter().map(|it| it.stats().accepted).collect();
        assert_eq!(accepted, [4; 50]);
    });
}

#[test]
fn configuring_a_pool_in_use_applies_or_explains() {
    each_sizing(|registry, sizing| {
        let pool = registry.get("io");
        let _blocker = occupy(&pool, 1);
        let config = sizing.threads(1).queue_capacity(0).overflow(Overflow::Reject);

        let refused = registry.configure("io", config.clone().stack_size(1 << 20)).unwrap_err();
        assert_is!(refused, Error::CannotChange { setting: "stack_size", .. });
        pool.submit(|| ()).unwrap().join().unwrap();

        registry.configure("io", config).unwrap();
        assert_eq!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::Full);
    });
}

#[test]
fn no_live_pool_is_given_out_during_or_after_a_shutdown() {
    each_sizing(|registry, sizing| {
        let blocker = occupy(&pool_with(registry, "old", sizing.threads(1)), 1);
        let report =
            during_drain(registry, patient(), || (assert_closed(registry), drop(blocker)).0);
        assert_closed(registry);
        assert_eq!(report.pools().len(), 1);

        registry.shutdown("old");
        assert_closed(registry);
    });
}

#[test]
fn a_pool_keeps_its_name_until_its_own_drain_has_ended() {
    watchdog(|| {
        let registry = Arc::new(Registry::new());
        let (inside, ran) = (Arc::clone(&registry), Counter::new());
        let follow_up = ran.task();
        let pool = pool_with(&registry, "db", PoolConfig::new().threads(1));
        let last = when_draining(&pool, move || {
            inside.get("db").execute(follow_up).unwrap();
            let outsider = thread::spawn(move || {
                assert_is!(inside.configure("db", PoolConfig::new()), Err(Error::ShuttingDown));
                inside.get("db").execute(|| ()).unwrap_err().reason()
            });
            outsider.join().unwrap()
        });
        let report = registry.shutdown_with("db", patient()).unwrap();
        assert_eq!((report.drained(), ran.get()), (2, 1));
        assert_eq!(last.join().unwrap(), RejectReason::ShuttingDown);
        assert_eq!(registry.try_get("db").unwrap().stats().accepted, 0);
    });
}

/// Begins `first` with a grace of an hour, and then `second` with one of 200 ms.
fn assert_second_shutdown_ends_both(
    first: fn(&Registry, ShutdownOptions),
    second: impl FnOnce(&Registry, ShutdownOptions) -> u64,
) {
    let registry = Registry::new();
    let _stuck = occupy_until_cancelled(&registry.get("db"));
    let closed = when_draining(&registry.get("db"), || ());
    thread::scope(|scope| {
        scope.spawn(|| first(&registry, patient().grace(HOUR)));
        closed.join().unwrap();
        let (interrupted, took) = timed(|| second(&registry, patient().grace(ms(200))));
        assert_on_time(took, ms(200));
        assert_eq!(interrupted, 1);
    });
}

#[test]
fn the_earlier_deadline_of_two_shutdowns_wins() {
    watchdog(|| {
        let all: fn(&Registry, _) = |registry, options| _ = registry.shutdown_all_with(options);
        let one: fn(&Registry, _) = |registry, options| _ = registry.shutdown_with("db", options);
        for first in [all, one] {
            assert_second_shutdown_ends_both(first, |it, options| {
                it.shutdown_all_with(options).interrupted()
            });
            assert_second_shutdown_ends_both(first, |it, options| {
                it.shutdown_with("db", options).unwrap().interrupted()
            });
        }
    });
}

#[test]
fn a_deadline_for_one_pool_leaves_the_others_their_time() {
    watchdog(|| {
        let (registry, gate) = (Registry::new(), Gate::new());
        let _stuck = occupy(&registry.get("db"), 1);
        let held = gate.clone();
        let other = registry.get("mail").submit(move || (held.wait(), task::is_cancelled()).1);
        let report = during_drain(&registry, patient().grace(HOUR), || {
            assert_eq!(registry.shutdown_with("db", options(20, 20)).unwrap().abandoned(), 1);
            gate.open();
        });
        assert!(!other.unwrap().join().unwrap());
        assert_eq!((report.drained(), report.abandoned()), (1, 1));
    });
}

#[test]
fn shutting_down_an_unused_registry_is_final_too() {
    let registry = Registry::new();
    let report = registry.shutdown_all();
    assert!(report.pools().is_empty() && report.is_clean() && report.met_deadline());
    assert_closed(&registry);
}

#[test]
fn a_get_that_races_a_shutdown_is_drained_or_refused() {
    watchdog(|| {
        for round in 0..200 {
            let (registry, ran, tried) = (Registry::new(), Counter::new(), Counter::new());
            let (pools, ran_by_then) = thread::scope(|scope| {
                let getter = scope.spawn(|| {
                    let used = |pool: &Pool| (pool.execute(ran.task()).is_ok(), tried.bump()).0;
                    let pools = (0..12).map(|name| registry.get(&name.to_string()));
                    pools.filter(used).collect::<Vec<_>>()
                });
                tried.wait_for(round % 4);
                registry.shutdown_all_with(patient());
                let ran_by_then = ran.get();
                (getter.join().unwrap(), ran_by_then)
            });
            assert_eq!(pools.len() as u64, ran_by_then);
            assert!(pools.iter().all(|pool| pool.execute(|| ()).is_err()));
        }
    });
}

#[test]
fn a_pool_can_be_used_from_a_thread_local_destructor() {
    thread_local!(static AT_EXIT: std::cell::Cell<Option<OnDrop>> = const { std::cell::Cell::new(None) });
    watchdog(|| {
        let (registry, ran) = (Arc::new(Registry::new()), Counter::new());
        let (shared, run) = (registry.clone(), ran.task());
        let user = thread::spawn(move || {
            let late = shared.clone();
            AT_EXIT.set(Some(OnDrop::new(move || {
                late.get("io").submit(run).unwrap().join().unwrap();
            })));
            shared.get("io").execute(|| ()).unwrap();
        });
        user.join().unwrap();
        assert_eq!(ran.get(), 1);
    });
}

#[test]
fn the_factory_is_the_global_registry() {
    in_own_process(|| {
        PoolFactory::configure("old", PoolConfig::new().max_threads(1)).unwrap();
        let _last = when_draining(&PoolFactory::try_get("old").unwrap(), || ());
        let _other = when_draining(&PoolFactory::get("other"), || ());
        assert_eq!(names(&Registry::global().pools()), ["old", "other"]);

        assert_eq!(PoolFactory::shutdown("other").unwrap().drained(), 1);
        assert_eq!(names(&PoolFactory::pools()), ["old"]);
        assert_eq!(PoolFactory::shutdown_all().drained(), 1);
        assert_closed(Registry::global());
        assert_eq!(Registry::new().get("old").submit(|| 7).unwrap().join().unwrap(), 7);
    });
}

#[test]
fn thousands_of_registries_with_one_name_do_not_hold_up_each_others_shutdown() {
    in_own_process(|| {
        let tenants: Vec<_> = (0..4096).map(|_| Registry::new()).collect();
        tenants.iter().for_each(|tenant| drop(tenant.get("io")));
        let ((), took) = timed(|| tenants[..3].iter().for_each(|it| drop(it.shutdown_all())));
        assert!(took < SLACK, "it took {took:?}");
        std::mem::forget(tenants);
    });
}

#[test]
fn dropping_registries_with_one_name_takes_time_in_step_with_their_number() {
    /// The median, which a busy machine hardly moves.
    fn time_of_a_drop(tenants: usize) -> std::time::Duration {
        let mut tenants: Vec<_> = (0..tenants).map(|_| Registry::new()).collect();
        tenants.iter().for_each(|tenant| drop(tenant.get("io")));
        let mut times: Vec<_> = tenants.drain(..100).map(|it| timed(|| drop(it)).1).collect();
        times.sort();
        times[50]
    }
    in_own_process(|| {
        let excess = || time_of_a_drop(4_000).saturating_sub(4 * time_of_a_drop(100));
        assert_best_within(ms(0), excess);
    });
}
