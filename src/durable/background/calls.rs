//! The thread for the calls that look at a queue or mend it. It starts with the first such call.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use futures::channel::oneshot;

use super::worker::{LazyConnection, Worker};
use crate::durable::address::Address;
use crate::durable::clock::Clock;
use crate::durable::database::Mode;
use crate::durable::error::{Error, Fault};
use crate::durable::mailbox::thread_ended;
use crate::durable::tables::Tables;
use crate::sync::Mutex;

/// How long a call is tried again while the database is locked or cannot be reached.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The connection is closed after this long without a call, since a server allows only so many.
const KEEP_OPEN: Duration = Duration::from_secs(30);

/// It is given the last outage, if there has just been one. It answers its caller, and returns the
/// outage that it met.
type Call = Box<dyn FnOnce(&mut LazyConnection, Option<Error>) -> Option<Error> + Send>;

pub(crate) struct Calls {
    address: Address,
    clock: Clock,
    worker: Mutex<Option<Worker<Call>>>,
}

impl Calls {
    pub(crate) fn new(address: Address, clock: Clock) -> Self {
        Self { address, clock, worker: Mutex::new(None) }
    }

    /// Runs a transaction, perhaps more than once.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        mode: Mode,
        body: impl Fn(&mut Tables<'_>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        let ((reply, answer), asked) = (oneshot::channel(), Instant::now());
        self.send(Box::new(move |connection, outage| {
            // A health check that times out asks again, and such calls must not pile up.
            if reply.is_canceled() {
                return outage;
            }
            let result = match outage.filter(|_| asked.elapsed() >= PATIENCE) {
                // It has waited behind a call that failed, and would only wait as long again.
                Some(outage) => Err(outage),
                None => loop {
                    match connection.transaction(mode, &body) {
                        Err(fault) if may_repeat(&fault, mode) && asked.elapsed() < PATIENCE => {
                            thread::sleep(RETRY_PAUSE);
                        }
                        result => break result.map_err(Error::from),
                    }
                },
            };
            let outage =
                result.as_ref().err().filter(|it| matches!(it, Error::Unavailable(_))).cloned();
            let _ = reply.send(result);
            outage
        }))?;
        answer.await.map_err(|_| thread_ended())?
    }

    fn send(&self, call: Call) -> Result<(), Error> {
        let (address, clock) = (&self.address, &self.clock);
        match &mut *self.worker.lock() {
            Some(worker) => worker.send(call),
            none => {
                let worker =
                    Worker::start("pool-store-call", address.clone(), clock.clone(), answer)?;
                none.insert(worker).send(call);
            }
        }
        Ok(())
    }
}

/// A read changes nothing, so it can be repeated even if its end is not known.
fn may_repeat(fault: &Fault, mode: Mode) -> bool {
    fault.can_repeat || mode == Mode::Report && matches!(fault.error, Error::Unavailable(_))
}

fn answer(calls: &Receiver<Call>, connection: &mut LazyConnection) {
    let mut outage = None;
    loop {
        match calls.recv_timeout(KEEP_OPEN) {
            Ok(call) => outage = call(connection, outage),
            Err(RecvTimeoutError::Timeout) => connection.close(),
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
