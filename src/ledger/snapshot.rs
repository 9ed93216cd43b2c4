//! What a pool is busy with, as users see it.

use std::panic::Location;
use std::time::Duration;

use super::PoolStats;
use crate::job::{KeyId, StoredName};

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
    /// Whether it is [paused](crate::Pool::pause).
    pub is_paused: bool,
    /// How long the first task in its queue has waited, or up to a quarter of a second less.
    pub oldest_queued: Duration,
    /// Its running tasks, oldest first.
    pub running: Vec<RunningTask>,
    /// Up to ten keys, those with the longest lines first. A line of fewer than 32 tasks may be
    /// missed if hundreds of keys have one.
    pub longest_lines: Vec<KeyLine>,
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
    pub(crate) stored: Option<StoredName>,
}

impl RunningTask {
    /// The name of its durable queue and its id there, if it comes from one.
    pub fn stored_task(&self) -> Option<(&str, u64)> {
        self.stored.as_ref().map(|stored| (&*stored.queue, stored.id))
    }
}

/// The tasks that wait behind an earlier task of their [key](crate::TaskBuilder::key).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyLine {
    /// The key. Compare it with [`KeyId::of`] one of yours.
    pub key: KeyId,
    /// How many they are.
    pub waiting: u64,
    /// Where the first of them was submitted.
    pub site: &'static Location<'static>,
}
