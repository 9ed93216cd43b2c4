//! Disposing of what the steps of a shutdown leave behind: waking, sweeping and joining.
//!
//! The three run side by side on spare threads, each for all pools at once.

use std::sync::Arc;
use std::time::Instant;

use crate::engine::cleanup_guard::CleanupGuard;
use crate::engine::close::{self, Exits, Leftovers};
use crate::engine::{Cleanup, Destructor, Engine, Sweep, UserCode, sandbox};
use crate::spare;
use crate::sync::{Guard, Latch, Mutex, Pending};
use crate::sys::fork::PerProcess;

/// What the shutdowns of this process have left going.
#[derive(Default)]
struct Unfinished {
    reports: Pending,
    with_abandoned_tasks: Mutex<Vec<Arc<Engine>>>,
}

static UNFINISHED: PerProcess<Unfinished> = PerProcess::new();

/// True if the clean-up of every shutdown was done by `until`.
pub(crate) fn wait_for_all(until: Option<Instant>) -> bool {
    Cleanup::wait_for_all(until)
}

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

/// Something to do for one pool.
type Guarded<T> = (T, Arc<CleanupGuard>);

pub(super) fn dispose(steps: impl IntoIterator<Item = Leftovers>) {
    let (mut user_code, mut sweeps, mut exits) = (Vec::new(), Vec::new(), Vec::new());
    for leftovers in steps {
        let guard = leftovers.cleanup;
        user_code.extend(leftovers.user_code.into_iter().map(|it| (it, Arc::clone(&guard))));
        sweeps.extend(leftovers.sweep.map(|it| (it, Arc::clone(&guard))));
        exits.extend(leftovers.exits.map(|it| (it, guard)));
    }
    run_user_code(user_code);
    if !sweeps.is_empty() {
        spare::run(|| sweep(sweeps));
    }
    if !exits.is_empty() {
        spare::run(|| join(exits));
    }
}

/// Keeps each pool's clean-up under way until all its items are done.
fn flatten<I: IntoIterator>(all: Vec<Guarded<I>>) -> impl Iterator<Item = Guarded<I::Item>> {
    all.into_iter().flat_map(|(items, guard)| items.into_iter().map(move |it| (it, guard.clone())))
}

fn run_user_code<I>(all: Vec<Guarded<I>>)
where
    I: IntoIterator<Item = UserCode, IntoIter: Send> + Send + 'static,
{
    if !all.is_empty() {
        spare::run(|| {
            spare::for_each(flatten(all), |(code, guard)| {
                sandbox::within(guard.engine(), || code.run())
            })
        });
    }
}

fn sweep(sweeps: Vec<Guarded<Sweep>>) {
    for pass in [Sweep::resolve_handles, Sweep::book_rescues] {
        let user_code = sweeps.iter().map(|(sweep, guard)| (pass(sweep), Arc::clone(guard)));
        run_user_code(user_code.filter(|(code, _)| !code.is_empty()).collect());
    }
    let destructors = sweeps.into_iter().map(|(sweep, guard)| (sweep.into_destructors(), guard));
    spare::for_each(flatten(destructors.collect()), |(it, guard)| {
        sandbox::within(guard.engine(), || Destructor::run(it))
    });
}

/// Sends all the threads on their way before it waits for the first.
fn join(mut exits: Vec<Guarded<Exits>>) {
    exits.iter_mut().for_each(|(exits, _)| exits.begin());
    let join_pool = |(exits, _guard): Guarded<Exits>| exits.join();
    match exits.len() {
        1 => exits.into_iter().for_each(join_pool),
        _ => spare::for_each(exits.into_iter(), join_pool),
    }
}
