//! No circle of this crate's own waits hangs.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use futures_lite::future::{block_on, poll_once, zip};
use pool_factory::OnShutdown::Discard;
use pool_factory::{JoinError, Pool, PoolConfig, Registry, TaskHandle, task};

use crate::support::*;
use crate::{Call, each_backend, inside};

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
        for call in Call::ALL {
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
        for call in Call::ALL.repeat(4) {
            let (back, other, run) = (io.clone(), other.clone(), ran.task());
            io.execute(move || _ = call.on(&other, move || back.execute(run).map_or(0, |()| 1)))
                .unwrap();
        }
        ran.wait_for(24);
    });
}

#[test]
fn a_circle_of_rooms_joins_and_idle_waits_through_three_pools_ends() {
    each_backend(|registry, backend| {
        let config = backend.config(1).queue_capacity(0);
        let [a, b, c] = ["a", "b", "c"].map(|name| backend.named(registry, name, config.clone()));
        let ran = Counter::new();
        let (run, first) = (ran.task(), a.clone());
        inside(&a, move |_| {
            inside(&b, move |_| {
                c.execute(move || first.execute(run).unwrap()).unwrap();
                c.wait_idle();
            });
        });
        ran.wait_for(1);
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
fn awaiting_a_later_task_of_the_same_key_withdraws_it() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 2);
        let own = pool.clone();
        let first = pool.task(move || block_on(own.task(|| ()).key("a").submit().unwrap()));
        assert_is!(first.key("a").submit().unwrap().join(), Ok(Err(JoinError::Cancelled)));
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
fn a_task_does_not_wait_for_a_rescue_that_is_behind_its_key() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).on_shutdown(Discard));
        let (own, gate, rescued) = (pool.clone(), Blocker::new(), Counter::new());
        let wait = gate.task();
        let first = pool.task(move || (wait(), own.wait_idle())).key("a").submit().unwrap();
        gate.wait_for_arrivals(1);
        let second = pool.task_with(rescued.clone(), |_| Ok::<_, String>(()));
        let second = second.rescue(|it, _| it.bump()).key("a").submit().unwrap();
        thread::scope(|scope| {
            let shutdown = scope.spawn(|| registry.shutdown_all_with(patient()));
            assert_is!(second.join(), Err(JoinError::Dropped));
            gate.open();
            let report = shutdown.join().unwrap();
            assert!(report.elapsed() < SLACK && report.rescued() == 1, "{report}");
        });
        assert_is!(first.join(), Ok(_));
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
fn abandoned_tasks_that_wait_for_each_others_pools_still_end() {
    each_backend(|registry, backend| {
        let pools = ["a", "b"].map(|name| backend.named(registry, name, backend.config(1)));
        let (gate, ended) = (Blocker::new(), Counter::new());
        for (pool, other) in pools.iter().zip(pools.clone().into_iter().rev()) {
            let (wait, end) = (gate.task(), ended.task());
            pool.execute(move || (wait(), other.wait_idle(), end()).2).unwrap();
        }
        gate.wait_for_arrivals(2);
        assert_eq!(registry.shutdown_all_with(options(0, 0)).abandoned(), 2);
        gate.open();
        ended.wait_for(2);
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

#[test]
fn a_tracked_future_can_await_a_task_that_needs_its_place() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).queue_capacity(0));
        let (own, other) = (pool.clone(), registry.get("other"));
        let future = async move { other.submit(move || Call::Join.on(&own, || 7)).unwrap().await };
        assert_is!(block_on(pool.track(future).unwrap()), Ok(Ok(7)));
    });
}

#[test]
fn tasks_that_wait_for_a_task_that_shuts_down_do_not_hold_up_the_drain() {
    each_backend(|_, backend| {
        for call in [Call::Join, Call::Group, Call::Map, Call::Scope] {
            let registry = Arc::new(Registry::new());
            let (pool, other) = (backend.pool(&registry, 2), registry.get("other"));
            let shut_down = move || u64::from(registry.shutdown_all_with(patient()).met_deadline());
            let (met, took) = timed(|| {
                inside(&pool, move |own| {
                    let own = own.clone();
                    call.on(&other, move || call.on(&own, shut_down))
                })
            });
            assert!(met == 1 && took < SLACK, "{call:?} took {took:?}");
        }
    });
}

