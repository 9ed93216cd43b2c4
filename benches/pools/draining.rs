//! How long a shutdown takes, and what grows with the number of tasks, threads and pools.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use pool_factory::{Pool, PoolConfig, Registry, ShutdownOptions, task};

use crate::options::width;
use crate::peers::{Gate, Ours, Peer, hold};
use crate::race::{Contender, Races, contender, millis, ns_each};
use crate::tasks::Tally;
use crate::throughput::tiny;
use crate::{everyone, jdk};

const POOLS: usize = 8;
const QUEUED: usize = 125_000;

pub const BACKLOG: &str = "drain 8 pools of 125,000 queued";

pub fn drain(races: &mut Races) {
    let mut field = everyone!(backlog_of_peer(POOLS, QUEUED) on Rayon, Threadpool);
    field.insert(0, contender(Ours::NAME, || backlog(POOLS, QUEUED)));
    races.run(BACKLOG, "ms", jdk::and(field, format!("drain {POOLS} {} {QUEUED}", width())));

    let mut field = everyone!(backlog_of_peer(21, 40_000) on Rayon, Threadpool);
    field.insert(0, contender(Ours::NAME, || backlog(21, 40_000)));
    races.run("drain 21 pools of 40,000 queued", "ms", field);

    let field =
        vec![contender(Ours::NAME, || idle(64, 4)), contender("parked std threads", parked)];
    races.run("drain 64 idle pools of 4 threads", "ms", field);

    races.run("drain: last task's end to return", "ms", alone(last_task));
}

pub fn deadline(races: &mut Races) {
    races.run("drain: past grace and cancel wait, 64 stuck pools", "ms", alone(|| overrun(64, 0)));
    races.run(
        "drain: past grace and cancel wait, 1,000,000 to drop",
        "ms",
        alone(|| overrun(1, 1_000_000)),
    );
    races.run("drain: past grace and cancel wait, 64 pools that spin", "ms", alone(spinning));
}

pub fn scale(races: &mut Races) {
    let few = width();
    for (tasks, threads) in [(1_000_000, few), (10_000_000, few), (1_000_000, 51), (1_000_000, 512)]
    {
        let name = format!("scale: {tasks} tasks on {threads} threads");
        races.run(&name, "ns a task", everyone!(tiny(tasks, 1, threads) on Ours));
    }
    races.run("scale: make, use and drain 100 pools", "ms", alone(|| many_pools(100)));
    races.run("scale: make, use and drain 1,000 pools", "ms", alone(|| many_pools(1_000)));
    races.run("scale: under the inbox's lock, at most", "ns a task", alone(|| lock_times()[0]));
    races.run("scale: under the main lock, at most", "ns a task", alone(|| lock_times()[1]));
}

/// All that one producer, and then one worker, spends on an empty task while it has the pool to itself.
/// Each takes its lock once for each task, so that bounds the time under the lock, and its inverse is
/// how many tasks a second one pool can pass on any number of cores.
fn lock_times() -> [f64; 2] {
    const TASKS: usize = 20_000;
    let ours = Ours::start(1);
    let round = |_| {
        ours.pool.pause();
        let adding = ns_each(TASKS, || (0..TASKS).for_each(|_| ours.pool.execute(|| ()).unwrap()));
        let running = ns_each(TASKS, || {
            ours.pool.resume();
            ours.pool.wait_idle();
        });
        [adding, running]
    };
    // The first round takes fresh memory.
    [0, 1].map(round)[1]
}

fn alone(run: fn() -> f64) -> Vec<Contender<'static>> {
    vec![contender(Ours::NAME, run)]
}

fn held_pools(registry: &Registry, count: usize, threads: usize, gate: &Gate) -> Vec<Pool> {
    let held_pool = |index| {
        let name = format!("bench-{index}");
        registry.configure(&name, PoolConfig::new().threads(threads)).unwrap();
        let pool = registry.get(&name);
        hold(gate, threads, &|task| pool.execute(task).unwrap());
        pool
    };
    (0..count).map(held_pool).collect()
}

/// From letting the threads go until all tasks have run and the threads have exited.
fn backlog(pools: usize, queued: usize) -> f64 {
    let (registry, gate, tally) = (Registry::new(), Gate::default(), Tally::fresh());
    let closed = gate.write();
    for pool in held_pools(&registry, pools, width(), &gate) {
        (0..queued).for_each(|_| pool.execute(tally.tiny()).unwrap());
    }
    let took = millis(|| {
        drop(closed);
        assert!(registry.shutdown_all().is_clean());
    });
    assert_eq!(tally.sum(), pools * queued);
    took
}

