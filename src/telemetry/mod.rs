//! Publishing the books as metrics, and showing them to people.
//!
//! Tasks only count in their pool's own ledger. One thread reads the ledgers four times a second and
//! tells the recorder what has changed, so a recorder costs a task nothing, may be installed at any
//! time, and hears from a pool whose workers are all stuck.

mod catalog;
mod series;
mod snapshot;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use series::Series;
pub use snapshot::Snapshot;

use crate::contain::contain;
use crate::engine::Engine;
use crate::sync::{Latch, Mutex, Parker};
use crate::sys::fork::PerProcess;

const ROUND: Duration = Duration::from_millis(250);

static DESK: PerProcess<Desk> = PerProcess::new();

#[derive(Default)]
struct Desk {
    inbox: Mutex<Inbox>,
    parker: Parker,
}

#[derive(Default)]
struct Inbox {
    started: bool,
    /// The thread has no pools, and so no next round.
    dormant: bool,
    new_pools: Vec<Arc<Engine>>,
    flushes: Vec<(Vec<Box<str>>, Arc<Latch>)>,
}

/// Publishes this pool's metrics for as long as anybody can use it.
pub(crate) fn watch(engine: &Arc<Engine>) {
    let desk = DESK.get();
    let mut inbox = desk.open_inbox();
    inbox.new_pools.push(Arc::clone(engine));
    if mem::take(&mut inbox.dormant) {
        drop(inbox);
        desk.parker.unpark();
    }
}

/// Publishes these pools' metrics now. The latch is set when that is done.
pub(crate) fn flush(pools: &[Arc<Engine>]) -> Arc<Latch> {
    let (desk, done) = (DESK.get(), Arc::new(Latch::new()));
    let names = pools.iter().map(|engine| engine.name.clone()).collect();
    let mut inbox = desk.open_inbox();
    if inbox.started {
        inbox.flushes.push((names, Arc::clone(&done)));
        drop(inbox);
        desk.parker.unpark();
    } else {
        done.set();
    }
    done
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
            new_pools.into_iter().for_each(|engine| publisher.add(engine));
            for (names, done) in flushes {
                publisher.publish(&names, true);
                done.set();
            }
            if Instant::now() >= next_round {
                next_round = Instant::now() + ROUND;
                let names: Vec<_> = publisher.by_name.keys().cloned().collect();
                publisher.publish(&names, false);
            }

            let mut inbox = self.inbox.lock();
            inbox.dormant = publisher.by_name.is_empty() && inbox.new_pools.is_empty();
            let until = Some(next_round).filter(|_| !inbox.dormant);
            drop(inbox);
            self.parker.park(until);
        }
    }
}

#[derive(Default)]
struct Publisher {
    by_name: HashMap<Box<str>, Series>,
    /// The recorder's address. It changes once, when the application installs one.
    recorder: usize,
}

impl Publisher {
    fn add(&mut self, engine: Arc<Engine>) {
        let series = self.by_name.entry(engine.name.clone());
        series.or_insert_with_key(|name| Series::new(name)).add(engine);
    }

    fn publish(&mut self, names: &[Box<str>], is_final: bool) {
        metrics::with_recorder(|recorder| {
            let address = ptr::from_ref(recorder).addr();
            if mem::replace(&mut self.recorder, address) != address {
                self.by_name.values_mut().for_each(Series::forget_published);
                contain("the metrics recorder", || catalog::describe(recorder));
            }
            for name in names {
                if let Some(series) = self.by_name.get_mut(name) {
                    contain("the metrics recorder", || series.publish(recorder, is_final));
                    if series.is_empty() {
                        self.by_name.remove(name);
                    }
                }
            }
        });
    }
}
