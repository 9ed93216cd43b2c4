//! The names and meanings of a store's metrics. Each is described whenever it is published, because a
//! recorder may be installed at any time.

use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, gauge};

use crate::durable::stats::QueueStats;

const ERRORS: &str = "pool_factory_durable_errors_total";
const ATTEMPTS: &str = "pool_factory_durable_attempts_total";
const OVERDUE: &str = "pool_factory_durable_schedule_overdue_seconds";

type Gauge = (&'static str, &'static str, fn(&QueueStats) -> f64);

#[rustfmt::skip]
const GAUGES: [Gauge; 9] = [
    ("pool_factory_durable_waiting", "Stored tasks that nobody has claimed", |it| it.waiting as f64),
    ("pool_factory_durable_retrying", "Stored tasks that wait for another run", |it| it.retrying as f64),
    ("pool_factory_durable_waiting_after_crash", "Stored tasks that wait because their process died", |it| it.waiting_after_crash as f64),
    ("pool_factory_durable_running", "Stored tasks that a process has claimed", |it| it.running as f64),
    ("pool_factory_durable_dead", "Dead letters", |it| it.dead as f64),
    ("pool_factory_durable_oldest_due_seconds", "How long the oldest task that could start has been due", |it| it.oldest_due.as_secs_f64()),
    ("pool_factory_durable_oldest_running_seconds", "How long the oldest claimed task has been running", |it| it.oldest_running.as_secs_f64()),
    ("pool_factory_durable_paused", "1 if the queue is paused", |it| f64::from(it.is_paused)),
    ("pool_factory_durable_replicas", "Stores that serve the queue", |it| it.replicas as f64),
];

/// How many attempts have ended in each way.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempts {
    pub(super) succeeded: u64,
    pub(super) failed: u64,
    pub(super) put_off: u64,
}

pub(super) fn publish_stats(queue: &Arc<str>, stats: &QueueStats) {
    for (name, about, value) in GAUGES {
        describe_gauge!(name, about);
        gauge!(name, "queue" => Arc::clone(queue)).set(value(stats));
    }
    // A rate can only be told of a counter that has been seen at zero.
    publish_attempts(queue, Attempts::default());
    publish_errors(0);
}

pub(super) fn publish_attempts(
    queue: &Arc<str>,
    Attempts { succeeded, failed, put_off }: Attempts,
) {
    describe_counter!(ATTEMPTS, "Runs of stored tasks in this process, by how they ended");
    for (outcome, count) in [("succeeded", succeeded), ("failed", failed), ("put_off", put_off)] {
        counter!(ATTEMPTS, "queue" => Arc::clone(queue), "outcome" => outcome).increment(count);
    }
}

pub(super) fn publish_errors(count: u64) {
    describe_counter!(ERRORS, "Transactions of a task store that failed");
    counter!(ERRORS).increment(count);
}

pub(super) fn publish_overdue(queue: &Arc<str>, schedule: &Arc<str>, overdue: Duration) {
    describe_gauge!(OVERDUE, "How long a schedule that this process declares is late with a tick");
    gauge!(OVERDUE, "queue" => Arc::clone(queue), "schedule" => Arc::clone(schedule))
        .set(overdue.as_secs_f64());
}
