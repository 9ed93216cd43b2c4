//! Keeps a ZooKeeper session alive on a thread of its own, and runs the registrar and the watchers
//! on each of its connections in turn.
//!
//! When a connection breaks, everything that ran on it is dropped, and starts again on the next
//! one. So that code never sees a lost connection: any error that it gets is the server's answer.
//!
//! The client library could reconnect by itself. But it may pick the server that has just failed,
//! it does not set persistent watches again, and it gives up sessions that a restarted server still
//! holds. Here the servers are tried in turn, and a session is resumed until one says that it has
//! expired.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use async_io::Timer;
use event_listener::Event;
use futures::channel::oneshot;
use futures::executor::block_on;
use futures::future::{join, join_all};
use log::Level;
use zookeeper_client::{self as zk, Client, SessionInfo};

use super::connection::{Connection, Options, without_tracing};
use super::diagnosis::Health;
use super::log_thread::{self, log};
use super::registrar::Registrar;
use super::watcher::Watchers;
use super::{Address, Error, RETRY, random, unless};
use crate::contain::{panic_message, release};

/// After a whole round of servers has failed, the pause doubles from the first to the second.
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// A server that sends nothing for this long is left for the next. It is below the default linger,
/// so that a cache whose server freezes still learns of a deregistration in time.
const MAX_SILENCE: Duration = Duration::from_secs(2);
/// The same while a node is waiting to be deleted. It doubles with each round of servers, so that
/// an ensemble that is only slow gets the time that it needs.
const MAX_SILENCE_WHILE_DELETING: Duration = Duration::from_millis(400);
/// A deletion that takes longer than this makes us check whether the server still answers.
const SLOW_DELETION: Duration = Duration::from_millis(100);

/// What a session's thread shares with its callers.
pub(super) struct SessionState {
    pub registrar: Registrar,
    pub watchers: Watchers,
    pub health: Health,
}

impl SessionState {
    /// Ends a blocking call: its log lines are written, and a timeout gets its cause.
    pub fn finish<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        log_thread::flush();
        result.map_err(|error| error.with_cause(self.health.cause()))
    }
}

/// A running session. Dropping it does not wait: the thread finishes its deletions, closes the
/// session and ends.
pub(super) struct Session {
    state: Arc<SessionState>,
    _close: oneshot::Sender<()>,
}

impl Session {
    /// Starts the thread, and waits until it has connected.
    pub fn open(
        mut servers: Vec<Address>,
        options: Options,
        registrar: Registrar,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let names: Vec<_> = servers.iter().map(Address::to_string).collect();
        let action = format!("connect to {}", names.join(","));
        // A random order spreads the clients over the ensemble.
        servers.sort_by_cached_key(|_| random());

        let (close, closed) = oneshot::channel();
        let (opened, first_answer) = mpsc::channel();
        let (watchers, health) = (Watchers::default(), Health::disconnected());
        let state = Arc::new(SessionState { registrar, watchers, health });
        let session_thread = SessionThread {
            state: Arc::clone(&state),
            servers: servers.into_iter().map(|address| (address, Event::new())).collect(),
            options,
            session: RefCell::new(None),
            opened: Cell::new(Some(opened)),
            hurried_moves: Cell::new(0),
        };
        thread::Builder::new()
            .name("discovery".into())
            .spawn(move || session_thread.run(closed))
            .map_err(|error| Error::Os(error.to_string()))?;
        state.finish(match first_answer.recv_timeout(timeout) {
            Ok(answer) => answer.map_err(|error| Error::refused(action, error)),
            Err(_) => Err(Error::timeout(action, timeout)),
        })?;
        Ok(Self { state, _close: close })
    }

    pub fn state(&self) -> &Arc<SessionState> {
        &self.state
    }
}

/// The thread's side of a [`Session`].
struct SessionThread {
    state: Arc<SessionState>,
    /// Each server, and an event for the failure of an attempt to connect to it.
    servers: Vec<(Address, Event)>,
    options: Options,
    /// The session to resume. Every node of ours belongs to it.
    session: RefCell<Option<SessionInfo>>,
    /// Takes the first answer of a server to [`Session::open`].
    opened: Cell<Option<mpsc::Sender<Result<(), zk::Error>>>>,
    /// How many servers the pending deletions have made us leave.
    hurried_moves: Cell<usize>,
}

impl SessionThread {
    fn run(&self, mut closed: oneshot::Receiver<()>) {
        let mut attempt = || block_on(without_tracing(self.run_until(&mut closed)));
        while let Err(payload) = catch_unwind(AssertUnwindSafe(&mut attempt)) {
            let message = panic_message(&*payload);
            log(Level::Error, format_args!("the ZooKeeper client panicked: {message}"));
            release(payload);
            self.state.health.set_connected(false);
            thread::sleep(MAX_PAUSE);
        }
    }

