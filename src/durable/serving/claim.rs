//! One attempt, from its launch to its report. Blocking and async handlers share all of this.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::attempt::{self, Attempt};
use super::consumer::{Consumer, Report};
use super::ticket::{Stop, Ticket};
use super::timeouts::Deadline;
use crate::contain::{self, panic_message};
use crate::durable::mailbox::Mailbox;
use crate::durable::payload::{self, Undecodable};
use crate::durable::record::{Cause, Outcome, Setback};
use crate::pool::stored::StoredEnd;
use crate::{CancelToken, task};

/// Why a run did not succeed.
pub(super) enum Failure {
    Error(String),
    Panic(String),
    Undecodable(Undecodable),
    /// An async handler was dropped, because it was told to stop.
    #[cfg(feature = "tokio")]
    Dropped,
}

impl Failure {
    pub(super) fn of(error: impl Display) -> Self {
        // The alternate form makes `anyhow` and its like show the whole chain of causes.
        Self::Error(format!("{error:#}"))
    }
}

/// The pool's side of a claimed task. Dropping it before `finish` gives the task back.
pub(crate) struct Claim {
    consumer: Arc<Consumer>,
    ticket: Arc<Ticket>,
    payload: Vec<u8>,
    began: Option<Instant>,
    deadline: Option<Deadline>,
    has_ended: bool,
    #[cfg(feature = "tracing")]
    span: tracing::Span,
}

impl Claim {
    pub(super) fn new(consumer: Arc<Consumer>, ticket: Arc<Ticket>, payload: Vec<u8>) -> Self {
        Self {
            consumer,
            ticket,
            payload,
            began: None,
            deadline: None,
            has_ended: false,
            #[cfg(feature = "tracing")]
            span: tracing::Span::none(),
        }
    }

    /// False if the task must not run after all.
    pub(super) fn start(&mut self) -> bool {
        let (consumer, now) = (&self.consumer, Instant::now());
        if !consumer.is_open() || !consumer.mailbox.has_lease(now) || !self.ticket.start() {
            return false;
        }
        self.began = Some(now);
        self.deadline = consumer.timeouts.as_ref().map(|timeouts| timeouts.watch(&self.ticket));
        #[cfg(feature = "tracing")]
        {
            let (queue, id) = (&*consumer.queue, self.ticket.record.task_id);
            let number = attempt::number(&self.ticket);
            self.span = tracing::info_span!(parent: None, "attempt", queue, id, number);
        }
        true
    }

    pub(super) fn attempt(&self, token: CancelToken) -> Attempt {
        Attempt::new(&self.ticket, token)
    }

