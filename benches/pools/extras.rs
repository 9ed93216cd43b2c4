//! The features that have a peer of their own: `install`, tracked futures, `map`, groups.

use std::hint::black_box;

use futures_lite::future::{block_on, yield_now};
use pool_factory::{PoolConfig, Registry};
use rayon::prelude::*;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::options::width;
use crate::peers::{Ours, Peer, Rayon};
use crate::race::{Races, contender, ns_each};
use crate::tasks::{Tally, compute, steps_for};
use crate::throughput::flood;

pub fn run(races: &mut Races) {
    install(races);
    lent(races);
    track(races, "track a future that is ready", 0);
    track(races, "track a future that yields 3 times", 3);
    spawn_tracked(races);
    many(races);
}

fn install(races: &mut Races) {
    let (ours, rayon) =
        (Ours::with(PoolConfig::compute()), Rayon::build(rayon::current_num_threads()));
    let steps = steps_for(1_000);
    for (name, pieces, calls) in [("1 ms", 1_000, 100), ("20 ms", 20_000, 5)] {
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
    const TASKS: usize = 200_000;
    let (cpu, rayon) = (Ours::with(PoolConfig::compute().threads(width())), Rayon::build(width()));
    let field = vec![
        contender(Ours::NAME, || flood(TASKS, 1, |tally| cpu.execute(tally.tiny()))),
        contender(Rayon::NAME, || flood(TASKS, 1, |tally| rayon.execute(tally.tiny()))),
    ];
    races.run("lent threads: a compute pool", "ns a task", field);

    let (registry, legacy) = (Registry::new(), threadpool::ThreadPool::new(width()));
    let adopted = registry.adopt("legacy", legacy.clone()).unwrap();
    let field = vec![
        contender(Ours::NAME, || flood(TASKS, 1, |tally| adopted.execute(tally.tiny()).unwrap())),
        contender("threadpool", || flood(TASKS, 1, |tally| legacy.execute(tally.tiny()))),
    ];
    races.run("lent threads: an adopted pool", "ns a task", field);
}

fn track(races: &mut Races, name: &str, yields: usize) {
    const FUTURES: usize = 200_000;
    let work = async || {
        for _ in 0..black_box(yields) {
            yield_now().await;
        }
    };
    let (ours, tracker, token) =
        (Ours::build(width()), TaskTracker::new(), CancellationToken::new());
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

fn spawn_tracked(races: &mut Races) {
    const FUTURES: usize = 100_000;
    fn time<F: Future<Output: Send> + Send + 'static>(wrap: impl Fn(&'static Tally) -> F) -> f64 {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        let tally = Tally::fresh();
        ns_each(FUTURES, || {
            (0..FUTURES).for_each(|_| drop(runtime.spawn(wrap(tally))));
            tally.wait_for(FUTURES);
        })
    }
    async fn work(tally: &Tally) {
        tokio::task::yield_now().await;
        tally.tick();
    }
    let (ours, tracker) = (Ours::build(width()), TaskTracker::new());
    let field = vec![
        contender(Ours::NAME, || time(|tally| ours.pool.track(work(tally)).unwrap())),
        contender("TaskTracker", || time(|tally| tracker.track_future(work(tally)))),
    ];
    races.run("track a future that yields once, on a runtime of 2 threads", "ns a future", field);
}

fn many(races: &mut Races) {
    const ITEMS: usize = 100_000;
    let ours = Ours::start(width());
    let map =
        || ns_each(ITEMS, || assert_eq!(ours.pool.map(0..ITEMS, |n| n).flatten().count(), ITEMS));
    races.run("map", "ns an item", vec![contender(Ours::NAME, map)]);

    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(width())
        .build()
        .unwrap();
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
