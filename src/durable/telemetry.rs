//! A store's metrics and log lines. The recorder and the logger are the application's code, so they
//! run on a thread of their own, where they cannot hold up a commit or a lease.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};
use std::{io, thread};

use log::Level;
use metrics::{counter, describe_counter, describe_gauge, gauge};

use super::database::{Database, Mode};
use super::error::{Error, Fault};
use super::stats::QueueStats;
use super::tables::transaction;
use crate::contain::{contain, log};

/// How long after it is named a queue is first counted, and how often from then on.
const FIRST_COUNT: Duration = Duration::from_secs(1);
const COUNT_EVERY: Duration = Duration::from_secs(5);

/// Counting reads the whole backlog. A long one is counted less often, to take 1% of the time.
const COUNTING_SHARE: u32 = 100;

/// A database that keeps failing is logged this often.
const WARNING_GAP: Duration = Duration::from_secs(10);

/// The most lines and readings that wait for a stuck logger or recorder.
const BACKLOG: usize = 1024;

const ERRORS: &str = "pool_factory_durable_errors_total";

type Gauge = (&'static str, &'static str, fn(&QueueStats) -> f64);

#[rustfmt::skip]
const GAUGES: [Gauge; 4] = [
    ("pool_factory_durable_waiting", "Stored tasks that nobody has claimed", |it| it.waiting as f64),
    ("pool_factory_durable_running", "Stored tasks that a process has claimed", |it| it.running as f64),
    ("pool_factory_durable_dead", "Dead letters", |it| it.dead as f64),
    ("pool_factory_durable_oldest_due_seconds", "How long the oldest task that could start has been due", |it| it.oldest_due.as_secs_f64()),
];

enum Event {
    Warning(String),
    Stats(Arc<str>, QueueStats),
    Error,
}

pub(super) struct Telemetry {
    events: SyncSender<Event>,
    /// Each queue, with the time when it is next counted.
    schedule: BTreeSet<(Instant, Arc<str>)>,
    last_warning: Option<Instant>,
}

impl Telemetry {
    pub(super) fn start() -> io::Result<Self> {
        let (events, received) = mpsc::sync_channel(BACKLOG);
        thread::Builder::new().name("pool-store-log".into()).spawn(move || {
            for event in received {
                contain("the metrics recorder", || publish(event));
            }
        })?;
        Ok(Self { events, schedule: BTreeSet::new(), last_warning: None })
    }

    pub(super) fn watch(&mut self, queue: Arc<str>) {
        self.schedule.insert((Instant::now() + FIRST_COUNT, queue));
    }

    pub(super) fn next_count(&self) -> Option<Instant> {
        self.schedule.first().map(|(due, _)| *due)
    }

    /// Counts the queue whose turn it is.
    pub(super) fn count(&mut self, database: &mut dyn Database) -> Result<(), Fault> {
        let Some((_, queue)) = self.schedule.pop_first() else { return Ok(()) };
        let began = Instant::now();
        let stats = transaction(database, Mode::Read, |tables| tables.stats(&queue));
        // A failure may have taken long for reasons that have nothing to do with the backlog.
        let share = if stats.is_ok() { COUNTING_SHARE } else { COUNTING_SHARE / 10 };
        let pause = COUNT_EVERY.max(began.elapsed() * share);
        self.schedule.insert((Instant::now() + pause, Arc::clone(&queue)));
        let _ = self.events.try_send(Event::Stats(queue, stats?));
        Ok(())
    }

    pub(super) fn warn(&self, line: String) {
        let _ = self.events.try_send(Event::Warning(line));
    }

    pub(super) fn note_error(&mut self, error: &Error) {
        let _ = self.events.try_send(Event::Error);
        if self.last_warning.is_none_or(|at| at.elapsed() >= WARNING_GAP) {
            self.last_warning = Some(Instant::now());
            self.warn(format!("the task store will try again: {error}"));
        }
    }
}

/// Describes the metrics each time, because a recorder may be installed at any time.
fn publish(event: Event) {
    let errors = match event {
        Event::Warning(line) => return log(Level::Warn, format_args!("{line}")),
        Event::Stats(queue, stats) => {
            for (name, about, value) in GAUGES {
                describe_gauge!(name, about);
                gauge!(name, "queue" => Arc::clone(&queue)).set(value(&stats));
            }
            0
        }
        Event::Error => 1,
    };
    describe_counter!(ERRORS, "Transactions of a task store that failed");
    counter!(ERRORS).increment(errors);
}
