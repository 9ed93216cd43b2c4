//! Choosing which of the URL's hosts to connect to, and when.
//!
//! The hosts are tried in order, beginning with the one that worked last. So a host that is silent
//! costs its time limit once, and not at every new connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::lookup_host;
use tokio::time::timeout;
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use super::backoff::{Backoff, is_refusal};
use super::errors::silence;
use super::session::Session;
use super::url::Target;
use super::{Wakeup, limit_until};
use crate::durable::Error;

pub(super) struct Hosts {
    target: Target,
    /// The latest failure of each of the target's hosts.
    failures: Vec<Option<Backoff>>,
    /// The index of the host that has the session, or else of the next one to try.
    current: usize,
    /// Who hears of other stores' announcements, if anyone does.
    listener: Option<Arc<Wakeup>>,
}

impl Hosts {
    pub(super) fn new(target: Target, listener: Option<Arc<Wakeup>>) -> Self {
        let failures = target.hosts.iter().map(|_| None).collect();
        Self { target, failures, current: 0, listener }
    }

    /// Tries each host whose pause is over. If there is none, it fails at once with the last error.
    pub(super) async fn connect(
        &mut self,
        interruption: Option<Instant>,
    ) -> Result<Session, Error> {
        let began = Instant::now();
        let interruption = interruption.filter(|&moment| moment > began);
        for _ in 0..self.failures.len() {
            let failure = self.failures[self.current].as_ref();
            if failure.is_none_or(|it| it.next_try() <= Instant::now()) {
                if failure.is_some_and(|it| is_refusal(it.error())) {
                    // Certificates expire, and are then replaced under a running program.
                    self.target.tls.reload();
                }
                match self.connect_to_current(interruption).await {
                    Ok(session) => return Ok(session),
                    Err(error) => _ = self.note_failure(error),
                }
            }
            self.move_on();
            if interruption.is_some_and(|moment| moment <= Instant::now()) {
                break;
            }
        }
        Err(self.error_since(began))
    }

    /// Notes that the current host has failed, and returns when it may be tried again.
    pub(super) fn note_failure(&mut self, error: Error) -> Instant {
        let failure = &mut self.failures[self.current];
        let backoff = Backoff::after(failure.as_ref(), error, Instant::now());
        failure.insert(backoff).next_try()
    }

    /// Has the next connection begin with the next host.
    pub(super) fn move_on(&mut self) {
        self.current = (self.current + 1) % self.failures.len();
    }

    /// A refusal comes first. A wrong password must not look like an outage because a standby is down.
    fn error_since(&self, began: Instant) -> Error {
        let failures = self.failures.iter().flatten().filter(|it| it.next_try() >= began);
        match failures.max_by_key(|it| (is_refusal(it.error()), it.next_try())) {
            Some(failure) => failure.error().clone(),
            None => Error::unavailable("no host was tried"),
        }
    }

    /// As in libpq, the time limit is for each address of the host, and covers the whole login.
    async fn connect_to_current(&self, interruption: Option<Instant>) -> Result<Session, Error> {
        let limit = || limit_until(interruption, self.target.timeout);
        let mut last_error = Error::unavailable("the host has no address");
        for config in within(limit(), self.addresses()).await? {
            let login =
                Session::connect(config, self.target.tls.connector(), self.listener.clone());
            match within(limit(), login).await {
                Ok(session) => return Ok(session),
                Err(error) if is_refusal(&last_error) && !is_refusal(&error) => {}
                Err(error) => last_error = error,
            }
            if interruption.is_some_and(|moment| moment <= Instant::now()) {
                break;
            }
        }
        Err(last_error)
    }

    /// The settings for each address of the current host.
    async fn addresses(&self) -> Result<Vec<Config>, Error> {
        let (host, port) = &self.target.hosts[self.current];
        let mut config = self.target.config.clone();
        config.port(*port);
        match host {
            Host::Tcp(name) => {
                let unknown = |error| Error::unavailable(format!("looking up the host: {error}"));
                let addresses = lookup_host((name.as_str(), *port)).await.map_err(unknown)?;
                config.host(name);
                Ok(addresses.map(|it| config.clone().hostaddr(it.ip()).clone()).collect())
            }
            #[cfg(unix)]
            Host::Unix(folder) => {
                // libpq ignores `sslmode` on a Unix socket.
                config.host_path(folder).ssl_mode(tokio_postgres::config::SslMode::Disable);
                Ok(vec![config])
            }
        }
    }
}

async fn within<T>(
    limit: Duration,
    step: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(limit, step).await.map_err(|_| silence(limit))?
}
