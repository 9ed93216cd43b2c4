//! [`Store`]: opening a database, and the thread that goes with it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use futures::channel::oneshot;

use super::consumer::Consumer;
use super::database::{Database, Mode};
use super::driver::{Driver, RETRY_PAUSE};
use super::error::{Error, Fault};
use super::mailbox::{Call, Mailbox, block_on, thread_ended};
use super::migrate::migrate;
use super::queue::Queue;
use super::tables::{Tables, transaction};
use crate::contain::is_control;
use crate::sync::Mutex;

/// How long `open` tries again while the database is locked or cannot be reached.
const OPEN_PATIENCE: Duration = Duration::from_secs(5);

/// How long dropping a store waits for its connection to close.
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

/// A database that holds tasks. Clones share its connection and its thread.
///
/// The connection closes once the last `Store` and [`Queue`] are dropped and nothing is served. If
/// nothing is served by then, the drop waits for that, for a second at most.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    mailbox: Arc<Mailbox>,
    queues: Mutex<HashSet<Arc<str>>>,
    consumers: Mutex<Vec<Weak<Consumer>>>,
}

impl Store {
    /// Opens a SQLite file or a `postgres://` URL, and creates or migrates the store's own tables.
    /// A missing file is created.
    ///
    /// ```no_run
    /// use pool_factory::durable::Store;
    ///
    /// let embedded = Store::open("tasks.db")?;
    /// let shared = Store::open("postgres://shop@db.example.com/shop?sslmode=verify-full")?;
    /// # Ok::<(), pool_factory::durable::Error>(())
    /// ```
    ///
    /// These URL parameters mean what they mean to libpq. Others are refused, and neither `PG*`
    /// variables nor `.pgpass` are read.
    ///
    /// | Parameter | Values |
    /// |---|---|
    /// | `host`, `port`, `user`, `password`, `dbname`, `application_name`, `options` | Any. `options=-c%20search_path%3Djobs` chooses the schema. |
    /// | `sslmode` | `disable`, `prefer` (the default), `require`, `verify-ca`, `verify-full` |
    /// | `sslrootcert` | A PEM file, or `system`. The default is `~/.postgresql/root.crt`. |
    /// | `target_session_attrs` | `any`, `read-write` |
    /// | `connect_timeout` | Seconds for each host, 3 by default. More seconds or more hosts lengthen the 5 s of `push`. |
    ///
    /// # Errors
    ///
    /// If the address is not valid or needs a feature that is off, if the database refuses or stays
    /// unavailable for 5 s, or if its tables have a newer format. Also in a forked child, if its
    /// parent had the file open.
    pub fn open(address: impl AsRef<Path>) -> Result<Self, Error> {
        let address = address.as_ref().to_owned();
        let mailbox = Arc::new(Mailbox::new());
        let closing = CloseOnDrop(Arc::clone(&mailbox));
        let (reply, opened) = oneshot::channel();
        let run = move || {
            let closing = closing;
            match connect(address).and_then(|it| Driver::new(it, Arc::clone(&closing.0))) {
                Ok(driver) => {
                    let _ = reply.send(Ok(()));
                    driver.run();
                }
                Err(error) => _ = reply.send(Err(error)),
            }
        };
        thread::Builder::new().name("pool-store".into()).spawn(run).map_err(Error::unavailable)?;
        block_on(async { opened.await.map_err(|_| thread_ended())? })?;
        let (queues, consumers) = Default::default();
        Ok(Self(Arc::new(Shared { mailbox, queues, consumers })))
    }

    /// The queue of this name, whose payloads are `T` as JSON. It does not touch the database.
    ///
    /// # Errors
    ///
    /// If the name is not 1 to 255 bytes free of control characters.
    pub fn queue<T>(&self, name: &str) -> Result<Queue<T>, Error> {
        if !(1..=255).contains(&name.len()) || name.contains(is_control) {
            let rule = "it must have 1 to 255 bytes, and no control character";
            return Err(Error::invalid("queue name", rule));
        }
        if self.mailbox().is_forked() {
            return Err(Error::Forked);
        }
        let name = Arc::<str>::from(name);
        if self.0.queues.lock().insert(Arc::clone(&name)) {
            self.mailbox().post(|mail| mail.queues.push(Arc::clone(&name)))?;
        }
        Ok(Queue::new(self.clone(), name))
    }

