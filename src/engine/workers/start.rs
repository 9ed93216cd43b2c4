//! Giving workers their threads. No thread is started under a lock that tasks need.
//!
//! A thread whose start hook panics counts as one that the system has refused. The pool goes on with the
//! threads that it has, and asks again at the next upkeep.

use std::io;
use std::sync::Arc;

use super::with_rayon;
use super::worker::work;
use crate::backend::PoolThread;
use crate::engine::state::{Engine, Locked, NewWorker, Source};
use crate::timer;

/// Tries to see to it that the pool has a thread, and says whether it has. This comes before a task is
/// accepted, so that a pool never takes a task that it cannot run. The locks are released meanwhile.
#[cold]
pub(in crate::engine) fn start_first(mut locked: Locked<'_>) -> (Locked<'_>, bool) {
    let engine = locked.engine();
    // This keeps the new thread from retiring before the caller has queued its task.
    locked.entering += 1;
    drop(locked);
    // The upkeep asks again for a thread that the system has refused, so it needs its own before then.
    timer::start();
    let has_thread = spawn_first(engine);
    let mut locked = Locked::new(engine);
    locked.entering -= 1;
    (locked, has_thread)
}

fn spawn_first(engine: &Arc<Engine>) -> bool {
    let _one_at_a_time = engine.setup().lock();
    let mut locked = Locked::new(engine);
    if locked.workers.has_thread() || !locked.stage().needs_workers() {
        return locked.workers.has_thread();
    }
    #[cfg(feature = "rayon")]
    if locked.workers.size().source == Source::Rayon && locked.rayon.is_none() {
        return super::compute::start(locked);
    }
    let worker = locked.workers.add(Source::Own);
    drop(locked);
    let is_spawned = spawn_worker(engine, *worker);
    if is_spawned {
        Locked::new(engine).workers.confirm_thread();
    }
    is_spawned
}

pub(in crate::engine) fn start_worker(engine: &Arc<Engine>, worker: NewWorker) {
    if worker.source != Source::Lent {
        spawn_worker(engine, worker);
        return;
    }
    let (lender, own) = (engine.state().lock().lender.clone(), Arc::clone(engine));
    match lender {
        Some(lender) => lender.lend(Box::new(move || work(&own, worker))),
        None => Locked::new(engine).workers.remove(worker.index),
    }
}

/// False if the system refuses the thread.
fn spawn_worker(engine: &Arc<Engine>, mut worker: NewWorker) -> bool {
    let (index, thread) = (worker.index, worker.thread.take().expect("it has a thread of its own"));
    let own = Arc::clone(engine);
    let body = move |has_started| {
        if has_started {
            with_rayon(&Arc::clone(&own), index, move || work(&own, worker));
        } else {
            give_up_on(&own, index);
        }
    };
    let is_spawned = spawn(engine, &thread, index, body).is_ok();
    if !is_spawned {
        give_up_on(engine, index);
    }
    is_spawned
}

/// Removes a worker that has got no thread.
pub(super) fn give_up_on(engine: &Arc<Engine>, index: usize) {
    let mut locked = Locked::new(engine);
    locked.workers.remove(index);
    locked.workers.note_refusal(true);
    locked.request_upkeep();
}

/// Starts a thread of the pool, with this `index` in its name. It calls `body(true)` between the pool's
/// hooks, or `body(false)` if the start hook panics.
pub(super) fn spawn(
    engine: &Arc<Engine>,
    thread: &Arc<PoolThread>,
    index: usize,
    body: impl FnOnce(bool) + Send + 'static,
) -> io::Result<()> {
    let setup = engine.state().lock().plan.setup.clone();
    let test_clock = engine.test_clock().cloned();
    thread.spawn((engine.name(), index), setup.stack_size(), move || {
        if let Some(clock) = test_clock {
            clock.keep_thread();
        }
        let has_started = setup.run_start_hook();
        body(has_started);
        if has_started {
            setup.run_stop_hook();
        }
    })
}
