//! Publishing the books as metrics, and showing them to people.
//!
//! Tasks only count in their pool's own books. One thread reads the books four times a second and
//! tells the recorder what has changed, so a recorder costs a task nothing, may be installed at any
//! time, and hears from a pool whose workers are all stuck. No pool depends on that thread to
//! make progress.

mod catalog;
mod series;
mod snapshot;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use series::{Series, Warning};
pub use snapshot::Snapshot;

use crate::contain::contain;
use crate::engine::Engine;
use crate::spare;
use crate::sync::{Guard, Latch, Mutex, Parker, Unparker, after, park};
use crate::sys::fork::PerProcess;
use crate::sys::threads::adopt_process_scheduling;

const ROUND: Duration = Duration::from_millis(250);

/// The most warnings that are kept for a stuck logger.
const WAITING_WARNINGS: usize = 10_000;

static EXPORTER: PerProcess<Exporter> = PerProcess::new();

#[derive(Default)]
struct Exporter {
    requests: Mutex<Requests>,
}

#[derive(Default)]
struct Requests {
    /// Wakes the thread, once it runs.
    thread: Option<Unparker>,
    new_pools: Vec<Arc<Engine>>,
    flushes: Vec<(Pools, Receipt)>,
}

/// The ids of some pools, by name.
type Pools = HashMap<Box<str>, Vec<u64>>;

fn by_name<'a>(engines: impl IntoIterator<Item = &'a Arc<Engine>>) -> Pools {
    let mut pools = Pools::new();
    for engine in engines {
        pools.entry(engine.name().into()).or_default().push(engine.id().pool);
    }
    pools
}

/// Dropped when a flush is done.
type Receipt = Arc<dyn Send + Sync>;

/// Publishes this pool's metrics for as long as anybody can use it.
pub(crate) fn watch(engine: &Arc<Engine>) {
    let mut requests = EXPORTER.get().requests();
    requests.new_pools.push(Arc::clone(engine));
    wake_thread(requests);
}

/// Publishes these pools' metrics now, and logs what they have to warn of.
pub(crate) fn flush(pools: &[Arc<Engine>], receipt: Receipt) {
    let (pools, mut requests) = (by_name(pools), EXPORTER.get().requests());
    if requests.thread.is_some() {
        requests.flushes.push((pools, receipt));
        wake_thread(requests);
    }
}

fn wake_thread(requests: Guard<'_, Requests>) {
    let thread = requests.thread.clone();
    drop(requests);
    if let Some(thread) = thread {
        thread.unpark();
    }
}

impl Exporter {
    /// Starts the thread if it does not run. If the system refuses, the next call tries again.
    fn requests(&'static self) -> Guard<'static, Requests> {
        let mut requests = self.requests.lock();
        if requests.thread.is_none() {
            let (parker, has_started) = (Parker::new(), Arc::new(Latch::new()));
            let (unparker, started) = (parker.unparker(), Arc::clone(&has_started));
            let body = move || {
                adopt_process_scheduling();
                started.set();
                self.run(&parker);
            };
            if thread::Builder::new().name("pool-telemetry".into()).spawn(body).is_ok() {
                // A thread holds a lock of `std` while it starts, which a fork would copy as held.
                has_started.wait(after(ROUND));
                requests.thread = Some(unparker);
            }
        }
        requests
    }

    fn run(&self, parker: &Parker) {
        let mut publisher = Publisher::default();
        let mut next_round = Instant::now() + ROUND;
        loop {
            let mut requests = self.requests.lock();
            let (new_pools, flushes) =
                (mem::take(&mut requests.new_pools), mem::take(&mut requests.flushes));
            drop(requests);
            let mut due = by_name(&new_pools);
            new_pools.into_iter().for_each(|engine| publisher.add(engine));
            for (pools, receipt) in flushes {
                publisher.publish(&pools, true);
                publisher.log(Some(receipt));
            }
            if Instant::now() >= next_round {
                next_round = Instant::now() + ROUND;
                let all = publisher.by_name.iter();
                due = all.map(|(name, series)| (name.clone(), series.pools().collect())).collect();
            }
            publisher.publish(&due, false);
            publisher.log(None);
            let is_idle = publisher.by_name.is_empty() && publisher.warnings.is_empty();
            park(parker, Some(next_round).filter(|_| !is_idle));
        }
    }
}

#[derive(Default)]
struct Publisher {
    by_name: HashMap<Box<str>, Series>,
    /// The recorder's address. It changes once, when the application installs one.
    recorder: usize,
    warnings: Vec<Warning>,
    /// Set when the last warnings have been logged.
    logged: Option<Arc<Latch>>,
}

impl Publisher {
    fn add(&mut self, engine: Arc<Engine>) {
        let name = engine.name();
        self.by_name.entry(name.into()).or_insert_with(|| Series::new(name)).add(engine);
    }

    /// Logs on another thread, so that a stuck logger does not stop the metrics. Only a flush starts a
    /// second such thread beside a stuck one.
    fn log(&mut self, receipt: Option<Receipt>) {
        self.warnings.truncate(WAITING_WARNINGS);
        let may_log = receipt.is_some() || self.logged.as_ref().is_none_or(|it| it.is_set());
        if may_log && !self.warnings.is_empty() {
            let warnings = mem::take(&mut self.warnings);
            self.logged = Some(spare::run(move || {
                warnings.iter().for_each(Warning::log);
                drop(receipt);
            }));
        }
    }

    fn publish(&mut self, pools: &Pools, is_final: bool) {
        metrics::with_recorder(|recorder| {
            let address = ptr::from_ref(recorder).addr();
            if mem::replace(&mut self.recorder, address) != address {
                self.by_name.values_mut().for_each(Series::forget_published);
                contain("the metrics recorder", || catalog::describe(recorder));
            }
            for (name, ids) in pools {
                if let Some(series) = self.by_name.get_mut(name) {
                    contain("the metrics recorder", || {
                        series.publish(ids, recorder, is_final, &mut self.warnings)
                    });
                    if series.pools().next().is_none() {
                        self.by_name.remove(name);
                    }
                }
            }
        });
        self.by_name.shrink_to(4 * self.by_name.len());
    }
}