    pub(super) fn decode<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        payload::decode(&self.payload).map_err(Failure::Undecodable)
    }

    /// A failure of this run will not be counted.
    #[cfg(feature = "tokio")]
    pub(super) fn revoke(&self) {
        self.ticket.wish(|wishes| wishes.stop = Some(Stop::Revoked));
    }

    /// [`enter`](Self::enter), for one poll of an async handler.
    #[cfg(feature = "tokio")]
    pub(super) fn poll<R>(&self, poll: impl FnOnce() -> R) -> Result<R, Failure> {
        self.ticket.note_poll(|| self.enter(|| Ok(poll())))
    }

    /// Runs a piece of the application's code as a part of this attempt.
    pub(super) fn enter<R>(&self, code: impl FnOnce() -> Result<R, Failure>) -> Result<R, Failure> {
        #[cfg(feature = "tracing")]
        let _in_span = self.span.enter();
        let caught = || catch_unwind(AssertUnwindSafe(code));
        let (result, gave_up) = task::run_as_attempt(attempt::number(&self.ticket), caught);
        if gave_up {
            self.ticket.wish(|wishes| wishes.gives_up = true);
        }
        result.unwrap_or_else(|panic| {
            let message = panic_message(&*panic);
            if let Some(sandbox) = self.consumer.pool.sandbox_clock() {
                let (id, queue) = (self.ticket.record.task_id, &self.consumer.queue);
                sandbox.note_panic(format!("task {id} of queue \"{queue}\""), message);
            }
            let failure = Failure::Panic(format!("panicked: {message}"));
            contain::release(panic);
            Err(failure)
        })
    }

    /// Reports the run, and launches the next task. If it returns the mailbox, the caller must flush
    /// it before it ends.
    ///
    /// That is because the last attempt stays until all the reports are committed. So a drain or a
    /// `wait_idle` waits for them too, and no worker waits while the queue has more for it to do.
    pub(super) fn finish(mut self, run: Result<(), Failure>) -> (StoredEnd, Option<Arc<Mailbox>>) {
        let has_panicked = matches!(run, Err(Failure::Panic(_)));
        let outcome = run.map_or_else(|failure| self.judge(failure), |()| Outcome::Done);
        let end = match &outcome {
            Outcome::Done => StoredEnd::Succeeded,
            Outcome::Released => StoredEnd::Returned,
            Outcome::Setback(Setback { retry_in, .. }) if has_panicked => {
                StoredEnd::Panicked { is_retried: retry_in.is_some() }
            }
            Outcome::Setback(Setback { retry_in: Some(_), .. }) => StoredEnd::Retried,
            Outcome::Setback(Setback { retry_in: None, .. }) => StoredEnd::Failed,
        };
        self.report(outcome);
        let is_last = self.consumer.count_out(true);
        (end, is_last.then(|| Arc::clone(&self.consumer.mailbox)))
    }

    /// Ends a claim that has not been finished. The result is as for `finish`.
    pub(super) fn give_back(&mut self) -> Option<Arc<Mailbox>> {
        if std::mem::replace(&mut self.has_ended, true) {
            return None;
        }
        // A ticket that the store's thread has withdrawn gets no report.
        if self.began.is_some() || self.ticket.withdraw() {
            self.report(Outcome::Released);
        }
        // The store's thread launches the next. A launch that is refused would lead back here.
        let is_last = self.consumer.count_out(false);
        is_last.then(|| Arc::clone(&self.consumer.mailbox))
    }

    /// The table in the documentation of [`Attempt`].
    fn judge(&self, failure: Failure) -> Outcome {
        let (settings, record) = (&self.consumer.settings, &self.ticket.record);
        let wishes = self.ticket.wishes();
        if wishes.stop == Some(Stop::Revoked) || self.consumer.pool.is_past_deadline() {
            return Outcome::Released;
        }
        let error = match failure {
            Failure::Error(text) | Failure::Panic(text) => Some(text),
            #[cfg(feature = "tokio")]
            Failure::Dropped => None,
            Failure::Undecodable(Undecodable { summary, detail }) => {
                return Outcome::Setback(Setback {
                    cause: Cause::Undecodable(format!("the payload does not decode: {summary}")),
                    error: format!("the payload does not decode: {detail}"),
                    retry_in: settings
                        .retry_undecodable(record.undecodable_for.unwrap_or_default()),
                });
            }
        };
        let timeout = settings.timeout.filter(|_| wishes.stop == Some(Stop::TimedOut));
        let (cause, retry_in) = if wishes.gives_up {
            (Cause::Failed, None)
        } else if timeout.is_none() && wishes.retry_after.is_some() {
            (Cause::PutOff, wishes.retry_after)
        } else {
            (Cause::Failed, settings.retry.after(record.failures + 1))
        };
        Outcome::Setback(Setback { cause, error: describe(timeout, error), retry_in })
    }

    fn report(&mut self, outcome: Outcome) {
        self.has_ended = true;
        let consumer = &self.consumer;
        if let (Some(timeouts), Some(deadline)) = (&consumer.timeouts, self.deadline) {
            timeouts.forget(deadline);
        }
        let ran_for = self.began.map(|began| began.elapsed());
        let report =
            Report { consumer: consumer.id, ticket: Arc::clone(&self.ticket), outcome, ran_for };
        // If the store is gone or sick, the task stays claimed for now, and is not lost.
        let _ = consumer.mailbox.post(|mail| mail.reports.push(report));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(mailbox) = self.give_back() {
            let _ = mailbox.flush();
        }
    }
}

fn describe(timeout: Option<Duration>, error: Option<String>) -> String {
    match (timeout.map(humantime::format_duration), error) {
        (Some(limit), Some(error)) => format!("timed out after {limit}: {error}"),
        (Some(limit), None) => format!("timed out after {limit}"),
        (None, error) => error.unwrap_or_default(),
    }
}
