//! [`Attempt`]: what a handler can learn about its run, and ask for.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::ticket::Ticket;
use crate::CancelToken;

/// One run of a stored task. A clone can go along into a spawned future or a parallel piece.
///
/// ```no_run
/// use pool_factory::PoolFactory;
/// use pool_factory::durable::{Attempt, Store};
/// use std::time::Duration;
///
/// # fn post(_: u64, _: &str) -> u16 { 200 }
/// let charges = Store::open("tasks.db")?.queue::<u64>("charges")?;
/// charges.serve_with(&PoolFactory::get("io"), |cents, attempt: Attempt| {
///     let status = post(cents, &attempt.idempotency_key());
///     match status {
///         200 => return Ok(()),
///         400 => attempt.give_up(),
///         429 => attempt.retry_after(Duration::from_secs(30)),
///         _ => {}
///     }
///     Err(format!("the bank answered {status}"))
/// })?;
/// # Ok::<(), pool_factory::durable::Error>(())
/// ```
///
/// `Ok` always completes the task. After an error or a panic, the first of these that applies decides:
///
/// | | The task |
/// |---|---|
/// | It was [cancelled](crate::durable::Queue::cancel) | Is deleted. |
/// | The shutdown's deadline came, or the store lost its claims | Goes back, and no failure is counted. |
/// | [`give_up`](Self::give_up) | Becomes a dead letter. |
/// | Its [timeout](crate::durable::Queue::timeout) ran out | Is retried, and a failure is counted. |
/// | [`retry_after`](Self::retry_after) | Runs again after that time, and no failure is counted. |
/// | None of these | Is retried, and a failure is counted. |
#[derive(Clone)]
pub struct Attempt {
    ticket: Arc<Ticket>,
    token: CancelToken,
}

impl Attempt {
    pub(super) fn new(ticket: &Arc<Ticket>, token: CancelToken) -> Self {
        Self { ticket: Arc::clone(ticket), token }
    }

    /// The task's id, which is the same on every attempt. A [`Filter`](crate::durable::Filter) finds
    /// the task by it. A database that is restored from a backup gives later ids out again.
    pub fn task_id(&self) -> u64 {
        self.ticket.record.task_id as u64
    }

    /// Text that is the same on every attempt, and that no other task of the store ever has, even
    /// after a restore. It has at most 40 characters: digits, and one hyphen.
    pub fn idempotency_key(&self) -> String {
        format!("{}-{}", self.ticket.record.created, self.task_id())
    }

    /// 1 plus the failures that were counted.
    pub fn number(&self) -> u32 {
        number(&self.ticket)
    }

    /// How long ago the task was pushed.
    pub fn age(&self) -> Duration {
        self.ticket.age()
    }

    /// Fires when this run is told to stop: by its timeout, a cancel, the shutdown's deadline, or the
    /// loss of its claim.
    pub fn token(&self) -> CancelToken {
        self.token.clone()
    }

    /// If this run fails, the task becomes a dead letter.
    pub fn give_up(&self) {
        self.ticket.wish(|wishes| wishes.gives_up = true);
    }

    /// If this run fails, the next one comes after `delay`, and no failure is counted. So the retries
    /// never run out: use [`age`](Self::age) to decide when to [`give_up`](Self::give_up). If the delay
    /// comes from another service, set a lower bound, since zero would retry without a pause.
    pub fn retry_after(&self, delay: Duration) {
        self.ticket.wish(|wishes| wishes.retry_after = Some(delay));
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut attempt = f.debug_struct("Attempt");
        attempt.field("task_id", &self.task_id()).field("number", &self.number());
        attempt.finish_non_exhaustive()
    }
}

pub(super) fn number(ticket: &Ticket) -> u32 {
    u32::try_from(ticket.record.failures + 1).unwrap_or(u32::MAX)
}
