//! What became of every task from the close of intake on.

use std::fmt;
use std::time::Duration;

use crate::contain::warn_or_stderr;
use crate::engine::{Engine, Identity, close};
use crate::ledger::{Books, Counts, Ending, Loss, LostWork, Period, list};

/// One pool's part of a shutdown. It counts from when intake closed, and never changes.
#[derive(Clone, Debug)]
pub struct PoolReport {
    pub(crate) id: Identity,
    name: String,
    books: Box<Books>,
    lost: Vec<LostWork>,
    pending_rescues: u64,
    elapsed: Duration,
    cleaned_up: bool,
    /// Of two shutdowns that share a pool, only the first to report warns.
    is_first: bool,
}

impl PoolReport {
    pub(super) fn new(engine: &Engine, cleaned_up: bool) -> Self {
        let elapsed = engine.terms().map_or(Duration::ZERO, |terms| terms.closed_at.elapsed());
        let is_first = engine.drain_time().set(elapsed).is_ok();
        Self { is_first, ..Self::read(engine, elapsed, cleaned_up) }
    }

    /// The same report with what has been rescued since.
    pub(super) fn recount(&self, engine: &Engine) -> Self {
        Self {
            is_first: self.is_first,
            ..Self::read(engine, self.elapsed, engine.cleanup().is_done())
        }
    }

    fn read(engine: &Engine, elapsed: Duration, cleaned_up: bool) -> Self {
        let (books, pending_rescues) = close::account(engine);
        let mut losses = books.lost().clone();
        losses.add_all(books.lost_as_asked());
        if pending_rescues > 0 {
            losses.add_all(books.awaiting_rescue());
        }
        let mut lost = losses.list();
        let dropped = |counts: &Counts| counts.count(Period::SHUTDOWN, Ending::DROPPED);
        let (dropped, abandoned) = (books.unsaved(dropped), books.abandoned_unsaved());
        for (loss, all) in [(Loss::Dropped, dropped), (Loss::Abandoned, abandoned)] {
            let tasks = all.saturating_sub(losses.count(loss));
            lost.extend((tasks > 0).then_some(LostWork { loss, tasks, site: None }));
        }
        let (id, name, books) = (engine.id(), engine.name().to_owned(), Box::new(books));
        Self { id, name, books, lost, pending_rescues, elapsed, cleaned_up, is_first: false }
    }

    /// The pool's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Tasks that completed before the deadline.
    pub fn drained(&self) -> u64 {
        self.books.ended().drained()
    }

    /// Those of the drained and interrupted that returned an error.
    pub fn failed(&self) -> u64 {
        self.count(&[Ending::Failed])
    }

    /// Tasks that panicked.
    pub fn panicked(&self) -> u64 {
        self.count(&[Ending::Panicked])
    }

    /// Tasks that their owners cancelled before they started.
    pub fn withdrawn(&self) -> u64 {
        self.count(&[Ending::Withdrawn])
    }

    /// Tasks that were discarded before they started, or while they waited for a retry.
    pub fn dropped(&self) -> u64 {
        self.count(Ending::DROPPED)
    }

    /// Tasks that were running at the deadline, and completed within the cancel wait.
    pub fn interrupted(&self) -> u64 {
        self.books.ended().interrupted()
    }

    /// Tasks that were still running when the shutdown gave up.
    pub fn abandoned(&self) -> u64 {
        self.books.abandoned()
    }

    /// Those of the dropped and interrupted whose rescue has returned. They are not lost.
    pub fn rescued(&self) -> u64 {
        self.books.rescued().unfinished_in_shutdown()
    }

    /// Those of the dropped and rescued that went back to a durable queue. The report's text shows them
    /// only under this name.
    pub fn handed_over(&self) -> u64 {
        self.books.handed_over()
    }

    /// Rescues that had yet to return when the report was made. Their tasks count as lost,
    /// unless they are in a durable queue.
    pub fn pending_rescues(&self) -> u64 {
        self.pending_rescues
    }

    /// Follow-ups that the drain turned away, and that their callers did not take back. A batch
    /// counts with the tasks that its iterator is known to have left.
    pub fn refused(&self) -> u64 {
        self.books.refused()
    }

    /// The time from the close of intake to the end of the shutdown.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Whether nothing was abandoned or refused, and all that was dropped or interrupted was rescued.
    /// The tasks of a durable queue are safe in their database, and never count against it.
    pub fn is_clean(&self) -> bool {
        self.lost.is_empty()
    }

