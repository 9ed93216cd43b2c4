//! The metrics of one name. Pools that share it, side by side or one after another, add up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use log::Level;
use metrics::{Key, Label, Metadata, Recorder};

use super::catalog::{self, COUNTERS, GAUGES, Merge};
use crate::contain::{log, warn_or_stderr};
use crate::engine::Engine;
use crate::engine::inspect::{self, Reading};
use crate::ledger::list;

/// A pool that keeps dropping tasks says so this often.
const WARNING_GAP: Duration = Duration::from_secs(10);

const FEW: usize = 8;

static METADATA: Metadata<'static> = Metadata::new("pool_factory", metrics::Level::INFO, None);

pub(super) struct Series {
    label: Label,
    /// By their ids. Thousands of registries may each have a pool of this name, so nothing that
    /// concerns one of them looks at the others.
    pools: BTreeMap<u64, Watched>,
    gauges: [Total; GAUGES.len()],
}

/// One gauge over all the pools.
#[derive(Default)]
struct Total {
    sum: u128,
    /// The values above zero, each with its pool.
    values: BTreeSet<(u64, u64)>,
    published: Option<f64>,
}

/// A pool, and what the recorder has been told of it. `None` is a series it does not know yet.
struct Watched {
    engine: Arc<Engine>,
    counters: [Option<u64>; COUNTERS.len()],
    gauges: [u64; GAUGES.len()],
    drain_recorded: bool,
    last_warning: Option<Instant>,
}

impl Series {
    pub(super) fn new(name: &str) -> Self {
        let label = Label::new("pool", Arc::<str>::from(name));
        Self { label, pools: BTreeMap::new(), gauges: Default::default() }
    }

    pub(super) fn add(&mut self, engine: Arc<Engine>) {
        let (counters, gauges) = Default::default();
        let id = engine.id().pool;
        let pool = Watched { engine, counters, gauges, drain_recorded: false, last_warning: None };
        self.pools.insert(id, pool);
    }

    pub(super) fn pools(&self) -> impl Iterator<Item = u64> {
        self.pools.keys().copied()
    }

    /// Makes the next `publish` tell everything, from the start.
    pub(super) fn forget_published(&mut self) {
        self.gauges.iter_mut().for_each(|total| total.published = None);
        for pool in self.pools.values_mut() {
            (pool.counters, pool.drain_recorded) = Default::default();
        }
    }

    /// Reads these pools. A value counts as published only once the recorder has returned, since it
    /// may panic.
    pub(super) fn publish(
        &mut self,
        ids: &[u64],
        recorder: &dyn Recorder,
        is_final: bool,
        warnings: &mut Vec<Warning>,
    ) {
        // A few pools of one name are read together, so that their sums are fresh too.
        let all: Vec<_> = self.pools().take(FEW + 1).collect();
        for &id in if all.len() <= FEW { &all } else { ids } {
            let Some(pool) = self.pools.get_mut(&id) else { continue };
            // Nobody else holds the pool, so this is its last reading.
            let is_gone = Arc::strong_count(&pool.engine) == 1;
            let reading = inspect::read(&pool.engine);
            for ((gauge, own), total) in GAUGES.iter().zip(&mut pool.gauges).zip(&mut self.gauges) {
                let value = if is_gone { 0 } else { (gauge.value)(&reading) };
                total.change(id, std::mem::replace(own, value), value);
            }
            pool.warn(&reading, is_final || is_gone, warnings);
            pool.publish(&reading, &self.label, recorder);
            if is_gone {
                self.pools.remove(&id);
            }
        }
        for (gauge, total) in GAUGES.iter().zip(&mut self.gauges) {
            let largest = total.values.last().map_or(0, |&(value, _)| value);
            let value = match gauge.merge {
                Merge::Sum => total.sum as f64,
                Merge::Largest => largest as f64,
                Merge::LongestTime => Duration::from_nanos(largest).as_secs_f64(),
            };
            if total.published != Some(value) {
                recorder.register_gauge(&key(gauge.name, &self.label, None), &METADATA).set(value);
                total.published = Some(value);
            }
        }
    }
}

impl Total {
    fn change(&mut self, pool: u64, old: u64, new: u64) {
        if old != new {
            self.sum = self.sum - u128::from(old) + u128::from(new);
            self.values.remove(&(old, pool));
            self.values.extend((new > 0).then_some((new, pool)));
        }
    }
}

pub(super) enum Warning {
    Overlong(String),
    Lost(String),
}

impl Warning {
    pub(super) fn log(&self) {
        match self {
            Self::Overlong(line) => log(Level::Warn, format_args!("{line}")),
            Self::Lost(line) => warn_or_stderr(format_args!("{line}")),
        }
    }
}

impl Watched {
    fn publish(&mut self, reading: &Reading, label: &Label, recorder: &dyn Recorder) {
        for (counter, published) in COUNTERS.iter().zip(&mut self.counters) {
            let value = (counter.value)(reading);
            if *published < Some(value) {
                let key = key(counter.name, label, counter.reason);
                let change = value - published.unwrap_or(0);
                recorder.register_counter(&key, &METADATA).increment(change);
                *published = Some(value);
            }
        }
        let histogram = |name| recorder.register_histogram(&key(name, label, None), &METADATA);
        if !reading.timings.is_empty() {
            let (wait, run) = (histogram(catalog::WAIT), histogram(catalog::RUN));
            for timing in &reading.timings {
                wait.record(timing.wait);
                run.record(timing.run);
            }
        }
        if let Some(&took) = self.engine.drain_time().get()
            && !self.drain_recorded
        {
            histogram(catalog::DRAIN).record(took);
            self.drain_recorded = true;
        }
    }

    /// Warns of long tasks, and of losses that no shutdown's report covers.
    fn warn(&mut self, reading: &Reading, is_last: bool, warnings: &mut Vec<Warning>) {
        let pool = self.engine.name();
        for task in &reading.overlong {
            warnings
                .push(Warning::Overlong(format!("pool \"{pool}\": a task is taking long: {task}")));
        }
        if is_last || self.last_warning.is_none_or(|at| at.elapsed() >= WARNING_GAP) {
            let lost = inspect::take_unreported(&self.engine);
            if !lost.is_empty() {
                self.last_warning = Some(Instant::now());
                warnings.push(Warning::Lost(format!("pool \"{pool}\" lost work: {}", list(&lost))));
            }
        }
    }
}

fn key(name: &'static str, pool: &Label, reason: Option<&'static str>) -> Key {
    let reason = reason.map(|reason| Label::new("reason", reason));
    Key::from_parts(name, [pool.clone()].into_iter().chain(reason).collect::<Vec<_>>())
}