    /// The scripts that make the store's tables in SQLite, for those who run their own migrations.
    /// The first makes format 1, and each later one makes the next format.
    ///
    /// ```
    /// println!("{}", pool_factory::durable::Store::sqlite_migrations().concat());
    /// ```
    #[cfg(feature = "sqlite")]
    pub fn sqlite_migrations() -> &'static [&'static str] {
        super::sqlite::DIALECT.migrations
    }

    /// The scripts that make the store's tables in PostgreSQL, for those who run their own
    /// migrations. The first makes format 1, and each later one makes the next format.
    ///
    /// ```
    /// println!("{}", pool_factory::durable::Store::postgres_migrations().concat());
    /// ```
    #[cfg(feature = "postgres")]
    pub fn postgres_migrations() -> &'static [&'static str] {
        super::postgres::DIALECT.migrations
    }

    pub(super) fn mailbox(&self) -> &Arc<Mailbox> {
        &self.0.mailbox
    }

    pub(super) fn serve(&self, consumer: Arc<Consumer>) -> Result<(), Error> {
        self.mailbox().post(|mail| mail.consumers.push(Arc::clone(&consumer)))?;
        let mut consumers = self.0.consumers.lock();
        consumers.retain(|known| known.strong_count() > 0);
        consumers.push(Arc::downgrade(&consumer));
        drop(consumers);
        super::exit::flush_at_exit(self.mailbox());
        Ok(())
    }

    pub(super) fn stop(&self, queue: &str) {
        if self.mailbox().is_forked() {
            return;
        }
        let consumers: Vec<_> = self.0.consumers.lock().iter().filter_map(Weak::upgrade).collect();
        for consumer in consumers.iter().filter(|consumer| *consumer.queue == *queue) {
            consumer.stop();
        }
        // If the database is sick, the store's thread goes on trying.
        let _ = self.mailbox().flush();
    }

    /// Runs a transaction on the store's thread, and waits for it.
    pub(super) fn call<T: Send + 'static>(
        &self,
        mode: Mode,
        body: impl FnOnce(&mut Tables<'_>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        block_on(self.mailbox().ask(|requests, reply| {
            let call: Call = Box::new(move |database| {
                let result = database.and_then(|it| Ok(transaction(it, mode, body)?));
                let error = result.as_ref().err().cloned();
                let _ = reply.send(result);
                error
            });
            requests.calls.push_back((Instant::now(), call));
        }))
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let is_running = self.mailbox.post(|mail| mail.is_abandoned = true).is_ok();
        // The caller may go on to fork, or to move the file.
        if is_running && self.consumers.lock().iter().all(|known| known.strong_count() == 0) {
            self.mailbox.wait_until_closed(CLOSE_PATIENCE);
        }
    }
}

/// However the thread ends, nobody is left waiting for it.
struct CloseOnDrop(Arc<Mailbox>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

fn connect(address: PathBuf) -> Result<Box<dyn Database>, Error> {
    let began = Instant::now();
    loop {
        let attempt = database_at(&address).and_then(|mut it| migrate(&mut *it).map(|()| it));
        match attempt {
            Err(fault) if fault.can_repeat && began.elapsed() < OPEN_PATIENCE => {
                thread::sleep(RETRY_PAUSE);
            }
            result => return Ok(result?),
        }
    }
}

/// What is not plainly a file's name is refused, so that a password never becomes one.
fn database_at(address: &Path) -> Result<Box<dyn Database>, Fault> {
    let text = address.to_string_lossy();
    let is_url = text.starts_with("postgres://") || text.starts_with("postgresql://");
    let is_other = ["://", "host=", "password="].iter().any(|mark| text.contains(mark))
        || ["sqlite:", "file:", "postgres:", "postgresql:"].iter().any(|it| text.starts_with(it));
    let reason = match &*text {
        #[cfg(feature = "postgres")]
        url if is_url => return Ok(Box::new(super::postgres::Postgres::open(url, true)?)),
        _ if is_url => "a postgres:// URL needs the feature `postgres`",
        _ if is_other => "it must be the path of a file, or a postgres:// URL",
        "" | ":memory:" => "it must name a file, since tasks in memory would not survive a crash",
        #[cfg(feature = "sqlite")]
        _ => return Ok(Box::new(super::sqlite::Sqlite::open(address)?)),
        #[cfg(not(feature = "sqlite"))]
        _ => "a file needs the feature `sqlite`",
    };
    Err(Error::invalid("address", reason).into())
}
