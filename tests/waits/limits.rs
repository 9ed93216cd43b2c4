//! Limits hold, except to break a circle.

use std::thread;

use futures_lite::future::{block_on, poll_once};
use pool_factory::Overflow;

use crate::support::*;

#[test]
fn a_task_that_submits_to_its_own_pool_keeps_to_the_bound_while_others_make_room() {
    each_backend(|registry, backend| {
        let pool = backend.named(registry, "work", backend.config(4).queue_capacity(10));
        let most = inside(&pool, |own| {
            let unfinished = |_| {
                own.execute(|| thread::sleep(ms(1) / 20)).unwrap();
                let stats = own.stats();
                stats.queued + stats.running
            };
            (0..500).map(unfinished).max()
        });
        assert!(most <= Some(14), "{most:?}");
    });
}

#[test]
fn a_task_that_waits_for_another_pool_keeps_its_place() {
    each_backend(|registry, backend| {
        let (pool, other) = (backend.pool(registry, 1), registry.get("other"));
        for call in Call::ALL {
            let (gate, other) = (Blocker::new(), other.clone());
            let wait = gate.task();
            pool.execute(move || _ = call.on(&other, || (wait(), 0).1)).unwrap();
            gate.wait_for_arrivals(1);
            assert!(!pool.submit(|| ()).unwrap().wait_timeout(MOMENT / 2), "{call:?}");
        }
    });
}

#[test]
fn in_a_circle_only_the_task_that_is_waited_for_runs_past_the_limit() {
    each_backend(|registry, backend| {
        let (pool, other) = (backend.pool(registry, 1), registry.get("other"));
        for call in Call::BLOCKING {
            let other = other.clone();
            let bystanders = inside(&pool, move |own| {
                let (ran, own) = (Counter::new(), own.clone());
                (0..3).for_each(|_| own.execute(ran.task()).unwrap());
                call.on(&other, move || call.on(&own, || 0));
                ran.get()
            });
            assert_eq!(bystanders, 0, "{call:?}");
        }
    });
}

#[test]
fn a_timed_wait_runs_nothing_past_the_limit() {
    each_backend(|registry, backend| {
        inside(&backend.pool(registry, 1), |own| {
            let (handle, mut group) = (own.submit(|| ()).unwrap(), own.group());
            group.submit(|| ()).unwrap();
            assert!(!handle.wait_timeout(MOMENT) && !group.wait_timeout(ms(5)));
            assert!(group.next_timeout(ms(5)).is_none());
            assert!(!own.wait_idle_timeout(MOMENT));
            assert_eq!((own.stats().queued, own.stats().threads), (2, 1));
        });
    });
}

#[test]
fn a_future_that_an_earlier_task_has_polled_makes_no_circle() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 1);
        let (gate, other) = (Blocker::new(), registry.get("other"));
        let (wait, own) = (gate.task(), pool.clone());
        let mut caller = other.submit(move || (wait(), Call::Join.on(&own, || 7)).1).unwrap();
        let caller = inside(&pool, |_| (block_on(poll_once(&mut caller)), caller).1);
        let blocker = occupy(&pool, 1);
        gate.open();
        assert!(!caller.wait_timeout(MOMENT));
        drop(blocker);
        assert_eq!(caller.join().unwrap(), 7);
    });
}

#[test]
fn thousands_of_tasks_that_wait_for_their_pool_get_a_bounded_number_of_threads() {
    each_backend(|registry, backend| {
        let pool = backend.pool(registry, 4);
        let (blocker, mut group) = (occupy(&pool, 4), pool.group());
        for _ in 0..5_000 {
            let own = pool.clone();
            group.submit(move || (own.wait_idle(), own.stats().threads).1).unwrap();
        }
        drop(blocker);
        let most = group.map(Result::unwrap).max();
        assert!(most <= Some(4 + 128), "{most:?}");
        eventually("the stand-ins have left", || pool.stats().threads <= 4);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn stuck_destructors_of_expired_tasks_get_a_bounded_number_of_threads_and_hold_up_no_waker() {
    in_own_process(|| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let (registry, stuck) = (pool_factory::Registry::new(), Blocker::new());
        let pool = Backend::Fixed.pool(&registry, 1);
        let (_busy, before) = (occupy(&pool, 1), threads());
        for number in 0..600 {
            let task = pool.task(OnDrop::new(stuck.task()).into_task());
            task.expire_after(ms(number) / 2).execute().unwrap();
        }
        eventually("all have expired", || pool.stats().expired == 600);
        stuck.wait_for_arrivals(32);
        let awaited = pool.task(|| ()).expire_after(MOMENT).submit().unwrap();
        assert!(block_on(awaited).is_err());
        assert!(threads() <= before + 34, "{before} threads have become {}", threads());
        stuck.open();
        stuck.wait_for_arrivals(600);
    });
}

#[test]
fn pending_rescues_are_bounded() {
    each_backend(|registry, backend| {
        let config = backend.config(1).queue_capacity(1);
        let pool = backend.named(registry, "work", config.overflow(Overflow::DropOldest));
        let (_busy, stuck) = (occupy(&pool, 1), Blocker::new());
        let submit = || {
            let task = pool.task_with(stuck.clone(), |_| Ok::<_, String>(()));
            task.rescue(|gate, _| gate.wait()).try_execute()
        };
        let accepted = (0..10_000).take_while(|_| submit().is_ok()).count();
        assert!((256..300).contains(&accepted), "{accepted}");
    });
}
