//! What became of every task from the close of intake on.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::contain::warn_or_stderr;
use crate::engine::{Engine, Identity};
use crate::ledger::{End, Ledger, Loss, LostWork, Period, list};

/// One pool's part of a shutdown. It counts from when intake closed, and never changes.
#[derive(Clone, Debug)]
pub struct PoolReport {
    pub(crate) id: Identity,
    name: String,
    ledger: Ledger,
    lost: Vec<LostWork>,
    elapsed: Duration,
    cleaned_up: bool,
}

impl PoolReport {
    pub(super) fn new(engine: &Arc<Engine>, cleaned_up: bool) -> Self {
        let (ledger, lost) = engine.account();
        let elapsed = engine.closed_at().map_or(Duration::ZERO, |at| at.elapsed());
        let name = engine.name.to_string();
        let mut report = Self { id: engine.id, name, ledger, lost, elapsed, cleaned_up };
        for (loss, all) in
            [(Loss::Dropped, report.dropped()), (Loss::Abandoned, report.abandoned())]
        {
            let known: u64 =
                report.lost.iter().filter(|it| it.loss == loss).map(|it| it.tasks).sum();
            report.lost.extend((known < all).then(|| LostWork {
                loss,
                tasks: all - known,
                site: None,
            }));
        }
        report
    }

    /// The pool's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Tasks that completed before the deadline.
    pub fn drained(&self) -> u64 {
        self.ledger.drained()
    }

    /// Those of the drained and interrupted that came through `execute_fallible` and returned an
    /// error.
    pub fn failed(&self) -> u64 {
        self.count(&[End::Failed])
    }

    /// Tasks that panicked.
    pub fn panicked(&self) -> u64 {
        self.count(&[End::Panicked])
    }

    /// Tasks that their owners cancelled before they started.
    pub fn withdrawn(&self) -> u64 {
        self.count(&[End::Withdrawn])
    }

    /// Tasks that were discarded before they started.
    pub fn dropped(&self) -> u64 {
        self.count(End::DROPPED)
    }

    /// Tasks that were running at the deadline, and completed within the cancel wait.
    pub fn interrupted(&self) -> u64 {
        self.ledger.interrupted()
    }

    /// Tasks that were still running when the shutdown gave up.
    pub fn abandoned(&self) -> u64 {
        self.ledger.abandoned
    }

    /// The time from the close of intake to the end of the shutdown.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Whether nothing was dropped, interrupted or abandoned.
    pub fn is_clean(&self) -> bool {
        self.dropped() + self.interrupted() + self.abandoned() == 0
    }

    /// Whether the deadline cut nothing short. Tasks dropped by
    /// [`OnShutdown::Discard`](crate::OnShutdown::Discard), and timers that were not due, do not
    /// count against it.
    pub fn met_deadline(&self) -> bool {
        let cut_short = [End::Overdue, End::Succeeded, End::Failed, End::Panicked, End::Unpolled];
        self.ledger.count(&[Period::Cancelling], &cut_short) + self.abandoned() == 0
    }

    /// Whether rescues, destructors, callbacks or thread exits were still going on when the shutdown
    /// returned. They go on behind it.
    pub fn is_cleaning_up(&self) -> bool {
        !self.cleaned_up
    }

    /// The call sites that lost work.
    pub fn lost(&self) -> &[LostWork] {
        &self.lost
    }

    fn count(&self, ends: &[End]) -> u64 {
        self.ledger.count(Period::SHUTDOWN, ends)
    }

    pub(super) fn is_worth_a_warning(&self) -> bool {
        !self.is_clean() || self.is_cleaning_up()
    }

    pub(super) fn warn(&self) {
        let (name, lost) = (&self.name, list(&self.lost));
        match (self.is_clean(), self.cleaned_up) {
            (true, _) => {
                warn_or_stderr(format_args!("pool \"{name}\" has shut down, but {BEHIND}"))
            }
            (false, true) => warn_or_stderr(format_args!("pool \"{name}\" lost work: {lost}")),
            (false, false) => {
                warn_or_stderr(format_args!("pool \"{name}\" lost work: {lost}; {BEHIND}"))
            }
        }
    }

    fn write_notes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lost.iter().try_for_each(|lost| write!(f, "\n  {}: {lost}", self.name))?;
        match self.cleaned_up {
            true => Ok(()),
            false => write!(f, "\n  {}: {BEHIND}", self.name),
        }
    }
}

const BEHIND: &str = "its clean-up is still running";

