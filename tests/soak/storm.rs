//! Several threads throw every kind of work at every kind of pool, and one of them, or a task,
//! shuts down at a random moment. Afterwards the books, the report and the handles must all agree
//! with what the tasks themselves counted.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use pool_factory::{
    JoinError, OnShutdown, Overflow, Pool, PoolConfig, PoolReport, Registry, ShutdownOptions,
    ShutdownReport, TaskHandle, task,
};

use crate::support::*;
use crate::ways_in::send;

const PRODUCERS: usize = 3;
const STEPS: usize = 30;
const FOLLOW_UP_DEPTH: u8 = 3;

/// What the tasks of one pool, and their senders, saw.
#[derive(Debug, Default)]
pub struct Seen {
    pub accepted: AtomicU64,
    pub refused: AtomicU64,
    pub withdrawn: AtomicU64,
    /// Whether the three above may be too low.
    pub is_incomplete: AtomicBool,
    pub returned: AtomicU64,
    panicked: AtomicU64,
    /// Tasks of any fate whose captures still exist.
    alive: AtomicU64,
    /// Accepted tasks with a rescue, less those that have succeeded or been rescued.
    pub unanswered: AtomicU64,
}

pub fn bump(count: &AtomicU64) {
    count.fetch_add(1, SeqCst);
}

pub struct Target {
    pub pool: Pool,
    pub seen: Seen,
    backend: Backend,
    is_leaving: AtomicBool,
    /// If the pool was shut down by its name.
    own_report: OnceLock<PoolReport>,
}

pub struct Storm {
    registry: Registry,
    pub targets: Vec<Target>,
    /// Whether tasks make waits that only an error can end.
    pub has_deadlocks: bool,
    pub has_repeats: bool,
    options: ShutdownOptions,
    /// The grace and the cancel wait together.
    time_allowed: Duration,
    /// The most by which a shutdown has taken longer.
    lateness: Mutex<Duration>,
    was_shut_down_by_task: AtomicBool,
    reports: Mutex<Vec<ShutdownReport>>,
    handles: Mutex<Vec<Watched>>,
}

/// A handle, and what its task and its owner know.
pub struct Watched {
    handle: TaskHandle<()>,
    target: usize,
    runs: Arc<AtomicU64>,
    withdrawn: bool,
}

impl Watched {
    pub fn new(handle: TaskHandle<()>, target: usize, runs: Arc<AtomicU64>) -> Self {
        Self { handle, target, runs, withdrawn: false }
    }
}

/// What a task captures.
pub struct Work {
    storm: Arc<Storm>,
    target: usize,
    depth: u8,
    rng: Rng,
    runs: Arc<AtomicU64>,
}

impl Work {
    pub fn new(storm: &Arc<Storm>, target: usize, depth: u8, rng: &mut Rng) -> Self {
        bump(&storm.targets[target].seen.alive);
        Self { storm: Arc::clone(storm), target, depth, rng: rng.fork(), runs: Arc::default() }
    }

    pub fn without_waits_if(mut self, is_wanted: bool) -> Self {
        if is_wanted {
            self.depth = FOLLOW_UP_DEPTH;
        }
        self
    }

    pub fn runs(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.runs)
    }

    fn seen(&self) -> &Seen {
        &self.storm.targets[self.target].seen
    }

    /// A task's last run.
    pub fn run(&mut self) {
        self.act();
        bump(&self.seen().returned);
    }

    pub fn act(&mut self) {
        bump(&self.runs);
        let (storm, rng, may_wait) = (&self.storm, &mut self.rng, self.depth < FOLLOW_UP_DEPTH);
        let pool = &rng.choice(&storm.targets).unwrap().pool;
        match rng.u8(..24) {
            0 => {
                bump(&self.seen().panicked);
                panic_quietly("as planned");
            }
            1 => thread::sleep(micros(rng, 300)),
            2 => _ = task::sleep(micros(rng, 1_000)),
            3 => _ = task::wait_draining(micros(rng, 1_000)),
            4 => _ = pool.wait_idle_timeout(micros(rng, 200)),
            5..11 if may_wait => (0..2).for_each(|_| send(storm, rng, self.depth + 1)),
            11 => storm.cancel(rng),
            12 if may_wait && storm.has_deadlocks => storm.join_another(),
            _ => {}
        }
    }

    pub fn answer(&self) {
        self.seen().unanswered.fetch_sub(1, SeqCst);
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.seen().alive.fetch_sub(1, SeqCst);
    }
}

pub fn micros(rng: &mut Rng, below: u64) -> Duration {
    Duration::from_micros(rng.u64(..below))
}

