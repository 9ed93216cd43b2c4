//! Several threads throw every kind of work at every kind of pool, and one of them, or a task,
//! shuts down at a random moment. Afterwards the books, the report and the handles must all agree
//! with what the tasks themselves counted.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use pool_factory::{
    JoinError, OnShutdown, Overflow, Pool, PoolConfig, Registry, ShutdownOptions, ShutdownReport,
    TaskHandle, task,
};

use crate::support::*;

const PRODUCERS: usize = 3;
const STEPS: usize = 50;
const FOLLOW_UP_DEPTH: u8 = 3;

/// What the tasks of one pool, and their senders, saw.
#[derive(Debug, Default)]
struct Seen {
    accepted: AtomicU64,
    refused: AtomicU64,
    withdrawn: AtomicU64,
    returned: AtomicU64,
    panicked: AtomicU64,
    /// Tasks of any fate whose captures still exist.
    alive: AtomicU64,
    /// Tasks given to `execute_or`, less the calls of `run` and `rescue`.
    unanswered: AtomicU64,
}

fn bump(count: &AtomicU64) {
    count.fetch_add(1, SeqCst);
}

struct Target {
    pool: Pool,
    resizable: bool,
    seen: Seen,
}

struct Storm {
    registry: Registry,
    targets: Vec<Target>,
    options: ShutdownOptions,
    reports: Mutex<Vec<ShutdownReport>>,
    handles: Mutex<Vec<Watched>>,
}

/// A handle, and what its task and its owner know.
struct Watched {
    handle: TaskHandle<()>,
    target: usize,
    runs: Arc<AtomicU64>,
    withdrawn: bool,
}

/// What a task captures.
struct Work {
    storm: Arc<Storm>,
    target: usize,
    depth: u8,
    rng: Rng,
    runs: Arc<AtomicU64>,
}

impl Work {
    fn seen(&self) -> &Seen {
        &self.storm.targets[self.target].seen
    }

    fn run(mut self) {
        bump(&self.runs);
        match self.rng.u8(..16) {
            0 => {
                bump(&self.seen().panicked);
                panic_quietly("as planned");
            }
            1 => thread::sleep(micros(&mut self.rng, 300)),
            2 => _ = task::sleep(micros(&mut self.rng, 1_000)),
            3 => _ = task::wait_draining(micros(&mut self.rng, 1_000)),
            4 => {
                _ = self.storm.targets[self.target]
                    .pool
                    .wait_idle_timeout(micros(&mut self.rng, 200))
            }
            5..10 if self.depth < FOLLOW_UP_DEPTH => {
                (0..2).for_each(|_| self.storm.send(&mut self.rng, self.depth + 1));
            }
            10 => self.storm.cancel(&mut self.rng),
            _ => {}
        }
        bump(&self.seen().returned);
    }

    fn answer(self) -> Self {
        self.seen().unanswered.fetch_sub(1, SeqCst);
        self
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.seen().alive.fetch_sub(1, SeqCst);
    }
}

fn micros(rng: &mut Rng, below: u64) -> Duration {
    Duration::from_micros(rng.u64(..below))
}

fn any_rules(rng: &mut Rng, config: PoolConfig) -> PoolConfig {
    let rules = [Overflow::Block, Overflow::Reject, Overflow::CallerRuns, Overflow::DropOldest];
    config
        .queue_capacity(rng.choice([0, 1, 4, 16, 1 << 20]).unwrap())
        .overflow(rng.choice(rules).unwrap())
        .on_shutdown(if rng.u8(..5) == 0 { OnShutdown::Discard } else { OnShutdown::Drain })
}

fn any_size(rng: &mut Rng) -> PoolConfig {
    let threads = rng.usize(1..5);
    let config = PoolConfig::new().min_threads(rng.usize(..=threads)).max_threads(threads);
    config.keep_alive(rng.choice([Duration::ZERO, Duration::from_micros(100), HOUR]).unwrap())
}

