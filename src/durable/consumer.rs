//! Running claimed tasks on a pool. This is the store's only contact with [`Pool`].

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::mailbox::Mailbox;
use super::record::{Outcome, Record};
use crate::contain::{OneLine, panic_message};
use crate::{Pool, Priority, RejectReason, TaskHandle, spare, task};

thread_local! {
    static TASK_ID: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The id of the stored task that this thread is running, or `None` outside a handler.
///
/// It is the same on every attempt, and no other task of the store ever has it. So it can serve as
/// an idempotency key.
///
/// ```
/// fn charge(cents: u64) -> std::io::Result<()> {
///     let id = pool_factory::durable::task_id().unwrap_or_default();
///     println!("POST /charges?cents={cents}\nIdempotency-Key: charge-{id}");
///     Ok(())
/// }
/// ```
pub fn task_id() -> Option<u64> {
    TASK_ID.get()
}

/// Decodes a payload and runs it. The number is the attempt.
pub(super) type Handler = Box<dyn Fn(&[u8], u32) -> Outcome + Send + Sync>;

/// One call of `serve`.
pub(super) struct Consumer {
    pub(super) queue: Arc<str>,
    pool: Pool,
    /// Where `serve` was called, for the pool's reports and log lines.
    site: &'static Location<'static>,
    handler: Handler,
    mailbox: Arc<Mailbox>,
    is_stopped: AtomicBool,
    /// How many of its claims are queued or running in the pool.
    in_pool: AtomicUsize,
}

/// What a task tells the store's thread.
pub(super) struct Report {
    pub(super) id: i64,
    pub(super) owner: i64,
    pub(super) outcome: Outcome,
    /// `None` if it did not start.
    pub(super) ran_for: Option<Duration>,
}

/// The store's side of a task in the pool.
pub(super) struct Ticket {
    /// Set by whoever comes first: the task as it starts or is dropped, or the store as it recalls it.
    is_taken: Arc<AtomicBool>,
    handle: Option<TaskHandle<Result<(), String>>>,
}

impl Ticket {
    /// True if the task had not started. Then it never will, and it sends no report.
    pub(super) fn recall(&self) -> bool {
        !self.is_taken.swap(true, Ordering::AcqRel)
    }

    /// Takes what [`cancel`] needs. There is one only the first time.
    pub(super) fn take_handle(&mut self) -> Option<TaskHandle<Result<(), String>>> {
        self.handle.take()
    }
}

/// Withdraws or interrupts tasks. That runs their `on_cancel` callbacks, so it needs another thread.
pub(super) fn cancel(handles: Vec<TaskHandle<Result<(), String>>>) {
    if !handles.is_empty() {
        spare::run(move || handles.iter().for_each(|handle| _ = handle.cancel()));
    }
}

impl Consumer {
    #[track_caller]
    pub(super) fn new(
        queue: Arc<str>,
        pool: Pool,
        handler: Handler,
        mailbox: Arc<Mailbox>,
    ) -> Self {
        let (is_stopped, in_pool) = Default::default();
        Self { queue, pool, site: Location::caller(), handler, mailbox, is_stopped, in_pool }
    }

    pub(super) fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Acquire)
    }

    pub(super) fn is_open(&self) -> bool {
        !self.is_stopped() && !self.pool.is_closed()
    }

    pub(super) fn threads(&self) -> usize {
        self.pool.max_threads().max(1)
    }

    /// How many more tasks to give the pool. A paused one would keep them from other replicas.
    pub(super) fn room(&self) -> usize {
        if self.is_paused() { 0 } else { self.pool.room() }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.pool.is_paused()
    }

    /// Counts tasks in before they are submitted, so that the first does not think it is the last.
    pub(super) fn expect(&self, tasks: usize) {
        self.in_pool.fetch_add(tasks, Ordering::AcqRel);
    }

    /// Hands an expected task to the pool, without waiting.
    pub(super) fn submit(
        self: &Arc<Self>,
        record: &Record,
        level: usize,
        payload: Vec<u8>,
    ) -> Result<Ticket, RejectReason> {
        let is_taken = Arc::new(AtomicBool::new(false));
        let claim = Claim {
            consumer: Arc::clone(self),
            id: record.id,
            owner: record.owner,
            attempt: u32::try_from(record.failures + 1).unwrap_or(u32::MAX),
            payload,
            is_taken: Arc::clone(&is_taken),
        };
        let submitted = self
            .pool
            .task_with(claim, Claim::run)
            .rescue(|claim: Claim, _| claim.release())
            .stored(self.site)
            .priority([Priority::High, Priority::Normal, Priority::Low][level])
            .try_submit();
        match submitted {
            Ok(handle) => Ok(Ticket { is_taken, handle: Some(handle) }),
            Err(refusal) => {
                self.forget(1);
                Err(refusal.reason())
            }
        }
    }

    /// Counts out tasks that were refused or recalled.
    pub(super) fn forget(&self, tasks: usize) {
        self.in_pool.fetch_sub(tasks, Ordering::AcqRel);
    }
}

