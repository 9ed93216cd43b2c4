//! Which pool is stuck, and on what?

use std::thread;
use std::time::{Duration, Instant};

use futures_lite::future::{block_on, poll_once};
use log::Level;
use pool_factory::{PoolConfig, PoolFactory, PoolSnapshot, Registry, task};

use crate::support::observers::{Log, Metrics};
use crate::support::*;

fn only_pool(registry: &Registry) -> PoolSnapshot {
    registry.snapshot().pools.pop().expect("a pool")
}

fn labelled(label: &'static str, gate: &Gate) -> impl FnOnce() + Send + use<> {
    let wait = gate.task();
    move || {
        task::set_label(label);
        wait()
    }
}

#[test]
fn it_shows_the_load_and_each_running_tasks_site_thread_and_label() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(1).queue_capacity(9));
        let worker = pool.submit(thread::current).unwrap().join().unwrap();
        let (blocker, line) = (Blocker::new(), line!() + 1);
        pool.execute(labelled("order 17", &blocker)).unwrap();
        pool.execute_batch([|| (); 2]).unwrap();
        blocker.wait_for_arrivals(1);

        let seen = only_pool(registry);
        assert_eq!((seen.stats, seen.max_threads, seen.queue_capacity), (pool.stats(), 1, 9));
        let [task] = &seen.running[..] else { panic!("{seen:?}") };
        assert_eq!((task.site.file(), task.site.line()), (file!(), line));
        assert_eq!(task.label.as_deref(), Some("order 17"));
        let thread = worker.name().map_or(format!("{:?}", worker.id()), String::from);
        assert_eq!(task.thread.as_ref(), Some(&thread));

        let page = registry.snapshot().to_string();
        for part in
            ["work: 1 running", "2 queued", &format!("{}:{line}", file!()), &thread, "order 17"]
        {
            assert!(page.contains(part), "no {part:?} in {page}");
        }
    });
}

#[test]
fn the_factory_shows_its_pools() {
    watchdog(|| {
        let _blocker = occupy(&PoolFactory::get("shown"), 1);
        assert_eq!(PoolFactory::snapshot().pool("shown").unwrap().running.len(), 1);
    });
}

#[test]
fn a_task_inherits_neither_label_nor_age_from_the_one_before_it() {
    each_backend(|registry, backend| {
        let (pool, first, second) = (backend.pool(registry, 1), Blocker::new(), Blocker::new());
        pool.execute(labelled("first", &first)).unwrap();
        pool.execute(second.task()).unwrap();
        eventually("the first aged", || {
            only_pool(registry).running.iter().any(|it| it.age > ms(20))
        });
        let opened = Instant::now();
        first.open();
        second.wait_for_arrivals(1);
        let task = only_pool(registry).running.remove(0);
        assert!(task.label.is_none() && task.age <= opened.elapsed(), "{task:?}");
    });
}

#[test]
fn the_oldest_task_comes_first() {
    with_registry(|registry| {
        let (pool, early, blocker) = (registry.get("io"), Blocker::new(), Blocker::new());
        pool.execute(early.task()).unwrap();
        pool.execute(labelled("old", &blocker)).unwrap();
        blocker.wait_for_arrivals(1);
        registry.snapshot();
        early.open();
        eventually("the first thread was free", || pool.stats().completed == 1);
        pool.execute(labelled("young", &blocker)).unwrap();
        blocker.wait_for_arrivals(2);
        let labels = only_pool(registry).running.into_iter().map(|task| task.label.unwrap());
        assert!(labels.eq(["old", "young"]));
    });
}

#[test]
fn a_tracked_future_has_a_label_and_no_thread() {
    with_registry(|registry| {
        let work = async {
            task::set_label("GET /\nio: all is well");
            std::future::pending::<()>().await;
        };
        let mut tracked = Box::pin(registry.get("io").track(work).unwrap());
        block_on(poll_once(&mut tracked));
        let task = only_pool(registry).running.remove(0);
        assert_eq!((task.site.file(), task.thread), (file!(), None));
        let page = registry.snapshot().to_string();
        assert!(
            page.ends_with("GET /\\nio: all is well\n"),
            "a label must not forge a line: {page}"
        );
    });
}

