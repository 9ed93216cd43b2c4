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
        timers(races, count, false);
    }
    timers(races, 100_000, true);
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
/// The peer's `cancel` only sets a flag, and it keeps each timer until that is due; this crate has
/// freed the timer when `cancel` returns. With `freed`, the peer's time includes dropping its pool,
/// which is its only way to free them early.
fn timers(races: &mut Races, count: usize, freed: bool) {
    struct TickOnDrop(&'static tally::Tally);

    impl Drop for TickOnDrop {
        fn drop(&mut self) {
            self.0.tick();
        }
    }

    let timers = || {
        let (mut random, tally) = (fastrand::Rng::with_seed(1), tally::fresh());
        let timer = move |_| {
            let (delay, capture) = (random.u64(60_000..3_600_000), TickOnDrop(tally));
            (Duration::from_millis(delay), move || drop(capture))
        };
        ((0..count).map(timer), tally)
    };
    let ours = || {
        let (ours, (timers, tally)) = (Ours::start(2), timers());
        ns_each(count, || {
            let set = timers.map(|(delay, task)| ours.pool.schedule(delay, task).unwrap());
            set.collect::<Vec<_>>().into_iter().for_each(|timer| assert!(timer.cancel()));
            tally.wait_for(count);
        })
    };
    let peer = || {
        let builder = ScheduledThreadPool::builder().num_threads(2);
        let pool = builder.on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled).build();
        let (timers, tally) = timers();
        let cancelling = ns_each(count, || {
            let set = timers.map(|(delay, task)| pool.execute_after(delay, task));
            set.collect::<Vec<_>>().into_iter().for_each(|timer| timer.cancel());
        });
        let freeing = ns_each(count, || {
            drop(pool);
            tally.wait_for(count);
        });
        cancelling + if freed { freeing } else { 0.0 }
    };
    let field = vec![contender(Ours::NAME, ours), contender("scheduled-thread-pool", peer)];
    let steps = if freed { "schedule, cancel and free" } else { "schedule and cancel" };
    races.run(&format!("{steps} {count} timers"), "ns a timer", field);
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
