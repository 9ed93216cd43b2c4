//! Making pools, keeping them busy, and checking their books.

use std::thread;

use pool_factory::{
    Pool, PoolConfig, PoolStats, Registry, ShutdownOptions, ShutdownReport, TaskHandle, task,
};

use super::{Blocker, Counter, HOUR, PATIENCE, eventually, ms, watchdog};

/// The two ways to size a pool that has threads of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sizing {
    Elastic,
    Fixed,
}

impl Sizing {
    /// Settings for at most this many threads.
    pub fn threads(self, threads: usize) -> PoolConfig {
        match self {
            Self::Elastic => PoolConfig::new().max_threads(threads),
            Self::Fixed => PoolConfig::new().threads(threads),
        }
    }
}

/// Runs `test` for each sizing, with a fresh registry and under the watchdog.
#[track_caller]
pub fn each_sizing(test: fn(&Registry, Sizing)) {
    keep_warnings_off_stderr();
    for sizing in [Sizing::Elastic, Sizing::Fixed] {
        println!("with {sizing:?} pools");
        watchdog(move || test(&Registry::new(), sizing));
    }
}

/// With logging off, each loss that a test provokes would be written past the harness's capture.
pub fn keep_warnings_off_stderr() {
    log::set_max_level(log::max_level().max(log::LevelFilter::Error));
}

#[track_caller]
pub fn pool_with(registry: &Registry, name: &str, config: PoolConfig) -> Pool {
    registry.configure(name, config).unwrap();
    registry.get(name)
}

pub fn options(grace_ms: u64, cancel_wait_ms: u64) -> ShutdownOptions {
    ShutdownOptions::new().grace(ms(grace_ms)).cancel_wait(ms(cancel_wait_ms))
}

/// Returns once this many tasks run, which they do until the blocker is opened or dropped.
#[track_caller]
pub fn occupy(pool: &Pool, tasks: u64) -> Blocker {
    let blocker = Blocker::new();
    for _ in 0..tasks {
        pool.execute(blocker.task()).unwrap();
    }
    blocker.wait_for_arrivals(tasks);
    blocker
}

/// Checks that every accepted task is accounted for, and gives the counts.
#[track_caller]
pub fn assert_balanced(pool: &Pool) -> PoolStats {
    let s = pool.stats();
    let accounted = s.completed + s.panicked + s.withdrawn + s.dropped + s.queued + s.running;
    assert_eq!(s.accepted, accounted, "the books of {} do not balance: {s:?}", pool.name());
    s
}

/// Options under which a drain ends when its work does, and never by the clock.
pub fn patient() -> ShutdownOptions {
    ShutdownOptions::new().grace(PATIENCE).cancel_wait(PATIENCE)
}

/// Options with an early deadline, after which tasks have all the time they need to stop.
pub fn hasty() -> ShutdownOptions {
    patient().grace(ms(20))
}

/// Returns once a task runs that ends when it is told to stop.
#[track_caller]
pub fn occupy_until_cancelled(pool: &Pool) -> TaskHandle<()> {
    let started = Counter::new();
    let start = started.task();
    let handle = pool.submit(|| {
        start();
        task::sleep(HOUR).unwrap_err();
    });
    started.wait_for(1);
    handle.unwrap()
}

/// Runs `f` on `pool` as soon as intake has closed.
#[track_caller]
pub fn when_draining<T: Send + 'static>(
    pool: &Pool,
    f: impl FnOnce() -> T + Send + 'static,
) -> TaskHandle<T> {
    let handle = pool.submit(|| {
        assert!(task::wait_draining(PATIENCE));
        f()
    });
    handle.unwrap()
}

/// Shuts `registry` down from another thread, and runs `meanwhile` once intake has closed.
pub fn during_drain(
    registry: &Registry,
    options: ShutdownOptions,
    meanwhile: impl FnOnce(),
) -> ShutdownReport {
    let pools = registry.pools();
    thread::scope(|scope| {
        let shutdown = scope.spawn(|| registry.shutdown_all_with(options));
        let is_closed = |pool: &Pool| registry.try_get(pool.name()).is_err();
        eventually("intake closed", || pools.iter().all(is_closed));
        meanwhile();
        shutdown.join().unwrap()
    })
}
