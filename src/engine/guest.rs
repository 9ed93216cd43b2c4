//! A running task that no worker looks after: one run by its caller or by a task that joins it, an
//! `install`, or a tracked future.

use std::sync::Arc;
use std::task::Waker;

use super::context::{self, Frame};
use super::outlet::Holder;
use super::{Engine, Locked};
use crate::job::{Job, Ran};
use crate::ledger::End;

/// Holds the task's slot. If it is dropped unfinished, so is the task.
pub(crate) struct Guest {
    /// `None` while it is on a thread's stack, and once the task has ended.
    frame: Option<Frame>,
}

impl Guest {
    #[inline]
    pub(super) fn new(engine: &Arc<Engine>, slot: usize) -> Self {
        Self { frame: Some(Frame::new(Arc::clone(engine), Some(slot))) }
    }

    /// Starts an accepted job, releases the locks, and runs it on this thread.
    pub(super) fn run(mut locked: Locked<'_>, mut job: Job) {
        let engine = locked.engine;
        let slot = locked.outlet.open_slot(Holder::Caller, None);
        locked.outlet.start(slot, &job);
        drop(locked);
        let mut guest = Self::new(engine, slot);
        match guest.enter(|| job.run(&engine.name)) {
            Ran::Ended(end) => guest.finish(end),
            Ran::HandedOver => guest.frame = None,
        }
    }

    /// `None` once the task has ended.
    pub(crate) fn engine(&self) -> Option<&Arc<Engine>> {
        self.frame.as_ref().map(|frame| &frame.engine)
    }

    /// Runs `f` as part of the task.
    #[inline]
    pub(crate) fn enter<R>(&mut self, f: impl FnOnce() -> R) -> R {
        context::enter(&mut self.frame, f)
    }

    /// Has `waker` woken at the deadline. False if that has passed.
    pub(crate) fn wake_at_deadline(&self, waker: Waker) -> bool {
        let Some((engine, slot)) = self.place() else {
            return true;
        };
        let _replaced = engine.outlet.lock().slots[slot].waker.replace(waker);
        // The deadline sets its flag before it collects the wakers under that lock.
        !engine.state.load().is_cut()
    }

    /// Ends the task, unless it has ended.
    pub(crate) fn finish(&mut self, end: End) {
        if let Some((engine, slot)) = self.place() {
            let mut outlet = engine.outlet.lock();
            let remains = outlet.finish(slot, end, engine.state.load());
            let closed = outlet.slots.remove(slot);
            if closed.holder == Holder::Install
                || outlet.is_room_wanted()
                || !outlet.want_idle.is_empty()
            {
                let mut locked = engine.lock_intake_too(outlet);
                if closed.holder == Holder::Install {
                    locked.end_turn();
                }
                locked.notify();
            } else {
                drop(outlet);
            }
            remains.release();
        }
        self.frame = None;
    }

    pub(super) fn place(&self) -> Option<(&Arc<Engine>, usize)> {
        let frame = self.frame.as_ref().filter(|frame| !frame.engine.is_orphaned())?;
        Some((&frame.engine, frame.slot?))
    }
}

impl Drop for Guest {
    #[inline]
    fn drop(&mut self) {
        if self.frame.is_some() {
            self.finish(End::Unpolled);
        }
    }
}
