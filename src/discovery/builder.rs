//! The settings of a connection to ZooKeeper.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use zookeeper_client::Client;

#[cfg(feature = "zookeeper-tls")]
use super::Tls;
use super::access::Writers;
use super::connection::Options;
use super::registrar::Registrar;
use super::session::Session;
use super::{Address, Discovery, Error, Layout, ensure_not_forked, names};

/// The client times its handshake by the session timeout that it asks for, so that cannot be tiny.
const MIN_SESSION_TIMEOUT: Duration = Duration::from_secs(1);
/// The protocol's limit.
const MAX_SESSION_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);

/// Settings for a [`Discovery`], from [`Discovery::builder`].
///
/// ```no_run
/// use std::time::Duration;
/// use pool_factory::discovery::{Discovery, Layout};
///
/// let discovery = Discovery::builder("zk1:2181,zk2:2181,zk3:2181/prod")
///     .layout(Layout::Curator)
///     .digest("pay", &std::env::var("ZOOKEEPER_PASSWORD")?)
///     .session_timeout(Duration::from_secs(6))
///     .connect()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `connect` is called"]
pub struct Builder {
    /// The servers and the chroot. Checked at once, so that a password put there is not kept.
    target: Result<(Vec<Address>, String), Error>,
    root: String,
    layout: Layout,
    digest: Option<Secret>,
    #[cfg(feature = "zookeeper-tls")]
    tls: Option<Tls>,
    session_timeout: Duration,
    timeout: Duration,
    leave_timeout: Duration,
}

#[derive(Clone)]
struct Secret(String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl Builder {
    pub(super) fn new(servers: &str) -> Self {
        Self {
            target: names::servers_and_chroot(servers),
            root: "/services".into(),
            layout: Layout::default(),
            digest: None,
            #[cfg(feature = "zookeeper-tls")]
            tls: None,
            session_timeout: Duration::from_secs(10),
            timeout: Duration::from_secs(10),
            leave_timeout: Duration::from_secs(2),
        }
    }

    /// The directory that holds the services, inside the chroot if there is one: Curator's
    /// `basePath`. The default is `/services`.
    pub fn root(self, root: &str) -> Self {
        Self { root: root.to_owned(), ..self }
    }

    /// How instances are stored. The default is [`Layout::Plain`].
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Authenticates with ZooKeeper's `digest` scheme. Anyone can read the nodes and service
    /// directories that this connection creates, but only these credentials can change them.
    ///
    /// [`register`](Discovery::register) then refuses a service directory in which anybody can
    /// delete nodes. Without TLS, the password crosses the network as plain text.
    pub fn digest(self, user: &str, password: &str) -> Self {
        Self { digest: Some(Secret(format!("{user}:{password}"))), ..self }
    }

    /// Connects to every server with TLS. It needs the feature `zookeeper-tls`. [`Tls`] has an
    /// example.
    #[cfg(feature = "zookeeper-tls")]
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// How long the nodes of a process that died without deregistering stay. The default is 10 s.
    /// Less than 1 s counts as 1 s. The server may change it, usually to within 2 to 20 ticks.
    pub fn session_timeout(self, session_timeout: Duration) -> Self {
        Self { session_timeout, ..self }
    }

    /// How long connecting, registering and starting a watch each wait for ZooKeeper. The default
    /// is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long deregistering waits for ZooKeeper, in a shutdown too. The default is 2 s.
    pub fn leave_timeout(self, leave_timeout: Duration) -> Self {
        Self { leave_timeout, ..self }
    }

    /// Connects. From then on it reconnects by itself.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a bad connection string, root or TLS file. [`Error::Timeout`], with
    /// the cause, if no server accepts the connection in time. [`Error::Refused`] if the server
    /// demands other authentication. [`Error::Forked`] or [`Error::Os`].
    pub fn connect(self) -> Result<Discovery, Error> {
        ensure_not_forked()?;
        let (servers, chroot) = self.target?;
        #[cfg(feature = "zookeeper-tls")]
        if let Some(tls) = &self.tls {
            tls.check(&servers)?;
        }
        // The chroot is treated as part of the root, so that it is created if it is missing.
        let root = chroot + &names::directory("root", &self.root)?;
        let session_timeout = self.session_timeout.clamp(MIN_SESSION_TIMEOUT, MAX_SESSION_TIMEOUT);
        let mut connector = Client::connector().with_session_timeout(session_timeout);
        let mut writers = Writers::Anyone;
        if let Some(Secret(credentials)) = &self.digest {
            connector = connector.with_auth("digest", credentials.as_bytes());
            writers = Writers::SameCredentials;
        }
        let options = Options {
            connector,
            session_timeout,
            #[cfg(feature = "zookeeper-tls")]
            tls: self.tls,
        };
        let registrar = Registrar::new(writers, self.leave_timeout);
        let session = Arc::new(Session::open(servers, options, registrar, self.timeout)?);
        Ok(Discovery { session, root, layout: self.layout, timeout: self.timeout })
    }
}
