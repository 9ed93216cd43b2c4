//! Making the threads of a compute pool rayon's. `backend/rayon.rs` says why tasks stay out of rayon's
//! own queues.
//!
//! A rayon pool cannot grow, so a thread past the pool's limit gets a small one of its own. Its tasks'
//! pieces would otherwise go to rayon's global pool, which knows nothing of the drain, and whose waits
//! are not in the graph.

use std::sync::Arc;

use rayon::ThreadBuilder;

use super::start::{give_up_on, spawn};
use super::worker::work;
use crate::backend::{self, PoolThread};
use crate::engine::running::context::{self, Activity, Frame};
use crate::engine::state::{Engine, Locked, Source};
use crate::sync::{Latch, Mutex};

/// Starts all the threads of a compute pool, or none. True if it has.
pub(super) fn start(mut locked: Locked<'_>) -> bool {
    let (engine, count) = (locked.engine(), locked.workers.size().threads);
    let workers: Vec<_> = (0..count).map(|_| Some(locked.workers.add(Source::Rayon))).collect();
    drop(locked);

    // Each thread takes out the worker that has its number. The threads after those only steal pieces.
    let (workers, is_decided) = (Arc::new(Mutex::new(workers)), Arc::new(Latch::new()));
    let take_worker = {
        let workers = Arc::clone(&workers);
        move |number: usize| workers.lock().get_mut(number).and_then(Option::take)
    };

    let mut threads = Vec::new();
    let spawn_thread = |builder: ThreadBuilder| {
        let (number, thread) = (builder.index(), Arc::<PoolThread>::default());
        let (own, take_worker) = (Arc::clone(engine), take_worker.clone());
        let is_decided = Arc::clone(&is_decided);
        spawn(engine, &thread, number, move |has_started| {
            // No task runs before all threads are there. If one is refused, `workers` is emptied.
            is_decided.wait(None);
            if has_started {
                enter(own, builder);
            } else if let Some(worker) = take_worker(number) {
                give_up_on(&own, worker.index);
            }
        })?;
        threads.push(thread);
        Ok(())
    };
    // Rayon keeps this closure for as long as it has threads, so it must not keep the pool alive.
    let (weak, take) = (Arc::downgrade(engine), take_worker.clone());
    let pool =
        backend::rayon::start(engine.name(), (count, count - 1), spawn_thread, move |number| {
            if let (Some(engine), Some(worker)) = (weak.upgrade(), take(number)) {
                work(&engine, *worker);
            }
        });

    let mut locked = Locked::new(engine);
    let has_started = pool.is_some() && !locked.stage().is_over();
    if has_started {
        locked.rayon = Some(Box::new(pool));
        locked.rayon_threads = threads;
        locked.workers.confirm_thread();
    } else {
        for worker in workers.lock().drain(..).flatten() {
            locked.workers.remove(worker.index);
        }
    }
    drop(locked);
    is_decided.set();
    has_started
}

/// Runs rayon's loop on this thread, until its rayon pool is dropped.
fn enter(engine: Arc<Engine>, thread: ThreadBuilder) {
    context::set_home(engine.id());
    context::enter(&mut Some(Frame::new(engine, Activity::Foreign)), || thread.run());
}

/// Runs `work` on this thread, which the pool has started with this `index`. On a compute pool it does
/// so inside a new rayon pool, with one more thread that steals pieces and runs spawned jobs.
pub(super) fn with_rayon(engine: &Arc<Engine>, index: usize, work: impl FnOnce() + Send + 'static) {
    if engine.state().lock().workers.size().source != Source::Rayon {
        return work();
    }
    let (work, handle) = (Arc::new(Mutex::new(Some(work))), Arc::new(Mutex::new(None)));
    let own_handle = Arc::clone(&handle);
    let work_and_stop = move |_| {
        let work = work.lock().take().expect("there is one worker");
        work();
        // Dropping the rayon pool lets both of its threads leave.
        drop(own_handle.lock().take());
    };

    let (mut here, mut stealer) = (None, None);
    let mut spawn_thread = |builder: ThreadBuilder| {
        if builder.index() == 0 {
            here = Some(builder);
            return Ok(());
        }
        let (thread, own) = (Arc::<PoolThread>::default(), Arc::clone(engine));
        spawn(engine, &thread, index, move |has_started| {
            if has_started {
                enter(own, builder);
            }
        })?;
        stealer = Some(thread);
        Ok(())
    };
    let mut start = |stealers| {
        backend::rayon::start(
            engine.name(),
            (1, stealers),
            &mut spawn_thread,
            work_and_stop.clone(),
        )
    };
    // The system may refuse the second thread.
    *handle.lock() = start(1).or_else(|| start(0));

    enter(Arc::clone(engine), here.expect("rayon has asked for its first thread"));
    if let Some(stealer) = stealer {
        stealer.join();
    }
}
