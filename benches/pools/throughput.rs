//! Getting tasks through a pool, by every way in and in every shape.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock};
use std::thread;
use std::time::Duration;

use cpu_time::ProcessTime;
use futures_lite::future::block_on;
use pool_factory::{PoolConfig, PoolFactory};

use crate::peers::{Crossbeam, Handle, Ours, Peer};
use crate::race::{Races, contender, millis, ns_each};
use crate::tally::{self, Tally, compute, steps_for};
use crate::{everyone, jdk};

const TASKS: usize = 500_000;
const NS: &str = "ns a task";

pub fn run(races: &mut Races) {
    let cells = [(1, 2), (1, 16), (4, 2), (4, 16)].map(|(producers, threads)| {
        let field = everyone!(tiny(TASKS, producers, threads));
        let field = jdk::and(field, format!("execute {TASKS} {producers} {threads}"));
        races.run(&format!("execute, {producers} into {threads} threads"), NS, field)
    });
    if let Some(product) = cells.into_iter().product::<Option<f64>>() {
        println!(
            "\nexecute, geometric mean: {:.2}x the best peer of each cell",
            product.powf(0.25)
        );
    }

    for producers in [1, 4] {
        let mut field = everyone!(by_name(producers));
        field[0] = contender(Ours::NAME, move || {
            produce(TASKS, producers, |tally| {
                PoolFactory::get("io").execute(|| tally.tick()).unwrap()
            })
        });
        races.run(&format!("get by name and execute, {producers} producing"), NS, field);
    }

    races.run(
        "submit 10,000, then join",
        NS,
        jdk::and(everyone!(fan_out(10_000, false)), "submit 10000 2".into()),
    );
    races.run("submit 10,000, then await", NS, everyone!(fan_out(10_000, true)));
    races.run("one at a time, submit to result", NS, everyone!(round_trip()));
    races.run("tasks submit tasks, as a tree", NS, everyone!(nested(1, 18, 2)));
    races.run("tasks submit tasks, as 4 chains", NS, everyone!(nested(4, 50_000, 1)));
    races.run("closures of 200 bytes", NS, everyone!(capturing_200()));

    let mut field = everyone!(tiny(TASKS, 1, 2));
    field[0] = contender(Ours::NAME, || {
        on(Ours::start(2), |ours| {
            let tally = tally::fresh();
            ns_each(TASKS, || {
                ours.pool.execute_batch((0..TASKS).map(|_| || tally.tick())).unwrap();
                tally.wait_for(TASKS);
            })
        })
    });
    races.run("a batch", NS, field);

    // The other peers have no bound.
    for capacity in [1024, 16] {
        let bounded = move || Ours::with(PoolConfig::new().threads(2).queue_capacity(capacity));
        let field = vec![
            contender(Ours::NAME, move || tiny_on(bounded(), TASKS, 1)),
            contender(Crossbeam::NAME, move || {
                tiny_on(Crossbeam::with(2, Some(capacity)), TASKS, 1)
            }),
        ];
        races.run(&format!("a queue of {capacity} that blocks"), NS, field);
    }

    for (name, nanos, tasks) in [
        ("300 ns", 300, 100_000),
        ("1 us", 1_000, 50_000),
        ("10 us", 10_000, 10_000),
        ("100 us", 100_000, 1_000),
    ] {
        let steps = steps_for(Duration::from_nanos(nanos));
        let work = move || _ = black_box(compute(steps));
        races.run(&format!("computing for {name}"), "ms", everyone!(working(2, tasks, work)));
    }
    let nap = || thread::sleep(Duration::from_millis(1));
    races.run("10,000 that sleep 1 ms, on 64 threads", "ms", everyone!(working(64, 10_000, nap)));

    races.run(
        "CPU at one task a millisecond",
        "us a task",
        everyone!(trickle() on Ours, Threadpool),
    );
    races.run("CPU of an idle pool", "us a second", everyone!(idle() on Ours));

    races.run("other shapes: a shared counter in an Arc", NS, everyone!(shared_counter()));
    races.run("other shapes: 3 into 5 threads", NS, everyone!(tiny(300_000, 3, 5)));
    races.run("other shapes: 32 into 1 thread", NS, everyone!(tiny(320_000, 32, 1)));
    races.run("other shapes: submit 8, then join", NS, everyone!(fan_out(8, false)));
    races.run("other shapes: submit 300, then join", NS, everyone!(fan_out(300, false)));

    for (tasks, threads) in [(1_000_000, 2), (10_000_000, 2), (1_000_000, 51), (1_000_000, 512)] {
        let name = format!("scale: {tasks} tasks on {threads} threads");
        races.run(&name, NS, everyone!(tiny(tasks, 1, threads) on Ours));
    }
}

fn on<P: Peer>(pool: P, measure: impl FnOnce(&P) -> f64) -> f64 {
    let cost = measure(&pool);
    pool.stop();
    cost
}

