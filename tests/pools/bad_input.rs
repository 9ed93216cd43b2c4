//! Bad input gets a clear error and loses nothing; extreme input simply works.

use std::time::Duration;

use pool_factory::{Error, PoolConfig, Registry, RejectReason, ShutdownOptions, task};

use crate::support::*;

const EXTREMES: [Duration; 4] = [
    Duration::ZERO,
    Duration::from_secs(i64::MAX as u64 / 2),
    Duration::from_secs(i64::MAX as u64),
    Duration::MAX,
];

#[test]
fn a_bad_name_is_explained_and_its_tasks_are_handed_back() {
    let (long, huge) = ("x".repeat(256), "é".repeat(1 << 20));
    let bad = [("", "empty"), (&long, "255 bytes"), (&huge, "255 bytes")];
    let controls = ["a\0b", "a\nb", "\t", "\x1b[2J", "\x7f", "\u{85}"].map(|it| (it, "control"));
    let registry = Registry::new();
    for (name, cause) in bad.into_iter().chain(controls) {
        let rejected = registry.get(name).submit(|| 7).unwrap_err();
        assert_eq!((rejected.reason(), rejected.into_task()()), (RejectReason::InvalidName, 7));
        assert!(registry.shutdown(name).is_none());

        let configured = registry.configure(name, PoolConfig::new()).unwrap_err();
        for error in [registry.try_get(name).unwrap_err(), configured] {
            let text = error.to_string();
            assert_is!(error, Error::InvalidName { .. });
            assert!(text.contains(cause) && text.len() < 400, "{text}");
            assert!(!text.contains(char::is_control), "{text:?}");
        }
    }
    assert!(registry.pools().is_empty());
}

#[test]
fn a_pool_that_could_not_be_made_is_idle_and_rescues() {
    let (pool, rescued) = (Registry::new().get(""), Counter::new());
    let answer = pool.execute_or(rescued.clone(), drop, |it| it.bump());
    assert_eq!((answer, rescued.get()), (Err(RejectReason::InvalidName), 1));
    assert!(pool.wait_idle_timeout(Duration::ZERO));
    assert_eq!(assert_balanced(&pool).rejected, 1);
}

#[test]
fn unusual_names_work_and_stay_as_they_are() {
    watchdog(|| {
        let (longest, wide) = ("x".repeat(255), "池".repeat(85));
        let names = [" ", "a b", "\"it's\"", "a\\b", "{}%s", "почта", "🧵🧵🧵🧵", &longest, &wide];
        let registry = Registry::new();
        let handles = names.map(|name| when_draining(&registry.get(name), || 7));
        let report = registry.shutdown_all();
        for (name, handle) in names.into_iter().zip(handles) {
            assert_eq!((handle.join().unwrap(), report.pool(name).unwrap().drained()), (7, 1));
            assert!(report.to_string().contains(name));
        }
    });
}

#[test]
fn an_invalid_size_is_explained_and_changes_nothing() {
    each_sizing(|registry, sizing| {
        let live = pool_with(registry, "live", sizing.threads(2).queue_capacity(1));
        let _blocker = occupy(&live, 2);
        let invalid = [
            (sizing.threads(0), "max_threads"),
            (PoolConfig::compute().threads(0), "max_threads"),
            (PoolConfig::compute().threads(usize::MAX), "max_threads"),
            (PoolConfig::new().min_threads(5).max_threads(4), "min_threads"),
            (sizing.threads(4).stack_size(0), "stack_size"),
        ];
        for (config, culprit) in invalid {
            for name in ["live", "new"] {
                let error = registry.configure(name, config.clone()).unwrap_err();
                let text = error.to_string();
                assert_is!(error, Error::InvalidSetting { setting, .. } if setting == culprit);
                assert!(text.contains(name) && text.contains(culprit), "{text}");
            }
        }
        assert_eq!([(); 2].map(|()| live.try_execute(|| ()).is_ok()), [true, false]);
        assert_eq!(registry.pools().len(), 1);
    });
}

