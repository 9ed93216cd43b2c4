//! What a shutdown leaves going behind it: sweeps, the exits of threads, its report, and abandoned tasks.

use std::sync::Arc;
use std::time::Instant;

use crate::engine::cleanup::CleanupGuard;
pub(crate) use crate::engine::cleanup::wait_for_all;
use crate::engine::close::{self, Exits, LongSteps};
use crate::engine::{Engine, Sweep};
use crate::spare::{self, Lane};
use crate::sync::{Guard, Latch, Mutex, Pending};
use crate::sys::fork::PerProcess;

/// What the shutdowns of this process have left going.
#[derive(Default)]
struct Unfinished {
    reports: Pending,
    with_abandoned_tasks: Mutex<Vec<Arc<Engine>>>,
}

static UNFINISHED: PerProcess<Unfinished> = PerProcess::new();

/// A report that is being logged or published, until this is dropped. The process's ending waits for
/// it, even if its drain cannot.
pub(super) struct ReportGuard(Arc<Latch>);

impl ReportGuard {
    /// `done` is set at the end.
    pub(super) fn new(done: &Arc<Latch>) -> Arc<Self> {
        UNFINISHED.get().reports.begin();
        Arc::new(Self(Arc::clone(done)))
    }
}

impl Drop for ReportGuard {
    fn drop(&mut self) {
        self.0.set();
        UNFINISHED.get().reports.end();
    }
}

/// True if the report of every shutdown had been logged and published by `until`.
pub(crate) fn wait_for_reports(until: Option<Instant>) -> bool {
    UNFINISHED.get().reports.wait(until)
}

pub(super) fn note_abandoned(pools: Vec<Arc<Engine>>) {
    if !pools.is_empty() {
        still_abandoned().extend(pools);
    }
}

pub(crate) fn abandoned_tasks_running() -> bool {
    !still_abandoned().is_empty()
}

fn still_abandoned() -> Guard<'static, Vec<Arc<Engine>>> {
    let mut pools = UNFINISHED.get().with_abandoned_tasks.lock();
    pools.retain(|pool| close::has_abandoned_tasks(pool));
    pools
}

/// Starts what the pools' steps have left to do. The sweeps of all pools share one thread, and so do
/// their exits.
pub(super) fn dispose(steps: impl IntoIterator<Item = LongSteps>) {
    let (mut sweeps, mut exits) = (Vec::new(), Vec::new());
    for step in steps {
        sweeps.extend(step.sweep);
        exits.extend(step.exits.map(|exits| (exits, step.cleanup)));
    }
    if !sweeps.is_empty() {
        spare::run(|| sweep(sweeps));
    }
    if !exits.is_empty() {
        spare::run(|| join(exits));
    }
}

fn sweep(sweeps: Vec<Sweep>) {
    sweeps.iter().for_each(Sweep::resolve_handles);
    sweeps.iter().for_each(Sweep::book_rescues);
    sweeps.into_iter().for_each(Sweep::queue_destructors);
}

/// Sends all the threads on their way before it waits for the first.
fn join(mut exits: Vec<(Exits, Arc<CleanupGuard>)>) {
    exits.iter_mut().for_each(|(exits, _)| exits.begin());
    let join_pool = |(exits, _guard): (Exits, _)| exits.join();
    match exits.len() {
        1 => exits.into_iter().for_each(join_pool),
        // A thread that is stuck in its exit must not make the other pools look stuck too.
        _ => spare::queue(Lane::Destructors, exits.into_iter(), join_pool),
    }
}
