//! One call of `serve`: it launches claimed tasks, no more at once than its concurrency allows.

use std::collections::VecDeque;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::claim::Claim;
use super::settings::Settings;
use super::ticket::Ticket;
use super::timeouts::Timeouts;
use crate::durable::clock::Clock;
use crate::durable::mailbox::Mailbox;
use crate::durable::record::Outcome;
use crate::pool::stored::{Stopper, Stored};
use crate::sync::{Mutex, unique_id};
use crate::{Pool, RejectReason};

/// A handler, and the way in which it is run.
pub(crate) trait Launcher: Send + Sync {
    fn is_async(&self) -> bool;

    /// A refusal drops the claim, which gives the task back.
    fn launch(&self, pool: &Pool, task: Stored, claim: Claim) -> Result<Stopper, RejectReason>;
}

/// What a task tells the store's thread.
pub(crate) struct Report {
    pub(crate) consumer: u64,
    pub(crate) ticket: Arc<Ticket>,
    pub(crate) outcome: Outcome,
    /// `None` if it did not start.
    pub(crate) ran_for: Option<Duration>,
}

/// A claimed task that has not been launched.
pub(crate) struct Job {
    pub(crate) ticket: Arc<Ticket>,
    pub(crate) payload: Vec<u8>,
    /// It goes to the front of the pool's queue, whatever its own priority.
    pub(crate) goes_first: bool,
}

pub(crate) struct Consumer {
    pub(crate) id: u64,
    pub(crate) queue: Arc<str>,
    pub(crate) pool: Pool,
    pub(crate) settings: Settings,
    pub(crate) timeouts: Option<Arc<Timeouts>>,
    pub(super) mailbox: Arc<Mailbox>,
    /// Where `serve` was called, for the pool's reports.
    site: &'static Location<'static>,
    launcher: Box<dyn Launcher>,
    is_stopped: AtomicBool,
    was_refused: AtomicBool,
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Job>,
    /// How many `Claim`s there are that have not ended.
    launched: usize,
    /// The most that may be launched.
    limit: usize,
}

impl Consumer {
    #[track_caller]
    pub(crate) fn new(
        queue: Arc<str>,
        pool: Pool,
        settings: Settings,
        launcher: Box<dyn Launcher>,
        mailbox: Arc<Mailbox>,
    ) -> Self {
        let clock: &Clock = mailbox.clock();
        Self {
            id: unique_id(),
            timeouts: settings.timeout.map(|limit| Timeouts::new(limit, clock.clone())),
            site: Location::caller(),
            is_stopped: AtomicBool::new(false),
            was_refused: AtomicBool::new(false),
            line: Mutex::default(),
            queue,
            pool,
            settings,
            launcher,
            mailbox,
        }
    }

    pub(crate) fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.is_stopped.load(Ordering::Acquire) && !self.pool.is_closed()
    }

    pub(crate) fn is_async(&self) -> bool {
        self.launcher.is_async()
    }

    /// How many of its attempts can run at once, on a pool of this many threads.
    pub(crate) fn concurrency(&self, threads: usize) -> usize {
        let wanted = self.settings.concurrency.unwrap_or(threads);
        if self.is_async() { wanted } else { wanted.min(threads) }
    }

    /// Whether the pool has refused a task since this was last asked.
    pub(crate) fn take_refusal(&self) -> bool {
        self.was_refused.swap(false, Ordering::AcqRel)
    }

    /// Adds tasks to the line, and launches what there is room for.
    pub(crate) fn add(self: &Arc<Self>, jobs: Vec<Job>, threads: usize) {
        let is_limited_by_pool = !self.is_async() && self.settings.concurrency.is_none();
        let mut line = self.line.lock();
        line.limit = if is_limited_by_pool { usize::MAX } else { self.concurrency(threads) };
        line.waiting.extend(jobs);
        drop(line);
        self.launch_waiting();
    }

    /// Lets go of the tasks in the line that have been withdrawn.
    pub(crate) fn drop_withdrawn(&self) {
        self.line.lock().waiting.retain(|job| job.ticket.is_waiting());
    }

    pub(crate) fn launch_waiting(self: &Arc<Self>) {
        while let Some(Job { ticket, payload, goes_first }) = self.next_job() {
            let level = ticket.record.level;
            let priority = if goes_first { crate::Priority::High } else { level.into() };
            let (queue, id) = (Arc::clone(&self.queue), ticket.record.task_id as u64);
            let task = Stored { queue, id, priority, site: self.site };
            let claim = Claim::new(Arc::clone(self), Arc::clone(&ticket), payload);
            match self.launcher.launch(&self.pool, task, claim) {
                Ok(stopper) => ticket.set_stopper(stopper),
                // The store's thread then recalls the rest of the line.
                Err(RejectReason::Full | RejectReason::NoThread) => {
                    return self.was_refused.store(true, Ordering::Release);
                }
                Err(_) => return self.stop(),
            }
        }
    }

    fn next_job(&self) -> Option<Job> {
        if !self.is_open() {
            return None;
        }
        let mut line = self.line.lock();
        if line.launched >= line.limit {
            return None;
        }
        let job = line.waiting.pop_front()?;
        line.launched += 1;
        Some(job)
    }

    /// Counts out a claim that has ended. True if it was the last.
    pub(super) fn count_out(self: &Arc<Self>, launches_next: bool) -> bool {
        let mut line = self.line.lock();
        line.launched -= 1;
        if launches_next && !line.waiting.is_empty() {
            drop(line);
            self.launch_waiting();
            line = self.line.lock();
        }
        line.launched == 0
    }
}