    async fn run_until(&self, closed: &mut oneshot::Receiver<()>) {
        let done = async {
            let _ = closed.await;
            // After the session timeout, ZooKeeper deletes the nodes by itself.
            let expired = Timer::after(self.options.session_timeout);
            unless(expired, self.state.registrar.until_deleting(false)).await;
        };
        // Beside the attempts, not between them, so that a diagnosis never delays the next server.
        let diagnoses = self.servers.iter().map(async |(server, failed)| {
            loop {
                failed.listen().await;
                self.state.health.diagnose(server, &self.options).await;
                Timer::after(RETRY).await;
            }
        });
        let mut connection = None;
        unless(done, join(join_all(diagnoses), self.stay_connected(&mut connection))).await;
        if let Some(connection) = connection {
            connection.close().await;
        }
    }

    /// Uses the servers in turn, so the one that has just failed comes last. It never returns.
    async fn stay_connected(&self, current: &mut Option<Connection>) {
        // The attempts since the last connection that lasted, and whether one of them timed out.
        let (mut failures, mut timed_out) = (0, false);
        for (server, failed) in self.servers.iter().cycle() {
            // When no server is quick enough, a slow one will do.
            let all_slow = timed_out && failures >= self.servers.len();
            let max_silence = if all_slow { MAX_SILENCE * 2 } else { MAX_SILENCE };
            let started = Instant::now();
            let attempt = unless(self.deletion_is_stuck(None), self.connect(server, max_silence));
            *current = attempt.await.flatten();
            failures += 1;
            timed_out |= started.elapsed() >= MAX_SILENCE;

            if let Some(connection) = current {
                let since = Instant::now();
                self.serve(server, connection).await;
                *current = None;
                if since.elapsed() > MAX_PAUSE {
                    (failures, timed_out) = (0, false);
                }
            } else {
                failed.notify(1);
            }
            if failures % self.servers.len() == 0 {
                let pause = doubled(MIN_PAUSE, failures / self.servers.len()).min(MAX_PAUSE);
                // Jitter keeps the clients of a restarted server from coming back all at once.
                Timer::after(pause * (50 + u32::from(random() as u8 % 50)) / 100).await;
            }
        }
    }

    async fn connect(&self, server: &Address, max_silence: Duration) -> Option<Connection> {
        let session = self.session.borrow().clone();
        match Connection::open(&self.options, server, session, max_silence).await {
            Ok(connection) => {
                self.session.replace(Some(connection.session()));
                return Some(connection);
            }
            Err(zk::Error::SessionExpired) => {
                self.session.replace(None);
                log_at(server, Level::Warn, "the session has expired; starting a new one");
            }
            Err(error @ zk::Error::AuthFailed) => match self.opened.take() {
                Some(opened) => _ = opened.send(Err(error)),
                None => log_at(server, Level::Warn, "the credentials were refused"),
            },
            Err(error) => log_at(server, Level::Debug, &format!("could not connect: {error}")),
        }
        None
    }

    /// Returns when the connection has broken, or is too slow for a pending deletion.
    async fn serve(&self, server: &Address, connection: &mut Connection) {
        let SessionState { registrar, watchers, health } = &*self.state;
        health.set_connected(true);
        log_at(server, Level::Info, "connected");
        if let Some(opened) = self.opened.take() {
            let _ = opened.send(Ok(()));
        }
        let work = async |client: &Client| {
            let catch_up_and_run = async {
                // This server may lag behind the last one. If it refuses to catch up first, its
                // watches still bring us up to date.
                let _ = client.sync("/").await;
                join(watchers.run(client), registrar.run(client)).await
            };
            unless(self.deletion_is_stuck(Some(client)), catch_up_and_run).await;
        };
        connection.run(work).await;
        health.set_connected(false);
        log_at(server, Level::Warn, "lost the connection; caches keep their last lists");
    }

    /// Returns when a node is waiting to be deleted and the server has stopped answering. Without
    /// a `client`, the answer that is missing is the one to the attempt to connect.
    async fn deletion_is_stuck(&self, client: Option<&Client>) {
        let registrar = &self.state.registrar;
        loop {
            if !registrar.is_deleting() {
                self.hurried_moves.set(0);
                registrar.until_deleting(true).await;
            }
            Timer::after(SLOW_DELETION).await;
            if !registrar.is_deleting() {
                continue;
            }
            // A `sync` goes through the leader, as the deletion does. So it also exposes a server
            // that still answers pings but is cut off from the others.
            let answer = async {
                match client {
                    Some(client) => _ = client.sync("/").await,
                    None => std::future::pending().await,
                }
            };
            let rounds = self.hurried_moves.get() / self.servers.len();
            let limit = Timer::after(doubled(MAX_SILENCE_WHILE_DELETING, rounds));
            // The answer is polled first, in case it was this process that was slow.
            if unless(answer, limit).await.is_some() && registrar.is_deleting() {
                self.hurried_moves.set(self.hurried_moves.get() + 1);
                return;
            }
        }
    }
}

fn doubled(duration: Duration, times: usize) -> Duration {
    duration * (1 << times.min(10))
}

fn log_at(server: &Address, level: Level, message: &str) {
    log(level, format_args!("ZooKeeper at {server}: {message}"));
}
