//! A store in a SQLite file, which processes on one machine can share.

mod dialect;
mod fairness;
mod open_files;
mod owner_lock;

use std::path::Path;
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

pub(super) use dialect::DIALECT;
use fairness::Fairness;
use log::Level;
use open_files::OpenFile;
use owner_lock::OwnerLock;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::address::Purpose;
use super::database::{Database, Dialect, Mode, Param, Query, Row};
use super::error::{Error, Fault};
use crate::contain::log;
use crate::sync::{Parker, park};

pub(super) struct Sqlite {
    connection: Connection,
    /// Its links are resolved, so that all processes look for the lock files in one place.
    file: OpenFile,
    /// Whether commits are being synced.
    is_syncing: bool,
    lock: Option<OwnerLock>,
    fairness: Fairness,
    /// What `PRAGMA data_version` gave at the start. It changes when another connection commits.
    first_version: i64,
    parker: Parker,
}

impl Sqlite {
    pub(super) fn open(path: &Path, purpose: Purpose) -> Result<Self, Fault> {
        if open_files::is_inherited(path) {
            return Err(Error::Forked.into());
        }
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        match purpose {
            Purpose::Creating => flags |= OpenFlags::SQLITE_OPEN_CREATE,
            _ if path.try_exists().unwrap_or(true) => {}
            Purpose::Existing => {
                let reason = format!("there is no file {}", path.display());
                return Err(Error::invalid("address", reason).into());
            }
            Purpose::Extra => return Err(open_files::gone().into()),
        }
        // Only the newer versions of rusqlite need the `mut`.
        #[allow(unused_mut)]
        let mut connection = Connection::open_with_flags(path, flags)?;
        connection.busy_handler(Some(wait_for_lock))?;
        // Otherwise a statement is compiled again whenever a parameter might change its plan.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.set_prepared_statement_cache_capacity(128);
        // The mode stays with the file, so one that has a store is in it already.
        if purpose == Purpose::Creating {
            let journal: String =
                connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
            if journal != "wal" {
                return Err(Error::Refused("the file cannot be put in WAL mode".into()).into());
            }
        }
        // `fullfsync` matters on macOS, where a plain sync stops at the drive's cache. The log grows
        // while any reader holds a snapshot, and only with a limit does it shrink again afterwards.
        connection.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;
             PRAGMA cache_size = -16000; PRAGMA journal_size_limit = 16777216",
        )?;
        if purpose != Purpose::Extra && has_wal_reset_bug(rusqlite::version_number()) {
            let version = rusqlite::version();
            let advice = "use a rusqlite that bundles 3.51.3 or later";
            let bug = "has a rare bug that can corrupt a database with several writers";
            log(Level::Warn, format_args!("SQLite {version} {bug}: {advice}"));
        }
        Ok(Self {
            first_version: connection.query_row("PRAGMA data_version", [], |row| row.get(0))?,
            file: OpenFile::new(path).map_err(Error::unavailable)?,
            connection,
            is_syncing: true,
            lock: None,
            fairness: Fairness::new(),
            parker: Parker::new(),
        })
    }

    /// Whether the file has tables that are not ours, or another connection has written to it.
    fn has_other_writers(&self) -> Result<bool, Fault> {
        let mut statement = self.connection.prepare_cached(
            "SELECT data_version <> ?1 OR EXISTS (SELECT 1 FROM sqlite_master
                 WHERE tbl_name NOT GLOB 'pool_factory_*' AND tbl_name NOT GLOB 'sqlite_*')
             FROM pragma_data_version",
        )?;
        Ok(statement.query_row([self.first_version], |row| row.get(0))?)
    }

    fn query(
        &mut self,
        sql: &'static str,
        params: &[Param<'_>],
        each: &mut dyn FnMut(&dyn Row),
    ) -> Result<(), Fault> {
        let length = params.iter().find_map(|param| match param {
            Param::Ints(list) => Some(list.len()),
            Param::Texts(list) => Some(list.len()),
            Param::Int(_) | Param::Text(_) | Param::Set(_) => None,
        });
        let mut statement = self.connection.prepare_cached(sql)?;
        for position in 0..length.unwrap_or(1) {
            for (index, param) in params.iter().enumerate() {
                let number = index + 1;
                match param {
                    Param::Int(value) => statement.raw_bind_parameter(number, value),
                    Param::Text(value) => statement.raw_bind_parameter(number, value),
                    Param::Set(ids) => {
                        statement.raw_bind_parameter(number, serde_json::to_string(ids).ok())
                    }
                    Param::Ints(list) => statement.raw_bind_parameter(number, list[position]),
                    Param::Texts(list) => match list[position].map(str::from_utf8).transpose() {
                        Ok(text) => statement.raw_bind_parameter(number, text),
                        // Another program's key. The statement casts it back to text.
                        Err(_) => statement.raw_bind_parameter(number, list[position]),
                    },
                }?;
            }
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                each(row);
            }
        }
        Ok(())
    }
}

