//! The features that have a peer of their own: `install`, timers, tracked futures, `map`, groups.

use std::hint::black_box;
use std::time::Duration;

use futures_lite::future::{block_on, yield_now};
use pool_factory::{PoolConfig, Registry};
use rayon::prelude::*;
use scheduled_thread_pool::{OnPoolDropBehavior, ScheduledThreadPool};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::peers::{Ours, Peer, Rayon};
use crate::race::{Races, contender, ns_each};
use crate::tally::{self, compute, steps_for};

pub fn run(races: &mut Races) {
    install(races);
    lent(races);
    for count in [10_000, 100_000, 1_000_000] {
        timers(races, count);
    }
    track(races, "track a future that is ready", 0);
    track(races, "track a future that yields 3 times", 3);
    many(races);
}

fn install(races: &mut Races) {
    let (ours, rayon) =
        (Ours::with(PoolConfig::compute()), Rayon::build(rayon::current_num_threads()));
    let steps = steps_for(Duration::from_micros(1));
    for (name, pieces, calls) in [("1 ms", 1_000, 200), ("20 ms", 20_000, 10)] {
        let work =
            || black_box((0..pieces).into_par_iter().map(|_| compute(steps) & 1).sum::<u64>());
        let time =
            |call: &dyn Fn() -> u64| ns_each(calls * 1_000, || (0..calls).for_each(|_| _ = call()));
        let field = vec![
            contender(Ours::NAME, || time(&|| ours.pool.install(work).unwrap())),
            contender(Rayon::NAME, || time(&|| rayon.pool.install(work))),
        ];
        races.run(&format!("install a par_iter of {name}"), "us a call", field);
    }
}

/// Tiny tasks on another library's threads, through this crate and directly.
fn lent(races: &mut Races) {
    fn flood(execute: impl Fn(&'static tally::Tally)) -> f64 {
        let tally = tally::fresh();
        ns_each(200_000, || {
            (0..200_000).for_each(|_| execute(tally));
            tally.wait_for(200_000);
        })
    }
    let (cpu, rayon) = (Ours::with(PoolConfig::compute().threads(2)), Rayon::build(2));
    let field = vec![
        contender(Ours::NAME, || flood(|tally| cpu.execute(|| tally.tick()))),
        contender(Rayon::NAME, || flood(|tally| rayon.execute(|| tally.tick()))),
    ];
    races.run("lent threads: a compute pool", "ns a task", field);

    let (registry, legacy) = (Registry::new(), threadpool::ThreadPool::new(2));
    let adopted = registry.adopt("legacy", legacy.clone()).unwrap();
    let field = vec![
        contender(Ours::NAME, || flood(|tally| adopted.execute(|| tally.tick()).unwrap())),
        contender("threadpool", || flood(|tally| legacy.execute(|| tally.tick()))),
    ];
    races.run("lent threads: an adopted pool", "ns a task", field);
}

/// Sets `count` timers for random times within the next hour, and then cancels them.
///
/// The peer's `cancel` only sets a flag, and it keeps each timer until that is due. This crate has
/// freed the timer by the time `cancel` returns.
fn timers(races: &mut Races, count: usize) {
    let delays = || {
        let mut random = fastrand::Rng::with_seed(1);
        (0..count).map(move |_| Duration::from_millis(random.u64(60_000..3_600_000)))
    };
    let ours = || {
        let (ours, tally) = (Ours::start(2), tally::fresh());
        ns_each(count, || {
            let set = delays().map(|delay| ours.pool.schedule(delay, || tally.tick()).unwrap());
            set.collect::<Vec<_>>().into_iter().for_each(|timer| assert!(timer.cancel()));
        })
    };
    let peer = || {
        let builder = ScheduledThreadPool::builder().num_threads(2);
        let pool = builder.on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled).build();
        let tally = tally::fresh();
        let cost = ns_each(count, || {
            let set = delays().map(|delay| pool.execute_after(delay, || tally.tick()));
            set.collect::<Vec<_>>().into_iter().for_each(|timer| timer.cancel());
        });
        // Its threads free the timers, which must not be done in the next contender's time.
        drop(pool);
        std::thread::sleep(Duration::from_nanos(200 * count as u64));
        cost
    };
    let field = vec![contender(Ours::NAME, ours), contender("scheduled-thread-pool", peer)];
    races.run(&format!("schedule and cancel {count} timers"), "ns a timer", field);
}

fn track(races: &mut Races, name: &str, yields: usize) {
    const FUTURES: usize = 200_000;
    let work = async || {
        for _ in 0..black_box(yields) {
            yield_now().await;
        }
    };
    let (ours, tracker, token) = (Ours::build(2), TaskTracker::new(), CancellationToken::new());
    fn time<F: Future>(wrap: impl Fn() -> F) -> f64 {
        let all = async {
            for _ in 0..FUTURES {
                black_box(wrap().await);
            }
        };
        ns_each(FUTURES, || block_on(all))
    }
    let field = vec![
        contender(Ours::NAME, || time(|| ours.pool.track(work()).unwrap())),
        contender("TaskTracker and token", || {
            time(|| tracker.track_future(token.clone().run_until_cancelled_owned(work())))
        }),
    ];
    races.run(name, "ns a future", field);
}

fn many(races: &mut Races) {
    const ITEMS: usize = 100_000;
    let ours = Ours::start(2);
    let map =
        || ns_each(ITEMS, || assert_eq!(ours.pool.map(0..ITEMS, |n| n).flatten().count(), ITEMS));
    races.run("map", "ns an item", vec![contender(Ours::NAME, map)]);

    let runtime =
        tokio::runtime::Builder::new_current_thread().max_blocking_threads(2).build().unwrap();
    let group = || {
        let mut group = ours.pool.group();
        (0..ITEMS).for_each(|n| group.submit(move || n).unwrap());
        assert_eq!(group.flatten().count(), ITEMS);
    };
    let join_set = async || {
        let mut set = tokio::task::JoinSet::new();
        (0..ITEMS).for_each(|n| _ = set.spawn_blocking(move || n));
        assert_eq!(set.join_all().await.len(), ITEMS);
    };
    let field = vec![
        contender(Ours::NAME, || ns_each(ITEMS, group)),
        contender("tokio JoinSet", || ns_each(ITEMS, || runtime.block_on(join_set()))),
    ];
    races.run("a group", "ns a task", field);
}
