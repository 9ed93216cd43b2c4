//! Waiting for a scope's tasks, and learning whether all of them did their work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::contain;
use crate::engine::{Engine, context, join};
use crate::error::JoinError;
use crate::job::{Place, Resolution, Taken, Task, TaskRef};
use crate::ledger::{Ending, Period};
use crate::pool::handle::seen_panic;
use crate::sync::Mutex;

pub(super) struct Progress {
    engine: Arc<Engine>,
    is_cancelled: AtomicBool,
    /// The first panic, or else the first other failure.
    failure: Mutex<Option<JoinError>>,
}

impl Progress {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self { engine, is_cancelled: AtomicBool::new(false), failure: Mutex::default() }
    }

    #[inline]
    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// A canceller sets this and then takes the pool's locks, and a submitter reads it under one of
    /// them. So one of the two sees what the other did.
    #[inline]
    pub(super) fn cancel_flag(&self) -> &AtomicBool {
        &self.is_cancelled
    }

    #[inline]
    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }

    pub(super) fn mark_cancelled(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// Withdraws the task, or tells it to stop. True if it was withdrawn.
    pub(super) fn cancel(&self, task: &Task) -> bool {
        if !task.is_resolved() {
            self.fail(JoinError::Cancelled);
        }
        join::cancel(&self.engine, task)
    }

    pub(super) fn fail(&self, error: JoinError) {
        let mut failure = self.failure.lock();
        let is_panic = |error: &JoinError| matches!(error, JoinError::Panicked(_));
        let is_news = failure.as_ref().is_none_or(|first| is_panic(&error) && !is_panic(first));
        let unwanted = if is_news { failure.replace(error) } else { Some(error) };
        drop(failure);
        if let Some(JoinError::Panicked(panic)) = unwanted {
            contain::release(panic.into_payload());
        }
    }

    pub(super) fn into_failure(self) -> Option<JoinError> {
        self.failure.into_inner()
    }

    /// Waits for the `first` task, and perhaps for a `later` one.
    pub(super) fn wait_for(&self, first: &TaskRef, later: Option<&TaskRef>) {
        // Waiting for the later one saves a wake-up for each in between. But a thread of the pool may
        // run what it waits for, and must keep the order.
        let is_own_thread = context::home() == Some(self.engine.id());
        // Its submitter may still wait for room, and a circle through that wait would not be seen.
        let may_hide_circle =
            |task: &Task| task.place() == Place::Nowhere && context::works_for(|_| true);
        if let Some(later) = later
            && !is_own_thread
            && !may_hide_circle(later)
        {
            join::wait_for_scoped(&self.engine, later);
        }
        join::wait_for_scoped(&self.engine, first);
    }

    pub(super) fn note_cleared(&self, task: &Task, taken: Taken) {
        let error = match (taken, task.resolution(), task.place()) {
            (Taken::Panic(payload), ..) => seen_panic(&self.engine, task, payload),
            (_, Some(Resolution::Withdrawn), _) => JoinError::Cancelled,
            (_, Some(Resolution::Abandoned), _) => JoinError::Abandoned,
            (_, Some(Resolution::Ran), Place::Ended(entry)) => match (entry.ending, entry.period) {
                // One that ends after the shutdown, and was not abandoned, has waited for it.
                (Ending::Succeeded, Period::Open | Period::Draining | Period::Over) => return,
                // Its handle has taken the panic, and has noted it.
                (Ending::Panicked, _) => return,
                // The deadline has told it to stop.
                _ => JoinError::Cancelled,
            },
            _ => JoinError::Dropped,
        };
        self.fail(error);
    }
}
