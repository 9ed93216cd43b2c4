//! A task that waits for a task, or for room, does not deadlock for want of a thread or of room.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::mpsc;
use std::thread;

use futures_lite::future::{block_on, poll_once};
#[cfg(feature = "threadpool")]
use pool_factory::Pool;
use pool_factory::{JoinError, PoolConfig, Registry, TaskHandle};

use crate::support::*;

#[test]
fn a_task_can_wait_in_every_way_for_a_task_of_its_own_full_pool() {
    each_backend(|registry, backend| {
        for capacity in [0, 10] {
            let config = backend.config(1).queue_capacity(capacity);
            let pool = backend.named(registry, &capacity.to_string(), config);
            for call in Call::ALL {
                assert_eq!(inside(&pool, move |own| call.on(own, || 7)), 7, "{call:?}");
            }
        }
    });
}

#[test]
fn a_request_on_every_thread_can_go_to_another_pool_and_back() {
    each_backend(|registry, backend| {
        let (front, back) = (backend.pool(registry, 2), registry.get("io"));
        for call in Call::BLOCKING {
            let arrived = Counter::new();
            let request = |()| {
                let (meet, own, back) = (meet(&arrived, 2), front.clone(), back.clone());
                front.submit(move || (meet(), call.on(&back, move || call.on(&own, || 7))).1)
            };
            let values = [(); 2].map(request).map(|handle| handle.unwrap().join().unwrap());
            assert_eq!(values, [7, 7], "{call:?}");
        }
    });
}

#[test]
fn tasks_of_a_full_pool_can_wait_for_tasks_that_submit_to_it() {
    each_backend(|registry, backend| {
        let io = pool_with(registry, "io", PoolConfig::new().threads(2).queue_capacity(1));
        let (other, ran) = (backend.pool(registry, 2), Counter::new());
        for call in Call::BLOCKING.repeat(4) {
            let (back, other, run) = (io.clone(), other.clone(), ran.task());
            io.execute(move || _ = call.on(&other, move || back.execute(run).map_or(0, |()| 1)))
                .unwrap();
        }
        ran.wait_for(20);
    });
}

#[test]
fn a_task_can_await_a_task_of_its_own_pool_that_is_behind_a_key_or_awaits_another() {
    each_backend(|registry, backend| {
        let value = inside(&backend.pool(registry, 1), |own| {
            let inner = own.clone();
            own.task(|| ()).key(1).execute().unwrap();
            block_on(own.task(move || Call::Await.on(&inner, || 7)).key(1).submit().unwrap())
        });
        assert_is!(value, Ok(7));
    });
}

#[test]
fn a_task_that_awaits_many_tasks_of_its_own_pool_gets_one_more_thread() {
    each_backend(|registry, backend| {
        let threads = inside(&backend.pool(registry, 1), |own| {
            let gate = Gate::new();
            let submit = |_| {
                let wait = gate.task();
                own.submit(move || (wait(), thread::current().id()).1).unwrap()
            };
            let mut handles: Vec<_> = (0..200).map(submit).collect();
            assert!(handles.iter_mut().all(|handle| block_on(poll_once(handle)).is_none()));
            gate.open();
            HashSet::<_>::from_iter(handles.into_iter().map(|handle| block_on(handle).unwrap()))
        });
        assert_eq!(threads.len(), 1);
    });
}

#[test]
fn tracked_futures_are_let_into_their_own_full_pool() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).queue_capacity(1));
        let (_idle, ran) = (pool.track(async {}).unwrap(), Counter::new());
        let submits = async {
            pool.execute(ran.task()).unwrap();
            pool.submit_async(ran.task()).await.unwrap().await.unwrap();
        };
        block_on(pool.track(submits).unwrap()).unwrap();
        ran.wait_for(2);
    });
}

#[test]
fn a_circle_is_broken_beside_a_task_that_waits_for_the_drain() {
    each_backend(|_, backend| {
        let (registry, gate) = (Registry::new(), Gate::new());
        let (pool, other, wait) = (backend.pool(&registry, 1), registry.get("other"), gate.task());
        let report = pool.submit(move || (wait(), registry.shutdown_all_with(patient())).1);
        let own = pool.clone();
        let there_and_back = move || Call::Join.on(&other, move || Call::Join.on(&own, || 7));
        let value = pool.submit(there_and_back).unwrap();
        gate.open();
        assert_eq!(value.join().unwrap(), 7);
        assert!(report.unwrap().join().unwrap().is_clean());
    });
}