#[test]
fn a_task_can_have_a_task_of_another_pool_shut_its_pool_down() {
    each_backend(|_, backend| {
        let registry = Arc::new(Registry::new());
        let (pool, other) = (backend.pool(&registry, 1), registry.get("other"));
        let own = Arc::clone(&registry);
        let shut_down = move |_: &Pool| own.shutdown_with("work", patient()).unwrap();
        let report = inside(&pool, move |_| inside(&other, shut_down));
        assert!(report.is_clean() && report.elapsed() < SLACK, "{report}");
    });
}

#[test]
fn a_task_that_shuts_down_does_not_wait_for_the_tasks_behind_its_key() {
    each_backend(|_, backend| {
        let (registry, gate, rescued) = (Arc::new(Registry::new()), Gate::new(), Counter::new());
        let (pool, wait) = (backend.pool(&registry, 2), gate.task());
        let first = pool.task(move || (wait(), registry.shutdown_all_with(patient())).1);
        let first = first.key("a").submit().unwrap();
        let plain = pool.task(|| ()).key("a").submit().unwrap();
        let with_rescue = pool.task_with(rescued.clone(), |_| Ok::<_, String>(()));
        with_rescue.rescue(|it, _| it.bump()).key("a").execute().unwrap();
        gate.open();

        let report = first.join().unwrap();
        assert!(report.elapsed() < SLACK, "{report}");
        assert_eq!((report.dropped(), report.rescued(), rescued.get()), (2, 1, 1));
        assert_is!(plain.join(), Err(JoinError::Dropped));
    });
}

#[test]
fn a_task_that_shuts_down_does_not_wait_for_a_rescue_behind_its_key() {
    each_backend(|_, backend| {
        let (registry, gate, rescued) = (Registry::new(), Blocker::new(), Counter::new());
        let pool = backend.named(&registry, "work", backend.config(2).on_shutdown(Discard));
        let wait = gate.task();
        let first = pool.task(move || (wait(), registry.shutdown_all_with(patient())).1);
        let first = first.key("a").submit().unwrap();
        gate.wait_for_arrivals(1);
        let second = pool.task_with(rescued.clone(), |_| Ok::<_, String>(()));
        second.rescue(|it, _| it.bump()).key("a").execute().unwrap();
        gate.open();

        let report = first.join().unwrap();
        assert!(report.elapsed() < SLACK, "{report}");
        assert_eq!((report.dropped(), report.rescued(), rescued.get()), (1, 1, 1));
    });
}

#[test]
fn a_task_that_goes_on_after_waiting_for_one_that_shuts_down_is_drained() {
    each_backend(|_, backend| {
        for _ in 0..20 {
            let (registry, gate) = (Registry::new(), Blocker::new());
            let (pool, other, wait) =
                (backend.pool(&registry, 2), registry.get("other"), gate.task());
            let first = other.submit(move || (wait(), registry.shutdown_all_with(patient())).1);
            // This gives up when it next looks for a circle, and its joiner is excused by then.
            let between = pool.submit(move || other.wait_idle()).unwrap();
            let last = move || {
                task::wait_draining(HOUR);
                between.join().unwrap();
                thread::sleep(ms(1));
            };
            pool.execute(last).unwrap();
            thread::sleep(ms(8));
            gate.open();
            let report = first.unwrap().join().unwrap();
            assert_eq!((report.drained(), report.abandoned()), (2, 0), "{report}");
        }
    });
}