/// The pool's side of a claimed task.
struct Claim {
    consumer: Arc<Consumer>,
    id: i64,
    owner: i64,
    attempt: u32,
    payload: Vec<u8>,
    is_taken: Arc<AtomicBool>,
}

impl Claim {
    /// An error or a panic goes on to the pool, which counts and logs it.
    fn run(&mut self) -> Result<(), String> {
        let began = Instant::now();
        let Consumer { queue, handler, mailbox, .. } = &*self.consumer;
        if self.consumer.is_stopped() || !mailbox.has_lease(began) {
            self.release();
            return Ok(());
        }
        if self.is_taken.swap(true, Ordering::AcqRel) {
            return Ok(());
        }
        // A handler that joins a task may run another stored task on its own thread.
        let outer = TASK_ID.replace(Some(self.id as u64));
        let ran = catch_unwind(AssertUnwindSafe(|| handler(&self.payload, self.attempt)));
        TASK_ID.set(outer);

        let ran_for = Some(began.elapsed());
        match ran {
            Ok(outcome) => {
                let result = match &outcome {
                    Outcome::Failed { error, .. } | Outcome::Undecodable { error, .. } => {
                        Err(format!("task {} of queue \"{queue}\": {}", self.id, OneLine(error)))
                    }
                    Outcome::Done | Outcome::Released | Outcome::Crashed { .. } => Ok(()),
                };
                let was_stopped = result.is_err() && task::is_cancelled();
                self.report(if was_stopped { Outcome::Released } else { outcome }, ran_for);
                result
            }
            Err(panic) => {
                let error = format!("panicked: {}", panic_message(&*panic));
                let failed = Outcome::Failed { error, retry_in: None };
                // An `unwrap` of a cancelled wait must not bury a sound task.
                self.report(if task::is_cancelled() { Outcome::Released } else { failed }, ran_for);
                resume_unwind(panic)
            }
        }
    }

    /// Gives the task back, unless it has run or has been recalled.
    fn release(&self) {
        if !self.is_taken.swap(true, Ordering::AcqRel) {
            self.report(Outcome::Released, None);
        }
    }

    fn report(&self, outcome: Outcome, ran_for: Option<Duration>) {
        let Consumer { mailbox, in_pool, .. } = &*self.consumer;
        let report = Report { id: self.id, owner: self.owner, outcome, ran_for };
        // If the store is gone or sick, the task stays claimed for now, and is not lost.
        let _ = mailbox.post(|mail| mail.reports.push(report));
        // The last one stays until all the reports are committed. So a drain or a `wait_idle` waits
        // for them too, and no worker waits while the queue has more for it to do.
        if in_pool.fetch_sub(1, Ordering::AcqRel) == 1 {
            let _ = mailbox.flush();
        }
    }
}