#[test]
fn tasks_that_join_each_other_are_told_so() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 2);
        let (results, ended) = mpsc::channel();
        let start = |()| {
            let ((sender, other), results) = (mpsc::channel::<TaskHandle<()>>(), results.clone());
            (sender, pool.submit(move || results.send(other.recv().unwrap().join()).unwrap()))
        };
        let [(to_a, a), (to_b, b)] = [(); 2].map(start);
        to_a.send(b.unwrap()).unwrap();
        to_b.send(a.unwrap()).unwrap();
        assert_is!(ended.recv().unwrap(), Err(JoinError::Deadlock));
        assert_is!(ended.recv().unwrap(), Ok(()));
    });
}

#[test]
fn a_scoped_task_that_joins_the_task_of_its_scope_is_told_so() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 2);
        let (to_opener, handle) = mpsc::channel::<TaskHandle<()>>();
        let (own, (results, ended)) = (pool.clone(), mpsc::channel());
        let opener = pool.submit(move || {
            let join = move || results.send(handle.recv().unwrap().join()).unwrap();
            own.scope(|scope| scope.execute(join).unwrap()).unwrap();
        });
        to_opener.send(opener.unwrap()).unwrap();
        assert_is!(ended.recv().unwrap(), Err(JoinError::Deadlock));
    });
}

#[test]
fn a_shutdown_waits_for_the_destructor_of_an_expired_task() {
    watchdog(|| {
        let (registry, began, ended) = (Registry::new(), Counter::new(), Counter::new());
        let (begin, end) = (began.task(), ended.task());
        let capture = OnDrop::new(move || (begin(), thread::sleep(ms(100)), end()).2);
        let pool = registry.get("io");
        pool.pause();
        pool.task(move || drop(capture)).expire_after(ms(1)).execute().unwrap();
        began.wait_for(1);
        registry.shutdown_all_with(patient());
        assert_eq!(ended.get(), 1);
    });
}

#[test]
fn the_destructor_of_an_expired_task_can_drop_the_registry() {
    watchdog(|| {
        let (registry, (sender, took)) = (Registry::new(), mpsc::channel());
        let pool = registry.get("io");
        let last = OnDrop::new(move || sender.send(timed(|| drop(registry)).1).unwrap());
        pool.pause();
        pool.task(move || drop(last)).expire_after(ms(1)).execute().unwrap();
        assert!(took.recv().unwrap() < SLACK);
    });
}

#[cfg(feature = "threadpool")]
#[test]
fn a_task_can_wait_for_its_adopted_pool_after_that_has_shrunk() {
    watchdog(|| {
        let (registry, mut own) = (Registry::new(), threadpool::ThreadPool::new(2));
        registry.adopt("work", own.clone()).unwrap();
        let (pool, foreign, gate) = (registry.get("work"), Blocker::new(), Blocker::new());
        own.execute(foreign.task());
        let (same, wait, ran) = (pool.clone(), gate.task(), Counter::new());
        let first = pool.submit(move || (wait(), same.wait_idle()).1).unwrap();
        foreign.wait_for_arrivals(1);
        gate.wait_for_arrivals(1);
        // Its worker is queued in `own`, whose second thread exits without taking it.
        pool.execute(ran.task()).unwrap();
        own.set_num_threads(1);
        foreign.open();
        gate.open();
        first.join().unwrap();
        assert_eq!(ran.get(), 1);
    });
}

#[test]
fn a_rescue_can_wait_for_its_own_pool() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).queue_capacity(0));
        let (own, (sender, value)) = (pool.clone(), mpsc::channel());
        let rescue = move |(), _| {
            own.wait_idle();
            sender.send(Call::Join.on(&own, || 7)).unwrap();
        };
        let task = pool.task_with((), |()| Ok::<_, String>(())).delay(HOUR).rescue(rescue);
        assert!(task.submit().unwrap().cancel());
        assert_eq!(value.recv(), Ok(7));
    });
}

