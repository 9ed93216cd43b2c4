//! A forked child has its parent's pools but none of their threads.

#![allow(unsafe_code)]

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pool_factory::{Error, JoinError, PoolConfig, PoolFactory, Registry, RejectReason};

use crate::support::*;

/// Runs `test` in a forked child, and fails if it panics or hangs there.
#[track_caller]
fn in_fork(test: impl FnOnce()) {
    // SAFETY: the child runs only `test`, whose subject is what is safe there, and never returns.
    let child = unsafe { libc::fork() };
    assert!(child >= 0, "fork failed");
    if child == 0 {
        // SAFETY: it only sets a timer, whose signal ends a child that hangs.
        unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
        let failed = catch_unwind(AssertUnwindSafe(test)).is_err();
        // SAFETY: it ends the process at once.
        unsafe { libc::_exit(failed.into()) };
    }
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    unsafe { libc::waitpid(child, &raw mut status, 0) };
    assert_eq!(status, 0, "the forked child failed");
}

#[test]
fn inherited_registries_and_pools_reject_everything() {
    in_own_process(|| {
        for registry in [&Registry::new(), Registry::global()] {
            let pool = registry.get("old");
            pool.submit(|| ()).unwrap().join().unwrap();
            in_fork(|| {
                for pool in [pool.clone(), registry.get("old"), registry.get("new")] {
                    let rejected = pool.submit(|| 7).unwrap_err();
                    assert_eq!(
                        (rejected.reason(), rejected.into_task()()),
                        (RejectReason::Forked, 7)
                    );
                    assert_eq!(pool.execute_or((), drop, drop), Err(RejectReason::Forked));
                }
                assert_is!(registry.try_get("old"), Err(Error::Forked));
                assert_is!(registry.configure("old", PoolConfig::new()), Err(Error::Forked));
            });
            assert_eq!(pool.submit(|| 7).unwrap().join().unwrap(), 7);
        }
    });
}

#[test]
fn a_child_neither_waits_for_nor_runs_nor_rescues_its_parents_tasks() {
    in_own_process(|| {
        let (registry, touched) = (Registry::new(), Counter::new());
        let pool = pool_with(&registry, "io", PoolConfig::new().threads(1));
        let blocker = occupy(&pool, 1);
        pool.execute_or(touched.clone(), |it| it.bump(), |it| it.bump()).unwrap();
        let (mut handle, mut registry) = (pool.submit(|| 7).ok(), Some(registry));
        in_fork(|| {
            let (handle, registry) = (handle.take().unwrap(), registry.take().unwrap());
            assert!(!handle.cancel());
            assert_is!(handle.join(), Err(JoinError::Abandoned));
            pool.wait_idle();
            assert!(registry.shutdown("io").is_none());
            assert!(registry.shutdown_all_with(patient()).pools().is_empty());
            drop(registry);
            assert_eq!(touched.get(), 0);
        });
        drop(blocker);
        assert_eq!((handle.unwrap().join().unwrap(), touched.get()), (7, 1));
    });
}

#[test]
fn a_registry_first_used_in_the_child_works() {
    in_own_process(|| {
        let (used, unused) = (Registry::new(), Registry::new());
        used.get("io").submit(|| ()).unwrap().join().unwrap();
        in_fork(|| {
            for registry in [&unused, &Registry::new(), Registry::global()] {
                let _last = when_draining(&registry.get("io"), || ());
                let (report, took) = timed(|| registry.shutdown_all());
                assert!(report.drained() == 1 && took < SLACK, "{report}");
            }
        });
        assert!(PoolFactory::try_get("io").is_ok());
    });
}

