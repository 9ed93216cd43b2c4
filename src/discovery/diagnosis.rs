//! Finds out why a server cannot be connected to.
//!
//! The client library reports every failure as "no available hosts", and ZooKeeper turns a client
//! away by closing the socket without a word. So after a failed attempt we connect again and send
//! `srvr`, the one status command that ZooKeeper allows by default.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use async_io::Timer;
use async_net::TcpStream;
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use log::Level;

use super::connection::Options;
use super::log_thread::log;
use super::{Address, unless};
use crate::sync::Mutex;

/// A server that has not answered the diagnosis by then is simply silent.
const TIMEOUT: Duration = Duration::from_secs(4);
/// Five bytes, because a TLS port waits for that many before it closes the connection.
const STATUS_COMMAND: &[u8] = b"srvr\n";
/// A TLS record with an empty `ClientHello`. A TLS port answers it with an alert.
const EMPTY_TLS_HELLO: &[u8] = &[22, 3, 3, 0, 4, 1, 0, 0, 0];
/// How a TLS alert starts.
const TLS_ALERT: &[u8] = &[21, 3];

const CLOSES_AT_ONCE: &str =
    "it closes every connection at once, as ZooKeeper does when this host is over `maxClientCnxns`";

/// Whether a session is connected, and if not, why not.
pub(super) struct Health {
    /// `None` while connected. Otherwise the cause for each server that has shown one.
    causes: Mutex<Option<BTreeMap<Address, String>>>,
}

impl Health {
    pub fn disconnected() -> Self {
        Self { causes: Mutex::new(Some(BTreeMap::new())) }
    }

    pub fn set_connected(&self, connected: bool) {
        *self.causes.lock() = (!connected).then(BTreeMap::new);
    }

    pub fn is_connected(&self) -> bool {
        self.causes.lock().is_none()
    }

    /// Why there is no connection, if any server has shown a cause.
    pub fn cause(&self) -> Option<String> {
        let causes = self.causes.lock();
        let causes = causes.iter().flatten().map(|(server, cause)| format!("{server}: {cause}"));
        Some(causes.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
    }

    /// Looks for the cause of a failure to connect to `server`, and logs it if it is new.
    pub async fn diagnose(&self, server: &Address, options: &Options) {
        let cause = unless(Timer::after(TIMEOUT), find_cause(server, options)).await;
        let cause = cause.map(|cause| cause.unwrap_or_else(|error| error.to_string()));
        let previous = self.causes.lock().as_mut().and_then(|causes| match &cause {
            Some(cause) => causes.insert(server.clone(), cause.clone()),
            None => causes.remove(server),
        });
        if let Some(cause) = cause.filter(|cause| previous.as_ref() != Some(cause)) {
            log(Level::Warn, format_args!("could not connect to ZooKeeper at {server}: {cause}"));
        }
    }
}

#[cfg_attr(not(feature = "zookeeper-tls"), expect(unused_variables))]
async fn find_cause(server: &Address, options: &Options) -> io::Result<String> {
    #[cfg(feature = "zookeeper-tls")]
    if let Some(tls) = &options.tls {
        return find_cause_with_tls(server, tls).await;
    }
    let cause = match probe(server).await? {
        Port::Plain { status } => explain_status(&status),
        Port::Tls => "this port takes only TLS; use `Builder::tls` (feature `zookeeper-tls`)",
        Port::ClosesAtOnce => CLOSES_AT_ONCE,
    };
    Ok(cause.into())
}

#[cfg(feature = "zookeeper-tls")]
async fn find_cause_with_tls(server: &Address, tls: &super::Tls) -> io::Result<String> {
    use futures_rustls::rustls::Error::InvalidCertificate;

    let connector = tls.connector().map_err(io::Error::other)?;
    let name = super::tls::server_name(server).map_err(io::Error::other)?;
    let stream = connect(server).await?;
    // With TLS 1.3, a server rejects the client's certificate only after the handshake.
    let status = async { ask(connector.connect(name, stream).await?, STATUS_COMMAND).await };
    let error = match status.await {
        Ok(status) => return Ok(explain_status(&status).into()),
        Err(error) => error,
    };
    if let Some(InvalidCertificate(_)) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        return Ok(format!("the server's certificate is not accepted ({error})"));
    }
    Ok(match probe(server).await? {
        Port::Plain { .. } => "this port does not use TLS".into(),
        Port::Tls => {
            format!("TLS failed ({error}); the server may want another client certificate")
        }
        Port::ClosesAtOnce => CLOSES_AT_ONCE.into(),
    })
}

/// How a port treats a client that has no certificates.
enum Port {
    Plain { status: Vec<u8> },
    Tls,
    ClosesAtOnce,
}

async fn probe(server: &Address) -> io::Result<Port> {
    for request in [STATUS_COMMAND, EMPTY_TLS_HELLO] {
        match ask(connect(server).await?, request).await {
            Ok(reply) if reply.starts_with(TLS_ALERT) => return Ok(Port::Tls),
            Ok(status) => return Ok(Port::Plain { status }),
            Err(_) => {}
        }
    }
    Ok(Port::ClosesAtOnce)
}

async fn connect(server: &Address) -> io::Result<TcpStream> {
    TcpStream::connect((server.host(), server.port())).await
}

/// Sends `request`, and returns the start of the reply. It fails only if there is no reply.
async fn ask(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    request: &[u8],
) -> io::Result<Vec<u8>> {
    // Even if the write fails, the server may have sent its reason before it closed the socket.
    let _ = stream.write_all(request).await;
    let _ = stream.flush().await;
    let mut reply = Vec::new();
    let end = stream.take(4096).read_to_end(&mut reply).await;
    if reply.is_empty() { end.and(Err(io::ErrorKind::UnexpectedEof.into())) } else { Ok(reply) }
}

fn explain_status(status: &[u8]) -> &'static str {
    let status = String::from_utf8_lossy(status);
    if status.contains("Mode: read-only") {
        "the server is read-only, because it has no quorum"
    } else if status.contains("not currently serving requests") {
        "the server is not serving: it is starting, or has no quorum"
    } else if status.contains("Mode: ") || status.contains("whitelist") {
        "the server is up, but did not accept the session"
    } else {
        "the answer on this port is not ZooKeeper's"
    }
}
