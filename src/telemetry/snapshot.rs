//! "Which pool is stuck, and on what?", as data and as a page of text.

use std::fmt;

use crate::contain::OneLine;
use crate::ledger::{KeyLine, PoolSnapshot, RunningTask};

/// A page lists this many of a pool's running tasks. There may be a million tracked futures.
const TASKS_SHOWN: usize = 100;

/// Each pool's load and running tasks. Its `Display` is plain text for a debug page.
///
/// ```
/// use pool_factory::PoolFactory;
///
/// PoolFactory::get("io");
/// let snapshot = PoolFactory::snapshot();
/// assert!(snapshot.pool("io").is_some_and(|io| io.running.is_empty()));
/// println!("{snapshot}");
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// The pools, by name.
    pub pools: Vec<PoolSnapshot>,
}

impl Snapshot {
    /// The pool of this name.
    pub fn pool(&self, name: &str) -> Option<&PoolSnapshot> {
        self.pools.iter().find(|pool| pool.name == name)
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pools.is_empty() {
            true => writeln!(f, "no pools"),
            false => self.pools.iter().try_for_each(|pool| writeln!(f, "{pool}")),
        }
    }
}

impl fmt::Display for PoolSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, stats, max_threads, oldest_queued, running, .. } = self;
        write!(
            f,
            "{name}: {} running on {} of {max_threads} threads",
            stats.running, stats.threads
        )?;
        write!(f, ", {} queued", stats.queued)?;
        if !oldest_queued.is_zero() {
            write!(f, " (the oldest for {:.1} s)", oldest_queued.as_secs_f64())?;
        }
        let counts = [(stats.retried, "retries"), (stats.expired, "expired")];
        for (count, what) in counts.into_iter().filter(|&(count, _)| count > 0) {
            write!(f, ", {count} {what}")?;
        }
        if self.is_paused {
            f.write_str(", paused")?;
        }
        self.longest_lines.iter().try_for_each(|line| write!(f, "\n  {line}"))?;
        running.iter().take(TASKS_SHOWN).try_for_each(|task| write!(f, "\n  {task}"))?;
        match running.len().saturating_sub(TASKS_SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} younger"),
        }
    }
}

impl fmt::Display for KeyLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, waiting, site } = self;
        write!(f, "key {key}: {waiting} waiting, the first from {}:{}", site.file(), site.line())
    }
}

impl fmt::Display for RunningTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} for {:.1} s", self.site.file(), self.site.line(), self.age.as_secs_f64())?;
        self.thread.iter().try_for_each(|thread| write!(f, " on {}", OneLine(thread)))?;
        if let Some((queue, id)) = self.stored_task() {
            write!(f, ", task {id} of queue \"{}\"", OneLine(queue))?;
        }
        self.label.iter().try_for_each(|label| write!(f, ": {}", OneLine(label)))
    }
}