/// A count's name, whether a table shows it even at zero, and its value.
type Column = (&'static str, bool, fn(&PoolReport) -> u64);

const COLUMNS: [Column; 7] = [
    ("drained", true, PoolReport::drained),
    ("failed", false, PoolReport::failed),
    ("panicked", false, PoolReport::panicked),
    ("withdrawn", false, PoolReport::withdrawn),
    ("dropped", true, PoolReport::dropped),
    ("interrupted", false, PoolReport::interrupted),
    ("abandoned", true, PoolReport::abandoned),
];

fn columns(pools: &[PoolReport]) -> impl Iterator<Item = Column> {
    COLUMNS.into_iter().filter(|(_, always, count)| *always || pools.iter().any(|it| count(it) > 0))
}

/// "3 drained, 0 dropped, 0 abandoned"
fn totals(pools: &[PoolReport]) -> String {
    let total =
        |(name, _, count): Column| format!("{} {name}", pools.iter().map(count).sum::<u64>());
    columns(pools).map(total).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for PoolReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let totals = totals(std::slice::from_ref(self));
        write!(f, "pool \"{}\" shut down in {:.1?}: {totals}", self.name, self.elapsed)?;
        self.write_notes(f)
    }
}

/// What a shutdown did, pool by pool. It counts from when intake closed, and never changes.
///
/// Its `Display` is a table with a row a pool, and then the call sites that lost work.
///
/// ```
/// use pool_factory::{Registry, task};
/// use std::time::Duration;
///
/// let registry = Registry::new();
/// registry.get("io").execute(|| while !task::wait_draining(Duration::MAX) {})?;
///
/// let report = registry.shutdown_all();
/// assert_eq!((report.drained(), report.dropped()), (1, 0));
/// println!("{report}");
/// # Ok::<(), pool_factory::Rejected>(())
/// ```
#[derive(Clone, Debug)]
pub struct ShutdownReport {
    pools: Vec<PoolReport>,
    elapsed: Duration,
}

impl ShutdownReport {
    pub(crate) fn new(mut pools: Vec<PoolReport>, elapsed: Duration) -> Self {
        pools.sort_by(|a, b| a.name.cmp(&b.name));
        Self { pools, elapsed }
    }

    /// The pools, by name.
    pub fn pools(&self) -> &[PoolReport] {
        &self.pools
    }

    /// The pool of this name; the first, if a report on the whole process has several.
    pub fn pool(&self, name: &str) -> Option<&PoolReport> {
        self.pools.iter().find(|pool| pool.name == name)
    }

    /// The sum of [`PoolReport::drained`].
    pub fn drained(&self) -> u64 {
        self.sum(PoolReport::drained)
    }

    /// The sum of [`PoolReport::failed`].
    pub fn failed(&self) -> u64 {
        self.sum(PoolReport::failed)
    }

    /// The sum of [`PoolReport::panicked`].
    pub fn panicked(&self) -> u64 {
        self.sum(PoolReport::panicked)
    }

    /// The sum of [`PoolReport::withdrawn`].
    pub fn withdrawn(&self) -> u64 {
        self.sum(PoolReport::withdrawn)
    }

    /// The sum of [`PoolReport::dropped`].
    pub fn dropped(&self) -> u64 {
        self.sum(PoolReport::dropped)
    }

    /// The sum of [`PoolReport::interrupted`].
    pub fn interrupted(&self) -> u64 {
        self.sum(PoolReport::interrupted)
    }

    /// The sum of [`PoolReport::abandoned`].
    pub fn abandoned(&self) -> u64 {
        self.sum(PoolReport::abandoned)
    }

    /// The time from the close of intake to the end of the shutdown.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Whether nothing was dropped, interrupted or abandoned.
    pub fn is_clean(&self) -> bool {
        self.pools.iter().all(PoolReport::is_clean)
    }

    /// Whether every pool [met the deadline](PoolReport::met_deadline).
    pub fn met_deadline(&self) -> bool {
        self.pools.iter().all(PoolReport::met_deadline)
    }

    /// Whether any pool [was still cleaning up](PoolReport::is_cleaning_up).
    pub fn is_cleaning_up(&self) -> bool {
        self.pools.iter().any(PoolReport::is_cleaning_up)
    }

    fn sum(&self, count: fn(&PoolReport) -> u64) -> u64 {
        self.pools.iter().map(count).sum()
    }

    pub(super) fn summary(&self) -> String {
        let (count, totals) = (self.pools.len(), totals(&self.pools));
        let pools = if count == 1 { "pool" } else { "pools" };
        let late = if self.met_deadline() { "" } else { ", past the deadline" };
        format!("{count} {pools} shut down in {:.1?}{late}: {totals}", self.elapsed)
    }
}

impl fmt::Display for ShutdownReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        let Some(width) = self.pools.iter().map(|pool| pool.name.chars().count().max(4)).max()
        else {
            return Ok(());
        };
        let columns: Vec<_> = columns(&self.pools).collect();
        write!(f, "\n  {:width$}", "pool")?;
        columns.iter().try_for_each(|(name, ..)| write!(f, " {name:>11}"))?;
        for pool in &self.pools {
            write!(f, "\n  {:width$}", pool.name)?;
            columns.iter().try_for_each(|(.., count)| write!(f, " {:>11}", count(pool)))?;
        }
        self.pools.iter().try_for_each(|pool| pool.write_notes(f))
    }
}