impl Target {
    fn new(registry: &Registry, name: &str, rng: &mut Rng) -> Self {
        let (config, resizable) = match rng.u8(..4) {
            0 => (PoolConfig::compute().threads(rng.usize(1..3)), false),
            #[cfg(feature = "threadpool")]
            1 => {
                registry.adopt(name, threadpool::ThreadPool::new(rng.usize(1..3))).unwrap();
                (PoolConfig::new(), false)
            }
            _ => (any_size(rng), true),
        };
        let pool = pool_with(registry, name, any_rules(rng, config));
        Self { pool, resizable, seen: Seen::default() }
    }
}

impl Storm {
    fn work(self: &Arc<Self>, rng: &mut Rng, depth: u8) -> Work {
        let target = rng.usize(..self.targets.len());
        bump(&self.targets[target].seen.alive);
        Work { storm: Arc::clone(self), target, depth, rng: rng.fork(), runs: Arc::default() }
    }

    fn send(self: &Arc<Self>, rng: &mut Rng, depth: u8) {
        let work = self.work(rng, depth);
        let (target, runs) = (work.target, Arc::clone(&work.runs));
        let Target { pool, seen, .. } = &self.targets[target];
        let watch = |handle| {
            self.handles.lock().unwrap().push(Watched { handle, target, runs, withdrawn: false })
        };
        let accepted = match rng.u8(..8) {
            0 | 1 => pool.execute(|| work.run()).is_ok(),
            2 => pool.try_execute(|| work.run()).is_ok(),
            3 | 4 => pool.submit(|| work.run()).map(watch).is_ok(),
            5 => pool.schedule(micros(rng, 1_500), || work.run()).map(watch).is_ok(),
            6 => {
                bump(&seen.unanswered);
                pool.execute_or(work, |it| it.answer().run(), |it| drop(it.answer())).is_ok()
            }
            // Tasks that joined the tasks of other pools could wait for each other in a circle.
            _ if depth == 0 => pool.submit(|| work.run()).map(|it| drop(it.join())).is_ok(),
            _ => pool.try_submit(|| work.run()).map(watch).is_ok(),
        };
        bump(if accepted { &seen.accepted } else { &seen.refused });
    }

    fn cancel(&self, rng: &mut Rng) {
        let mut handles = self.handles.lock().unwrap();
        let Some(at) = rng.choice(handles.len().saturating_sub(6)..handles.len()) else { return };
        let watched = &mut handles[at];
        if watched.handle.cancel() {
            watched.withdrawn = true;
            bump(&self.targets[watched.target].seen.withdrawn);
        }
    }

    fn resize(&self, rng: &mut Rng) {
        let target = rng.choice(&self.targets).unwrap();
        if target.resizable {
            let size = any_size(rng);
            let answer = self.registry.configure(target.pool.name(), any_rules(rng, size));
            assert_is!(answer, Ok(()) | Err(pool_factory::Error::ShuttingDown));
        }
    }

    fn shut_down(&self) {
        let report = self.registry.shutdown_all_with(self.options);
        self.reports.lock().unwrap().push(report);
    }

    /// Has a task call for the shutdown, if one gets to run.
    fn shut_down_from_a_task(self: &Arc<Self>, rng: &mut Rng) {
        let work = self.work(rng, 0);
        let Target { pool, seen, .. } = &self.targets[work.target];
        let answer =
            pool.submit(move || (work.storm.shut_down(), bump(&work.seen().returned), drop(work)));
        bump(if answer.is_ok() { &seen.accepted } else { &seen.refused });
        drop(answer.map(TaskHandle::join));
    }

    fn produce(self: &Arc<Self>, mut rng: Rng, shut_down_at: Option<usize>) {
        for step in 0..STEPS {
            match rng.u8(..12) {
                _ if shut_down_at == Some(step) => {
                    if rng.u8(..4) == 0 {
                        self.shut_down_from_a_task(&mut rng);
                    }
                    self.shut_down();
                }
                0 => self.cancel(&mut rng),
                1 => self.resize(&mut rng),
                _ => self.send(&mut rng, 0),
            }
        }
    }
}

