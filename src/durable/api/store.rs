//! [`Store`]: opening a database, and the thread that goes with it.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use futures::channel::oneshot;

use super::check_name;
use super::queue::Queue;
use crate::durable::address::{Address, Purpose};
use crate::durable::background::calls::Calls;
use crate::durable::database::{Dialect, Mode};
use crate::durable::driver::Driver;
use crate::durable::error::{Error, Fault};
use crate::durable::exit;
use crate::durable::mailbox::{Mailbox, Order, Recurring, block_on, thread_ended};
use crate::durable::serving::consumer::Consumer;
use crate::durable::tables::migrate::{check_format, migrate};
use crate::durable::tables::{Connection, Tables};
use crate::sync::Mutex;

/// How long `open` tries again while the database is locked or cannot be reached.
const OPEN_PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// How long dropping a store waits for its connection to close.
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

/// A database that holds tasks. Clones share its connections and its threads.
///
/// The connections close once the last `Store` and [`Queue`] are dropped, and nothing is served or
/// scheduled. If nothing is by then, the drop waits for that, for about a second at most.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    mailbox: Arc<Mailbox>,
    dialect: &'static Dialect,
    calls: Calls,
    /// The queues that have been named, and those of them that have schedules.
    queues: Mutex<HashSet<Arc<str>>>,
    scheduled: Mutex<HashSet<Arc<str>>>,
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
    /// | `sslcert`, `sslkey` | PEM files with the client's certificate and its unencrypted key. Give both or neither; there is no default. |
    /// | `channel_binding` | `disable`, `prefer` (the default), `require` |
    /// | `connect_timeout` | Seconds for the whole login at each address, 3 by default. More seconds or more hosts lengthen the 5 s of `push`. |
    ///
    /// Hosts are tried in order, beginning with the one that worked last. Certificate files are read
    /// again after a refusal.
    ///
    /// # Errors
    ///
    /// If the address is not valid or needs a feature that is off, if the database refuses or stays
    /// unavailable for 5 s, or if its tables have a newer format. Also in a forked child, if its
    /// parent had the file open.
    pub fn open(address: impl AsRef<Path>) -> Result<Self, Error> {
        block_on(Self::open_async(address))
    }

    /// [`open`](Self::open) for async code, on any runtime.
    ///
    /// # Errors
    ///
    /// As for `open`.
    pub async fn open_async(address: impl AsRef<Path>) -> Result<Self, Error> {
        let address = Address::parse(address.as_ref())?;
        Self::start(address, Purpose::Creating).await
    }

    /// Opens a store that exists and has the current format. It creates and migrates nothing, so it
    /// suits a tool that only looks.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open). Also if the file is missing, or with [`Error::NotMigrated`] if the
    /// tables are missing or older.
    pub fn open_existing(address: impl AsRef<Path>) -> Result<Self, Error> {
        block_on(Self::start(Address::parse(address.as_ref())?, Purpose::Existing))
    }

    async fn start(address: Address, purpose: Purpose) -> Result<Self, Error> {
        let mailbox = Arc::new(Mailbox::new());
        let (dialect, calls) =
            (address.dialect(), Calls::new(address.clone(), mailbox.clock().clone()));
        let closing = CloseOnDrop(Arc::clone(&mailbox));
        let (reply, opened) = oneshot::channel();
        // If this future is dropped, there will be no `Store` to tell the thread to end.
        let (confirm, confirmed) = mpsc::channel();
        let run = move || {
            let (closing, mailbox) = (&closing, Arc::clone(&closing.0));
            match connect(&address, purpose, &closing.0)
                .and_then(|it| Driver::new(&address, it, mailbox))
            {
                Ok(driver) => {
                    let _ = reply.send(Ok(()));
                    if confirmed.recv().is_ok() {
                        driver.run();
                    }
                }
                Err(error) => _ = reply.send(Err(error)),
            }
        };
        thread::Builder::new().name("pool-store".into()).spawn(run).map_err(Error::unavailable)?;
        opened.await.map_err(|_| thread_ended())??;
        confirm.send(()).map_err(|_| thread_ended())?;
        if let Some(sandbox) = mailbox.clock().sandbox() {
            sandbox.add_supplier(Arc::<Mailbox>::clone(&mailbox));
        }
        let (queues, scheduled, consumers) = Default::default();
        Ok(Self(Arc::new(Shared { mailbox, dialect, calls, queues, scheduled, consumers })))
    }

    /// The queue of this name, whose payloads are `T` as JSON. It does not touch the database.
    ///
    /// # Errors
    ///
    /// If the name is not 1 to 255 bytes free of control characters.
    pub fn queue<T>(&self, name: &str) -> Result<Queue<T>, Error> {
        check_name("queue name", name)?;
        if self.mailbox().is_forked() {
            return Err(Error::Forked);
        }
        let name = Arc::<str>::from(name);
        if self.0.queues.lock().insert(Arc::clone(&name)) {
            self.mailbox().post(|mail| mail.orders.push(Order::Watch(Arc::clone(&name))))?;
        }
        Ok(Queue::new(self.clone(), name))
    }

    /// The names of the queues that have a task or a schedule, are paused, or are being served. They are
    /// sorted.
    ///
    /// # Errors
    ///
    /// If the database is unavailable.
    pub fn queues(&self) -> Result<Vec<String>, Error> {
        block_on(self.queues_async())
    }

    /// [`queues`](Self::queues) for async code, on any runtime.
    ///
    /// # Errors
    ///
    /// As for `queues`.
    pub fn queues_async(&self) -> impl Future<Output = Result<Vec<String>, Error>> + Send + use<> {
        let store = self.clone();
        async move { store.call(Mode::Report, |tables| tables.queues()).await }
    }

    /// The scripts that make the store's tables in SQLite, for those who run their own migrations.
    /// The first makes format 1, and each later one makes the next format.
    ///
    /// ```
    /// println!("{}", pool_factory::durable::Store::sqlite_migrations().concat());
    /// ```
    #[cfg(feature = "sqlite")]
    pub fn sqlite_migrations() -> &'static [&'static str] {
        crate::durable::sqlite::DIALECT.migrations
    }

    /// The scripts that make the store's tables in PostgreSQL, for those who run their own
    /// migrations. The first makes format 1, and each later one makes the next format.
    ///
    /// ```
    /// println!("{}", pool_factory::durable::Store::postgres_migrations().concat());
    /// ```
    #[cfg(feature = "postgres")]
    pub fn postgres_migrations() -> &'static [&'static str] {
        crate::durable::postgres::DIALECT.migrations
    }

    pub(super) fn mailbox(&self) -> &Arc<Mailbox> {
        &self.0.mailbox
    }

    pub(super) fn serve(&self, consumer: &Arc<Consumer>) -> Result<(), Error> {
        self.mailbox().post(|mail| mail.orders.push(Order::Serve(Arc::clone(consumer))))?;
        let mut consumers = self.0.consumers.lock();
        consumers.retain(|known| known.strong_count() > 0);
        consumers.push(Arc::downgrade(consumer));
        drop(consumers);
        exit::flush_at_exit(self.mailbox());
        Ok(())
    }

    pub(super) fn dialect(&self) -> &'static Dialect {
        self.0.dialect
    }

    pub(super) fn recur(&self, recurring: Recurring) -> Result<(), Error> {
        let queue = Arc::clone(&recurring.queue);
        self.mailbox().post(|mail| mail.orders.push(Order::Recur(recurring)))?;
        self.0.scheduled.lock().insert(queue);
        // So that a process which ends at once has still made the first declaration.
        exit::flush_at_exit(self.mailbox());
        Ok(())
    }

    pub(super) fn stop(&self, queue: &Arc<str>) {
        if self.mailbox().is_forked() {
            return;
        }
        let consumers: Vec<_> = self.0.consumers.lock().iter().filter_map(Weak::upgrade).collect();
        for consumer in consumers.iter().filter(|consumer| consumer.queue == *queue) {
            consumer.stop();
        }
        self.0.scheduled.lock().remove(queue);
        let _ =
            self.mailbox().post(|mail| mail.orders.push(Order::StopRecurring(Arc::clone(queue))));
        // If the database is sick, the store's thread goes on trying.
        let _ = self.mailbox().flush();
    }

    /// Runs a transaction on a connection that pushes and claims do not use.
    pub(super) async fn call<T: Send + 'static>(
        &self,
        mode: Mode,
        body: impl Fn(&mut Tables<'_>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        if self.mailbox().is_forked() {
            return Err(Error::Forked);
        }
        self.0.calls.call(mode, body).await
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
        let is_serving = || self.consumers.lock().iter().any(|known| known.strong_count() > 0);
        if is_running && !is_serving() && self.scheduled.lock().is_empty() {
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

fn connect(address: &Address, purpose: Purpose, mailbox: &Mailbox) -> Result<Connection, Error> {
    let prepare = if purpose == Purpose::Creating { migrate } else { check_format };
    let (began, mut connection) = (Instant::now(), None);
    loop {
        // A connection is kept from one try to the next, since it knows how long to back off.
        let attempt = match connection.take() {
            Some(connection) => Ok(connection),
            None => address.connect(purpose, mailbox.clock().clone()),
        };
        match attempt.and_then(|it| prepare(connection.insert(it))) {
            Err(fault) if fault.can_repeat && began.elapsed() < OPEN_PATIENCE => {
                thread::sleep(RETRY_PAUSE);
            }
            Err(fault) => return Err(fault.error),
            Ok(()) => return connection.ok_or_else(thread_ended),
        }
    }
}
