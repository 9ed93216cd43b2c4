//! The metrics of one name. Pools that share it, side by side or one after another, add up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use log::Level;
use metrics::{Key, Label, Metadata, Recorder};

use super::catalog::{self, COUNTERS, GAUGES};
use crate::contain::{log, warn_or_stderr};
use crate::engine::{Engine, Reading};
use crate::ledger::list;

/// A pool that keeps dropping tasks says so this often.
const WARNING_GAP: Duration = Duration::from_secs(10);

static METADATA: Metadata<'static> = Metadata::new("pool_factory", metrics::Level::INFO, None);

pub(super) struct Series {
    label: Label,
    pools: Vec<Watched>,
    gauges: [Option<f64>; GAUGES.len()],
}

/// A pool, and what the recorder has been told of it. `None` is a series it does not know yet.
struct Watched {
    engine: Arc<Engine>,
    counters: [Option<u64>; COUNTERS.len()],
    drain_recorded: bool,
    last_warning: Option<Instant>,
    /// Nobody else holds the pool, so its last reading has been taken.
    is_gone: bool,
}

impl Series {
    pub(super) fn new(name: &str) -> Self {
        let label = Label::new("pool", Arc::<str>::from(name));
        Self { label, pools: Vec::new(), gauges: Default::default() }
    }

    pub(super) fn add(&mut self, engine: Arc<Engine>) {
        self.pools.push(Watched {
            engine,
            counters: Default::default(),
            drain_recorded: false,
            last_warning: None,
            is_gone: false,
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    /// Makes the next `publish` tell everything, from the start.
    pub(super) fn forget_published(&mut self) {
        self.gauges = Default::default();
        for pool in &mut self.pools {
            (pool.counters, pool.drain_recorded) = Default::default();
        }
    }

    /// A value counts as published only once the recorder has returned, since it may panic.
    pub(super) fn publish(
        &mut self,
        recorder: &dyn Recorder,
        is_final: bool,
        warnings: &mut Vec<Warning>,
    ) {
        let readings: Vec<_> = self.pools.iter_mut().map(Watched::read).collect();
        for (pool, reading) in self.pools.iter_mut().zip(&readings) {
            pool.warn(reading, is_final, warnings);
            pool.publish(reading, &self.label, recorder);
        }
        for (gauge, published) in GAUGES.iter().zip(&mut self.gauges) {
            let value = readings.iter().map(gauge.value).fold(0.0, gauge.merge);
            if *published != Some(value) {
                recorder.register_gauge(&key(gauge.name, &self.label, None), &METADATA).set(value);
                *published = Some(value);
            }
        }
        self.pools.retain(|pool| !pool.is_gone);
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
    fn read(&mut self) -> Reading {
        self.is_gone = Arc::strong_count(&self.engine) == 1;
        self.engine.read()
    }

    fn publish(&mut self, reading: &Reading, label: &Label, recorder: &dyn Recorder) {
        for (counter, published) in COUNTERS.iter().zip(&mut self.counters) {
            let value = (counter.value)(reading);
            if *published != Some(value) {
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
        if let Some(&took) = self.engine.drain_time.get()
            && !self.drain_recorded
        {
            histogram(catalog::DRAIN).record(took);
            self.drain_recorded = true;
        }
    }

    /// Warns of long tasks, and of losses that no shutdown's report covers.
    fn warn(&mut self, reading: &Reading, is_final: bool, warnings: &mut Vec<Warning>) {
        let pool = &self.engine.name;
        for task in &reading.overlong {
            warnings
                .push(Warning::Overlong(format!("pool \"{pool}\": a task is taking long: {task}")));
        }
        if is_final
            || self.is_gone
            || self.last_warning.is_none_or(|at| at.elapsed() >= WARNING_GAP)
        {
            let lost = self.engine.take_unreported();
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
