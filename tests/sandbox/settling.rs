//! What `settle` waits for, and what it takes as waiting for the clock.

use std::thread;

use pool_factory::testing::Sandbox;
use pool_factory::{PoolConfig, PoolFactory, task};

use crate::support::*;
use crate::{Events, SECOND, failure_of, pool, single};

fn nap() {
    task::sleep(HOUR).unwrap();
}

#[test]
fn it_waits_for_work_that_hops_between_pools() {
    fn hop(left: usize, done: Counter) {
        let next = move || if left == 0 { done.bump() } else { hop(left - 1, done) };
        PoolFactory::get(["a", "b", "cpu"][left % 3]).execute(next).unwrap();
    }
    let (sandbox, done) = (Sandbox::new(), Counter::new());
    for round in 1..=200 {
        hop(20, done.clone());
        sandbox.settle();
        assert_eq!(done.get(), round);
    }
}

#[test]
fn it_waits_for_a_slow_rescue() {
    let (sandbox, done) = (Sandbox::new(), Counter::new());
    let (pool, bump) = (PoolFactory::get("io"), done.task());
    let task = pool.task_with((), |()| Ok::<(), &str>(())).delay(HOUR).rescue(|(), _| {
        thread::sleep(MOMENT);
        bump();
    });
    task.submit().unwrap().cancel();
    sandbox.settle();
    assert_eq!(done.get(), 1);
}

#[test]
fn what_is_behind_a_sleeper_or_in_a_paused_pool_is_settled() {
    let (sandbox, events) = (Sandbox::new(), Events::default());
    let (narrow, keyed, paused) = (single("narrow"), PoolFactory::get("keyed"), single("paused"));
    narrow.execute(nap).unwrap();
    narrow.execute(events.task("behind")).unwrap();
    keyed.task(nap).key(7).execute().unwrap();
    keyed.task(events.task("behind")).key(7).execute().unwrap();
    paused.pause();
    paused.execute(events.task("resumed")).unwrap();

    sandbox.settle();
    assert_eq!(events.take(), [""; 0]);
    sandbox.advance(HOUR);
    assert_eq!(events.take(), ["behind", "behind"]);
    paused.resume();
    sandbox.settle();
    assert_eq!(events.take(), ["resumed"]);
}

#[test]
fn a_task_that_waits_for_what_waits_for_the_clock_is_settled_and_goes_on_in_time() {
    let waits: [fn(); 7] = [
        || single("other").submit(nap).unwrap().join().unwrap(),
        || single("other").schedule(HOUR, || ()).unwrap().join().unwrap(),
        || PoolFactory::get("own").schedule(HOUR, || ()).unwrap().join().unwrap(),
        || single("other").scope(|scope| scope.execute(nap).unwrap()).unwrap(),
        || {
            let full = pool("other", PoolConfig::new().max_threads(1).queue_capacity(0));
            full.execute(nap).unwrap();
            full.execute(|| ()).unwrap();
        },
        || {
            single("other").execute(nap).unwrap();
            PoolFactory::get("other").wait_idle();
        },
        || {
            let mut group = pool("other", PoolConfig::new().max_threads(70)).group();
            (0..69).for_each(|_| group.submit(|| _ = task::sleep(2 * HOUR)).unwrap());
            group.submit(nap).unwrap();
            group.next().unwrap().unwrap();
        },
    ];
    for (index, wait) in waits.into_iter().enumerate() {
        let sandbox = Sandbox::new();
        let waiter = single("own").submit(wait).unwrap();
        sandbox.advance(HOUR - SECOND);
        assert!(!waiter.is_finished(), "wait {index}");
        sandbox.advance(SECOND);
        assert!(waiter.is_finished(), "wait {index}");
        waiter.join().unwrap();
    }
}

#[test]
fn a_sleeping_rescue_is_settled() {
    let (sandbox, done) = (Sandbox::new(), Counter::new());
    let (pool, bump) = (PoolFactory::get("io"), done.task());
    let task = pool.task_with((), |()| Ok::<(), &str>(())).delay(HOUR).rescue(|(), _| {
        nap();
        bump();
    });
    task.submit().unwrap().cancel();
    sandbox.advance(HOUR - SECOND);
    assert_eq!(done.get(), 0);
    sandbox.advance(SECOND);
    assert_eq!(done.get(), 1);
}

#[test]
fn a_tracked_future_is_left_to_its_runtime() {
    let sandbox = Sandbox::new();
    let timer = PoolFactory::get("io").schedule(HOUR, || 7).unwrap();
    let tracked = PoolFactory::get("io").track(timer).unwrap();
    sandbox.advance(HOUR);
    assert_eq!(futures_lite::future::block_on(tracked).unwrap().unwrap(), 7);
}

#[cfg(feature = "threadpool")]
#[test]
fn it_waits_for_jobs_that_went_straight_to_an_adopted_pool() {
    let (sandbox, done, legacy) = (Sandbox::new(), Counter::new(), threadpool::ThreadPool::new(2));
    let (pool, bump) = (PoolFactory::adopt("legacy", legacy.clone()).unwrap(), done.task());
    let sleeper = pool.submit(nap).unwrap();
    legacy.execute(|| {
        thread::sleep(MOMENT);
        bump();
    });
    sandbox.advance(HOUR);
    assert!(done.get() == 1 && sleeper.is_finished());
}

#[test]
fn it_fails_with_the_snapshot_if_a_task_stays_busy() {
    let (sandbox, gate) = (Sandbox::new().settle_timeout(MOMENT), Gate::new());
    let wait = gate.task();
    let stuck = move || {
        task::set_label("order 17");
        wait();
    };
    PoolFactory::get("mail").execute(stuck).unwrap();
    gate.wait_for_arrivals(1);
    let failure = failure_of(|| sandbox.settle());
    gate.open();
    for part in ["has not settled", "mail: 1 running", file!(), "order 17"] {
        assert!(failure.contains(part), "{failure}");
    }
}
