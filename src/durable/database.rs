//! What a database supplies: its dialect of SQL, a way to run statements, and signs of who is alive.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::error::{Error, Fault};

/// A connection. It is made, used and dropped on one thread. No call to it takes more than about
/// three seconds, except in the modes `Report` and `Migrate`.
pub(super) trait Database {
    fn dialect(&self) -> &'static Dialect;

    fn begin(&mut self, mode: Mode) -> Result<(), Fault>;

    /// Runs several statements that have no parameters.
    fn script(&mut self, sql: &'static str) -> Result<(), Fault>;

    /// Runs a statement, though perhaps only with the next query or the commit, which then reports
    /// its error.
    fn execute(&mut self, sql: &'static str, params: &[Param<'_>]) -> Result<(), Fault>;

    /// Runs the queries in order and in one round trip, and gives each row with the index of its
    /// query. `commits` says that only `commit` will follow, so that it can go with them.
    fn query_all(
        &mut self,
        queries: &[Query<'_>],
        commits: bool,
        each: &mut dyn FnMut(usize, &dyn Row),
    ) -> Result<(), Fault>;

    fn commit(&mut self) -> Result<(), Fault>;

    fn rollback(&mut self);

    /// Has a call that is waiting at that moment fail then. Calls that begin later are not affected.
    fn interrupt_at(&mut self, _moment: Option<Instant>) {}

    /// Shows other processes that `owner` is alive, until this is dropped or called again.
    fn show_alive(&mut self, _owner: Option<i64>) -> Result<(), Fault> {
        Ok(())
    }

    /// Whether the process of `owner` has certainly ended.
    fn has_died(&mut self, _owner: i64) -> Result<bool, Error> {
        Ok(false)
    }

    /// Ends a `wait`, or the next one, from any thread.
    fn waker(&self) -> Waker;

    /// Sleeps until the waker is called, `until` has come or another store announces a queue.
    /// Returns the queues that were announced.
    fn wait(&mut self, until: Option<Instant>) -> Vec<String>;
}

/// What a transaction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Read,
    /// It writes, and a power cut may undo it. That can only make a task run again.
    Write,
    /// It is on disk when the commit returns.
    Synced,
    /// It reads, may sort, and may take minutes. It belongs on a connection of its own.
    Report,
    /// It is synced, and may take any time. But it waits only briefly for a lock, since all who need
    /// that table wait behind it. It then fails with a fault that can be repeated.
    Migrate,
}

/// A statement whose rows are wanted.
pub(super) struct Query<'a> {
    pub(super) sql: &'static str,
    pub(super) params: Vec<Param<'a>>,
}

/// A statement's parameter. All lists in a statement have one length, and the statement acts once
/// for each position. Text is in bytes because SQLite lets other programs store any.
#[derive(Clone)]
pub(super) enum Param<'a> {
    Int(i64),
    Text(&'a str),
    /// One value, and not a list: the ids to look for.
    Set(&'a [i64]),
    Ints(Vec<Option<i64>>),
    Texts(Vec<Option<&'a [u8]>>),
}

impl<'a> Param<'a> {
    pub(super) fn is_list(&self) -> bool {
        matches!(self, Self::Ints(_) | Self::Texts(_))
    }

    pub(super) fn ints<I: Into<Option<i64>>>(values: impl Iterator<Item = I>) -> Self {
        Self::Ints(values.map(Into::into).collect())
    }

    pub(super) fn texts<I: Into<Option<&'a [u8]>>>(values: impl Iterator<Item = I>) -> Self {
        Self::Texts(values.map(Into::into).collect())
    }
}

impl From<i64> for Param<'_> {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

/// A row of a result. `NULL` is `None`.
pub(super) trait Row {
    fn optional_int(&self, column: usize) -> Option<i64>;

    fn bytes(&self, column: usize) -> Option<&[u8]>;

    fn int(&self, column: usize) -> i64 {
        self.optional_int(column).unwrap_or(0)
    }

    fn is_true(&self, column: usize) -> bool {
        self.int(column) != 0
    }

    fn text(&self, column: usize) -> Option<String> {
        self.bytes(column).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    /// A column of milliseconds. A negative number counts as zero.
    fn duration(&self, column: usize) -> Option<Duration> {
        self.optional_int(column).map(|millis| Duration::from_millis(millis.max(0) as u64))
    }
}

/// How one database differs from the other.
pub(super) struct Dialect {
    /// How often a serving store looks for tasks from other programs, and for dead owners.
    pub(super) poll: Duration,
    /// Whether a server stands between the stores and the data. Owners must then renew a lease,
    /// because `has_died` cannot tell. Transactions run side by side, and need locks.
    pub(super) has_server: bool,
    /// The script at index `n` turns format `n` into format `n + 1`.
    pub(super) migrations: &'static [&'static str],
    /// The sign before a parameter's number.
    pub(super) parameter_sign: char,
    /// Whether a list is sent as an array. If not, the statement runs once for each position.
    pub(super) has_arrays: bool,
    /// What each `@name` in a statement stands for. `tables/template.rs` lists the names.
    pub(super) fragments: &'static [(&'static str, &'static str)],
    /// The SQL of a [`Statement`](super::Statement).
    pub(super) insert_from_json: &'static str,
}
