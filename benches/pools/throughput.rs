//! Getting tasks from one call site through a pool, by every way in and in every shape.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use futures_lite::future::block_on;
use pool_factory::{PoolConfig, PoolFactory};

use crate::conditions::{Load, under};
use crate::options::{full_or_quick, task_count, width};
use crate::peers::{Crossbeam, Handle, Ours, Peer, on};
use crate::race::{Races, contender, ns_each};
use crate::tasks::{Tally, Work, produce};
use crate::{everyone, jdk};

const NS: &str = "ns a task";

pub fn execute_name(producers: usize, threads: usize) -> String {
    format!("execute, {producers} into {threads} threads")
}

fn usual_count() -> usize {
    task_count(200_000, 80_000)
}

pub fn execute(races: &mut Races) {
    let tasks = task_count(500_000, 100_000);
    for producers in [1, 2 * width()] {
        for threads in [width(), 8 * width()] {
            let field = everyone!(tiny(tasks, producers, threads));
            let field = jdk::and(field, format!("execute {tasks} {producers} {threads}"));
            races.run(&execute_name(producers, threads), NS, field);
        }
    }
    races.print_mean();
}

pub fn shapes(races: &mut Races) {
    let tasks = usual_count();
    for producers in [1, 2 * width()] {
        let mut field = everyone!(by_name(tasks, producers));
        field[0] = contender(Ours::NAME, move || {
            under(Load::None, &|task| PoolFactory::get("io").execute(task).unwrap(), || {
                flood(tasks, producers, |tally| {
                    PoolFactory::get("io").execute(tally.tiny()).unwrap()
                })
            })
        });
        races.run(&format!("get by name and execute, {producers} producing"), NS, field);
    }

    races.run("closures of 200 bytes", NS, everyone!(capturing_200(tasks)));

    let mut field = everyone!(tiny(tasks, 1, width()));
    field[0] = contender(Ours::NAME, || {
        on(Ours::start(width()), |ours| {
            produce(tasks, 1, &|_, share, tally| {
                ours.pool.execute_batch((0..share).map(|_| tally.tiny())).unwrap();
            })
        })
    });
    races.run("a batch", NS, field);

    races.run("a shared counter in an Arc", NS, everyone!(shared_counter(tasks)));
    for (producers, threads) in [(width() + 1, 2 * width() + 1), (16 * width(), 1)] {
        let field = everyone!(tiny(tasks, producers, threads));
        races.run(&execute_name(producers, threads), NS, field);
    }
}

pub fn handles(races: &mut Races) {
    let field = jdk::and(everyone!(fan_out(10_000, false)), format!("submit 10000 {}", width()));
    races.run("submit 10,000, then join", NS, field);
    races.run("submit 10,000, then await", NS, everyone!(fan_out(10_000, true)));
    races.run("submit 300, then join", NS, everyone!(fan_out(300, false)));
    races.run("submit 8, then join", NS, everyone!(fan_out(8, false)));
    races.run("one at a time, submit to result", NS, everyone!(round_trip()));
}

/// The other peers have no bound.
pub fn bounded(races: &mut Races) {
    for (capacity, tasks) in [(1024, usual_count()), (16, usual_count() / 2)] {
        let ours = move || Ours::with(PoolConfig::new().threads(width()).queue_capacity(capacity));
        let peer = move || Crossbeam::with(width(), Some(capacity));
        let field = vec![
            contender(Ours::NAME, move || tiny_on(ours().warm(width()), tasks, 1)),
            contender(Crossbeam::NAME, move || tiny_on(peer().warm(width()), tasks, 1)),
        ];
        races.run(&format!("a queue of {capacity} that blocks"), NS, field);
    }
}

pub fn compute(races: &mut Races) {
    for (name, nanos) in [("300 ns", 300), ("1 us", 1_000), ("10 us", 10_000), ("100 us", 100_000)]
    {
        let tasks = task_count(50_000_000, 25_000_000) / nanos as usize;
        let work = Work::nanos(nanos);
        races.run(&format!("computing for {name}"), NS, everyone!(working(tasks, work)));
    }
}

pub fn nested(races: &mut Races) {
    races.run("tasks submit tasks, as a tree", NS, everyone!(branching(1, 18, 2)));
    let (chains, length) = (2 * width(), full_or_quick(50_000, 25_000));
    let name = format!("tasks submit tasks, as {chains} chains");
    races.run(&name, NS, everyone!(branching(chains, length, 1)));
}