#[test]
fn a_fork_amid_traffic_inherits_no_lock_that_matters() {
    in_own_process(|| {
        let (registry, done) = (Registry::new(), Gate::new());
        let pool = pool_with(&registry, "io", PoolConfig::new().threads(2).queue_capacity(8));
        std::thread::scope(|scope| {
            let _stop = OnDrop::new({
                let done = done.clone();
                move || done.open()
            });
            scope.spawn(|| {
                while !done.is_open() {
                    registry.pools()[0].execute(|| ()).unwrap();
                }
            });
            for _ in 0..20 {
                in_fork(|| {
                    assert_eq!(pool.execute(|| ()).unwrap_err().reason(), RejectReason::Forked);
                    assert_eq!((pool.stats().running, registry.pools().len()), (0, 0));
                });
            }
        });
    });
}

#[test]
fn the_factory_gives_a_child_fresh_pools_with_its_parents_settings() {
    in_own_process(|| {
        let started = Counter::new();
        let hook = started.clone();
        let mail = PoolConfig::new().queue_capacity(5).on_thread_start(move || hook.bump());
        PoolFactory::configure("mail", mail.clone().max_threads(1)).unwrap();
        PoolFactory::configure("mail", mail.max_threads(2)).unwrap();
        PoolFactory::configure("gone", PoolConfig::new()).unwrap();
        PoolFactory::shutdown("gone").unwrap();
        PoolFactory::get("used").submit(|| ()).unwrap().join().unwrap();
        PoolFactory::strict(true);
        in_fork(|| {
            for name in ["mail", "used"] {
                assert_eq!(PoolFactory::get(name).submit(|| 7).unwrap().join().unwrap(), 7);
                assert_eq!(PoolFactory::get(name).stats().accepted, 1);
            }
            let snapshot = PoolFactory::snapshot();
            let mail = snapshot.pool("mail").unwrap();
            assert_eq!((mail.max_threads, mail.queue_capacity, started.get()), (2, 5, 1));
            assert_is!(PoolFactory::try_get("gone"), Err(Error::NotConfigured(_)));
        });
    });
}

/// Forks, and says whether this is the child. The parent goes on when the child has ended.
fn is_the_childs_half() -> bool {
    // SAFETY: the child only returns to the pool, whose handling of that is under test.
    let child = unsafe { libc::fork() };
    assert!(child >= 0, "fork failed");
    // SAFETY: the first only sets a timer, and the second is given no memory to write to.
    unsafe {
        match child {
            0 => _ = libc::alarm(PATIENCE.as_secs() as u32),
            _ => _ = libc::waitpid(child, std::ptr::null_mut(), 0),
        }
    }
    child == 0
}

/// What `test` and its children write to a pipe.
fn written_by(test: impl FnOnce(std::io::PipeWriter)) -> String {
    let (reader, writer) = std::io::pipe().unwrap();
    test(writer);
    std::io::read_to_string(reader).unwrap()
}

#[test]
fn the_childs_half_of_a_task_does_not_rescue_its_parents_data() {
    in_own_process(|| {
        for panics in [true, false] {
            let written = written_by(|pipe| {
                let registry = Registry::new();
                let (pool, fork) =
                    (registry.get("io"), move |_: &mut _| match is_the_childs_half() {
                        true if panics => panic_quietly("in the child"),
                        true => Err("in the child"),
                        false => Ok(()),
                    });
                let task = pool.task_with(pipe, fork);
                let task = task.rescue(|mut pipe, _| pipe.write_all(b"rescued").unwrap());
                task.submit().unwrap().join().unwrap().unwrap();
            });
            assert_eq!(written, "");
        }
    });
}

#[test]
fn the_childs_half_of_a_destructor_does_not_go_on_with_the_clean_up() {
    in_own_process(|| {
        let written = written_by(|pipe| {
            let registry = Registry::new();
            let pool = registry.get("io");
            for _ in 0..2 {
                let mut pipe = pipe.try_clone().unwrap();
                let forks = OnDrop::new(move || {
                    pipe.write_all(b"x").unwrap();
                    is_the_childs_half();
                });
                pool.task(forks.into_task()).delay(HOUR).execute().unwrap();
            }
            registry.shutdown_all_with(patient());
        });
        assert_eq!(written, "xx");
    });
}
