//! Looking at a pool from outside: its counts, and what it is busy with.
//!
//! No task reads a clock for this. A task's age counts from when it was first seen here, and the
//! telemetry thread looks four times a second.

use std::collections::BTreeMap;
use std::mem;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::intake::Sampler;
use super::outlet::{Slot, Timing};
use super::{Engine, Locked};
use crate::error::RejectReason;
use crate::ledger::{End, Ledger, LostWork, PoolStats};

/// One pool's load, in a [`Snapshot`](crate::Snapshot).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PoolSnapshot {
    /// The pool's name.
    pub name: String,
    /// Its counts.
    pub stats: PoolStats,
    /// The most threads that it runs tasks on.
    pub max_threads: u64,
    /// How many unfinished tasks it holds beyond that.
    pub queue_capacity: u64,
    /// How long the first task in its queue has waited, or up to a quarter of a second less.
    pub oldest_queued: Duration,
    /// Its running tasks, oldest first.
    pub running: Vec<RunningTask>,
}

/// A task that was running when a [`Snapshot`](crate::Snapshot) was taken.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunningTask {
    /// Where it was submitted.
    pub site: &'static Location<'static>,
    /// The name of its thread, or that thread's id. A tracked future has none.
    pub thread: Option<String>,
    /// How long it has run, or up to a quarter of a second less.
    pub age: Duration,
    /// What it last gave to [`task::set_label`](crate::task::set_label).
    pub label: Option<String>,
}

/// What the telemetry thread takes from a pool on each round.
pub(crate) struct Reading {
    pub(crate) stats: PoolStats,
    pub(crate) ledger: Ledger,
    pub(crate) rejected: BTreeMap<RejectReason, u64>,
    pub(crate) max_threads: u64,
    pub(crate) queue_capacity: u64,
    pub(crate) oldest_queued: Duration,
    pub(crate) oldest_running: Duration,
    pub(crate) timings: Vec<Timing>,
    /// Tasks that have passed `warn_after` since the last round.
    pub(crate) overlong: Vec<RunningTask>,
}

impl Engine {
    pub(crate) fn stats(self: &Arc<Self>) -> PoolStats {
        if self.is_orphaned() {
            return PoolStats::default();
        }
        self.give_way();
        self.lock().stats()
    }

    /// The most threads, and the most unfinished tasks.
    pub(crate) fn size(&self) -> (usize, usize) {
        if self.is_orphaned() {
            return (1, 1);
        }
        let crew = &self.intake.lock().crew;
        (crew.max_threads(), usize::try_from(crew.bound()).unwrap_or(usize::MAX))
    }

    pub(crate) fn snapshot(self: &Arc<Self>) -> PoolSnapshot {
        self.give_way();
        let mut locked = self.lock();
        let now = Instant::now();
        let slots = locked.outlet.slots.iter_mut();
        let mut running: Vec<_> = slots.filter_map(|(_, slot)| slot.describe(now)).collect();
        let (max_threads, queue_capacity) = locked.limits();
        let (stats, oldest_queued) = (locked.stats(), locked.oldest_queued(now));
        drop(locked);
        running.sort_by_key(|task| std::cmp::Reverse(task.age));
        let name = self.name.to_string();
        PoolSnapshot { name, stats, max_threads, queue_capacity, oldest_queued, running }
    }

    /// Takes a reading, and does the upkeep that needs a clock.
    pub(crate) fn read(self: &Arc<Self>) -> Reading {
        let mut locked = self.lock();
        let now = Instant::now();
        locked.upkeep();

        let warn_after = locked.intake.crew.plan.warn_after;
        let (mut oldest_running, mut overlong) = (Duration::ZERO, Vec::new());
        for (_, slot) in &mut locked.outlet.slots {
            let Some(age) = slot.age(now) else { continue };
            oldest_running = oldest_running.max(age);
            if warn_after.is_some_and(|limit| age > limit)
                && !mem::replace(&mut slot.notes().warned, true)
            {
                overlong.extend(slot.describe(now));
            }
        }
        let (max_threads, queue_capacity) = locked.limits();
        let mut rejected = locked.intake.rejected.clone();
        *rejected.entry(self.refusal).or_default() += self.turned_away.load(Ordering::Relaxed);
        Reading {
            stats: locked.stats(),
            ledger: locked.outlet.ledger.clone(),
            rejected,
            max_threads,
            queue_capacity,
            oldest_queued: locked.oldest_queued(now),
            oldest_running,
            timings: mem::take(&mut locked.outlet.timings),
            overlong,
        }
    }

    /// The losses outside a shutdown since this was last called.
    pub(crate) fn take_unreported(&self) -> Vec<LostWork> {
        mem::take(&mut self.outlet.lock().unreported).list()
    }
}

impl Locked<'_> {
    fn stats(&self) -> PoolStats {
        let ledger = &self.outlet.ledger;
        let turned_away = self.engine.turned_away.load(Ordering::Relaxed);
        PoolStats {
            accepted: self.intake.accepted,
            rejected: turned_away + self.intake.rejected.values().sum::<u64>(),
            completed: ledger.total(End::COMPLETED),
            failed: ledger.total(&[End::Failed]),
            panicked: ledger.total(&[End::Panicked]),
            withdrawn: ledger.total(&[End::Withdrawn]),
            dropped: ledger.total(End::DROPPED),
            queued: self.unfinished() - self.running(),
            running: self.running(),
            threads: self.intake.crew.threads() as u64,
        }
    }

    /// A pool that is over takes nothing, and adds nothing to a successor of the same name.
    fn limits(&self) -> (u64, u64) {
        let crew = &self.intake.crew;
        match self.state().is_over() {
            true => (0, 0),
            false => (crew.max_threads() as u64, crew.plan.queue_capacity as u64),
        }
    }

    fn oldest_queued(&mut self, now: Instant) -> Duration {
        let first = self.outlet.chunk.jobs.first_id().or(self.intake.backlog.first_id());
        let next_id = self.intake.next_id;
        let marks = &mut self.intake.marks;
        if marks.back().is_none_or(|&(below, _)| below < next_id) {
            marks.push_back((next_id, now));
        }
        marks.drain(..marks.partition_point(|&(below, _)| below <= first.unwrap_or(next_id)));
        marks.front().map_or(Duration::ZERO, |&(_, at)| now - at)
    }

    fn upkeep(&mut self) {
        self.intake.sampler = Sampler::default();
        self.intake.backlog.trim();
        self.intake.timers.trim();
        let slots = &mut self.outlet.slots;
        if slots.capacity() > 1024 && slots.len() < slots.capacity() / 4 {
            slots.shrink_to_fit();
        }
        // Room that was offered to a future, and not taken, goes to the next in line.
        self.notify();
        if self.state().may_start() {
            // The application may have resized an adopted pool, or the system refused a thread.
            self.intake.crew.update_limits();
            self.staff();
        }
    }
}

impl Slot {
    fn age(&mut self, now: Instant) -> Option<Duration> {
        self.site?;
        Some(now - *self.notes().first_seen.get_or_insert(now))
    }

    fn describe(&mut self, now: Instant) -> Option<RunningTask> {
        let age = self.age(now)?;
        let thread = self.thread.as_ref();
        let thread =
            thread.map(|it| it.name().map_or_else(|| format!("{:?}", it.id()), String::from));
        Some(RunningTask { site: self.site?, thread, age, label: self.notes().label.clone() })
    }
}
