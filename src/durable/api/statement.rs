//! [`Statement`]: a push that the application runs in its own transaction.

use std::fmt;

use crate::durable::clock::Clock;
use crate::durable::database::Dialect;
use crate::durable::record::NewRecord;

/// An `INSERT` that pushes one task, from [`TaskBuilder::statement`](crate::durable::TaskBuilder::statement).
///
/// Any driver can run it, on any connection to the store's database. Inside a transaction, the task
/// runs after the commit, and never after a rollback.
///
/// ```
/// # #[cfg(feature = "sqlite")] {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("shop.db");
/// let mail = pool_factory::durable::Store::open(&path)?.queue::<&str>("mail")?;
///
/// let mut connection = rusqlite::Connection::open(&path)?;
/// let transaction = connection.transaction()?;
/// let insert = mail.task(&"Welcome!").key("customer 7").statement()?;
/// transaction.execute(insert.sql(), [insert.parameter()])?;
/// transaction.commit()?;
/// assert_eq!(mail.stats()?.waiting, 1);
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use = "nothing is stored until the statement is run"]
pub struct Statement {
    sql: &'static str,
    parameter: String,
}

impl Statement {
    pub(super) fn new(dialect: &Dialect, clock: &Clock, queue: &str, task: NewRecord) -> Self {
        let NewRecord { level, delay, at, key, is_unique, payload } = task;
        let parameter = serde_json::json!({
            "queue": queue,
            "key": key,
            "is_unique": is_unique,
            "priority": level.priority(),
            "clock_offset": clock.offset_millis(),
            "delay": clock.delay_millis(delay),
            "at": at,
            "payload": payload,
        });
        Self { sql: dialect.insert_from_json, parameter: parameter.to_string() }
    }

    /// The SQL. It is the same for every task, so a driver can keep it prepared.
    pub fn sql(&self) -> &'static str {
        self.sql
    }

    /// The value for the statement's only parameter. Bind it as text.
    pub fn parameter(&self) -> &str {
        &self.parameter
    }
}

/// It leaves out the parameter, which holds the payload and the key.
impl fmt::Debug for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statement").field("sql", &self.sql).finish_non_exhaustive()
    }
}
