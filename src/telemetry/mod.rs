//! Publishing the books as metrics, and showing them to people.
//!
//! Tasks only count in their pool's own ledger. One thread reads the ledgers four times a second and
//! tells the recorder what has changed, so a recorder costs a task nothing, may be installed at any
//! time, and hears from a pool whose workers are all stuck.

mod catalog;
mod series;
mod snapshot;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use series::{Series, Warning};
pub use snapshot::Snapshot;

use crate::contain::contain;
use crate::engine::Engine;
use crate::spare;
use crate::sync::{Latch, Mutex, Parker};
use crate::sys::fork::PerProcess;

const ROUND: Duration = Duration::from_millis(250);

/// The most warnings that are kept for a stuck logger.
const WAITING_WARNINGS: usize = 10_000;

static DESK: PerProcess<Desk> = PerProcess::new();

#[derive(Default)]
struct Desk {
    inbox: Mutex<Inbox>,
    parker: Parker,
}

#[derive(Default)]
struct Inbox {
    started: bool,
    new_pools: Vec<Arc<Engine>>,
    flushes: Vec<(Names, Receipt)>,
}

/// Publishing a name reads all its pools, and a thousand registries may each have one.
type Names = HashSet<Box<str>>;

/// Dropped when a flush is done.
type Receipt = Arc<dyn Send + Sync>;

/// Publishes this pool's metrics for as long as anybody can use it.
pub(crate) fn watch(engine: &Arc<Engine>) {
    let desk = DESK.get();
    let mut inbox = desk.open_inbox();
    inbox.new_pools.push(Arc::clone(engine));
    drop(inbox);
    desk.parker.unpark();
}

/// Publishes these pools' metrics now, and logs what they have to warn of.
pub(crate) fn flush(pools: &[Arc<Engine>], receipt: Receipt) {
    let desk = DESK.get();
    let names = pools.iter().map(|engine| engine.name.clone()).collect();
    let mut inbox = desk.open_inbox();
    if inbox.started {
        inbox.flushes.push((names, receipt));
        drop(inbox);
        desk.parker.unpark();
    }
}

impl Desk {
    /// Starts the thread if it does not run. If the system refuses, the next call tries again.
    fn open_inbox(&'static self) -> crate::sync::Guard<'static, Inbox> {
        let mut inbox = self.inbox.lock();
        if !inbox.started {
            let thread = thread::Builder::new().name("pool-telemetry".into());
            inbox.started = thread.spawn(|| self.run()).is_ok();
        }
        inbox
    }

    fn run(&self) {
        let mut publisher = Publisher::default();
        let mut next_round = Instant::now() + ROUND;
        loop {
            let mut inbox = self.inbox.lock();
            let (new_pools, flushes) =
                (mem::take(&mut inbox.new_pools), mem::take(&mut inbox.flushes));
            drop(inbox);
            let names = new_pools.into_iter().map(|engine| publisher.add(engine)).collect();
            for (names, receipt) in flushes {
                publisher.publish(&names, true);
                publisher.log(Some(receipt));
            }
            if Instant::now() >= next_round {
                next_round = Instant::now() + ROUND;
                publisher.publish(&publisher.by_name.keys().cloned().collect(), false);
            } else {
                publisher.publish(&names, false);
            }
            publisher.log(None);
            let is_idle = publisher.by_name.is_empty() && publisher.warnings.is_empty();
            self.parker.park(Some(next_round).filter(|_| !is_idle));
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
    /// Returns the pool's name.
    fn add(&mut self, engine: Arc<Engine>) -> Box<str> {
        let name = engine.name.clone();
        self.by_name.entry(name.clone()).or_insert_with(|| Series::new(&name)).add(engine);
        name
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

    fn publish(&mut self, names: &Names, is_final: bool) {
        metrics::with_recorder(|recorder| {
            let address = ptr::from_ref(recorder).addr();
            if mem::replace(&mut self.recorder, address) != address {
                self.by_name.values_mut().for_each(Series::forget_published);
                contain("the metrics recorder", || catalog::describe(recorder));
            }
            for name in names {
                if let Some(series) = self.by_name.get_mut(name) {
                    contain("the metrics recorder", || {
                        series.publish(recorder, is_final, &mut self.warnings)
                    });
                    if series.is_empty() {
                        self.by_name.remove(name);
                    }
                }
            }
        });
        self.by_name.shrink_to(4 * self.by_name.len());
    }
}
