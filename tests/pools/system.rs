//! What Linux keeps of a thread's name, and what happens when it refuses a thread.

#![allow(unsafe_code)]

use std::fs;
use std::sync::mpsc;

use pool_factory::{JoinError, PoolConfig, Registry, RejectReason};

use crate::support::*;

/// Leaves this process too little address space for another thread's stack, until it is dropped.
fn refuse_threads() -> OnDrop {
    fn set_limit(bytes: libc::rlim_t) -> libc::rlim_t {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` outlives the call.
        assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut limit) }, 0);
        let before = std::mem::replace(&mut limit.rlim_cur, bytes);
        // SAFETY: as above.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &raw const limit) }, 0);
        before
    }

    // A thread that is still starting maps memory of its own, and could not do without it.
    eventually("all other threads sleep", || {
        let states = fs::read_dir("/proc/self/task").unwrap().map(|it| it.unwrap().path());
        let states = states.map(|it| fs::read_to_string(it.join("status")).unwrap_or_default());
        states.filter(|status| !status.contains("State:\tS")).count() == 1
    });
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let kib: libc::rlim_t = size.trim().trim_end_matches(" kB").parse().unwrap();
    let before = set_limit((kib + 1024) * 1024);
    assert!(std::thread::Builder::new().spawn(|| ()).is_err(), "threads can still be started");
    OnDrop::new(move || _ = set_limit(before))
}

#[test]
fn a_long_name_leaves_room_for_the_workers_index() {
    each_sizing(|registry, sizing| {
        for name in ["io", "a-pool-with-a-very-long-name", "очень-длинное-имя"] {
            let (pool, gate) = (pool_with(registry, name, sizing.threads(12)), Blocker::new());
            let (sender, kept) = mpsc::channel();
            for _ in 0..12 {
                let (sender, wait) = (sender.clone(), gate.task());
                let own_name = || fs::read_to_string("/proc/thread-self/comm").unwrap();
                pool.execute(move || (sender.send(own_name()).unwrap(), wait()).1).unwrap();
            }
            let index = |kept: String| {
                let (prefix, index) = kept.trim_end().rsplit_once('-').unwrap();
                assert!(prefix.len() >= 2 && name.starts_with(prefix), "{kept}");
                index.parse().unwrap()
            };
            let mut indices: Vec<u32> = kept.iter().take(12).map(index).collect();
            indices.sort_unstable();
            assert!(indices.into_iter().eq(0..12));
        }
    });
}

#[test]
fn refused_a_thread_a_task_runs_on_an_existing_one() {
    in_own_process(|| {
        let registry = Registry::new();
        let pools = [Sizing::Elastic, Sizing::Fixed]
            .map(|sizing| pool_with(&registry, &format!("{sizing:?}"), sizing.threads(4)));
        let blockers = pools.each_ref().map(|pool| occupy(pool, 1));
        let _refusal = refuse_threads();
        let handles = pools.each_ref().map(|pool| pool.submit(|| 7).unwrap());
        assert_eq!(pools.each_ref().map(|pool| pool.stats().threads), [1, 1]);

        drop(blockers);
        assert_eq!(handles.map(|handle| handle.join().unwrap()), [7, 7]);
        assert!(registry.shutdown_all().is_clean());
        assert_eq!(pools.map(|pool| pool.stats().threads), [0, 0]);
    });
}

#[test]
fn refused_its_first_thread_a_pool_hands_tasks_back_and_recovers() {
    in_own_process(|| {
        let (refusal, registry) = (refuse_threads(), Registry::new());
        let pools =
            [registry.get("io"), pool_with(&registry, "fixed", PoolConfig::new().threads(2))];
        for pool in &pools {
            let rejected = pool.submit(|| 7).unwrap_err();
            assert_eq!((rejected.reason(), rejected.into_task()()), (RejectReason::NoThread, 7));
            assert_eq!(assert_balanced(pool).accepted, 0);
        }
        drop(refusal);
        assert_eq!(pools.map(|pool| pool.submit(|| 7).unwrap().join().unwrap()), [7, 7]);
    });
}

#[test]
fn a_task_that_was_refused_a_thread_gets_one_when_there_are_threads_again() {
    in_own_process(|| {
        let registry = Registry::new();
        let pool = registry.get("io");
        let (_blocker, refusal) = (occupy(&pool, 1), refuse_threads());
        let waiting = pool.submit(|| ()).unwrap();
        assert!(!waiting.wait_timeout(MOMENT));
        drop(refusal);
        assert!(waiting.wait_timeout(SLACK));
    });
}

#[test]
fn a_shutdown_without_new_threads_still_keeps_its_deadline_and_rescues() {
    in_own_process(|| {
        let (registry, rescued) = (Registry::new(), Counter::new());
        let pool = registry.get("io");
        let (_stuck, _refusal) = (occupy(&pool, 1), refuse_threads());
        let queued = pool.submit(|| ()).unwrap();
        pool.execute_or(rescued.clone(), drop, |it| it.bump()).unwrap();

        let (report, took) = timed(|| registry.shutdown_all_with(options(20, 20)));
        assert_on_time(took, ms(40));
        assert_eq!((report.abandoned(), report.dropped(), rescued.get()), (1, 2, 1));
        assert_is!(queued.join(), Err(JoinError::Dropped));
    });
}

#[test]
fn without_new_threads_a_timer_is_refused_or_runs() {
    fn assert_refuses_timers(pool: &pool_factory::Pool) {
        let reasons = [
            pool.schedule(ms(1), || ()).unwrap_err().reason(),
            pool.task(|| ()).expire_after(HOUR).execute().unwrap_err().reason(),
            pool.schedule_at_fixed_rate(ms(1), HOUR, || ()).unwrap_err(),
            pool.schedule_with_fixed_delay(ms(1), HOUR, || ()).unwrap_err(),
        ];
        assert_eq!(reasons, [RejectReason::NoThread; 4]);
    }
    in_own_process(|| {
        let registry = Registry::new();
        let (used, unused) = (registry.get("used"), registry.get("unused"));
        let refusal = refuse_threads();
        assert_refuses_timers(&used);
        drop(refusal);

        // From here on there is a timer thread, but only one of the pools has a worker.
        used.schedule(ms(1), || ()).unwrap().join().unwrap();
        let _refusal = refuse_threads();
        assert_refuses_timers(&unused);
        used.schedule(ms(1), || ()).unwrap().join().unwrap();
    });
}
