//! Disposing of what the steps of a shutdown leave behind: waking, sweeping and joining.
//!
//! The three run side by side on spare threads, each for all pools at once.

use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use crate::contain::wake;
use crate::engine::{Engine, Fallout, SiteCounts};
use crate::job::{Callback, Fate, Job, Jobs, Outcome};
use crate::spare;
use crate::sync::{Latch, Mutex, Pending};
use crate::sys::fork::PerProcess;

/// What the shutdowns of this process have left going.
#[derive(Default)]
struct Leftovers {
    chores: Pending,
    reports: Pending,
    with_abandoned_tasks: Mutex<Vec<Arc<Engine>>>,
}

static LEFTOVERS: PerProcess<Leftovers> = PerProcess::new();

/// True if the clean-up of every shutdown was done by `until`.
pub(crate) fn wait_for_all(until: Option<Instant>) -> bool {
    LEFTOVERS.get().chores.wait(until)
}

/// A report that is being logged or published, until this is dropped. The process's ending waits for
/// it, even if its drain cannot.
pub(super) struct Telling(Arc<Latch>);

impl Telling {
    /// `told` is set at the end.
    pub(super) fn new(told: &Arc<Latch>) -> Arc<Self> {
        LEFTOVERS.get().reports.begin();
        Arc::new(Self(Arc::clone(told)))
    }
}

impl Drop for Telling {
    fn drop(&mut self) {
        self.0.set();
        LEFTOVERS.get().reports.end();
    }
}

/// True if the report of every shutdown had been logged and published by `until`.
pub(crate) fn wait_for_reports(until: Option<Instant>) -> bool {
    LEFTOVERS.get().reports.wait(until)
}

pub(super) fn note_abandoned(pools: Vec<Arc<Engine>>) {
    if !pools.is_empty() {
        still_abandoned().extend(pools);
    }
}

pub(crate) fn abandoned_tasks_running() -> bool {
    !still_abandoned().is_empty()
}

fn still_abandoned() -> crate::sync::Guard<'static, Vec<Arc<Engine>>> {
    let mut pools = LEFTOVERS.get().with_abandoned_tasks.lock();
    pools.retain(Engine::has_abandoned_tasks);
    pools
}

/// Clean-up for one pool, which is under way until this is dropped.
struct Chore(Arc<Engine>);

impl Chore {
    fn new(engine: &Arc<Engine>) -> Arc<Self> {
        engine.cleanup.begin();
        LEFTOVERS.get().chores.begin();
        Arc::new(Self(Arc::clone(engine)))
    }
}

impl Drop for Chore {
    fn drop(&mut self) {
        self.0.cleanup.end();
        LEFTOVERS.get().chores.end();
    }
}

/// Somebody to tell, which is user code.
enum Alert {
    Callback(Callback),
    Waker(Waker),
    Handle(Arc<Outcome>),
}

/// Those to tell for one pool. Only a spare thread walks them: there may be a million.
type Alerts = (Box<dyn Iterator<Item = Alert> + Send>, Arc<Chore>);

pub(super) fn dispose<'a>(fallouts: impl Iterator<Item = (&'a Arc<Engine>, Fallout)>) {
    let (mut alerts, mut sweeps, mut exits) = (Vec::<Alerts>::new(), Vec::new(), Vec::new());
    for (engine, mut fallout) in fallouts {
        let chore = Chore::new(engine);
        let Fallout { callbacks, wakers, lines, awaited, .. } = &mut fallout;
        if callbacks.len() + wakers.len() + lines.len() + awaited.len() > 0 {
            let lines = mem::take(lines).into_iter().flat_map(|line| line.into_values());
            let all = (mem::take(callbacks).into_iter().map(Alert::Callback))
                .chain(mem::take(wakers).into_iter().chain(lines).map(Alert::Waker))
                .chain(mem::take(awaited).into_iter().map(Alert::Handle));
            alerts.push((Box::new(all), Arc::clone(&chore)));
        }

        let (dropped, stopped) = (mem::take(&mut fallout.dropped), mem::take(&mut fallout.stopped));
        if !dropped.is_empty() || !stopped.is_empty() {
            sweeps.push(Sweep { dropped, stopped, chore: Arc::clone(&chore) });
        }
        if !fallout.workers.is_empty() || !fallout.threads.is_empty() || fallout.lender.is_some() {
            exits.push((fallout, chore));
        }
    }
    tell(alerts);
    if !sweeps.is_empty() {
        spare::run(|| sweep(sweeps));
    }
    if !exits.is_empty() {
        spare::run(|| join(exits));
    }
}

fn tell(alerts: Vec<Alerts>) {
    if alerts.is_empty() {
        return;
    }
    let alerts =
        alerts.into_iter().flat_map(|(all, chore)| all.map(move |it| (it, Arc::clone(&chore))));
    spare::run(|| {
        spare::for_each(alerts, |(alert, _chore)| match alert {
            Alert::Callback(callback) => callback.run(),
            Alert::Waker(waker) => wake(waker),
            Alert::Handle(outcome) => outcome.wake(),
        });
    });
}

struct Sweep {
    dropped: Vec<Jobs>,
    stopped: Vec<Job>,
    chore: Arc<Chore>,
}

/// Resolves every handle first, and only then lets a destructor or a rescue take its time.
fn sweep(sweeps: Vec<Sweep>) {
    let mut alerts = Vec::<Alerts>::new();
    for Sweep { dropped, chore, .. } in &sweeps {
        let mut awaited = Vec::new();
        for jobs in dropped {
            let mut sites = SiteCounts::default();
            jobs.describe(|site, count, outcome| {
                sites.add(site, count);
                awaited.extend(outcome.filter(|outcome| outcome.resolve(Fate::Dropped)));
            });
            chore.0.note_dropped(sites);
        }
        if !awaited.is_empty() {
            alerts.push((Box::new(awaited.into_iter().map(Alert::Handle)), Arc::clone(chore)));
        }
    }
    tell(alerts);

    let jobs = sweeps.into_iter().flat_map(|Sweep { dropped, stopped, chore }| {
        dropped.into_iter().flatten().chain(stopped).map(move |job| (job, Arc::clone(&chore)))
    });
    spare::for_each(jobs, |(job, _chore)| job.discard());
}

/// Sends all the threads on their way before it waits for the first.
fn join(mut exits: Vec<(Fallout, Arc<Chore>)>) {
    for (fallout, _) in &mut exits {
        fallout.workers.drain(..).for_each(Waker::wake);
        fallout.lender = None;
    }
    let join_pool = |(fallout, _chore): (Fallout, Arc<Chore>)| {
        fallout.threads.into_iter().for_each(|thread| drop(thread.join()));
    };
    match exits.len() {
        1 => exits.into_iter().for_each(join_pool),
        _ => spare::for_each(exits.into_iter(), join_pool),
    }
}
