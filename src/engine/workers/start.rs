//! Giving workers their threads. No thread is started under a lock that tasks need.

use std::sync::Arc;
use std::time::Duration;

use super::worker::work;
use crate::config::ThreadSetup;
use crate::engine::running::context::{self, Activity, Frame};
use crate::engine::running::with_rayon;
use crate::engine::sandbox;
use crate::engine::state::{Engine, Locked, NewWorker, Role, Source};
use crate::job::SlotId;
use crate::sync::after;
use crate::{spare, timer};

/// Keeps the pool's last thread from retiring until the caller has queued its task.
#[must_use]
pub(in crate::engine) struct Entering(());

impl Entering {
    pub(in crate::engine) fn finish(self, locked: &mut Locked<'_>) {
        locked.entering -= 1;
    }
}

/// Tries to see to it that the pool has a thread. This comes before a task is accepted, so that a
/// pool never takes a task that it cannot run.
#[cold]
pub(in crate::engine) fn start_first(engine: &Arc<Engine>) -> Entering {
    // The upkeep asks again for a thread that the system has refused, so it needs its own before then.
    timer::start();
    let _one_at_a_time = engine.setup().lock();
    let mut locked = Locked::new(engine);
    locked.entering += 1;
    let has_thread = locked.workers.has_thread();
    drop(locked);
    let own = Arc::clone(engine);
    if !has_thread && let Some(done) = spare::run_at_usual_priority(move || spawn_first(&own)) {
        done.wait(None);
    }
    Entering(())
}

fn spawn_first(engine: &Arc<Engine>) {
    let mut locked = Locked::new(engine);
    if locked.workers.has_thread() || !locked.stage().needs_workers() {
        return;
    }
    match locked.workers.size().source {
        #[cfg(feature = "rayon")]
        Source::Rayon => start_rayon(locked),
        _ => {
            let worker = locked.workers.add(Source::Own);
            drop(locked);
            if spawn(engine, *worker) {
                Locked::new(engine).workers.confirm_thread();
            }
        }
    }
}

pub(in crate::engine) fn start_worker(engine: &Arc<Engine>, worker: Box<NewWorker>) {
    if worker.source != Source::Lent {
        let engine = Arc::clone(engine);
        spare::run_at_usual_priority(move || _ = spawn(&engine, *worker));
        return;
    }
    let (lender, own) = (engine.state().lock().lender.clone(), Arc::clone(engine));
    match lender {
        Some(lender) => lender.lend(Box::new(move || work(&own, *worker))),
        None => Locked::new(engine).workers.remove(worker.index),
    }
}

/// False if the system refuses the thread.
fn spawn(engine: &Arc<Engine>, mut worker: NewWorker) -> bool {
    let (index, thread) = (worker.index, worker.thread.take().expect("it has a thread of its own"));
    let setup = sandbox::thread_setup(engine, &engine.state().lock().plan.setup);
    let setup = as_worker(engine, index, setup);
    let own = Arc::clone(engine);
    let body = move |has_started| match has_started {
        true => with_rayon(&Arc::clone(&own), index, move || work(&own, worker)),
        false => Locked::new(&own).workers.remove(index),
    };
    let is_spawned =
        thread.spawn(&setup, (engine.name(), index), pause(engine, Some(index)), body).is_ok();
    if !is_spawned {
        let mut locked = Locked::new(engine);
        locked.workers.remove(index);
        locked.workers.note_refusal(true);
        locked.request_upkeep();
    }
    is_spawned
}

/// Has the start hook run in the place of the worker `index`. A hook that shuts down or exits then gets
/// a stand-in, as a task does.
fn as_worker(engine: &Arc<Engine>, index: usize, setup: ThreadSetup) -> ThreadSetup {
    if !setup.has_start_hook() {
        return setup;
    }
    let engine = Arc::clone(engine);
    setup.around_start(move |hook| {
        let frame = Frame::new(Arc::clone(&engine), Activity::Task(SlotId::Worker(index)));
        context::serve(engine.id(), || context::enter(&mut Some(frame), hook));
    })
}

/// What a thread does between two tries of its start hook, if it is to be this `worker`.
fn pause(engine: &Arc<Engine>, worker: Option<usize>) -> impl Fn(Duration) -> bool + Send + use<> {
    let engine = Arc::clone(engine);
    move |delay| {
        if let Some(index) = worker {
            Locked::new(&engine).workers.set_role(index, Role::Failed);
        }
        !engine.stopped().wait(after(delay))
    }
}

/// Starts all the threads of a compute pool, or none.
#[cfg(feature = "rayon")]
fn start_rayon(mut locked: Locked<'_>) {
    use crate::backend::{PoolThread, rayon};
    use crate::engine::running::rayon::enter;
    use crate::sync::{Latch, Mutex};

    let engine = locked.engine();
    let setup = sandbox::thread_setup(engine, &locked.plan.setup);
    let count = locked.workers.size().threads;
    let workers: Vec<_> = (0..count).map(|_| Some(locked.workers.add(Source::Rayon))).collect();
    drop(locked);

    let indices: Vec<_> = workers.iter().flatten().map(|worker| worker.index).collect();
    let (workers, is_decided) = (Arc::new(Mutex::new(workers)), Arc::new(Latch::new()));
    let take_worker = {
        let workers = Arc::clone(&workers);
        move |number: usize| workers.lock().get_mut(number).and_then(Option::take)
    };

    let mut threads = Vec::new();
    let spawn = |builder: ::rayon::ThreadBuilder| {
        let (number, thread) = (builder.index(), Arc::<PoolThread>::default());
        let (own, take_worker) = (Arc::clone(engine), take_worker.clone());
        let is_decided = Arc::clone(&is_decided);
        let pause = {
            let (is_decided, workers) = (Arc::clone(&is_decided), Arc::clone(&workers));
            let pause = pause(engine, indices.get(number).copied());
            move |delay| is_decided.wait(None) && !workers.lock().is_empty() && pause(delay)
        };
        let body = move |has_started: bool| {
            // No task runs before all threads are there. If one is refused, `workers` is emptied.
            is_decided.wait(None);
            if !has_started && let Some(worker) = take_worker(number) {
                Locked::new(&own).workers.remove(worker.index);
            }
            // One whose start hook never returned comes here when the pool has stopped. It enters all
            // the same, since rayon's threads leave only when each has answered its probes.
            enter(own, builder);
        };
        let worker = indices.get(number).map(|&index| as_worker(engine, index, setup.clone()));
        thread.spawn(worker.as_ref().unwrap_or(&setup), (engine.name(), number), pause, body)?;
        threads.push(thread);
        Ok(())
    };
    // Rayon keeps this closure for as long as it has threads, so it must not keep the pool alive.
    let (weak, take) = (Arc::downgrade(engine), take_worker.clone());
    let mut pool = rayon::start(engine.name(), (count, count - 1), spawn, move |number| {
        if let (Some(engine), Some(worker)) = (weak.upgrade(), take(number)) {
            work(&engine, *worker);
        }
    });

    let mut locked = Locked::new(engine);
    if let Some(pool) = pool.take_if(|_| !locked.stage().is_over()) {
        let key = locked.rayon.add(Box::new(pool), threads, count);
        locked.rayon.set_main(key);
        locked.workers.confirm_thread();
    } else {
        workers.lock().clear();
        indices.into_iter().for_each(|index| locked.workers.remove(index));
    }
    drop(locked);
    is_decided.set();
}
