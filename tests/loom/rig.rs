//! Pools, tasks and the steps of a shutdown, for models. A wait in loom never times out, so "the
//! deadline has passed" is a function here, and a lost wake-up shows as a deadlock.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::config::{Plan, PoolConfig};
use crate::engine::{Door, Engine, Fallout, Terms};
use crate::job::{Fate, Outcome, Plain, Submitted, ValueCell};
use crate::ledger::Reach;
use crate::quiet::is_quiet;
use crate::sync::Parker;

pub(crate) type Pool = Arc<Engine>;

/// Explores every order with up to `preemptions` forced switches of thread.
pub(crate) fn model(preemptions: usize, f: impl Fn() + Send + Sync + 'static) {
    let f = Arc::new(f);
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    // The model's first thread has a stack too small for the engine.
    builder.check(move || {
        let f = Arc::clone(&f);
        spawn(move || f()).join().unwrap();
    });
}

const STACK: usize = 1 << 15;

pub(crate) fn spawn<T: Send + 'static>(
    f: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(STACK).spawn(f).unwrap()
}

pub(crate) fn threads(max: usize) -> PoolConfig {
    PoolConfig::new().max_threads(max).keep_alive(Duration::MAX).stack_size(STACK)
}

pub(crate) fn pool(config: PoolConfig) -> Pool {
    Arc::new(Engine::new("model", 0, Plan::new("model", &config).unwrap(), None))
}

/// Counts runs, unseen by loom, so that it orders nothing.
#[derive(Clone, Default)]
pub(crate) struct Runs(Arc<AtomicU64>);

impl Runs {
    pub(crate) fn task(&self) -> impl FnOnce() + Send + use<> {
        let runs = Arc::clone(&self.0);
        move || _ = runs.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// True if the task was accepted.
pub(crate) fn execute(pool: &Pool, task: impl FnOnce() + Send + 'static) -> bool {
    pool.submit(Plain(task), Location::caller(), None, Door::Any).is_ok()
}

pub(crate) fn submit(
    pool: &Pool,
    task: impl FnOnce() + Send + 'static,
) -> Arc<Outcome<ValueCell<()>>> {
    let outcome = Arc::<Outcome<ValueCell<()>>>::default();
    let body = Submitted { task, outcome: Arc::clone(&outcome) };
    assert!(pool.submit(body, Location::caller(), Some(&*outcome), Door::Any).is_ok());
    outcome
}

pub(crate) fn close(pools: &[&Pool]) {
    let closed_at = Instant::now();
    let terms = Terms { reach: Reach::Registry, follow_ups: true, closed_at, deadline: None };
    pools.iter().for_each(|pool| pool.close(terms));
    pools.iter().for_each(|pool| dispose(retry(|| pool.try_settle())));
}

/// One look, which is right if it says yes.
pub(crate) fn looks_quiet(pools: &[&Pool]) -> bool {
    is_quiet(|| pools.iter().map(|&pool| Arc::clone(pool)).collect()) == Some(true)
}

pub(crate) fn wait_until_drained(pool: &Pool) {
    Parker::block_on(None, |bell| match retry(|| pool.try_tally(Some((0, bell)))).will_ring {
        true => Poll::Pending,
        false => Poll::Ready(()),
    });
}

pub(crate) fn pass_deadline(pool: &Pool) {
    pool.state.cut();
    dispose(pool.drop_queued(pool.tell_running()));
}

/// Ends a pool's shutdown, and joins its idle threads.
pub(crate) fn give_up(pool: &Pool) {
    pool.state.seal();
    dispose(pool.give_up());
}

/// Lets a model end.
pub(crate) fn stop(pool: &Pool) {
    assert!(pool.wait_idle(None));
    give_up(pool);
}

fn retry<T>(attempt: impl Fn() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(result) => return result,
            None => loom::thread::yield_now(),
        }
    }
}

fn dispose(fallout: Fallout) {
    let lines = fallout.lines.into_iter().flat_map(|line| line.into_values());
    fallout.workers.into_iter().chain(fallout.wakers).chain(lines).for_each(Waker::wake);
    fallout.awaited.iter().for_each(|outcome| outcome.wake());
    for job in fallout.dropped.into_iter().flatten() {
        job.describe().1.filter(|it| it.resolve(Fate::Dropped)).inspect(|it| it.wake());
        job.discard();
    }
    fallout.threads.into_iter().for_each(|thread| thread.join().unwrap());
}