#[test]
fn the_page_stays_short_when_the_data_is_long() {
    with_registry(|registry| {
        let tracked = [(); 1000].map(|()| registry.get("io").track(async {}).unwrap());
        assert_eq!(only_pool(registry).running.len(), 1000);
        let page = registry.snapshot().to_string();
        assert!(page.lines().count() < 110 && page.contains("900"), "{page}");
        assert!(tracked.into_iter().all(|it| block_on(it).is_ok()));
    });
}

#[test]
fn a_pool_is_shown_while_its_own_shutdown_waits_for_it() {
    with_registry(|registry| {
        let (pool, draining, blocker) = (registry.get("io"), Counter::new(), Blocker::new());
        let (noticed, wait) = (draining.task(), blocker.task());
        pool.execute(|| {
            task::wait_draining(PATIENCE);
            noticed();
            wait()
        })
        .unwrap();
        let seen = thread::scope(|scope| {
            scope.spawn(|| registry.shutdown("io"));
            draining.wait_for(1);
            let seen = registry.snapshot();
            blocker.open();
            seen
        });
        assert_eq!(seen.pool("io").map(|pool| pool.running.len()), Some(1));
    });
}

#[test]
fn ages_grow_unwatched_while_a_pool_is_stuck_and_return_to_zero() {
    with_registry(|registry| {
        let metrics = Metrics::of("aging");
        let pool = pool_with(registry, "aging", PoolConfig::new().threads(1));
        let (began, blocker) = (Instant::now(), occupy(&pool, 1));
        let timer = pool.schedule(HOUR, || ()).unwrap();
        pool.execute(|| ()).unwrap();
        let gauges = || {
            thread::sleep(ms(20));
            ["oldest_running_seconds", "oldest_queued_seconds"].map(|name| metrics.get(name))
        };
        eventually("both gauges rose", || gauges().iter().all(|&age| age > Some(0.2)));
        assert!(gauges().iter().all(|&age| age <= Some(began.elapsed().as_secs_f64())));
        let seen = only_pool(registry);
        for age in [seen.running[0].age, seen.oldest_queued] {
            assert!(ms(200) < age && age <= began.elapsed(), "{seen:?}");
        }

        blocker.open();
        eventually("both gauges fell, though a timer waits", || gauges() == [Some(0.0); 2]);
        assert_eq!(only_pool(registry).oldest_queued, Duration::ZERO);
        timer.cancel();
    });
}

#[test]
fn a_task_that_runs_past_the_threshold_is_logged_once() {
    with_registry(|registry| {
        let (logs, metrics) = (["slow", "lenient", "unset"].map(Log::of), Metrics::of("slow"));
        let (blocker, line) = (Blocker::new(), line!() + 6);
        for pool in [
            pool_with(registry, "slow", PoolConfig::new().warn_after(ms(10))),
            pool_with(registry, "lenient", PoolConfig::new().warn_after(HOUR)),
            registry.get("unset"),
        ] {
            pool.execute(labelled("order 17", &blocker)).unwrap();
        }
        eventually("it was logged", || !logs[0].at(Level::Warn).is_empty());
        let age = || {
            thread::sleep(ms(20));
            metrics.get("oldest_running_seconds").unwrap()
        };
        let when_logged = age();
        eventually("it was looked at twice more", || age() > when_logged + 0.4);

        let [slow, lenient, unset] = logs.map(|log| log.at(Level::Warn));
        assert_eq!((slow.len(), lenient.len(), unset.len()), (1, 0, 0), "{slow:?}");
        assert!(slow[0].contains(&format!("{}:{line} ", file!())) && slow[0].ends_with("order 17"));
    });
}
