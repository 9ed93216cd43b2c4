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
//! The calls block, for a bounded time. They need no async runtime and are safe inside one,
//! because each connection has a thread of its own. The server must be ZooKeeper 3.6 or later.

mod address;
mod builder;
mod cache;
mod error;
mod farewell;
mod follower;
mod layout;
mod names;
mod nodes;
mod registrar;
mod session;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use log::Level;

pub use self::address::Address;
pub use self::builder::Builder;
pub use self::cache::{Changes, ServiceCache};
pub use self::error::Error;
use self::follower::Feed;
use self::layout::Instance;
pub use self::layout::Layout;
use self::session::Session;
use crate::contain::{log, warn_or_stderr};
use crate::sys::fork::ForkGeneration;

/// The pause before background work asks again for something that the server refused.
const RETRY: Duration = Duration::from_secs(1);

/// A connection to ZooKeeper, through which services are registered and watched.
///
/// Keep it for as long as the services run: dropping it deregisters them, as
/// [`deregister_all`](Self::deregister_all) does. The [module's page](self) has an example.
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
    /// The node is ephemeral. It is created again whenever it goes missing, as after a session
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
    /// [`Error::Invalid`] for a bad name or address, `0.0.0.0` and `::` among them;
    /// [`Error::Timeout`], [`Error::Refused`], [`Error::ShuttingDown`] or [`Error::Forked`]. After
    /// an error the service is not registered, even if ZooKeeper answers later.
    pub fn register<A>(&self, service: &str, address: A) -> Result<(), Error>
    where
        A: TryInto<Address, Error: Into<Error>>,
    {
        let directory = self.directory(service)?;
        let address = address.try_into().map_err(Into::into)?;
        if address.is_wildcard() {
            let reason = "clients cannot connect to a wildcard; give this machine's address";
            return Err(Error::invalid("address", &address.to_string(), reason));
        }
        let instance = Instance { service: service.to_owned(), address };
        let node = self.layout.node(directory, &instance);
        farewell::enlist(&self.session)?;
        // Before the node exists: from then on clients may call, and a signal may come.
        crate::lifecycle::request_linger();
        self.session.registrar.register(instance.clone(), node, self.timeout)?;
        log(Level::Info, format_args!("registered {instance}"));
        Ok(())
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
        self.session.registrar.leave(|known| *known == instance).wait()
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
        self.session.registrar.leave(|_| true).wait()
    }

    /// Starts to follow `service`, and returns once its addresses have been read. A service that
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
        let feed = Feed::new(service, self.directory(service)?, self.layout);
        ServiceCache::start(Arc::clone(&self.session), feed, self.timeout)
    }

    fn directory(&self, service: &str) -> Result<String, Error> {
        ensure_not_forked()?;
        names::service_directory(&self.root, service)
    }
}

impl Drop for Discovery {
    fn drop(&mut self) {
        // Once the shutdown hook has closed the registrar, it does the waiting and the reporting.
        if ensure_not_forked().is_ok()
            && !self.session.registrar.is_closed()
            && let Err(error) = self.deregister_all()
        {
            warn_or_stderr(format_args!("{error}"));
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

/// A number that differs between calls and between processes.
fn random() -> u64 {
    RandomState::new().hash_one(())
}