/// The "WAL-reset bug" was fixed in 3.51.3, and in the patch releases 3.44.6 and 3.50.7.
fn has_wal_reset_bug(version: i32) -> bool {
    !matches!(version, 3_051_003..|3_044_006..3_045_000| 3_050_007..3_051_000)
}

/// Tries for about a second. SQLite's own handler backs off to 100 ms, and so would seldom find the
/// short gaps between the transactions of a busy process.
fn wait_for_lock(tries: i32) -> bool {
    thread::sleep(Duration::from_micros(if tries < 100 { 100 } else { 2000 }));
    tries < 600
}

impl Database for Sqlite {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn begin(&mut self, mode: Mode) -> Result<(), Fault> {
        if matches!(mode, Mode::Read | Mode::Report) {
            return self.execute("BEGIN", &[]);
        }
        let must_sync = matches!(mode, Mode::Synced | Mode::Migrate);
        if must_sync != self.is_syncing {
            // A pragma acts when it is compiled, so it must not come from the cache.
            self.script(match must_sync {
                true => "PRAGMA synchronous = FULL",
                false => "PRAGMA synchronous = NORMAL",
            })?;
            self.is_syncing = must_sync;
        }
        if let Some(rest) = self.fairness.rest()
            && self.has_other_writers()?
        {
            thread::sleep(rest);
        }
        self.fairness.note_begin();
        self.execute("BEGIN IMMEDIATE", &[])
    }

    fn script(&mut self, sql: &'static str) -> Result<(), Fault> {
        Ok(self.connection.execute_batch(sql)?)
    }

    fn execute(&mut self, sql: &'static str, params: &[Param<'_>]) -> Result<(), Fault> {
        self.query(sql, params, &mut |_| ())
    }

    fn query_all(
        &mut self,
        queries: &[Query<'_>],
        _commits: bool,
        each: &mut dyn FnMut(usize, &dyn Row),
    ) -> Result<(), Fault> {
        for (index, query) in queries.iter().enumerate() {
            self.query(query.sql, &query.params, &mut |row| each(index, row))?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Fault> {
        let has_written = self.fairness.is_writing();
        self.execute("COMMIT", &[])?;
        self.fairness.note_end();
        // SQLite goes on writing to a file that has been deleted or moved, where nobody will look.
        if has_written && self.is_syncing && !self.file.is_in_place() {
            return Err(open_files::gone().into());
        }
        Ok(())
    }

    fn rollback(&mut self) {
        // It fails if the error has ended the transaction already.
        let _ = self.script("ROLLBACK");
        self.fairness.note_end();
    }

    fn show_alive(&mut self, owner: Option<i64>) -> Result<(), Fault> {
        self.lock = None;
        self.lock = owner.map(|owner| OwnerLock::take(self.file.path(), owner)).transpose()?;
        Ok(())
    }

    fn has_died(&mut self, owner: i64) -> Result<bool, Error> {
        owner_lock::has_died(self.file.path(), owner)
    }

    fn waker(&self) -> Waker {
        self.parker.unparker().into()
    }

    fn wait(&mut self, until: Option<Instant>) -> Vec<String> {
        park(&self.parker, until);
        Vec::new()
    }
}

impl Row for rusqlite::Row<'_> {
    fn optional_int(&self, column: usize) -> Option<i64> {
        self.get_ref(column).ok()?.as_i64().ok()
    }

    fn bytes(&self, column: usize) -> Option<&[u8]> {
        self.get_ref(column).ok()?.as_bytes().ok()
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        match error.sqlite_error_code() {
            Some(DatabaseBusy | DatabaseLocked | FileLockingProtocolFailed) => {
                Self { error: Error::unavailable(error), can_repeat: true }
            }
            Some(DiskFull | SystemIoFailure | OutOfMemory) => Error::unavailable(error).into(),
            _ => Error::Refused(error.to_string()).into(),
        }
    }
}
