//! Keeps a ZooKeeper session alive on a thread of its own, and runs the registrar and the caches
//! on each of its connections in turn.
//!
//! When a connection breaks, everything that ran on it is dropped, and is started afresh on the
//! next one. So that work never meets a lost connection or a missed event: an error that it sees
//! is the server's answer.
//!
//! The client library could reconnect by itself, but it does not set persistent watches again, it
//! backs off until the session is lost, and it gives up sessions that a restarted server still
//! holds. Here a session is resumed until the server says that it has expired.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use async_io::Timer;
use futures::channel::oneshot;
use futures::executor::block_on;
use futures::future::{self, BoxFuture, Either, FutureExt};
use log::Level;
use spawns_core::{Spawn, Task};
use zookeeper_client::{self as zk, Client, Connector, SessionInfo, SessionState};

use super::Error;
use super::follower::Feeds;
use super::random;
use super::registrar::Registrar;
use crate::contain::{contain, log};

/// The pause between attempts to connect doubles from the first of these to the second.
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// How long the server has to confirm that the session is closed.
const CLOSE_WAIT: Duration = Duration::from_secs(1);

/// A running session. Dropping it closes the session and ends the thread, without waiting.
pub(super) struct Session {
    pub registrar: Arc<Registrar>,
    pub feeds: Arc<Feeds>,
    _close: oneshot::Sender<()>,
}

impl Session {
    /// Starts the thread, and waits until it has connected.
    pub fn open(
        servers: String,
        connector: Connector,
        registrar: Registrar,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let (close, mut closed) = oneshot::channel();
        let (opened, outcome) = mpsc::channel();
        let session = Self { registrar: Arc::new(registrar), feeds: Arc::default(), _close: close };
        let action = format!("connect to {servers}");
        let mut keeper = Keeper {
            servers,
            connector: connector.with_fail_eagerly(),
            session: None,
            opened: Some(opened),
            registrar: Arc::clone(&session.registrar),
            feeds: Arc::clone(&session.feeds),
        };
        thread::Builder::new()
            .name("discovery".into())
            .spawn(move || {
                // The client library logs through `tracing`, whose subscriber may panic.
                while !contain("the ZooKeeper client", || block_on(keeper.run(&mut closed))) {
                    thread::sleep(MAX_PAUSE);
                }
            })
            .map_err(|error| Error::Os(error.to_string()))?;
        match outcome.recv_timeout(timeout) {
            Ok(Ok(())) => Ok(session),
            Ok(Err(refusal)) => Err(Error::refused(action, refusal)),
            Err(_) => Err(Error::timeout(action, timeout)),
        }
    }
}

/// The thread's side of a [`Session`].
struct Keeper {
    servers: String,
    connector: Connector,
    /// The session to resume. Every node of ours belongs to it.
    session: Option<SessionInfo>,
    /// Takes the server's first answer to [`Session::open`].
    opened: Option<mpsc::Sender<Result<(), zk::Error>>>,
    registrar: Arc<Registrar>,
    feeds: Arc<Feeds>,
}

impl Keeper {
    async fn run(&mut self, closed: &mut oneshot::Receiver<()>) {
        let mut pause = MIN_PAUSE;
        while let Some(connection) = unless(&mut *closed, self.connect()).await {
            if let Some(mut connection) = connection {
                let since = Instant::now();
                if unless(&mut *closed, self.serve(&mut connection)).await.is_none() {
                    return connection.close().await;
                }
                self.log(Level::Warn, "lost the connection; caches keep their last lists");
                if since.elapsed() > MAX_PAUSE {
                    pause = MIN_PAUSE;
                }
            }
            // Jitter, so that a fleet does not come back in step.
            Timer::after(pause * (50 + u32::from(random() as u8 % 50)) / 100).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    /// Tries each server once.
    async fn connect(&mut self) -> Option<Connection> {
        let mut connector = self.connector.clone();
        if let Some(session) = &self.session {
            connector = connector.with_session(session.clone());
        }
        match Connection::open(connector, &self.servers).await {
            Ok(connection) => {
                self.session = Some(connection.client.session().clone());
                if let Some(opened) = self.opened.take() {
                    let _ = opened.send(Ok(()));
                }
                self.log(Level::Info, "connected");
                return Some(connection);
            }
            Err(zk::Error::SessionExpired) => {
                self.session = None;
                self.log(Level::Warn, "the session has expired; starting a new one");
            }
            Err(error @ zk::Error::AuthFailed) if self.opened.is_some() => {
                let _ = self.opened.take()?.send(Err(error));
            }
            Err(zk::Error::AuthFailed) => self.log(Level::Warn, "the credentials were refused"),
            Err(error) => self.log(Level::Debug, &format!("could not connect: {error}")),
        }
        None
    }

    /// Returns when the connection has broken.
    async fn serve(&self, Connection { client, io }: &mut Connection) {
        let client = &*client;
        let broken = poll_fn(|cx| {
            if io.poll_unpin(cx).is_pending() && client.state() == SessionState::SyncConnected {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        });
        let work = async {
            // This server may lag behind the last one. If it will not catch up first, its
            // watches still bring us up to date.
            let _ = client.sync("/").await;
            future::join(self.feeds.run(client), self.registrar.run(client)).await
        };
        unless(broken, work).await;
    }

    fn log(&self, level: Level, message: &str) {
        log(level, format_args!("ZooKeeper at {}: {message}", self.servers));
    }
}

/// A client, and the future that does its I/O. Dropping both leaves the session open.
struct Connection {
    client: Client,
    io: BoxFuture<'static, ()>,
}

impl Connection {
    async fn open(connector: Connector, servers: &str) -> Result<Self, zk::Error> {
        /// Catches the task that the library wants to spawn on a runtime.
        struct Catcher(Cell<Option<Task>>);

        impl Spawn for Catcher {
            fn spawn(&self, task: Task) {
                self.0.set(Some(task));
            }
        }

        let catcher = Catcher(Cell::new(None));
        let _scope = spawns_core::enter(&catcher);
        let client = connector.connect(servers).await?;
        let task = catcher.0.take().ok_or(zk::Error::ClientClosed)?;
        Ok(Self { client, io: Pin::from(task.future) })
    }

    async fn close(self) {
        drop(self.client);
        unless(Timer::after(CLOSE_WAIT), self.io).await;
    }
}

/// Runs `work` unless `stop`, which is always polled first, ends before it.
async fn unless<T>(stop: impl Future, work: impl Future<Output = T>) -> Option<T> {
    match future::select(pin!(stop), pin!(work)).await {
        Either::Left(_) => None,
        Either::Right((output, _)) => Some(output),
    }
}