/// Has the producers call `submit` once for each task.
pub fn flood(tasks: usize, producers: usize, submit: impl Fn(&'static Tally) + Sync) -> f64 {
    produce(tasks, producers, &|_, share, tally| (0..share).for_each(|_| submit(tally)))
}

pub fn tiny<P: Peer>(tasks: usize, producers: usize, threads: usize) -> f64 {
    tiny_on(P::start(threads), tasks, producers)
}

fn tiny_on<P: Peer>(pool: P, tasks: usize, producers: usize) -> f64 {
    on(pool, |pool| flood(tasks, producers, |tally| pool.execute(tally.tiny())))
}

/// The peers get a thread for each core, which is where they are fastest here.
fn by_name<P: Peer>(tasks: usize, producers: usize) -> f64 {
    let pools = RwLock::new(HashMap::from([("io".to_owned(), P::start(width()))]));
    let cost = under(Load::None, &|task| pools.read().unwrap()["io"].execute(task), || {
        flood(tasks, producers, |tally| pools.read().unwrap()["io"].execute(tally.tiny()))
    });
    pools.into_inner().unwrap().into_values().for_each(P::stop);
    cost
}

fn capturing_200<P: Peer>(tasks: usize) -> f64 {
    on(P::start(width()), |pool| {
        flood(tasks, 1, |tally| {
            let data = black_box([1_u64; 24]);
            pool.execute(move || {
                black_box(&data);
                tally.tick();
            });
        })
    })
}

fn shared_counter<P: Peer>(tasks: usize) -> f64 {
    fn count(counter: Arc<AtomicUsize>) -> impl FnOnce() + Send {
        move || _ = counter.fetch_add(1, Ordering::Relaxed)
    }
    on(P::start(2 * width()), |pool| {
        let counter = Arc::new(AtomicUsize::new(0));
        ns_each(tasks, || {
            (0..tasks).for_each(|_| pool.execute(count(Arc::clone(&counter))));
            while counter.load(Ordering::Relaxed) < tasks {
                thread::sleep(Duration::from_micros(20));
            }
        })
    })
}

fn working<P: Peer>(tasks: usize, work: Work) -> f64 {
    on(P::start(width()), |pool| flood(tasks, 1, |tally| pool.execute(tally.after(work))))
}

fn giving(value: usize) -> impl FnOnce() -> usize + Send {
    move || value
}

/// Nanoseconds a task, over as many calls of `batch` as fit into a round. A fixed count would take
/// minutes on busy cores, where one wait can last a time slice.
pub fn repeat(tasks_a_batch: usize, batch: &mut dyn FnMut()) -> f64 {
    // The clock is read rarely enough to add nothing to the cost of a task.
    let batches_a_reading = (16 / tasks_a_batch).max(1);
    let (began, length) = (Instant::now(), Duration::from_millis(full_or_quick(40, 20)));
    let mut tasks = 0;
    while tasks == 0 || began.elapsed() < length {
        (0..batches_a_reading).for_each(|_| batch());
        tasks += batches_a_reading * tasks_a_batch;
    }
    began.elapsed().as_nanos() as f64 / tasks as f64
}

fn fan_out<P: Peer>(tasks: usize, awaited: bool) -> f64 {
    on(P::start(width()), |pool| {
        repeat(tasks, &mut || {
            let handles: Vec<_> = (0..tasks).map(|value| pool.submit(giving(value))).collect();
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
        })
    })
}

fn round_trip<P: Peer>() -> f64 {
    on(P::start(width()), |pool| repeat(1, &mut || assert_eq!(pool.call(giving(7)), 7)))
}

/// Each task submits `fan` more, down to `depth`.
fn branching<P: Peer>(roots: usize, depth: u32, fan: u32) -> f64 {
    fn node<P: Peer>(pool: &'static P, tally: &'static Tally, depth: u32, fan: u32) {
        pool.execute(move || {
            (0..fan).filter(|_| depth > 1).for_each(|_| node(pool, tally, depth - 1, fan));
            tally.tick();
        });
    }
    let (pool, tally) = (lasting::<P>(), Tally::fresh());
    let tasks = roots * (0..depth).map(|level| fan.pow(level) as usize).sum::<usize>();
    under(Load::None, &|task| pool.execute(task), || {
        ns_each(tasks, || {
            (0..roots).for_each(|_| node(pool, tally, depth, fan));
            tally.wait_for(tasks);
        })
    })
}

/// One leaked pool of each kind, because counting references to it would cost more than the tasks do.
fn lasting<P: Peer>() -> &'static P {
    static POOLS: Mutex<BTreeMap<&str, &(dyn Any + Sync)>> = Mutex::new(BTreeMap::new());
    let mut pools = POOLS.lock().unwrap();
    let pool: &dyn Any =
        *pools.entry(P::NAME).or_insert_with(|| Box::leak(Box::new(P::start(width()))));
    pool.downcast_ref().unwrap()
}
