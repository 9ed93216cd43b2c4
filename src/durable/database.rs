//! What a database supplies: its statements, a way to run them, and signs of who is alive.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::error::Fault;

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
    fn has_died(&mut self, _owner: i64) -> bool {
        false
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
    #[allow(dead_code)]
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
    pub(super) fn ints<I: Into<Option<i64>>>(values: impl Iterator<Item = I>) -> Self {
        Self::Ints(values.map(Into::into).collect())
    }

    pub(super) fn texts<I: Into<Option<&'a [u8]>>>(values: impl Iterator<Item = I>) -> Self {
        Self::Texts(values.map(Into::into).collect())
    }
}

/// A row of a result. `NULL` is `None`.
pub(super) trait Row {
    fn optional_int(&self, column: usize) -> Option<i64>;

    fn bytes(&self, column: usize) -> Option<&[u8]>;

    fn int(&self, column: usize) -> i64 {
        self.optional_int(column).unwrap_or(0)
    }
}

/// A database's timing and its statements. The methods of `Tables` with the same names say what
/// each statement takes and gives.
pub(super) struct Dialect {
    /// How often a serving store looks for tasks from other programs, and for dead owners.
    pub(super) poll: Duration,
    /// Whether owners must renew a lease, because `has_died` cannot tell.
    pub(super) has_leases: bool,
    /// The script at index `n` turns format `n` into format `n + 1`.
    pub(super) migrations: &'static [&'static str],

    pub(super) has_tables: &'static str,
    pub(super) format: &'static str,
    /// `None` where there is only one writer at a time anyway.
    pub(super) lock_migration: Option<&'static str>,
    pub(super) lock_keys: Option<&'static str>,
    pub(super) announce: Option<&'static str>,

    pub(super) insert: &'static str,
    pub(super) insert_claimed: &'static str,
    pub(super) insert_keyed: &'static str,
    pub(super) arrivals: &'static str,
    pub(super) admit: &'static str,
    pub(super) delete_arrivals: &'static str,
    pub(super) unblock: &'static str,

    pub(super) outlook: &'static str,
    pub(super) claim: &'static str,
    /// If there is one, `claim` only reads, and this then changes as many tasks as it has read.
    pub(super) mark_claimed: Option<&'static str>,
    pub(super) payloads: &'static str,
    pub(super) delete: &'static str,
    pub(super) put_back: &'static str,
    pub(super) end_isolation: &'static str,
    pub(super) stray_claims: &'static str,

    pub(super) owners: &'static str,
    pub(super) add_owner: &'static str,
    pub(super) renew_owner: &'static str,
    pub(super) doubt_owner: &'static str,
    pub(super) remove_owner: &'static str,

    pub(super) stats: &'static str,
    pub(super) dead_letters: &'static str,
    pub(super) retry_dead: &'static str,
    pub(super) delete_dead: &'static str,
}