fn any_rules(rng: &mut Rng, config: PoolConfig) -> PoolConfig {
    let rules = [Overflow::Block, Overflow::Reject, Overflow::CallerRuns, Overflow::DropOldest];
    config
        .queue_capacity(rng.choice([0, 1, 4, 16, 1 << 20]).unwrap())
        .overflow(rng.choice(rules).unwrap())
        .key_capacity(rng.choice([1, 4, 1 << 16]).unwrap())
        .on_shutdown(match rng.u8(..6) {
            0 => OnShutdown::Discard,
            1 => OnShutdown::DiscardDelayed,
            _ => OnShutdown::Drain,
        })
}

fn any_size(rng: &mut Rng, backend: Backend) -> PoolConfig {
    let threads = rng.usize(1..4);
    if backend != Backend::Elastic {
        return backend.config(threads);
    }
    let config = PoolConfig::new().min_threads(rng.usize(..=threads)).max_threads(threads);
    config.keep_alive(rng.choice([Duration::ZERO, Duration::from_micros(100), HOUR]).unwrap())
}

impl Target {
    fn new(registry: &Registry, name: &str, rng: &mut Rng) -> Self {
        let backend = *rng.choice(Backend::ALL).unwrap();
        let size = any_size(rng, backend);
        let pool = backend.named(registry, name, any_rules(rng, size));
        let (seen, is_leaving, own_report) = Default::default();
        Self { pool, seen, backend, is_leaving, own_report }
    }
}

impl Storm {
    pub fn watch(&self, watched: Watched) {
        self.handles.lock().unwrap().push(watched);
    }

