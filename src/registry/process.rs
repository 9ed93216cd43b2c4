//! All the registries of the process, which its ending drains as one.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::table::Table;
use crate::engine::Engine;
use crate::engine::inspect;
use crate::ledger::{PoolSnapshot, Reach};
pub(crate) use crate::shutdown::cleanup::{
    abandoned_tasks_running, wait_for_all as wait_for_cleanup, wait_for_reports,
};
use crate::shutdown::{self, Drain, PoolReport, ShutdownOptions, ShutdownReport};
use crate::sync::Mutex;
use crate::sys::fork::PerProcess;

/// Taken before any registry's own lock.
static PROCESS: PerProcess<Mutex<Process>> = PerProcess::new();

#[derive(Default)]
struct Process {
    registries: BTreeMap<u64, Weak<Mutex<Table>>>,
    ending: Option<Arc<Drain>>,
    cancelled: bool,
}

impl Process {
    fn registries(&self) -> Vec<Arc<Mutex<Table>>> {
        self.registries.values().filter_map(Weak::upgrade).collect()
    }
}

/// Notes a registry on its first use. If the process is being drained, the registry joins that drain.
pub(super) fn enrol(id: u64, registry: &Arc<Mutex<Table>>, is_global: bool) {
    let mut process = PROCESS.get().lock();
    process.registries.insert(id, Arc::downgrade(registry));
    // A private registry that is first used after the drain works, so that hooks can use one.
    if let Some(ending) = process.ending.as_ref().filter(|it| is_global || !it.is_sealed()) {
        registry.lock().close(ending);
    }
}

/// Forgets a registry that is being dropped.
pub(super) fn remove(id: u64) {
    PROCESS.get().lock().registries.remove(&id);
}

/// The drain of the whole process, which is over but for its rescues.
pub(crate) struct Drained {
    own: Arc<Drain>,
    /// The drains that the application began itself, and whether each was still going on.
    earlier: Vec<(Arc<Drain>, bool)>,
}

pub(crate) struct FinalReport {
    /// Of all live registries, those that were drained earlier too.
    pub(crate) report: ShutdownReport,
    /// It leaves out the drains that had ended before.
    pub(crate) latest: ShutdownReport,
    /// It ignores the drains that the application began itself: it has their reports.
    pub(crate) lost_work_to_deadline: bool,
}

impl Drained {
    /// Counts what has been rescued by now, and warns of what is lost.
    pub(crate) fn conclude(self) -> FinalReport {
        let own = self.own.recount();
        let earlier: Vec<_> =
            self.earlier.iter().map(|(it, was_running)| (it.recount(), *was_running)).collect();
        let together = |only_running: bool| {
            let others = earlier.iter().filter(|(_, was_running)| *was_running || !only_running);
            let reports = others.map(|(report, _)| report).chain([&own]);
            ShutdownReport::new(reports.flat_map(|it| it.pools().to_vec()).collect(), own.elapsed())
        };
        let lost_work_to_deadline = own.pools().iter().any(PoolReport::lost_work_to_deadline);
        FinalReport { report: together(false), latest: together(true), lost_work_to_deadline }
    }
}

/// Drains all live registries as one. One that is draining already keeps its own deadline, as far as
/// that lets it end by `limit`.
pub(crate) fn drain(options: ShutdownOptions, limit: Instant) -> Drained {
    let ending = Drain::new(options, Reach::Process);
    let mut process = PROCESS.get().lock();
    let registries = process.registries();
    let mut earlier = Vec::new();
    for registry in &registries {
        let mut table = registry.lock();
        earlier.extend(table.drain.clone());
        table.close(&ending);
    }
    process.ending = Some(Arc::clone(&ending));
    let cancelled = process.cancelled;
    drop(process);

    for drain in earlier.iter().chain([&ending]) {
        drain.end_by(limit);
        if cancelled {
            drain.cancel_now();
        }
    }
    let were_running: Vec<_> = earlier.iter().map(|drain| !drain.is_done()).collect();
    ending.run(&earlier);
    earlier.iter().for_each(|drain| _ = drain.wait());
    Drained { own: ending, earlier: earlier.into_iter().zip(were_running).collect() }
}

/// Brings the deadline of the process's drain, and of all that it waits for, forward to now.
pub(crate) fn cancel_now() {
    let mut process = PROCESS.get().lock();
    process.cancelled = true;
    let registries = process.registries();
    drop(process);
    let drains = registries.iter().filter_map(|registry| registry.lock().drain.clone());
    drains.for_each(|drain| drain.cancel_now());
}

/// What is still queued or running, by pool.
pub(crate) fn describe_load() -> String {
    shutdown::describe_load(&engines())
}

/// A snapshot of each pool of every registry.
pub(crate) fn snapshots() -> Vec<PoolSnapshot> {
    engines().iter().map(inspect::snapshot).collect()
}

fn engines() -> Vec<Arc<Engine>> {
    let registries = PROCESS.get().lock().registries();
    registries.iter().flat_map(|registry| registry.lock().engines()).collect()
}
