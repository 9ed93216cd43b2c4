//! Service discovery on ZooKeeper, so that a server can go offline without failing a request.
//!
//! A server [registers](Discovery::register) its address. Clients [watch](Discovery::watch) the
//! service, and pick addresses from a local [`ServiceCache`]. When the server's process ends,
//! [`Lifecycle`](crate::Lifecycle) removes its nodes first, lingers while the clients' caches
//! catch up, and only then closes intake and drains the pools.
//!
//! ```no_run
//! use pool_factory::Lifecycle;
//! use pool_factory::discovery::Discovery;
//!
//! // In the server:
//! let _lifecycle = Lifecycle::install()?;
//! let discovery = Discovery::connect("zk1:2181,zk2:2181,zk3:2181")?;
//! discovery.register("pay", "10.0.0.7:8004")?;
//!
//! // In a client:
//! let pay = discovery.watch("pay")?;
//! if let Some(address) = pay.pick() {
//!     println!("calling {address}");
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The calls block for a bounded time. They need no async runtime and are safe inside one,
//! because each connection has a thread of its own. The server must be ZooKeeper 3.6 or later.

mod access;
mod address;
mod builder;
mod cache;
mod connection;
mod deregister_hook;
mod diagnosis;
mod error;
mod layout;
mod log_thread;
mod names;
mod nodes;
mod registrar;
mod session;
#[cfg(feature = "zookeeper-tls")]
mod tls;
mod watcher;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{Either, select};

pub use self::address::Address;
pub use self::builder::Builder;
pub use self::cache::{Changes, ServiceCache};
pub use self::error::Error;
use self::layout::Instance;
pub use self::layout::Layout;
use self::session::Session;
#[cfg(feature = "zookeeper-tls")]
pub use self::tls::Tls;
use self::watcher::AddressList;
use crate::contain::warn_or_stderr;
use crate::lifecycle;
use crate::sys::fork::ForkGeneration;

/// The pause before background work asks again for something that the server refused.
const RETRY: Duration = Duration::from_secs(1);

/// The longest wait of a drop. A drop at the end of `main` comes before the shutdown's budget
/// starts, so any longer wait is left to the shutdown hook.
const DROP_WAIT: Duration = Duration::from_secs(1);

/// A connection to ZooKeeper, through which services are registered and watched.
///
/// Keep it for as long as the services run: dropping it deregisters them. The drop waits up to a
/// second for ZooKeeper. After that the deletions go on in the background, and a shutdown waits for
/// them. The [module's page](self) has an example.
#[must_use = "dropping a `Discovery` deregisters its services"]
pub struct Discovery {
    session: Arc<Session>,
    /// The chroot and the root together.
    root: String,
    layout: Layout,
    timeout: Duration,
}

impl Discovery {
    /// Connects with the default settings. `servers` is a ZooKeeper connection string, such as
    /// `zk1:2181,zk2:2181/chroot`.
    ///
    /// # Errors
    ///
    /// Those of [`Builder::connect`].
    pub fn connect(servers: &str) -> Result<Self, Error> {
        Self::builder(servers).connect()
    }

    /// Starts from the default settings for the connection string `servers`.
    pub fn builder(servers: &str) -> Builder {
        Builder::new(servers)
    }

    /// Announces that `service` is served at `address`, and returns once its node exists. Call it
    /// when the server is ready for requests. Calling it again changes nothing.
    ///
    /// The node is ephemeral. It is restored whenever it is deleted or overwritten, or its session
    /// expires, until the service is deregistered or the process starts to shut down.
    ///
    /// ```no_run
    /// # let discovery = pool_factory::discovery::Discovery::connect("127.0.0.1:2181")?;
    /// let listener = std::net::TcpListener::bind("10.0.0.7:0")?;
    /// discovery.register("pay", listener.local_addr()?)?;
    /// discovery.register("refund", "pay-7.internal:8005")?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a bad name or address, such as `0.0.0.0`. [`Error::Refused`] if an
    /// ACL forbids the node, or if the directory leaves it open to anybody despite
    /// [`digest`](Builder::digest). [`Error::Timeout`], [`Error::ShuttingDown`] or
    /// [`Error::Forked`]. After an error the service is not registered, even if ZooKeeper answers
    /// later.
    pub fn register<A>(&self, service: &str, address: A) -> Result<(), Error>
    where
        A: TryInto<Address, Error: Into<Error>>,
    {
        let directory = self.directory(service)?;
        let address = address.try_into().map_err(Into::into)?;
        address.reject_wildcard()?;
        let instance = Instance { service: service.to_owned(), address };
        let node = self.layout.node(directory, &instance);
        let session = self.session.state();
        deregister_hook::add(session)?;
        // Ask before the node exists: from then on clients may call, and a signal may come.
        lifecycle::request_linger();
        let result = session.registrar.register(instance, node, self.timeout);
        // After a timeout the node may have existed for a while, so that request stays.
        if let Err(Error::Refused { .. }) = result {
            lifecycle::withdraw_linger_request();
        }
        session.finish(result)
    }

