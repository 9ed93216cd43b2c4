//! What the store's thread, the handler and the timer share about one claimed task.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use crate::clock::Time;
use crate::durable::clock::Clock;
use crate::durable::record::Record;
use crate::pool::stored::Stopper;
use crate::spare::{self, Lane};
use crate::sync::Mutex;

/// The stages. A ticket leaves the first one once, for whoever comes first.
const WAITING: u8 = 0;
const STARTED: u8 = 1;
const WITHDRAWN: u8 = 2;

/// A sandbox cannot tell an async handler that waits for an answer from one that hangs. One that has
/// not been polled for this long is taken to hang.
const SEEMS_TO_HANG: Duration = Duration::from_millis(750);

pub(crate) struct Ticket {
    pub(crate) record: Record,
    clock: Clock,
    claimed_at: Time,
    stage: AtomicU8,
    notes: Mutex<Notes>,
}

/// Why a task is told to stop. The later reason outranks the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stop {
    TimedOut,
    /// It was cancelled or recalled, or its claim may go to another process.
    Revoked,
}

/// What decides a run that has failed.
#[derive(Clone, Copy, Default)]
pub(super) struct Wishes {
    pub(super) stop: Option<Stop>,
    pub(super) gives_up: bool,
    pub(super) retry_after: Option<Duration>,
}

#[derive(Default)]
struct Notes {
    wishes: Wishes,
    /// There from the launch until it is used.
    stopper: Option<Stopper>,
    /// When an async handler's last poll ended. `None` before the first, and during each.
    idle_since: Option<Instant>,
}

impl Ticket {
    pub(crate) fn new(record: Record, clock: &Clock, claimed_at: Time) -> Self {
        let (stage, notes) = (AtomicU8::new(WAITING), Mutex::default());
        Self { record, clock: clock.clone(), claimed_at, stage, notes }
    }

    pub(super) fn age(&self) -> Duration {
        self.record.age + self.clock.now().since(self.claimed_at)
    }

    /// False if it has been withdrawn.
    pub(super) fn start(&self) -> bool {
        self.leave_waiting(STARTED)
    }

    /// True if the task had not started. Then it never will, and the caller gives it back.
    pub(crate) fn withdraw(&self) -> bool {
        self.leave_waiting(WITHDRAWN)
    }

    fn leave_waiting(&self, stage: u8) -> bool {
        self.stage.compare_exchange(WAITING, stage, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.stage.load(Ordering::Acquire) == WAITING
    }

    /// Notes for how long the handler has had nothing to do.
    #[cfg(feature = "tokio")]
    pub(super) fn note_poll<R>(&self, poll: impl FnOnce() -> R) -> R {
        self.notes.lock().idle_since = None;
        let result = poll();
        self.notes.lock().idle_since = Some(Instant::now());
        result
    }

    pub(crate) fn seems_to_hang(&self) -> bool {
        let Notes { wishes, idle_since, .. } = *self.notes.lock();
        wishes.stop.is_none() && idle_since.is_some_and(|since| since.elapsed() >= SEEMS_TO_HANG)
    }

    pub(super) fn wishes(&self) -> Wishes {
        self.notes.lock().wishes
    }

    pub(super) fn wish(&self, change: impl FnOnce(&mut Wishes)) {
        change(&mut self.notes.lock().wishes);
    }

    /// The task may have been told to stop before its launch returned.
    pub(super) fn set_stopper(&self, stopper: Stopper) {
        let mut notes = self.notes.lock();
        if notes.wishes.stop.is_some() {
            drop(notes);
            stop_all(vec![stopper]);
        } else {
            notes.stopper = Some(stopper);
        }
    }

    /// Records why the task is to stop. The result is for [`stop_all`].
    #[must_use]
    pub(crate) fn ask_to_stop(&self, reason: Stop) -> Option<Stopper> {
        let mut notes = self.notes.lock();
        notes.wishes.stop = notes.wishes.stop.max(Some(reason));
        notes.stopper.take()
    }
}

/// Stopping a task runs its `on_cancel` callbacks, so it needs another thread.
pub(crate) fn stop_all(stoppers: Vec<Stopper>) {
    if !stoppers.is_empty() {
        spare::queue(Lane::Wakers, stoppers.into_iter(), |stopper| stopper.stop());
    }
}
