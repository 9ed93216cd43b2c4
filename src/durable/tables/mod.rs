//! The statements, as typed calls inside one transaction. Only this folder knows the tables' columns.
//!
//! `template.rs` explains how a statement is written, and `locks.rs` who may change what.

/// The named parameters of a statement.
macro_rules! params {
    ($($name:ident: $value:expr),* $(,)?) => {
        vec![$((stringify!($name), $crate::durable::database::Param::from($value))),*]
    };
}

pub(crate) mod claims;
pub(crate) mod inbox;
mod locks;
mod mending;
pub(crate) mod migrate;
pub(crate) mod outlook;
pub(crate) mod owners;
mod pushes;
mod queues;
pub(crate) mod schedules;
mod search;
mod template;

use super::clock::Clock;
use super::database::{Database, Dialect, Mode, Param, Query, Row};
use super::error::Fault;

type Params<'a> = Vec<(&'static str, Param<'a>)>;

/// A database, and the clock that its tasks follow.
pub(crate) struct Connection {
    pub(crate) database: Box<dyn Database>,
    pub(crate) clock: Clock,
}

impl Connection {
    pub(crate) fn dialect(&self) -> &'static Dialect {
        self.database.dialect()
    }

    /// Commits what `body` has done, or rolls it back if that fails.
    pub(crate) fn transaction<T>(
        &mut self,
        mode: Mode,
        body: impl FnOnce(&mut Tables<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if mode == Mode::Report && self.dialect().has_server {
            // A report waits for minutes, so a quick question must show first that the server answers.
            self.run(Mode::Read, |tables| tables.execute("SELECT 1", params! {}))?;
        }
        self.run(mode, body)
    }

    fn run<T>(
        &mut self,
        mode: Mode,
        body: impl FnOnce(&mut Tables<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (dialect, clock) = (self.dialect(), &self.clock);
        let database = &mut *self.database;
        database.begin(mode)?;
        let mut tables = Tables { database, dialect, clock };
        let result = body(&mut tables).and_then(|value| database.commit().map(|()| value));
        if result.is_err() {
            database.rollback();
        }
        result
    }
}

/// An open transaction.
pub(crate) struct Tables<'a> {
    pub(crate) database: &'a mut dyn Database,
    pub(crate) dialect: &'static Dialect,
    clock: &'a Clock,
}

impl Tables<'_> {
    /// Parameters that the statement does not use in this dialect are left out.
    fn query<'p>(&self, template: &str, mut params: Params<'p>) -> Query<'p> {
        params.push(("clock_offset", self.clock.offset_millis().into()));
        let is_list = |name: &str| params.iter().any(|it| it.0 == name && it.1.is_list());
        let compiled = template::compile(self.dialect, template, is_list);
        let take = |name: &String| match params.iter().position(|(given, _)| given == name) {
            Some(index) => params.swap_remove(index).1,
            None => panic!("the parameter :{name} is missing"),
        };
        Query { sql: &compiled.sql, params: compiled.names.iter().map(take).collect() }
    }

    /// The statement may be sent, and may fail, only with the next query or the commit.
    fn execute(&mut self, template: &str, params: Params<'_>) -> Result<(), Fault> {
        let Query { sql, params } = self.query(template, params);
        self.database.execute(sql, &params)
    }

    fn rows<T>(
        &mut self,
        template: &str,
        params: Params<'_>,
        read: impl Fn(&dyn Row) -> T,
    ) -> Result<Vec<T>, Fault> {
        let (queries, mut rows) = ([self.query(template, params)], Vec::new());
        self.database.query_all(&queries, false, &mut |_, row| rows.push(read(row)))?;
        Ok(rows)
    }

    /// The first column of the only row. `NULL` counts as 0.
    fn number(&mut self, template: &str, params: Params<'_>) -> Result<i64, Fault> {
        Ok(self.rows(template, params, |row| row.int(0))?.pop().unwrap_or(0))
    }
}

/// A place in the order in which rows are claimed or admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) time: i64,
    pub(crate) id: i64,
}

impl Position {
    pub(crate) const FIRST: Self = Self { time: i64::MIN, id: 0 };

    fn read(row: &dyn Row, column: usize) -> Option<Self> {
        Some(Self { time: row.optional_int(column)?, id: row.int(column + 1) })
    }
}

fn texts<'a>(texts: impl IntoIterator<Item = &'a str>) -> Param<'a> {
    Param::texts(texts.into_iter().map(str::as_bytes))
}