#[test]
fn a_registry_refuses_more_than_4096_live_pools() {
    // With a process to itself, the upkeep of so many pools slows no other test.
    in_own_process(|| {
        let registry = Registry::new();
        (0..4_096).for_each(|name| drop(registry.try_get(&name.to_string()).unwrap()));
        let rejected = registry.get("more").execute(|| ()).unwrap_err();
        assert_eq!(rejected.reason(), RejectReason::TooManyPools);
        assert_is!(registry.try_get("more"), Err(Error::TooManyPools));
        assert_is!(registry.configure("more", PoolConfig::new()), Err(Error::TooManyPools));
        registry.configure("7", PoolConfig::new().threads(1)).unwrap();

        registry.shutdown("0").unwrap();
        assert_eq!(registry.get("more").submit(|| 7).unwrap().join().unwrap(), 7);
        assert_eq!(registry.shutdown_all().pools().len(), 4_096);
    });
}

#[test]
fn extreme_sizes_work() {
    each_sizing(|registry, sizing| {
        for threads in [1, usize::MAX] {
            for capacity in [0, usize::MAX] {
                let config = sizing.threads(threads).queue_capacity(capacity);
                let pool = pool_with(registry, &format!("{threads}+{capacity}"), config);
                (0..20).for_each(|_| pool.execute(|| ()).unwrap());
                pool.wait_idle();
                assert_eq!(assert_balanced(&pool).completed, 20);
            }
        }
    });
}

#[test]
fn a_stack_that_no_system_can_give_gets_the_task_handed_back() {
    each_sizing(|registry, sizing| {
        for bytes in [isize::MAX as usize, usize::MAX] {
            let pool = pool_with(registry, &bytes.to_string(), sizing.threads(1).stack_size(bytes));
            let rejected = pool.submit(|| 7).unwrap_err();
            assert_eq!((rejected.reason(), rejected.into_task()()), (RejectReason::NoThread, 7));
            let stats = assert_balanced(&pool);
            assert_eq!((stats.accepted, stats.rejected, stats.threads), (0, 1, 0));
        }
        assert!(registry.shutdown_all().is_clean());
    });
}

#[test]
fn extreme_times_work_in_settings_and_shutdowns() {
    each_sizing(|_, sizing| {
        for (a, b) in EXTREMES.into_iter().flat_map(|a| EXTREMES.map(|b| (a, b))) {
            let registry = Registry::new();
            let pool = pool_with(&registry, "io", sizing.threads(1).keep_alive(a).warn_after(b));
            pool.submit(|| ()).unwrap().join().unwrap();
            let last = (!a.is_zero()).then(|| when_draining(&pool, || ()));
            let report = registry.shutdown_all_with(ShutdownOptions::new().grace(a).cancel_wait(b));
            assert!(report.is_clean() && report.met_deadline(), "{report}");
            assert_eq!(report.drained(), u64::from(last.is_some()));
        }
    });
}

#[test]
fn a_wait_of_zero_only_looks() {
    each_sizing(|registry, sizing| {
        let (pool, gate) = (pool_with(registry, "io", sizing.threads(1)), Blocker::new());
        let (zero, wait) = (Duration::ZERO, gate.task());
        let handle = pool.submit(move || (wait(), task::sleep(zero), task::wait_draining(zero)));
        let handle = handle.unwrap();
        assert!(!handle.wait_timeout(zero) && !pool.wait_idle_timeout(zero));
        drop(gate);
        pool.wait_idle();
        assert!(handle.wait_timeout(zero) && pool.wait_idle_timeout(zero));
        assert_eq!(handle.join().unwrap(), ((), Ok(()), false));
    });
}

#[test]
fn an_endless_wait_ends_with_its_event() {
    each_sizing(|_, sizing| {
        for forever in EXTREMES.into_iter().skip(1) {
            let registry = Registry::new();
            let pool = pool_with(&registry, "io", sizing.threads(1));
            let nap = || std::thread::sleep(ms(5));
            assert!(pool.submit(nap).unwrap().wait_timeout(forever));
            pool.execute(nap).unwrap();
            assert!(pool.wait_idle_timeout(forever));

            let waits = pool.submit(move || (task::wait_draining(forever), task::sleep(forever)));
            eventually("the task runs", || pool.stats().running == 1);
            registry.shutdown_all_with(hasty().cancel_wait(forever));
            assert_is!(waits.unwrap().join(), Ok((true, Err(_))));
        }
    });
}
