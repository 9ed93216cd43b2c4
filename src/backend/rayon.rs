//! A compute pool's threads as a rayon pool.
//!
//! A thread that waits inside rayon starts whatever job it finds there. So tasks never go through
//! rayon's queues, or one could start on top of another. Instead the pool's N workers stay inside
//! rayon's start handler, and take their tasks from the engine. Rayon sees them as its own threads,
//! so `par_iter` inside a task stays on this pool. N − 1 more threads do nothing but steal pieces.

use std::io;

use rayon::{ThreadBuilder, ThreadPool, ThreadPoolBuilder};

use crate::contain::{self, Culprit};

/// Builds the pool. `spawn` starts each thread, and the first `workers` of them run `work`.
pub(crate) fn start(
    pool: &str,
    (workers, stealers): (usize, usize),
    spawn: impl FnMut(ThreadBuilder) -> io::Result<()>,
    work: impl Fn(usize) + Send + Sync + 'static,
) -> Option<ThreadPool> {
    let pool = pool.to_owned();
    ThreadPoolBuilder::new()
        .num_threads(workers + stealers)
        // Without a handler, a panic in a bare `rayon::spawn` aborts the process.
        .panic_handler(move |payload| {
            let what = format!("pool \"{pool}\": a `rayon::spawn` job");
            contain::report_panic(Culprit::Other(&what), &payload);
            contain::release(payload);
        })
        .start_handler(move |index| {
            if index < workers {
                work(index);
            }
        })
        .spawn_handler(spawn)
        .build()
        .ok()
}

/// Runs the jobs that only this thread can run: its part of a `broadcast`, and what its tasks have
/// spawned that no other thread has stolen.
pub(crate) fn run_local_jobs() {
    while rayon::yield_local() == Some(rayon::Yield::Executed) {}
}

/// Whether this thread's tasks have left spawned jobs behind.
pub(crate) fn has_local_jobs() -> bool {
    rayon_core::current_thread_has_pending_tasks() == Some(true)
}