    /// Joins whichever task was sent last, which may be the caller or be waiting for it.
    fn join_another(&self) {
        let watched = self.handles.lock().unwrap().pop();
        drop(watched.map(|watched| watched.handle.join()));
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

    fn configure(&self, rng: &mut Rng) {
        let target = rng.choice(&self.targets).unwrap();
        if target.backend.can_resize() {
            let size = any_size(rng, target.backend);
            let answer = self.registry.configure(target.pool.name(), any_rules(rng, size));
            assert_is!(answer, Ok(()) | Err(pool_factory::Error::ShuttingDown));
        }
    }

    fn pause(&self, rng: &mut Rng) {
        let pool = &rng.choice(&self.targets).unwrap().pool;
        pool.pause();
        thread::sleep(micros(rng, 500));
        pool.resume();
    }

    /// No task takes long, so a shutdown that does has waited for the wrong thing.
    fn on_time<T>(&self, shutdown: impl FnOnce() -> T) -> T {
        let (report, took) = timed(shutdown);
        assert!(took < PATIENCE / 2, "the shutdown took {took:?}");
        let mut lateness = self.lateness.lock().unwrap();
        *lateness = took.saturating_sub(self.time_allowed).max(*lateness);
        report
    }

    fn shut_down(&self) {
        let report = self.on_time(|| self.registry.shutdown_all_with(self.options));
        self.reports.lock().unwrap().push(report);
    }

    fn shut_one_down(&self, rng: &mut Rng) {
        let Target { pool, is_leaving, own_report, .. } = rng.choice(&self.targets).unwrap();
        if !is_leaving.swap(true, SeqCst) {
            let report = self.on_time(|| self.registry.shutdown_with(pool.name(), self.options));
            own_report.set(report.unwrap()).unwrap();
        }
    }

    /// Has a task call for the shutdown, if one gets to run.
    fn shut_down_from_a_task(self: &Arc<Self>, rng: &mut Rng) {
        self.was_shut_down_by_task.store(true, SeqCst);
        let work = Work::new(self, rng.usize(..self.targets.len()), 0, rng);
        let (target, runs) = (work.target, work.runs());
        let Target { pool, seen, .. } = &self.targets[target];
        let answer = pool.submit(move || {
            bump(&work.runs);
            work.storm.shut_down();
            bump(&work.seen().returned);
        });
        bump(if answer.is_ok() { &seen.accepted } else { &seen.refused });
        if let Ok(handle) = answer {
            self.watch(Watched::new(handle, target, runs));
            thread::sleep(micros(rng, 1_000));
        }
    }

    fn produce(self: &Arc<Self>, mut rng: Rng, shut_down_at: Option<usize>) {
        for step in 0..STEPS {
            match rng.u8(..64) {
                _ if shut_down_at == Some(step) => {
                    // A task that joined that one would keep the drain waiting until its deadline.
                    if !self.has_deadlocks && rng.bool() {
                        self.shut_down_from_a_task(&mut rng);
                    }
                    self.shut_down();
                }
                0..4 => self.cancel(&mut rng),
                4..8 => self.configure(&mut rng),
                8..10 => self.pause(&mut rng),
                10 if step > STEPS / 3 => self.shut_one_down(&mut rng),
                _ => send(self, &mut rng, 0),
            }
        }
    }
}

pub fn round(rng: Rng) {
    assert_best_within(PROMISE, || blow(rng.clone()));
}

/// Gives the most by which a shutdown took longer than its grace and its cancel wait.
fn blow(mut rng: Rng) -> Duration {
    let registry = Registry::new();
    let targets = (0..rng.usize(1..6)).map(|at| Target::new(&registry, &at.to_string(), &mut rng));
    let targets = targets.collect();
    let (has_grace, has_cancel_wait) = (rng.bool(), rng.bool());
    let grace = if has_grace { PATIENCE } else { micros(&mut rng, 1_000) };
    let cancel_wait = if has_cancel_wait { PATIENCE } else { micros(&mut rng, 200) };
    let options = ShutdownOptions::new().grace(grace).cancel_wait(cancel_wait);
    let storm = Arc::new(Storm {
        registry,
        targets,
        has_deadlocks: rng.bool(),
        has_repeats: rng.bool(),
        options: options.follow_ups(rng.u8(..5) > 0),
        time_allowed: grace + cancel_wait,
        lateness: Mutex::default(),
        was_shut_down_by_task: AtomicBool::default(),
        reports: Mutex::default(),
        handles: Mutex::default(),
    });

    thread::scope(|scope| {
        for producer in 0..PRODUCERS {
            let shut_down_at = (producer == 0 || rng.u8(..4) == 0).then(|| rng.usize(..STEPS));
            let (storm, rng) = (&storm, rng.fork());
            scope.spawn(move || storm.produce(rng, shut_down_at));
        }
    });

    let report = storm.registry.shutdown_all();
    let has_excused_task = storm.was_shut_down_by_task.load(SeqCst);
    let own_reports: Vec<_> = (storm.targets.iter())
        .map(|target| target.own_report.get().or(report.pool(target.pool.name())).unwrap())
        .collect();
    let is_all_over = own_reports.iter().all(|own| own.abandoned() == 0 && !own.is_cleaning_up());
    for (target, own) in storm.targets.iter().zip(&own_reports) {
        // A task that has waited for the drain goes on after it.
        if !has_excused_task {
            let stats = target.pool.stats();
            assert!(stats.queued == 0 && stats.running <= own.abandoned(), "{stats:?}\n{own}");
            assert!(!is_all_over || target.seen.alive.load(SeqCst) == 0, "{own}");
        }
        assert!(own.met_deadline() || !has_grace, "{own}");
        if has_grace || has_cancel_wait {
            assert!(own.abandoned() == 0 && !own.is_cleaning_up(), "{own}");
        }
    }
    storm.targets.iter().for_each(|target| target.pool.wait_idle());
    storm.targets.iter().zip(&own_reports).for_each(|(target, own)| check_pool(target, own));
    storm.targets.iter().for_each(check_books);
    for watched in storm.handles.lock().unwrap().drain(..) {
        let own = own_reports[watched.target];
        check_handle(watched, own);
    }
    for other in storm.reports.lock().unwrap().iter() {
        assert_eq!(other.to_string(), report.to_string());
    }
    *storm.lateness.lock().unwrap()
}

/// Waits for whatever the shutdown left behind, which must be no more than it reported.
fn check_pool(Target { pool, seen, .. }: &Target, own: &PoolReport) {
    eventually("every capture is released", || seen.alive.load(SeqCst) == 0);

    let stats = pool.stats();
    let lost: u64 = own.lost().iter().map(|lost| lost.tasks).sum();
    let unfinished = own.dropped() + own.interrupted() + own.abandoned() + own.refused();
    // The rescue of a task that was dropped before the shutdown may be pending too.
    let unrescued = unfinished - own.rescued();
    assert!((unrescued..=unrescued + own.pending_rescues()).contains(&lost), "{own}");
    assert!(own.drained() + own.interrupted() <= stats.completed, "{stats:?}\n{own}");
    assert!(own.dropped() <= stats.dropped && own.panicked() <= stats.panicked, "{own}");
}

fn check_books(Target { pool, seen, .. }: &Target) {
    let s = assert_balanced(pool);
    assert_eq!(
        [s.completed, s.panicked],
        [&seen.returned, &seen.panicked].map(|it| it.load(SeqCst))
    );
    let counted = [&seen.accepted, &seen.refused, &seen.withdrawn].map(|it| it.load(SeqCst));
    for (booked, counted) in [s.accepted, s.rejected, s.withdrawn].into_iter().zip(counted) {
        let is_right = booked == counted || booked > counted && seen.is_incomplete.load(SeqCst);
        assert!(is_right, "{s:?}\n{seen:?}");
    }
    assert_eq!((s.queued, s.running, seen.unanswered.load(SeqCst)), (0, 0, 0));
}

fn check_handle(Watched { handle, runs, withdrawn, .. }: Watched, report: &PoolReport) {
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
