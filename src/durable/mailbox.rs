//! How callers and tasks reach the store's thread.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use futures::channel::oneshot;

use super::consumer::{Consumer, Report};
use super::database::Database;
use super::error::Error;
use super::record::NewRecord;
use crate::sync::{self, Latch, Mutex};
use crate::sys::fork::ForkGeneration;

pub(super) type Reply<T> = oneshot::Sender<Result<T, Error>>;

/// Tasks that are stored together or not at all.
pub(super) struct Push {
    pub(super) queue: Arc<str>,
    pub(super) tasks: Vec<NewRecord>,
    pub(super) reply: Reply<()>,
}

/// Any other use of the database. It is given the error instead if it has waited too long. It
/// answers its caller, and returns the error that it gave.
pub(super) type Call = Box<dyn FnOnce(Result<&mut dyn Database, Error>) -> Option<Error> + Send>;

/// Those who wait for an answer, each with the time at which they asked, oldest first.
#[derive(Default)]
pub(super) struct Requests {
    pub(super) pushes: VecDeque<(Instant, Push)>,
    pub(super) calls: VecDeque<(Instant, Call)>,
    /// They wait until every claim that has ended is committed.
    pub(super) flushes: VecDeque<(Instant, Reply<()>)>,
}

#[derive(Default)]
pub(super) struct Mail {
    pub(super) requests: Requests,
    pub(super) reports: Vec<Report>,
    pub(super) consumers: Vec<Arc<Consumer>>,
    pub(super) queues: Vec<Arc<str>>,
    /// Somebody cannot wait for the next poll.
    pub(super) wants_poll: bool,
    /// The last `Store` and `Queue` have been dropped.
    pub(super) is_abandoned: bool,
}

pub(super) struct Mailbox {
    /// `None` once the thread has ended.
    mail: Mutex<Option<Mail>>,
    waker: OnceLock<Waker>,
    closed: Latch,
    process: ForkGeneration,
    created: Instant,
    /// Claimed tasks may start until this many milliseconds after `created`.
    lease_end: AtomicU64,
}

impl Mailbox {
    pub(super) fn new() -> Self {
        Self {
            mail: Mutex::new(Some(Mail::default())),
            waker: OnceLock::new(),
            closed: Latch::new(),
            process: ForkGeneration::current(),
            created: Instant::now(),
            lease_end: AtomicU64::new(0),
        }
    }

    pub(super) fn is_forked(&self) -> bool {
        !self.process.is_current()
    }

    /// Adds to the mail, and wakes the thread.
    pub(super) fn post(&self, add: impl FnOnce(&mut Mail)) -> Result<(), Error> {
        if self.is_forked() {
            return Err(Error::Forked);
        }
        match &mut *self.mail.lock() {
            Some(mail) => add(mail),
            None => return Err(thread_ended()),
        }
        if let Some(waker) = self.waker.get() {
            waker.wake_by_ref();
        }
        Ok(())
    }

    /// Posts a request when it is first polled, and waits for the answer.
    pub(super) async fn ask<T>(
        &self,
        add: impl FnOnce(&mut Requests, Reply<T>),
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.post(|mail| add(&mut mail.requests, reply))?;
        answer.await.map_err(|_| thread_ended())?
    }

    /// Waits until the claims that have ended so far are committed.
    pub(super) fn flush(&self) -> Result<(), Error> {
        let asking =
            self.ask(|requests, reply| requests.flushes.push_back((Instant::now(), reply)));
        match block_on(asking) {
            // The thread ends only once it has nothing left to write.
            Err(error) if error == thread_ended() => Ok(()),
            result => result,
        }
    }

    /// Waits until the thread has looked for tasks, and has submitted those that there is room for.
    pub(super) fn catch_up(&self) -> Result<(), Error> {
        self.post(|mail| mail.wants_poll = true)?;
        self.flush()
    }

    pub(super) fn set_waker(&self, waker: Waker) {
        self.waker.get_or_init(|| waker);
    }

    pub(super) fn take(&self) -> Mail {
        self.mail.lock().as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Fails all requests, now and later.
    pub(super) fn close(&self) {
        // Dropped after the lock, because that wakes the callers.
        let _unanswered = self.mail.lock().take();
        self.closed.set();
    }

    pub(super) fn wait_until_closed(&self, limit: Duration) {
        self.closed.wait(sync::after(limit));
    }

    /// `None` is a lease that never ends.
    pub(super) fn set_lease_end(&self, end: Option<Instant>) {
        let millis = end.map_or(u64::MAX, |end| self.millis(end));
        self.lease_end.store(millis, Ordering::Release);
    }

    /// Asked by each task, since a frozen process resumes its tasks before it learns what it lost.
    pub(super) fn has_lease(&self, now: Instant) -> bool {
        self.millis(now) < self.lease_end.load(Ordering::Acquire)
    }

    fn millis(&self, moment: Instant) -> u64 {
        moment.saturating_duration_since(self.created).as_millis() as u64
    }
}

impl Requests {
    pub(super) fn append(&mut self, mut later: Self) {
        self.pushes.append(&mut later.pushes);
        self.calls.append(&mut later.calls);
        self.flushes.append(&mut later.flushes);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pushes.is_empty() && self.calls.is_empty() && self.flushes.is_empty()
    }

    /// Gives `error` to all who have waited for `limit`.
    pub(super) fn expire(&mut self, limit: Duration, error: &Error) {
        fn overdue<T>(
            list: &mut VecDeque<(Instant, T)>,
            limit: Duration,
        ) -> impl Iterator<Item = T> {
            let count = list.iter().take_while(|(asked, _)| asked.elapsed() >= limit).count();
            list.drain(..count).map(|(_, request)| request)
        }
        let pushes = overdue(&mut self.pushes, limit).map(|push| push.reply);
        for reply in pushes.chain(overdue(&mut self.flushes, limit)) {
            let _ = reply.send(Err(error.clone()));
        }
        for call in overdue(&mut self.calls, limit) {
            call(Err(error.clone()));
        }
    }
}

/// Needs no runtime, and does not mind being inside one.
pub(super) fn block_on<T>(future: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let mut future = pin!(future);
    let result =
        sync::block_on(None, |waker| future.as_mut().poll(&mut Context::from_waker(waker)));
    result.unwrap_or_else(|| Err(thread_ended()))
}

pub(super) fn thread_ended() -> Error {
    Error::unavailable("the store's thread has ended")
}