pub fn round(mut rng: Rng) {
    let registry = Registry::new();
    let targets = (0..rng.usize(1..6)).map(|at| Target::new(&registry, &at.to_string(), &mut rng));
    let targets = targets.collect();
    let (has_grace, has_cancel_wait) = (rng.bool(), rng.bool());
    let options = ShutdownOptions::new()
        .grace(if has_grace { PATIENCE } else { micros(&mut rng, 1_000) })
        .cancel_wait(if has_cancel_wait { PATIENCE } else { micros(&mut rng, 200) })
        .follow_ups(rng.u8(..5) > 0);
    let (reports, handles) = Default::default();
    let storm = Arc::new(Storm { registry, targets, options, reports, handles });

    thread::scope(|scope| {
        for producer in 0..PRODUCERS {
            let shut_down_at = (producer == 0 || rng.u8(..4) == 0).then(|| rng.usize(..STEPS));
            let (storm, rng) = (&storm, rng.fork());
            scope.spawn(move || storm.produce(rng, shut_down_at));
        }
    });

    let report = storm.registry.shutdown_all();
    assert!(report.met_deadline() || !has_grace, "{report}");
    if has_grace || has_cancel_wait {
        assert!(report.abandoned() == 0 && !report.is_cleaning_up(), "{report}");
    }
    storm.targets.iter().for_each(|target| check_pool(target, &report));
    storm.targets.iter().for_each(check_books);
    storm.handles.lock().unwrap().drain(..).for_each(|watched| check_handle(watched, &report));
    for other in storm.reports.lock().unwrap().iter() {
        assert_eq!(other.to_string(), report.to_string());
    }
}

/// Waits for whatever the shutdown left behind, which must be no more than it reported.
fn check_pool(Target { pool, seen, .. }: &Target, report: &ShutdownReport) {
    let (own, stats) = (report.pool(pool.name()).unwrap(), pool.stats());
    assert!(stats.queued == 0 && stats.running <= own.abandoned(), "{stats:?}\n{report}");
    if !own.is_cleaning_up() && report.abandoned() == 0 {
        assert_eq!(seen.alive.load(SeqCst), 0, "{report}");
    }
    pool.wait_idle();
    eventually("every capture is released", || seen.alive.load(SeqCst) == 0);

    let stats = pool.stats();
    let lost: u64 = own.lost().iter().map(|lost| lost.tasks).sum();
    let unfinished = own.dropped() + own.interrupted() + own.abandoned() + own.refused();
    // The rescue of a task that was dropped before the shutdown may be pending too.
    let unrescued = unfinished - own.rescued();
    assert!((unrescued..=unrescued + own.pending_rescues()).contains(&lost), "{report}");
    assert!(own.drained() + own.interrupted() <= stats.completed, "{stats:?}\n{report}");
    assert!(own.dropped() <= stats.dropped && own.panicked() <= stats.panicked, "{report}");
}

fn check_books(Target { pool, seen, .. }: &Target) {
    let s = assert_balanced(pool);
    let counted = [&seen.accepted, &seen.refused, &seen.returned, &seen.panicked, &seen.withdrawn];
    assert_eq!(
        [s.accepted, s.rejected, s.completed, s.panicked, s.withdrawn],
        counted.map(|count| count.load(SeqCst)),
    );
    assert_eq!((s.queued, s.running, seen.unanswered.load(SeqCst)), (0, 0, 0));
}

fn check_handle(Watched { handle, runs, withdrawn, .. }: Watched, report: &ShutdownReport) {
    match (handle.join(), runs.load(SeqCst), withdrawn) {
        (Err(JoinError::Abandoned), 1, false) => assert!(report.abandoned() > 0, "{report}"),
        outcome => assert_is!(
            outcome,
            (Ok(()) | Err(JoinError::Panicked(_)), 1, false)
                | (Err(JoinError::Cancelled), 0, true)
                | (Err(JoinError::Dropped), 0, false)
        ),
    }
}
