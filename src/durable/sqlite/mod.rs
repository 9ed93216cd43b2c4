//! A store in a SQLite file, which processes on one machine can share.
//!
//! Each owner holds a lock on an empty file beside the database. The operating system releases it
//! when the process ends, however it ends, so no lease is needed.

mod open_files;
mod statements;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use log::Level;
use open_files::OpenFile;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};
pub(super) use statements::DIALECT;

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
    parker: Parker,
}

impl Sqlite {
    pub(super) fn open(path: &Path) -> Result<Self, Fault> {
        // An absolute path cannot be taken for a URI, nor for `:memory:`.
        let path = std::path::absolute(path).map_err(|error| Error::invalid("address", error))?;
        if open_files::is_inherited(&path) {
            return Err(Error::Forked.into());
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
            | OpenFlags::SQLITE_OPEN_CREATE
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        // Only the newer versions of rusqlite need the `mut`.
        #[allow(unused_mut)]
        let mut connection = Connection::open_with_flags(&path, flags)?;
        connection.busy_handler(Some(wait_for_lock))?;
        // Otherwise a statement is compiled again whenever a parameter might change its plan.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.set_prepared_statement_cache_capacity(64);
        let journal: String =
            connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
        if journal != "wal" {
            return Err(Error::Refused("the file cannot be put in WAL mode".into()).into());
        }
        // `fullfsync` matters on macOS, where a plain sync stops at the drive's cache.
        connection.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;
             PRAGMA cache_size = -16000",
        )?;
        if has_wal_reset_bug(rusqlite::version_number()) {
            let version = rusqlite::version();
            let advice = "use a rusqlite that bundles 3.51.3 or later";
            let bug = "has a rare bug that can corrupt a database with several writers";
            log(Level::Warn, format_args!("SQLite {version} {bug}: {advice}"));
        }
        let file = OpenFile::new(&path).map_err(Error::unavailable)?;
        Ok(Self { connection, file, is_syncing: true, lock: None, parker: Parker::new() })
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

    fn lock_path(&self, owner: i64) -> PathBuf {
        let mut path = self.file.path().as_os_str().to_owned();
        path.push(format!("-owner-{owner:016x}"));
        path.into()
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
        self.execute("COMMIT", &[])
    }

    fn rollback(&mut self) {
        // It fails if the error has ended the transaction already.
        let _ = self.script("ROLLBACK");
    }

    fn show_alive(&mut self, owner: Option<i64>) -> Result<(), Fault> {
        self.lock = None;
        if let Some(path) = owner.map(|owner| self.lock_path(owner)) {
            let refusal = |error| Error::unavailable(format!("{}: {error}", path.display()));
            self.lock = Some(OwnerLock::take(&path).map_err(refusal)?);
        }
        Ok(())
    }

    #[clippy::msrv = "1.89"]
    fn has_died(&mut self, owner: i64) -> bool {
        let path = self.lock_path(owner);
        match File::open(&path) {
            // A shared lock, so that two who look at once do not take each other for the owner.
            Ok(file) if file.try_lock_shared().is_ok() => {
                let _ = fs::remove_file(path);
                true
            }
            Ok(_) => false,
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }

    fn waker(&self) -> Waker {
        self.parker.unparker().into()
    }

    fn wait(&mut self, until: Option<Instant>) -> Vec<String> {
        park(&self.parker, until);
        Vec::new()
    }
}

struct OwnerLock {
    path: PathBuf,
    _file: File,
}

impl OwnerLock {
    #[clippy::msrv = "1.89"]
    fn take(path: &Path) -> std::io::Result<Self> {
        let file = File::create_new(path)?;
        file.lock()?;
        Ok(Self { path: path.into(), _file: file })
    }
}

impl Drop for OwnerLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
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