    /// Whether the deadline cut nothing short. Tasks dropped by
    /// [`OnShutdown::Discard`](crate::OnShutdown::Discard), and timers that were not due, do not
    /// count against it.
    pub fn met_deadline(&self) -> bool {
        self.books.ended().cut_short() + self.abandoned() == 0
    }

    /// Whether the deadline cut something short that no rescue has taken.
    pub(crate) fn lost_work_to_deadline(&self) -> bool {
        self.books.unsaved(Counts::cut_short) + self.books.abandoned_unsaved() > 0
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

    fn count(&self, endings: &[Ending]) -> u64 {
        self.books.ended().count(Period::SHUTDOWN, endings)
    }

    /// The lost work that deserves a warning: all but what the settings ask to be dropped.
    pub(crate) fn describe_unwanted_loss(&self) -> Option<String> {
        let as_asked = self.books.lost_as_asked().list();
        let unwanted = self.lost.iter().cloned().filter_map(|mut lost| {
            let same = |it: &&LostWork| (it.loss, it.site) == (lost.loss, lost.site);
            lost.tasks -= as_asked.iter().find(same).map_or(0, |it| it.tasks);
            (lost.tasks > 0).then_some(lost)
        });
        let (name, unwanted) = (&self.name, unwanted.collect::<Vec<_>>());
        let pending = self.describe_pending().map(|it| format!("; {it}")).unwrap_or_default();
        (!unwanted.is_empty())
            .then(|| format!("pool \"{name}\" lost work: {}{pending}", list(&unwanted)))
    }

    fn describe_pending(&self) -> Option<String> {
        match self.pending_rescues {
            0 => None,
            1 => Some("1 rescue has not returned".to_owned()),
            rescues => Some(format!("{rescues} rescues have not returned")),
        }
    }

    pub(super) fn needs_warning(&self) -> bool {
        self.is_first && (self.is_cleaning_up() || self.describe_unwanted_loss().is_some())
    }

    pub(super) fn warn(&self) {
        match (self.describe_unwanted_loss(), self.cleaned_up) {
            (None, _) => {
                warn_or_stderr(format_args!("pool \"{}\" has shut down, but {BEHIND}", self.name))
            }
            (Some(loss), true) => warn_or_stderr(format_args!("{loss}")),
            (Some(loss), false) => warn_or_stderr(format_args!("{loss}; {BEHIND}")),
        }
    }

    fn write_notes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lost = self.lost.iter().map(LostWork::to_string).chain(self.describe_pending());
        let mut notes = lost.chain(self.is_cleaning_up().then(|| BEHIND.to_owned()));
        notes.try_for_each(|note| write!(f, "\n  {}: {note}", self.name))
    }
}

const BEHIND: &str = "its clean-up is still running";

/// A count's name, whether a table shows it even at zero, and its value.
type Column = (&'static str, bool, fn(&PoolReport) -> u64);

/// A task that was handed over is shown only as that, since "dropped" would read like a loss.
const COLUMNS: [Column; 10] = [
    ("drained", true, PoolReport::drained),
    ("failed", false, PoolReport::failed),
    ("panicked", false, PoolReport::panicked),
    ("withdrawn", false, PoolReport::withdrawn),
    ("dropped", true, |it| it.dropped() - it.handed_over()),
    ("interrupted", false, PoolReport::interrupted),
    ("abandoned", true, PoolReport::abandoned),
    ("rescued", false, |it| it.rescued() - it.handed_over()),
    ("handed over", false, PoolReport::handed_over),
    ("refused", false, PoolReport::refused),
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

    /// The sum of [`PoolReport::rescued`].
    pub fn rescued(&self) -> u64 {
        self.sum(PoolReport::rescued)
    }

    /// The sum of [`PoolReport::handed_over`].
    pub fn handed_over(&self) -> u64 {
        self.sum(PoolReport::handed_over)
    }

    /// The sum of [`PoolReport::pending_rescues`].
    pub fn pending_rescues(&self) -> u64 {
        self.sum(PoolReport::pending_rescues)
    }

    /// The sum of [`PoolReport::refused`].
    pub fn refused(&self) -> u64 {
        self.sum(PoolReport::refused)
    }

    /// The time from the close of intake to the end of the shutdown.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Whether every pool [is clean](PoolReport::is_clean).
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