#[cfg(feature = "threadpool")]
#[test]
fn an_adopted_pools_only_thread_can_shut_down_with_jobs_behind_it() {
    for is_task in [true, false] {
        watchdog(move || {
            let (registry, own) = (Registry::new(), threadpool::ThreadPool::new(1));
            let pool = registry.adopt("work", own.clone()).unwrap();
            inside(&pool, |_| ());
            let (gate, ran, (sender, report)) = (Blocker::new(), Counter::new(), mpsc::channel());
            let wait = gate.task();
            let shut_down = move || (wait(), sender.send(registry.shutdown_all_with(patient()))).0;
            if is_task {
                pool.execute(shut_down).unwrap()
            } else {
                own.execute(shut_down)
            }
            gate.wait_for_arrivals(1);
            pool.execute(ran.task()).unwrap();
            own.execute(ran.task());
            gate.open();
            let report = report.recv().unwrap();
            assert!(report.is_clean() && report.elapsed() < SLACK, "{report}");
            assert_eq!((ran.get(), own.max_count()), (2, 1));
        });
    }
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

#[test]
fn a_waiter_breaks_a_circle_of_futures_that_nothing_polls_again() {
    watchdog(|| {
        let registry = Registry::new();
        let config = |capacity| PoolConfig::new().threads(1).queue_capacity(capacity);
        let pool = pool_with(&registry, "work", config(1));
        let (blocker, ran) = (occupy(&pool, 1), Counter::new());
        let future = pool.track(pool.execute_async(ran.task())).unwrap();
        // When a task ends and leaves no room, only the first in line is told to look for a circle.
        // That is this thread, which is not a part of it.
        let (own, run) = (pool.clone(), ran.task());
        registry.get("io").execute(move || own.execute(run).unwrap()).unwrap();
        let executor = thread::spawn(|| block_on(future).unwrap().unwrap());
        thread::sleep(MOMENT);
        // From now on, the future holds the only place.
        registry.configure("work", config(0)).unwrap();
        drop(blocker);
        executor.join().unwrap();
        ran.wait_for(2);
    });
}

#[test]
fn a_task_that_shuts_down_drops_those_behind_its_key_once_the_others_have_ended() {
    watchdog(|| {
        let registry = Registry::new();
        let pool = pool_with(&registry, "work", PoolConfig::new().threads(2));
        let gate = Blocker::new();
        let wait = gate.task();
        let first = pool.task(move || (wait(), registry.shutdown_all_with(patient())).1);
        let first = first.key(7).submit().unwrap();
        pool.task(|| ()).key(7).execute().unwrap();
        pool.execute(|| (task::wait_draining(HOUR), thread::sleep(ms(20))).1).unwrap();
        gate.open();
        let report = first.join().unwrap();
        assert!(report.dropped() == 1 && report.elapsed() < ms(800), "{report}");
    });
}

#[test]
fn a_rescue_that_shuts_down_does_not_wait_for_the_rescues_behind_its_key() {
    watchdog(|| {
        let registry = Registry::new();
        let pool = pool_with(&registry, "work", PoolConfig::new().threads(1));
        let (gate, (sender, report)) = (Blocker::new(), mpsc::channel());
        let (keyed, wait) = (|| pool.task_with((), |()| Ok::<_, String>(())).key(7), gate.task());
        let shut_down = move |(), _| {
            wait();
            sender.send(registry.shutdown_all_with(options(3_000, 0))).unwrap();
        };
        pool.pause();
        let first = keyed().rescue(shut_down).submit().unwrap();
        let [withdrawn, _dropped] = [(); 2].map(|()| keyed().rescue(|(), _| ()).submit().unwrap());
        assert!(first.cancel() && withdrawn.cancel());
        gate.open();
        let report = report.recv().unwrap();
        assert!(report.is_clean() && report.elapsed() < SLACK, "{report}");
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
fn a_task_that_awaits_one_that_shuts_down_gets_an_error_and_is_drained() {
    each_backend(|_, backend| {
        let (registry, (sender, report)) = (Registry::new(), mpsc::channel());
        let (pool, other) = (backend.pool(&registry, 1), registry.get("other"));
        let shut_down = move || sender.send(registry.shutdown_all_with(patient())).unwrap();
        let awaited = inside(&pool, move |_| block_on(other.submit(shut_down).unwrap()));
        assert_is!(awaited, Err(JoinError::Deadlock));
        let report = report.recv().unwrap();
        assert!(report.drained() == 1 && report.elapsed() < SLACK, "{report}");
    });
}

#[test]
fn a_tracked_future_that_awaits_a_task_that_shuts_down_gets_an_error_and_is_drained() {
    each_backend(|_, backend| {
        let (registry, gate, (sender, report)) = (Registry::new(), Gate::new(), mpsc::channel());
        let (pool, other, wait) = (backend.pool(&registry, 1), registry.get("other"), gate.clone());
        let shut_down = move || (wait.wait(), sender.send(registry.shutdown_all_with(patient())));
        let awaits = pool.track(other.submit(shut_down).unwrap()).unwrap();
        // The future is pending before the shutdown begins.
        let (awaited, ()) = block_on(zip(awaits, async { gate.open() }));
        assert!(matches!(awaited, Ok(Err(JoinError::Deadlock))));
        let report = report.recv().unwrap();
        assert!(report.drained() == 1 && report.elapsed() < SLACK, "{report}");
    });
}

#[test]
fn a_task_stops_waiting_for_a_tracked_future_that_awaits_it() {
    each_backend(|registry, backend| {
        let (pool, gate) = (backend.pool(registry, 1), Gate::new());
        let (own, wait) = (pool.clone(), gate.clone());
        let awaits =
            pool.track(pool.submit(move || (wait.wait(), own.wait_idle())).unwrap()).unwrap();
        let (awaited, ()) = block_on(zip(awaits, async { gate.open() }));
        assert_is!(awaited, Ok(Ok(((), ()))));
    });
}

#[test]
fn several_tracked_futures_in_one_circle_each_get_an_answer() {
    each_backend(|registry, backend| {
        let (pool, other) = (backend.pool(registry, 1), registry.get("other"));
        let gate = Gate::new();
        let [first, second] = [(); 2].map(|()| {
            let (own, wait) = (pool.clone(), gate.clone());
            pool.track(other.submit(move || (wait.wait(), own.wait_idle())).unwrap()).unwrap()
        });
        let ((first, second), ()) = block_on(zip(zip(first, second), async { gate.open() }));
        assert_is!((first, second), (Ok(Ok(_)), Ok(Ok(_))));
    });
}

#[test]
fn a_circle_through_two_futures_in_a_row_ends_and_loses_no_task() {
    each_backend(|registry, backend| {
        let (pool, other, gate) = (backend.pool(registry, 1), registry.get("other"), Gate::new());
        let (own, wait) = (pool.clone(), gate.clone());
        other.task(move || (wait.wait(), own.wait_idle()).1).key(1).execute().unwrap();
        let behind = other.task(|| 7).key(1).submit().unwrap();
        let awaits = pool.track(other.submit(|| block_on(behind)).unwrap()).unwrap();
        assert_is!(block_on(zip(awaits, async { gate.open() })), (Ok(Ok(Ok(7))), ()));
    });
}

#[test]
fn a_future_that_is_polled_all_the_time_learns_of_its_circle() {
    each_backend(|_, backend| {
        let registry = Registry::new();
        let (pool, other, gate) = (backend.pool(&registry, 1), registry.get("other"), Gate::new());
        let wait = gate.clone();
        let shut_down = move || (wait.wait(), registry.shutdown_all_with(patient())).1;
        let mut handle = other.submit(shut_down).unwrap();
        let keeps_polling = async {
            gate.open();
            loop {
                match poll_once(&mut handle).await {
                    Some(result) => break result,
                    None => thread::sleep(ms(10)),
                }
            }
        };
        assert_is!(block_on(pool.track(keeps_polling).unwrap()), Ok(Err(JoinError::Deadlock)));
    });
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

#[test]
fn a_start_hook_can_shut_down_with_a_task_waiting_for_its_thread() {
    each_backend(|_, backend| {
        if !backend.starts_its_threads() {
            return;
        }
        let (registry, gate, (sender, report)) =
            (Arc::new(Registry::new()), Gate::new(), mpsc::channel());
        let (first, wait) = (Mutex::new(Some(Arc::clone(&registry))), gate.clone());
        let hook = move || {
            let registry = first.lock().unwrap().take();
            if let Some(registry) = registry {
                wait.wait();
                sender.send(registry.shutdown_all_with(patient())).unwrap();
            }
        };
        let pool = backend.named(&registry, "work", backend.config(1).on_thread_start(hook));
        pool.execute(|| ()).unwrap();
        gate.open();
        let report = report.recv().unwrap();
        assert!(report.drained() == 1 && report.elapsed() < SLACK, "{report}");
    });
}