fn backlog_of_peer<P: Peer>(pools: usize, queued: usize) -> f64 {
    let (gate, tally) = (Gate::default(), Tally::fresh());
    let closed = gate.write();
    let all: Vec<_> = (0..pools).map(|_| P::build(width())).collect();
    for pool in &all {
        hold(&gate, width(), &|task| pool.execute(task));
        (0..queued).for_each(|_| pool.execute(tally.tiny()));
    }
    let took = millis(|| {
        drop(closed);
        all.into_iter().for_each(P::stop);
    });
    assert_eq!(tally.sum(), pools * queued);
    took
}

/// Long enough for all threads to be asleep.
fn settle() {
    thread::sleep(Duration::from_millis(30));
}

fn idle(pools: usize, threads: usize) -> f64 {
    let (registry, gate) = (Registry::new(), Gate::default());
    let closed = gate.write();
    held_pools(&registry, pools, threads, &gate);
    drop(closed);
    settle();
    millis(|| assert!(registry.shutdown_all().is_clean()))
}

fn parked() -> f64 {
    let started = Arc::new(Barrier::new(257));
    let spawn = |_| {
        let started = Arc::clone(&started);
        thread::spawn(move || {
            started.wait();
            thread::park();
        })
    };
    let threads: Vec<_> = (0..256).map(spawn).collect();
    started.wait();
    settle();
    millis(|| {
        threads.iter().for_each(|thread| thread.thread().unpark());
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    })
}

fn last_task() -> f64 {
    let registry = Registry::new();
    let last = registry.get("bench").submit(|| {
        task::wait_draining(Duration::MAX);
        settle();
        Instant::now()
    });
    registry.shutdown_all();
    last.unwrap().join().unwrap().elapsed().as_secs_f64() * 1e3
}

/// With no cancel wait, which leaves the clean-up the least time.
fn overrun(pools: usize, queued: usize) -> f64 {
    const GRACE: Duration = Duration::from_millis(50);
    let (registry, gate) = (Registry::new(), Gate::default());
    let closed = gate.write();
    for pool in held_pools(&registry, pools, 1, &gate) {
        (0..queued).for_each(|n| drop(pool.submit(move || n).unwrap()));
    }
    let options = ShutdownOptions::new().grace(GRACE).cancel_wait(Duration::ZERO);
    // The losses are intended. With no logger and the level off, they would be told on stderr.
    log::set_max_level(log::LevelFilter::Warn);
    let took = millis(|| {
        let report = registry.shutdown_all_with(options);
        assert_eq!((report.abandoned(), report.dropped()), (pools as u64, (pools * queued) as u64));
    });
    drop(closed);
    thread::sleep(Duration::from_millis(200));
    took - GRACE.as_secs_f64() * 1e3
}

/// The caller has to compete for a core with 64 tasks that ignore the deadline.
fn spinning() -> f64 {
    const GRACE: Duration = Duration::from_millis(300);
    let (registry, stop) = (Registry::new(), Arc::new(AtomicBool::new(false)));
    let all_started = Arc::new(Barrier::new(65));
    for index in 0..64 {
        let (stop, all_started) = (Arc::clone(&stop), Arc::clone(&all_started));
        let spin = move || {
            all_started.wait();
            task::wait_draining(Duration::MAX);
            while !stop.load(Ordering::Relaxed) {}
        };
        registry.get(&format!("bench-{index}")).execute(spin).unwrap();
    }
    all_started.wait();
    log::set_max_level(log::LevelFilter::Warn);
    let options = ShutdownOptions::new().grace(GRACE).cancel_wait(GRACE);
    let took = millis(|| assert_eq!(registry.shutdown_all_with(options).abandoned(), 64));
    stop.store(true, Ordering::Relaxed);
    thread::sleep(Duration::from_millis(200));
    took - 2.0 * GRACE.as_secs_f64() * 1e3
}

fn many_pools(count: usize) -> f64 {
    millis(|| {
        let (registry, tally) = (Registry::new(), Tally::fresh());
        for index in 0..count {
            let pool = registry.get(&format!("bench-{index}"));
            (0..100).for_each(|_| pool.execute(tally.tiny()).unwrap());
        }
        registry.shutdown_all();
        assert_eq!(tally.sum(), count * 100);
    })
}