    /// Withdraws one registration, if this connection made it, and returns once its node is gone.
    /// A shutdown needs no such call.
    ///
    /// ```no_run
    /// # let discovery = pool_factory::discovery::Discovery::connect("127.0.0.1:2181")?;
    /// discovery.deregister("refund", "pay-7.internal:8005")?;
    /// # Ok::<(), pool_factory::discovery::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a bad name or address, and those of
    /// [`deregister_all`](Self::deregister_all).
    pub fn deregister<A>(&self, service: &str, address: A) -> Result<(), Error>
    where
        A: TryInto<Address, Error: Into<Error>>,
    {
        self.directory(service)?;
        let address = address.try_into().map_err(Into::into)?;
        let instance = Instance { service: service.to_owned(), address };
        let session = self.session.state();
        session.finish(session.registrar.deregister(|known| *known == instance).wait())
    }

    /// Withdraws all of this connection's registrations at once. Its caches go on.
    ///
    /// ```no_run
    /// # let discovery = pool_factory::discovery::Discovery::connect("127.0.0.1:2181")?;
    /// discovery.deregister_all()?;
    /// # Ok::<(), pool_factory::discovery::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] after the [leave timeout](Builder::leave_timeout): the nodes then go as
    /// soon as ZooKeeper answers or the session expires. [`Error::Refused`] if an ACL forbids it:
    /// that node stays until the session ends. [`Error::Forked`].
    pub fn deregister_all(&self) -> Result<(), Error> {
        ensure_not_forked()?;
        let session = self.session.state();
        session.finish(session.registrar.deregister(|_| true).wait())
    }

    /// Starts to watch `service`, and returns once its addresses have been read. A service that
    /// does not exist yet has none, and gains them later.
    ///
    /// ```no_run
    /// # let discovery = pool_factory::discovery::Discovery::connect("127.0.0.1:2181")?;
    /// let pay = discovery.watch("pay")?;
    /// println!("{} instances", pay.addresses().len());
    /// # Ok::<(), pool_factory::discovery::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a bad name; [`Error::Timeout`], [`Error::Refused`] or
    /// [`Error::Forked`].
    pub fn watch(&self, service: &str) -> Result<ServiceCache, Error> {
        let list = AddressList::new(service, self.directory(service)?, self.layout);
        ServiceCache::start(Arc::clone(&self.session), list, self.timeout)
    }

    fn directory(&self, service: &str) -> Result<String, Error> {
        ensure_not_forked()?;
        names::service_directory(&self.root, service)
    }
}

impl Drop for Discovery {
    fn drop(&mut self) {
        let session = self.session.state();
        // Once the shutdown hook has closed the registrar, it does the waiting and the reporting.
        if ensure_not_forked().is_err() || session.registrar.is_closed() {
            return;
        }
        let limit = if session.health.is_connected() { DROP_WAIT } else { Duration::ZERO };
        let removal = session.registrar.deregister(|_| true).within(limit);
        match session.finish(removal.wait()) {
            Ok(()) => {}
            Err(Error::Timeout { action, cause, .. }) => {
                let cause = cause.as_deref().unwrap_or("no answer from ZooKeeper");
                warn_or_stderr(format_args!("still trying to {action} ({cause})"));
            }
            Err(error) => warn_or_stderr(format_args!("{error}")),
        }
    }
}

impl fmt::Debug for Discovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Discovery")
            .field("root", &self.root)
            .field("layout", &self.layout)
            .finish_non_exhaustive()
    }
}

/// A forked child has neither our threads nor the one that `async-io` starts once for a process,
/// and the nodes are its parent's.
fn ensure_not_forked() -> Result<(), Error> {
    static FIRST_USE: OnceLock<ForkGeneration> = OnceLock::new();
    if FIRST_USE.get_or_init(ForkGeneration::current).is_current() {
        Ok(())
    } else {
        Err(Error::Forked)
    }
}

/// Runs `work`, unless `stop` ends first. `stop` is always polled before `work`.
async fn unless<T>(stop: impl Future, work: impl Future<Output = T>) -> Option<T> {
    match select(pin!(stop), pin!(work)).await {
        Either::Left(_) => None,
        Either::Right((output, _)) => Some(output),
    }
}

/// A number that differs between calls and between processes.
fn random() -> u64 {
    RandomState::new().hash_one(())
}