/// The time from the first submission until every task has ticked.
fn produce(tasks: usize, producers: usize, submit: impl Fn(&'static Tally) + Sync) -> f64 {
    let tally = tally::fresh();
    ns_each(tasks, || {
        thread::scope(|scope| {
            for _ in 0..producers {
                scope.spawn(|| (0..tasks / producers).for_each(|_| submit(tally)));
            }
        });
        tally.wait_for(tasks);
    })
}

fn tiny<P: Peer>(tasks: usize, producers: usize, threads: usize) -> f64 {
    tiny_on(P::start(threads), tasks, producers)
}

fn tiny_on<P: Peer>(pool: P, tasks: usize, producers: usize) -> f64 {
    on(pool, |pool| produce(tasks, producers, |tally| pool.execute(|| tally.tick())))
}

/// The peers get two threads, which is where they are fastest here.
fn by_name<P: Peer>(producers: usize) -> f64 {
    let pools = RwLock::new(HashMap::from([("io".to_owned(), P::start(2))]));
    let cost =
        produce(TASKS, producers, |tally| pools.read().unwrap()["io"].execute(|| tally.tick()));
    pools.into_inner().unwrap().into_values().for_each(P::stop);
    cost
}

fn capturing_200<P: Peer>() -> f64 {
    on(P::start(2), |pool| {
        produce(TASKS, 1, |tally| {
            let data = black_box([1_u64; 24]);
            pool.execute(move || {
                black_box(&data);
                tally.tick();
            });
        })
    })
}

fn shared_counter<P: Peer>() -> f64 {
    on(P::start(4), |pool| {
        let counter = Arc::new(AtomicUsize::new(0));
        ns_each(TASKS, || {
            for _ in 0..TASKS {
                let counter = Arc::clone(&counter);
                pool.execute(move || _ = counter.fetch_add(1, Ordering::Relaxed));
            }
            while counter.load(Ordering::Relaxed) < TASKS {
                thread::sleep(Duration::from_micros(20));
            }
        })
    })
}

fn fan_out<P: Peer>(tasks: usize, awaited: bool) -> f64 {
    let rounds = (200_000 / tasks).min(2_000);
    on(P::start(2), |pool| {
        ns_each(rounds * tasks, || {
            for _ in 0..rounds {
                let handles: Vec<_> = (0..tasks).map(|value| pool.submit(move || value)).collect();
                let sum = match awaited {
                    false => handles.into_iter().map(Handle::join).sum(),
                    true => block_on(async {
                        let mut sum = 0;
                        for handle in handles {
                            sum += handle.value().await;
                        }
                        sum
                    }),
                };
                assert_eq!(sum, tasks * (tasks - 1) / 2);
            }
        })
    })
}

fn round_trip<P: Peer>() -> f64 {
    const TRIPS: usize = 5_000;
    on(P::start(2), |pool| {
        ns_each(TRIPS, || (0..TRIPS).for_each(|n| assert_eq!(pool.call(move || n), n)))
    })
}

/// Each task submits `fan` more, down to `depth`.
fn nested<P: Peer>(roots: usize, depth: u32, fan: u32) -> f64 {
    fn node<P: Peer>(pool: &'static P, tally: &'static Tally, depth: u32, fan: u32) {
        pool.execute(move || {
            (0..fan).filter(|_| depth > 1).for_each(|_| node(pool, tally, depth - 1, fan));
            tally.tick();
        });
    }
    // Leaked, because counting references to it would cost more than the tasks do.
    let (pool, tally) = (&*Box::leak(Box::new(P::start(2))), tally::fresh());
    let tasks = roots * (0..depth).map(|level| fan.pow(level) as usize).sum::<usize>();
    ns_each(tasks, || {
        (0..roots).for_each(|_| node(pool, tally, depth, fan));
        tally.wait_for(tasks);
    })
}

fn working<P: Peer>(threads: usize, tasks: usize, work: impl Fn() + Copy + Send + 'static) -> f64 {
    on(P::start(threads), |pool| {
        let tally = tally::fresh();
        millis(|| {
            for _ in 0..tasks {
                pool.execute(move || {
                    work();
                    tally.tick();
                });
            }
            tally.wait_for(tasks);
        })
    })
}

/// The whole process's CPU time, in microseconds.
fn cpu(work: impl FnOnce()) -> f64 {
    let began = ProcessTime::now();
    work();
    began.elapsed().as_secs_f64() * 1e6
}

fn trickle<P: Peer>() -> f64 {
    const TASKS: usize = 500;
    on(P::start(4), |pool| {
        let tally = tally::fresh();
        let each_millisecond = |_| {
            pool.execute(|| tally.tick());
            thread::sleep(Duration::from_millis(1));
        };
        cpu(|| (0..TASKS).for_each(each_millisecond)) / TASKS as f64
    })
}

fn idle<P: Peer>() -> f64 {
    on(P::start(4), |_| cpu(|| thread::sleep(Duration::from_secs(1))))
}
