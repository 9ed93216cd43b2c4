//! Making a thread of a compute pool one of rayon's.
//!
//! A rayon pool cannot grow, so a thread past the pool's limit gets a small one of its own. Its tasks'
//! pieces would otherwise go to rayon's global pool, which knows nothing of the drain, and whose waits
//! are not in the graph.

use std::sync::{Arc, OnceLock};

use rayon::ThreadBuilder;

use super::context::{self, Activity, Frame};
use crate::backend::{self, PoolThread};
use crate::engine::sandbox;
use crate::engine::state::{Engine, Source};
use crate::sync::{Latch, Mutex, after};

/// Runs rayon's loop on this thread, until its rayon pool is dropped.
pub(in crate::engine) fn enter(engine: Arc<Engine>, thread: ThreadBuilder) {
    context::set_home(engine.id());
    context::enter(&mut Some(Frame::new(engine, Activity::Foreign)), || thread.run());
}

/// Runs `work` on this thread, which the pool has started with this `index`. On a compute pool it does
/// so inside a new rayon pool, with one more thread that steals pieces and runs spawned jobs.
pub(in crate::engine) fn with_rayon(
    engine: &Arc<Engine>,
    index: usize,
    work: impl FnOnce() + Send + 'static,
) {
    if engine.state().lock().workers.size().source != Source::Rayon {
        return work();
    }
    let setup = sandbox::thread_setup(engine, &engine.state().lock().plan.setup);

    let (key, is_over) = (Arc::new(OnceLock::new()), Arc::new(Latch::new()));
    let work = Arc::new(Mutex::new(Some(work)));
    // Rayon keeps this closure for as long as it has threads, so it must not keep the pool alive.
    let (pool, own_key, over) = (Arc::downgrade(engine), Arc::clone(&key), Arc::clone(&is_over));
    let work_and_stop = move |_| {
        let work = work.lock().take().expect("there is one worker");
        work();
        if let (Some(engine), Some(&key)) = (pool.upgrade(), own_key.get()) {
            over.set();
            let handle = engine.state().lock().rayon.take_handle(key);
            drop(handle);
        }
    };

    let (mut here, mut stealer) = (None, None);
    let mut spawn = |builder: ThreadBuilder| {
        if builder.index() == 0 {
            here = Some(builder);
            return Ok(());
        }
        let (thread, own, is_over) =
            (Arc::<PoolThread>::default(), engine.clone(), is_over.clone());
        let pause = move |delay| !is_over.wait(after(delay));
        // If its start hook still panics when the work is over, it enters all the same, since
        // rayon's threads leave only when each has answered its probes.
        thread.spawn(&setup, (engine.name(), index), pause, move |_| enter(own, builder))?;
        stealer = Some(thread);
        Ok(())
    };
    let mut start = |stealers| {
        backend::rayon::start(engine.name(), (1, stealers), &mut spawn, work_and_stop.clone())
    };
    // The system may refuse the second thread.
    let handle = start(1).or_else(|| start(0)).expect("this needs no new thread");

    let threads = PoolThread::current().into_iter().chain(stealer.clone()).collect();
    let key = *key.get_or_init(|| engine.state().lock().rayon.add(Box::new(handle), threads, 1));
    enter(Arc::clone(engine), here.expect("rayon has asked for its first thread"));
    if let Some(stealer) = stealer {
        stealer.join();
    }
    engine.state().lock().rayon.remove(key);
}
