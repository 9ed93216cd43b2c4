//! An empty database for each test, and the application's own connection to it.

use std::fmt::Debug;
use std::sync::mpsc::{self, Receiver};

use pool_factory::durable::{Queue, Store};
use pool_factory::{Pool, PoolConfig, Registry};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

#[cfg(feature = "postgres")]
use crate::server::{self, Connection, POOLER, SHARED};
pub use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(dead_code)]
pub enum Kind {
    Sqlite,
    Postgres,
    Pooled,
}

pub struct Db {
    pub kind: Kind,
    pub address: String,
    /// Its pools are shut down before the folder goes.
    pub registry: Registry,
    pub folder: TempDir,
}

impl Db {
    pub fn at(kind: Kind, address: impl FnOnce(&TempDir) -> String) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { kind, address: address(&folder), registry: Registry::new(), folder }
    }

    #[cfg(feature = "sqlite")]
    pub fn sqlite() -> Self {
        Self::at(Kind::Sqlite, |folder| folder.path().join("tasks.db").display().to_string())
    }

    #[cfg(feature = "postgres")]
    pub fn postgres() -> Self {
        Self::at(Kind::Postgres, |_| server::url(SHARED.port, &new_database()))
    }

    #[cfg(feature = "postgres")]
    pub fn pgbouncer() -> Self {
        Self::at(Kind::Pooled, |_| server::url(POOLER.0, &new_database()))
    }

    /// The queue "jobs" of a new store, which is like another process's.
    pub fn queue<T>(&self) -> Queue<T> {
        self.queue_named("jobs")
    }

    /// Like `queue`, under another name.
    pub fn queue_named<T>(&self, name: &str) -> Queue<T> {
        Store::open(&self.address).unwrap().queue(name).unwrap()
    }

    pub fn pool(&self, name: &str, threads: usize) -> Pool {
        pool_with(&self.registry, name, PoolConfig::new().threads(threads))
    }

    /// Serves the queue on a pool of its own, and passes each payload on.
    pub fn receive<T>(&self, queue: &Queue<T>, threads: usize) -> Inbox<T>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let (sender, inbox) = inbox();
        queue.serve(&self.pool("receiver", threads), move |task| sender.send(task)).unwrap();
        inbox
    }

    /// The scripts that make the store's tables in this kind of database.
    pub fn migrations(&self) -> &'static [&'static str] {
        match self.kind {
            #[cfg(feature = "sqlite")]
            Kind::Sqlite => Store::sqlite_migrations(),
            #[cfg(feature = "postgres")]
            Kind::Postgres | Kind::Pooled => Store::postgres_migrations(),
            #[allow(unreachable_patterns)]
            _ => unreachable!(),
        }
    }

    pub fn app(&self) -> App {
        match self.kind {
            #[cfg(feature = "sqlite")]
            Kind::Sqlite => App::Sqlite(rusqlite::Connection::open(&self.address).unwrap()),
            #[cfg(feature = "postgres")]
            Kind::Postgres | Kind::Pooled => App::Postgres(Connection::open(&self.address)),
            #[allow(unreachable_patterns)]
            _ => unreachable!(),
        }
    }
}

#[cfg(feature = "postgres")]
fn new_database() -> String {
    let name = format!("test{}", fastrand::u64(..));
    let connection = Connection::open(&server::url(SHARED.port, "postgres"));
    connection.run(&format!("CREATE DATABASE {name}")).unwrap();
    name
}

#[allow(clippy::large_enum_variant)]
pub enum App {
    #[cfg(feature = "sqlite")]
    Sqlite(rusqlite::Connection),
    #[cfg(feature = "postgres")]
    Postgres(Connection),
}

impl App {
    pub fn try_run(&self, script: &str) -> Result<(), String> {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(it) => it.execute_batch(script).map_err(|error| error.to_string()),
            #[cfg(feature = "postgres")]
            Self::Postgres(it) => it.run(script).map(drop),
        }
    }

    #[track_caller]
    pub fn run(&self, script: &str) {
        self.try_run(script).unwrap();
    }

    /// Keeps every store from writing tasks and pauses, until `COMMIT`.
    #[track_caller]
    pub fn lock_store(&self) {
        self.run(match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => "BEGIN IMMEDIATE",
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => "BEGIN; LOCK pool_factory_tasks, pool_factory_inbox, pool_factory_queues IN EXCLUSIVE MODE",
        });
    }

    /// Inserts `count` rows into the inbox. The `values` may use the row's number `n`, from 1.
    #[track_caller]
    pub fn fill_inbox(&self, columns: &str, values: &str, count: usize) {
        self.run(&format!(
            "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
             INSERT INTO pool_factory_inbox ({columns}) SELECT {values} FROM numbers"
        ));
    }

    /// The first column of the result, which must be text.
    pub fn texts(&self, query: &str) -> Vec<String> {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(it) => {
                let mut statement = it.prepare(query).unwrap();
                statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
            #[cfg(feature = "postgres")]
            Self::Postgres(it) => it.run(query).unwrap(),
        }
    }

    pub fn number(&self, query: &str) -> i64 {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(it) => it.query_row(query, [], |row| row.get(0)).unwrap(),
            #[cfg(feature = "postgres")]
            Self::Postgres(it) => it.run(query).unwrap()[0].parse().unwrap(),
        }
    }
}

/// What handlers tell their test.
pub struct Inbox<T>(Receiver<T>);

pub fn inbox<T>() -> (mpsc::Sender<T>, Inbox<T>) {
    let (sender, receiver) = mpsc::channel();
    (sender, Inbox(receiver))
}

impl<T: Debug> Inbox<T> {
    #[track_caller]
    pub fn next(&self) -> T {
        self.0.recv_timeout(PATIENCE).expect("no task came")
    }

    #[track_caller]
    pub fn take(&self, count: usize) -> Vec<T> {
        (0..count).map(|_| self.next()).collect()
    }

    /// Watches for longer than a store takes to poll.
    #[track_caller]
    pub fn assert_quiet(&self) {
        assert_is!(self.0.recv_timeout(ms(500)), Err(_));
    }

    pub fn so_far(&self) -> Vec<T> {
        self.0.try_iter().collect()
    }
}

/// How many are waiting, running and dead.
pub fn counts<T>(queue: &Queue<T>) -> [u64; 3] {
    let stats = queue.stats().unwrap();
    [stats.waiting, stats.running, stats.dead]
}

#[track_caller]
pub fn await_counts<T>(queue: &Queue<T>, expected: [u64; 3]) {
    eventually(&format!("waiting, running and dead are {expected:?}"), || {
        std::thread::sleep(ms(5));
        counts(queue) == expected
    });
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

pub const OK: Result<(), &str> = Ok(());
