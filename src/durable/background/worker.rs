//! A thread with a connection of its own, which it opens when it first needs it.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use crate::durable::address::{Address, Purpose};
use crate::durable::clock::Clock;
use crate::durable::database::Mode;
use crate::durable::error::{Error, Fault};
use crate::durable::tables::{Connection, Tables};
use crate::sync::{Latch, after};
use crate::sys::fork::ForkGeneration;

/// How long dropping a worker waits for its connection to close.
const CLOSE_PATIENCE: Duration = Duration::from_millis(500);

/// Dropping it ends the thread's messages, and waits briefly for the thread.
pub(super) struct Worker<T> {
    sender: Option<Sender<T>>,
    ended: Arc<Latch>,
    process: ForkGeneration,
}

impl<T: Send + 'static> Worker<T> {
    pub(super) fn start(
        name: &str,
        address: Address,
        clock: Clock,
        work: impl FnOnce(&Receiver<T>, &mut LazyConnection) + Send + 'static,
    ) -> Result<Self, Error> {
        let ((sender, receiver), ended) = (mpsc::channel(), Arc::new(Latch::new()));
        let latch = Arc::clone(&ended);
        let run = move || {
            work(&receiver, &mut LazyConnection { address, clock, connection: None });
            latch.set();
        };
        thread::Builder::new().name(name.into()).spawn(run).map_err(Error::unavailable)?;
        Ok(Self { sender: Some(sender), ended, process: ForkGeneration::current() })
    }

    /// If the thread has ended, the message is dropped.
    pub(super) fn send(&self, message: T) {
        if let Some(sender) = &self.sender {
            let _ = sender.send(message);
        }
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        if self.process.is_current() {
            self.sender = None;
            self.ended.wait(after(CLOSE_PATIENCE));
        } else {
            // The thread stayed with the parent, and may have held the channel's lock at the fork.
            std::mem::forget(self.sender.take());
        }
    }
}

pub(super) struct LazyConnection {
    address: Address,
    clock: Clock,
    connection: Option<Connection>,
}

impl LazyConnection {
    pub(super) fn transaction<R>(
        &mut self,
        mode: Mode,
        body: impl FnOnce(&mut Tables<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(self.address.connect(Purpose::Extra, self.clock.clone())?),
        };
        connection.transaction(mode, body)
    }

    pub(super) fn close(&mut self) {
        self.connection = None;
    }
}
