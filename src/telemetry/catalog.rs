//! Every metric: its name, what it means, and where its value comes from.

use metrics::{Recorder, Unit};

use crate::engine::inspect::Reading;
use crate::error::RejectReason;
use crate::ledger::Ending;

pub(super) struct Counter {
    pub(super) name: &'static str,
    pub(super) reason: Option<&'static str>,
    about: &'static str,
    pub(super) value: fn(&Reading) -> u64,
}

pub(super) struct Gauge {
    pub(super) name: &'static str,
    about: &'static str,
    pub(super) value: fn(&Reading) -> u64,
    pub(super) merge: Merge,
}

/// How pools of one name combine.
#[derive(Clone, Copy)]
pub(super) enum Merge {
    Sum,
    Largest,
    /// The largest, of values in nanoseconds. It is published in seconds.
    LongestTime,
}

const fn counter(name: &'static str, about: &'static str, value: fn(&Reading) -> u64) -> Counter {
    Counter { name, reason: None, about, value }
}

const fn rejected(reason: &'static str, value: fn(&Reading) -> u64) -> Counter {
    let about = "Tasks that the pool refused and handed back";
    Counter { name: "pool_factory_tasks_rejected_total", reason: Some(reason), about, value }
}

const fn dropped(reason: &'static str, value: fn(&Reading) -> u64) -> Counter {
    let about = "Accepted tasks that were discarded before they started, or between retries";
    Counter { name: "pool_factory_tasks_dropped_total", reason: Some(reason), about, value }
}

const fn summed(name: &'static str, about: &'static str, value: fn(&Reading) -> u64) -> Gauge {
    Gauge { name, about, value, merge: Merge::Sum }
}

fn refusals(reading: &Reading, reason: RejectReason) -> u64 {
    reading.rejected.get(&reason).copied().unwrap_or(0)
}

/// A caller may still take its task back during the drain, and a counter cannot fall.
fn refused(reading: &Reading) -> u64 {
    if reading.is_over { reading.books.refused() } else { 0 }
}

#[rustfmt::skip]
pub(super) const COUNTERS: [Counter; 23] = [
    counter("pool_factory_tasks_accepted_total", "Tasks that the pool took", |r| r.stats.accepted),
    counter("pool_factory_tasks_completed_total", "Tasks that ran and returned", |r| r.stats.completed),
    counter("pool_factory_tasks_failed_total", "Completed tasks that returned an error", |r| r.stats.failed),
    counter("pool_factory_tasks_panicked_total", "Tasks that panicked", |r| r.stats.panicked),
    counter("pool_factory_tasks_withdrawn_total", "Tasks cancelled before they started", |r| r.stats.withdrawn),
    counter("pool_factory_tasks_drained_total", "Tasks completed between the close of intake and the deadline", |r| r.books.ended().drained()),
    counter("pool_factory_tasks_interrupted_total", "Tasks that the deadline told to stop, and that did", |r| r.books.ended().interrupted()),
    counter("pool_factory_tasks_abandoned_total", "Tasks still running when the shutdown gave up", |r| r.books.abandoned()),
    counter("pool_factory_tasks_retried_total", "Runs beyond each task's first", |r| r.stats.retried),
    counter("pool_factory_tasks_rescued_total", "Dropped or interrupted tasks whose rescue has returned", |r| r.stats.rescued),
    counter("pool_factory_tasks_refused_total", "Follow-ups that a drain turned away and nobody took back", refused),
    counter("pool_factory_tasks_lost_total", "Tasks whose work was lost against the application's wish", |r| r.books.lost_tasks() + refused(r)),
    rejected("full", |r| refusals(r, RejectReason::Full)),
    rejected("shutting_down", |r| refusals(r, RejectReason::ShuttingDown)),
    rejected("no_thread", |r| refusals(r, RejectReason::NoThread)),
    rejected("not_compute", |r| refusals(r, RejectReason::NotCompute)),
    rejected("zero_period", |r| refusals(r, RejectReason::ZeroPeriod)),
    dropped("overflow", |r| r.books.ended().total(&[Ending::Evicted])),
    dropped("discard", |r| r.books.ended().total(&[Ending::Discarded])),
    dropped("expired", |r| r.stats.expired),
    dropped("not_due", |r| r.books.ended().total(&[Ending::NotDue])),
    dropped("deadline", |r| r.books.ended().total(&[Ending::Overdue])),
    dropped("runtime", |r| r.books.ended().total(&[Ending::Unpolled])),
];

pub(super) const GAUGES: [Gauge; 9] = [
    summed("pool_factory_tasks_queued", "Tasks that wait to start", |r| r.stats.queued),
    summed("pool_factory_tasks_running", "Tasks that are running", |r| r.stats.running),
    summed("pool_factory_threads", "Threads that the pool has", |r| r.stats.threads),
    summed("pool_factory_max_threads", "The most threads", |r| r.max_threads),
    summed("pool_factory_queue_capacity", "The most queued tasks", |r| r.queue_capacity),
    summed("pool_factory_rescues_pending", "Rescues that have yet to return", |r| {
        r.pending_rescues
    }),
    Gauge {
        name: "pool_factory_longest_key_line",
        about: "The most tasks that wait behind one key",
        value: |r| r.longest_line,
        merge: Merge::Largest,
    },
    Gauge {
        name: "pool_factory_oldest_running_seconds",
        about: "How long the oldest running task has run, to a quarter of a second",
        value: |r| r.oldest_running.as_nanos() as u64,
        merge: Merge::LongestTime,
    },
    Gauge {
        name: "pool_factory_oldest_queued_seconds",
        about: "How long the first queued task has waited, to a quarter of a second",
        value: |r| r.oldest_queued.as_nanos() as u64,
        merge: Merge::LongestTime,
    },
];

pub(super) const WAIT: &str = "pool_factory_task_wait_seconds";
pub(super) const RUN: &str = "pool_factory_task_run_seconds";
pub(super) const DRAIN: &str = "pool_factory_drain_seconds";

pub(super) fn describe(recorder: &dyn Recorder) {
    for Counter { name, about, .. } in COUNTERS {
        recorder.describe_counter(name.into(), None, about.into());
    }
    for Gauge { name, about, .. } in GAUGES {
        recorder.describe_gauge(name.into(), None, about.into());
    }
    for (name, about) in [
        (WAIT, "Time from joining the queue to starting; sampled under load"),
        (RUN, "Time that a queued task ran; sampled under load"),
        (DRAIN, "Time from the close of intake to the end of the shutdown"),
    ] {
        recorder.describe_histogram(name.into(), Some(Unit::Seconds), about.into());
    }
}
