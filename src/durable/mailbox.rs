//! How callers and tasks reach the store's thread.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use futures::channel::oneshot;

use super::clock::Clock;
use super::error::Error;
use super::record::NewRecord;
use super::schedule::Schedule;
use super::serving::consumer::{Consumer, Report};
use super::tables::outlook::Outlook;
use crate::pool::stored::Stopper;
use crate::sync::{self, Latch, Mutex};
use crate::sys::fork::ForkGeneration;
use crate::testing::{Supplier, Supply};

pub(super) type Reply<T> = oneshot::Sender<Result<T, Error>>;

/// Tasks that are stored together or not at all.
pub(super) struct Push {
    pub(super) queue: Arc<str>,
    pub(super) tasks: Vec<NewRecord>,
    pub(super) reply: Reply<()>,
}

/// A call of `recur`.
pub(super) struct Recurring {
    pub(super) queue: Arc<str>,
    pub(super) name: Arc<str>,
    pub(super) schedule: Schedule,
    pub(super) task: NewRecord,
}

/// A change to what the store does, in the order of the calls.
pub(super) enum Order {
    /// Count this queue for the metrics.
    Watch(Arc<str>),
    Serve(Arc<Consumer>),
    Recur(Recurring),
    /// End the schedules of this queue.
    StopRecurring(Arc<str>),
}

/// What a look from the beginning of the indexes has found, for each queue, and how long it took.
pub(super) type FullLook = (Vec<(Arc<str>, Outlook)>, Duration);

/// What a sandbox is told, and the attempts whose time is up by its clock.
pub(super) type CaughtUp = (Supply, Vec<Stopper>);

/// Those who wait for an answer, each with the time at which they asked, oldest first.
#[derive(Default)]
pub(super) struct Requests {
    pub(super) pushes: VecDeque<(Instant, Push)>,
    /// They wait until every claim that has ended is committed.
    pub(super) flushes: VecDeque<(Instant, Reply<()>)>,
    /// They wait for a look at everything that may have become due.
    pub(super) catch_ups: VecDeque<(Instant, Reply<CaughtUp>)>,
}

#[derive(Default)]
pub(super) struct Mail {
    pub(super) requests: Requests,
    pub(super) reports: Vec<Report>,
    pub(super) orders: Vec<Order>,
    pub(super) full_look: Option<FullLook>,
    /// Somebody cannot wait for the next poll.
    pub(super) wants_poll: bool,
    /// Claims that are ours, or whose owner is gone. One that we do not know of needs a sweep.
    pub(super) strays: Vec<i64>,
    /// The process is about to end in an orderly way.
    pub(super) is_exiting: bool,
    /// The last `Store` and `Queue` have been dropped.
    pub(super) is_abandoned: bool,
}

pub(super) struct Mailbox {
    /// `None` once the thread has ended.
    mail: Mutex<Option<Mail>>,
    thread: OnceLock<(ThreadId, Waker)>,
    clock: Clock,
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
            thread: OnceLock::new(),
            clock: Clock::current(),
            closed: Latch::new(),
            process: ForkGeneration::current(),
            created: Instant::now(),
            lease_end: AtomicU64::new(0),
        }
    }

    pub(super) fn clock(&self) -> &Clock {
        &self.clock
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
        if let Some((_, waker)) = self.thread.get() {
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
    pub(super) async fn flush_async(&self) -> Result<(), Error> {
        let asking =
            self.ask(|requests, reply| requests.flushes.push_back((Instant::now(), reply)));
        match asking.await {
            // The thread ends only once it has nothing left to write.
            Err(error) if error == thread_ended() => Ok(()),
            result => result,
        }
    }

    pub(super) fn flush(&self) -> Result<(), Error> {
        // The store's own thread gets here when it drops a claim that the pool has refused.
        let is_own_thread = self.thread.get().is_some_and(|(id, _)| *id == thread::current().id());
        if is_own_thread { Ok(()) } else { block_on(self.flush_async()) }
    }

    /// Waits until the thread has acted on a change that this process has made to the tables.
    pub(super) async fn notice_change(&self) {
        let _ = self.post(|mail| mail.wants_poll = true);
        // The change is committed, so an error here is no error of the call that made it.
        let _ = self.flush_async().await;
    }

    /// Makes the calling thread the one that reads the mail.
    pub(super) fn set_reader(&self, waker: Waker) {
        self.thread.get_or_init(|| (thread::current().id(), waker));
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

impl Supplier for Mailbox {
    fn catch_up(&self) -> Supply {
        let asking =
            self.ask(|requests, reply| requests.catch_ups.push_back((Instant::now(), reply)));
        let idle = || (Supply { is_busy: false, next_due: None }, Vec::new());
        let (supply, timed_out) = block_on(asking).unwrap_or_else(|_| idle());
        timed_out.iter().for_each(Stopper::stop);
        supply
    }
}

impl Requests {
    pub(super) fn append(&mut self, mut later: Self) {
        self.pushes.append(&mut later.pushes);
        self.catch_ups.append(&mut later.catch_ups);
        self.flushes.append(&mut later.flushes);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pushes.is_empty() && self.catch_ups.is_empty() && self.flushes.is_empty()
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
        for reply in overdue(&mut self.catch_ups, limit) {
            let _ = reply.send(Err(error.clone()));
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
