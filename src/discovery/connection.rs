//! One connection to one server, made by the client library and driven by the session's thread.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use async_io::Timer;
use futures::future::{BoxFuture, FutureExt};
use spawns_core::{Spawn, Task};
use tracing::dispatcher::{self, Dispatch};
use tracing::subscriber::NoSubscriber;
use zookeeper_client::{self as zk, Client, Connector, SessionInfo, SessionState};

#[cfg(feature = "zookeeper-tls")]
use super::Tls;
use super::{Address, unless};

/// How long the server has to confirm that the session is closed.
const CLOSE_WAIT: Duration = Duration::from_secs(1);

/// What every connection of a session is made with.
pub(super) struct Options {
    /// Holds the credentials and the session timeout.
    pub connector: Connector,
    pub session_timeout: Duration,
    #[cfg(feature = "zookeeper-tls")]
    pub tls: Option<Tls>,
}

/// A client, and the future that does its I/O. Dropping both leaves the session open.
pub(super) struct Connection {
    client: Client,
    io: BoxFuture<'static, ()>,
}

impl Connection {
    /// Tries `server` once, and resumes `session` if there is one. The attempt fails, and later
    /// the connection breaks, if the server sends nothing for `max_silence`.
    pub async fn open(
        options: &Options,
        server: &Address,
        session: Option<SessionInfo>,
        max_silence: Duration,
    ) -> Result<Self, zk::Error> {
        /// Keeps the task that the library wants to spawn on a runtime.
        struct TaskSlot(Cell<Option<Task>>);

        impl Spawn for TaskSlot {
            fn spawn(&self, task: Task) {
                self.0.set(Some(task));
            }
        }

        let mut connector =
            options.connector.clone().with_fail_eagerly().with_connection_timeout(max_silence);
        if let Some(session) = session {
            connector = connector.with_session(session);
        }
        let url = format!("tcp://{server}");
        #[cfg(feature = "zookeeper-tls")]
        let (connector, url) = match &options.tls {
            Some(tls) => (connector.with_tls(tls.client_options()?), format!("tcp+tls://{server}")),
            None => (connector, url),
        };

        let slot = TaskSlot(Cell::new(None));
        let _scope = spawns_core::enter(&slot);
        let client = connector.connect(&url).await?;
        let task = slot.0.take().ok_or(zk::Error::ClientClosed)?;
        Ok(Self { client, io: Pin::from(task.future) })
    }

    pub fn session(&self) -> SessionInfo {
        self.client.session().clone()
    }

    /// Runs `work` until it ends or the connection breaks. The break is noticed first, so `work`
    /// never sees an error that comes from it.
    pub async fn run(&mut self, work: impl AsyncFnOnce(&Client)) {
        let Self { client, io } = self;
        let broken = poll_fn(|cx| {
            if io.poll_unpin(cx).is_pending() && client.state() == SessionState::SyncConnected {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        });
        unless(broken, work(client)).await;
    }

    /// Ends the session, which deletes any nodes that it still has.
    pub async fn close(self) {
        drop(self.client);
        unless(Timer::after(CLOSE_WAIT), self.io).await;
    }
}

/// Runs `work` without the application's `tracing` subscriber. The client library logs from the
/// code that pings the server, so a subscriber that blocks would let the session expire.
pub(super) async fn without_tracing<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|cx| {
        // Setting any dispatcher turns off `tracing`'s fallback to `log` for the whole process.
        // A program without a subscriber may rely on that fallback.
        if dispatcher::get_default(Dispatch::is::<NoSubscriber>) {
            work.as_mut().poll(cx)
        } else {
            dispatcher::with_default(&Dispatch::none(), || work.as_mut().poll(cx))
        }
    })
    .await
}