#[cfg(feature = "threadpool")]
#[test]
fn a_job_that_is_left_from_resizing_an_adopted_pool_is_no_lost_work() {
    watchdog(|| {
        let registry = Registry::new();
        let pool = registry.adopt("work", threadpool::ThreadPool::new(2)).unwrap();
        let _stuck = occupy(&pool, 2);
        // The new thread finds the pool busy and leaves, so nothing takes the job that would end it.
        for threads in [1, 2] {
            registry.configure("work", PoolConfig::new().threads(threads)).unwrap();
        }
        assert_eq!(registry.shutdown_all_with(options(0, 0)).abandoned(), 2);
    });
}

#[test]
fn a_workers_thread_local_destructor_can_drop_the_registry() {
    thread_local!(static LAST: RefCell<Option<OnDrop>> = const { RefCell::new(None) });
    watchdog(|| {
        let registry = Registry::new();
        let pool = pool_with(&registry, "io", PoolConfig::new().keep_alive(ms(1)));
        let (sender, took) = mpsc::channel();
        let last = OnDrop::new(move || sender.send(timed(|| drop(registry)).1).unwrap());
        pool.execute(|| LAST.set(Some(last))).unwrap();
        assert!(took.recv().unwrap() < SLACK);
    });
}

#[test]
fn a_scope_sees_a_circle_through_a_task_that_waits_to_add_another() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(2).queue_capacity(0));
        let (io, own) = (registry.get("io"), pool.clone());
        let scoped = move || {
            own.scope(|scope| {
                scope.execute(|| scope.execute(|| ()).unwrap()).unwrap();
                // The second task is on the scope's list by now, but the pool has not accepted it.
                thread::sleep(MOMENT);
            })
        };
        assert_is!(inside(&pool, move |_| io.submit(scoped).unwrap().join()), Ok(Ok(())));
    });
}

/// Runs `job` straight on the only thread of an adopted pool.
#[cfg(feature = "threadpool")]
fn as_foreign_job<T: Send + 'static>(job: impl FnOnce(Registry, Pool) -> T + Send + 'static) -> T {
    watchdog(|| {
        let (registry, own) = (Registry::new(), threadpool::ThreadPool::new(1));
        let pool = registry.adopt("work", own.clone()).unwrap();
        inside(&pool, |_| ());
        let (sender, value) = mpsc::channel();
        own.execute(move || _ = sender.send(job(registry, pool)));
        value.recv().unwrap()
    })
}

#[cfg(feature = "threadpool")]
#[test]
fn a_task_that_a_foreign_job_runs_itself_can_wait_for_another() {
    for call in Call::ALL {
        let twice = move |_registry, pool: Pool| inside(&pool, move |own| call.on(own, || 7));
        assert_eq!(as_foreign_job(twice), 7, "{call:?}");
    }
}

#[cfg(feature = "threadpool")]
#[test]
fn a_task_that_a_foreign_job_runs_itself_can_shut_down() {
    let report = as_foreign_job(|registry, pool| {
        inside(&pool, move |_| registry.shutdown_all_with(options(3_000, 0)))
    });
    assert!(report.is_clean() && report.elapsed() < SLACK, "{report}");
}

#[test]
fn a_handle_that_has_been_put_aside_neither_ends_a_wait_nor_breaks_a_limit() {
    each_backend(|registry, backend| {
        for is_queued in [false, true] {
            let lock = backend.named(registry, &format!("lock {is_queued}"), backend.config(1));
            let (pool, polled, last) = (registry.get("web"), Gate::new(), Blocker::new());
            let (own, first_wait, last_wait) = (pool.clone(), polled.clone(), last.task());
            let (returns, has_returned) = mpsc::channel();
            let holder = lock.submit(move || {
                (first_wait.wait(), own.wait_idle(), returns.send(()), last_wait()).3
            });
            let mut handle = if is_queued { lock.submit(|| ()) } else { holder }.unwrap();
            let goes_on = async {
                assert!(poll_once(&mut handle).await.is_none());
                polled.open();
                thread::sleep(ms(300));
                assert!(has_returned.try_recv().is_err(), "`wait_idle` has returned early");
            };
            block_on(pool.track(goes_on).unwrap()).unwrap();
            assert!(block_on(poll_once(&mut handle)).is_none() && !handle.wait_timeout(MOMENT));
            last.open();
            assert_is!(block_on(handle), Ok(()));
        }
    });
}
