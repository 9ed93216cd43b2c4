//! A store's log lines and metrics. The logger and the recorder are the application's code, so they
//! run on a thread of their own, where they cannot hold up a commit or a lease.
//!
//! No line holds a payload or a key. A handler's own error text is passed on, cut short.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use log::Level;

use super::metrics::{self, Attempts};
use crate::clock::Time;
use crate::contain::{OneLine, contain, log, prefix};
use crate::durable::clock::Clock;
use crate::durable::error::Error;
use crate::durable::record::{Cause, Ended, Update};
use crate::durable::stats::QueueStats;
use crate::sync::Mutex;

const PUBLISH_EVERY: Duration = Duration::from_secs(1);

/// In each such period, a database that keeps failing is logged once. A queue's retries get this many
/// lines, and so do its dead letters. One more line counts the rest.
const LOG_PERIOD: Duration = Duration::from_secs(10);
const LINES_IN_PERIOD: u64 = 10;

/// The most bytes of an error in a line.
const LOGGED_ERROR: usize = 500;

/// The most lines and readings that wait for a stuck logger or recorder.
const BACKLOG: usize = 1024;

enum Event {
    Line(Level, String),
    Stats(Arc<str>, QueueStats),
}

/// The thread ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Telemetry {
    events: SyncSender<Event>,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Default)]
struct Tally {
    /// These two have not been published yet.
    attempts: BTreeMap<Arc<str>, Attempts>,
    errors: u64,
    /// For each queue and schedule, its next tick. `None` if it has none, or has been stopped.
    ticks: BTreeMap<(Arc<str>, Arc<str>), Option<Time>>,
    /// For each queue, how many retries and how many dead letters this period has had.
    setbacks: BTreeMap<Arc<str>, [u64; 2]>,
    last_error: Option<Instant>,
}

impl Telemetry {
    pub(crate) fn start(clock: Clock) -> io::Result<Self> {
        let ((events, received), tally) = (mpsc::sync_channel(BACKLOG), Arc::default());
        let shared = Arc::clone(&tally);
        let thread = thread::Builder::new().name("pool-store-log".into());
        thread.spawn(move || publish(&received, &shared, &clock))?;
        Ok(Self { events, tally })
    }

    fn log(&self, level: Level, line: String) {
        let _ = self.events.try_send(Event::Line(level, line));
    }

    pub(crate) fn warn(&self, line: &str) {
        self.log(Level::Warn, line.into());
    }

    pub(crate) fn note_stats(&self, queue: &Arc<str>, stats: QueueStats) {
        let _ = self.events.try_send(Event::Stats(Arc::clone(queue), stats));
    }

    pub(crate) fn note_error(&self, error: &Error) {
        let mut tally = self.tally.lock();
        tally.errors += 1;
        if tally.last_error.is_none_or(|at| at.elapsed() >= LOG_PERIOD) {
            tally.last_error = Some(Instant::now());
            self.log(Level::Warn, format!("the task store will try again: {error}"));
        }
    }

    pub(crate) fn expect_tick(&self, queue: &Arc<str>, schedule: &Arc<str>, at: Option<Time>) {
        self.tally.lock().ticks.insert((Arc::clone(queue), Arc::clone(schedule)), at);
    }

    /// Counts and logs claims whose end has been committed.
    pub(crate) fn note_ended<'a>(&self, ended: impl Iterator<Item = &'a Ended>) {
        let tally = &mut *self.tally.lock();
        for Ended { queue, record, update, cause } in ended {
            let attempts = tally.attempts.entry(Arc::clone(queue)).or_default();
            match (cause, update) {
                (None, None) => attempts.succeeded += 1,
                (Some(Cause::Failed | Cause::Undecodable(_)), _) => attempts.failed += 1,
                (Some(Cause::PutOff), _) => attempts.put_off += 1,
                (Some(Cause::Crashed), _) | (None, Some(_)) => {}
            }
            let (Some(cause), Some(update)) = (cause, update) else { continue };
            let counts = tally.setbacks.entry(Arc::clone(queue)).or_default();
            let count = &mut counts[usize::from(update.is_dead)];
            *count += 1;
            if *count <= LINES_IN_PERIOD {
                let (level, fate) = describe(cause, update);
                self.log(level, format!("task {} of queue \"{queue}\" {fate}", record.task_id));
            }
        }
    }
}

fn describe(cause: &Cause, update: &Update) -> (Level, String) {
    let error = match cause {
        Cause::Undecodable(summary) => summary,
        _ => update.error.as_deref().unwrap_or_default(),
    };
    let error = OneLine(prefix(error, LOGGED_ERROR));
    if update.is_dead {
        return (Level::Error, format!("is now a dead letter: {error}"));
    }
    let level = if matches!(cause, Cause::PutOff) { Level::Info } else { Level::Warn };
    match update.delay.unwrap_or_default() {
        Duration::ZERO => (level, format!("will run again at once: {error}")),
        delay => (level, format!("will run again in {delay:.1?}: {error}")),
    }
}

fn publish(events: &Receiver<Event>, tally: &Mutex<Tally>, clock: &Clock) {
    let (mut published, mut period_began) = (Instant::now(), Instant::now());
    loop {
        let event = events.recv_timeout(PUBLISH_EVERY.saturating_sub(published.elapsed()));
        let has_ended = matches!(event, Err(RecvTimeoutError::Disconnected));
        match event {
            Ok(Event::Line(level, line)) => log(level, format_args!("{line}")),
            Ok(Event::Stats(queue, stats)) => {
                contain(RECORDER, || metrics::publish_stats(&queue, &stats));
            }
            Err(_) => {}
        }
        if has_ended || published.elapsed() >= PUBLISH_EVERY {
            published = Instant::now();
            contain(RECORDER, || publish_counts(tally, clock.now()));
        }
        if has_ended || period_began.elapsed() >= LOG_PERIOD {
            period_began = Instant::now();
            log_the_rest(tally);
        }
        if has_ended {
            return;
        }
    }
}

const RECORDER: &str = "the metrics recorder";

fn publish_counts(tally: &Mutex<Tally>, now: Time) {
    let mut tally = tally.lock();
    let (attempts, errors) = (mem::take(&mut tally.attempts), mem::take(&mut tally.errors));
    let ticks = tally.ticks.clone();
    tally.ticks.retain(|_, next| next.is_some());
    drop(tally);

    for (queue, attempts) in attempts {
        metrics::publish_attempts(&queue, attempts);
    }
    if errors > 0 {
        metrics::publish_errors(errors);
    }
    for ((queue, schedule), next) in ticks {
        metrics::publish_overdue(
            &queue,
            &schedule,
            next.map_or(Duration::ZERO, |at| now.since(at)),
        );
    }
}

fn log_the_rest(tally: &Mutex<Tally>) {
    let setbacks = mem::take(&mut tally.lock().setbacks);
    for (queue, [retries, dead]) in setbacks {
        let kinds = [
            (Level::Warn, retries, "will run again"),
            (Level::Error, dead, "are now dead letters"),
        ];
        for (level, count, fate) in kinds.into_iter().filter(|it| it.1 > LINES_IN_PERIOD) {
            let more = count - LINES_IN_PERIOD;
            log(level, format_args!("{more} more tasks of queue \"{queue}\" {fate}"));
        }
    }
}
