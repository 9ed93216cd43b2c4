//! Looking at a pool from outside: its counts, and what it is busy with.
//!
//! No task reads a clock for this. A task's age counts from when it was first seen here, and the
//! telemetry thread looks four times a second. Running tasks are visited a batch at a time, so that
//! a million tracked futures do not keep the workers from their lock.
//!
//! The counts of one look are from one moment. The list of running tasks is not: a task may start or end
//! between two batches.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::cleanup;
use super::state::{Engine, Locked, Slot, Timing};
use crate::clock::Time;
use crate::error::RejectReason;
use crate::ledger::{Books, Ending, KeyLine, LostWork, PoolSnapshot, PoolStats, RunningTask};
use crate::sync::atomic::Ordering;

/// How many keys a snapshot names.
const KEYS_SHOWN: usize = 10;

/// What the telemetry thread takes from a pool on each round.
pub(crate) struct Reading {
    pub(crate) stats: PoolStats,
    pub(crate) books: Books,
    pub(crate) is_over: bool,
    pub(crate) rejected: BTreeMap<RejectReason, u64>,
    pub(crate) max_threads: u64,
    pub(crate) queue_capacity: u64,
    pub(crate) pending_rescues: u64,
    pub(crate) longest_line: u64,
    pub(crate) oldest_queued: Duration,
    pub(crate) oldest_running: Duration,
    pub(crate) timings: Vec<Timing>,
    /// Tasks that have passed `warn_after` since the last round.
    pub(crate) overlong: Vec<RunningTask>,
}

/// Looks at the pool under both locks. The caller may be a shutdown, and so runs no user code.
pub(super) fn look<T>(engine: &Arc<Engine>, f: impl FnOnce(&mut Locked<'_>) -> T) -> T {
    engine.give_way();
    let mut locked = Locked::new(engine);
    let result = f(&mut locked);
    cleanup::unlock(locked);
    result
}

pub(crate) fn stats(engine: &Arc<Engine>) -> PoolStats {
    look(engine, |locked| count(locked))
}

pub(crate) fn snapshot(engine: &Arc<Engine>) -> PoolSnapshot {
    let now = Time::now();
    let mut snapshot = look(engine, |locked| {
        let (max_threads, queue_capacity) = limits(locked);
        PoolSnapshot {
            name: engine.name().to_owned(),
            stats: count(locked),
            max_threads,
            queue_capacity,
            is_paused: locked.is_paused,
            oldest_queued: locked.queue.age(now),
            running: Vec::new(),
            longest_lines: key_lines(locked),
        }
    });
    visit(engine, |slot| snapshot.running.extend(describe(slot, now)));
    snapshot.running.sort_by_key(|task| Reverse(task.age));
    snapshot.longest_lines.sort_by_key(|line| Reverse(line.waiting));
    snapshot.longest_lines.truncate(KEYS_SHOWN);
    snapshot
}

pub(crate) fn read(engine: &Arc<Engine>) -> Reading {
    let now = Time::now();
    let (mut reading, warn_after) = look(engine, |locked| {
        locked.inbox().restart_sampling();
        let (max_threads, queue_capacity) = limits(locked);
        let mut rejected = locked.rejected.clone();
        *rejected.entry(engine.refusal()).or_default() +=
            engine.turned_away().load(Ordering::Relaxed);
        let reading = Reading {
            stats: count(locked),
            books: locked.books.clone(),
            is_over: locked.stage().is_over(),
            rejected,
            max_threads,
            queue_capacity,
            pending_rescues: locked.rescues.pending(),
            longest_line: key_lines(locked).iter().map(|line| line.waiting).max().unwrap_or(0),
            oldest_queued: locked.queue.age(now),
            oldest_running: Duration::ZERO,
            timings: locked.take_timings(),
            overlong: Vec::new(),
        };
        (reading, locked.plan.warn_after)
    });
    if reading.stats.running == 0 {
        return reading;
    }

    visit(engine, |slot| {
        let age = slot.age(now);
        reading.oldest_running = reading.oldest_running.max(age);
        let is_overlong = warn_after.is_some_and(|limit| age > limit);
        if is_overlong && !mem::replace(&mut slot.notes().was_warned_of, true) {
            reading.overlong.extend(describe(slot, now));
        }
    });
    reading
}

/// The losses outside a shutdown since this was last called.
pub(crate) fn take_unreported(engine: &Engine) -> Vec<LostWork> {
    let losses = engine.state().lock().books.take_unreported();
    losses.list()
}

fn visit(engine: &Engine, mut f: impl FnMut(&mut Slot)) {
    let mut next = Some(0);
    while let Some(first) = next {
        engine.give_way();
        next = engine.state().lock().slots.visit_batch(first, &mut f);
    }
}

fn count(locked: &Locked<'_>) -> PoolStats {
    let (ended, rescued) = (locked.books.ended(), locked.books.rescued());
    let turned_away = locked.engine().turned_away().load(Ordering::Relaxed);
    PoolStats {
        accepted: locked.accepted,
        rejected: turned_away + locked.rejected.values().sum::<u64>(),
        completed: ended.total(Ending::COMPLETED),
        failed: ended.total(&[Ending::Failed]),
        panicked: ended.total(&[Ending::Panicked]),
        withdrawn: ended.total(&[Ending::Withdrawn]),
        dropped: ended.total(Ending::DROPPED),
        expired: ended.total(&[Ending::Expired]),
        rescued: rescued.total(Ending::DROPPED) + rescued.interrupted(),
        retried: locked.books.retried(),
        queued: locked.queue.len() as u64,
        running: locked.running(),
        threads: locked.threads() as u64,
    }
}

/// A pool that is over takes nothing, and adds nothing to a successor of the same name.
fn limits(locked: &Locked<'_>) -> (u64, u64) {
    if locked.stage().is_over() {
        return (0, 0);
    }
    (locked.workers.size().threads as u64, locked.plan.queue_capacity as u64)
}

fn key_lines(locked: &Locked<'_>) -> Vec<KeyLine> {
    let lines = locked.queue.keys().longest_lines();
    lines
        .map(|(key, len, first)| KeyLine { key, waiting: len as u64, site: first.site() })
        .collect()
}

fn describe(slot: &mut Slot, now: Time) -> Option<RunningTask> {
    let name =
        |it: &std::thread::Thread| it.name().map_or_else(|| format!("{:?}", it.id()), String::from);
    let (thread, label) = (slot.thread().map(name), slot.label().map(String::from));
    let stored = slot.task().and_then(|task| task.body().stored_name()).cloned();
    Some(RunningTask { site: slot.site()?, thread, age: slot.age(now), label, stored })
}
