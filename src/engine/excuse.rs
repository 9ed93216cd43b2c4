//! Waiting for a pool from inside it. A task that does so is excused from the wait, and a stand-in
//! thread runs the tasks that are queued behind it.

use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use super::{Engine, Identity, Locked, context, unique_id};
use crate::sync::Parker;

/// What a task waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// The end of a drain. Nobody inside the pool waits for such a task, nor does the drain.
    Drain,
    /// An idle pool. The task has work ahead of it, so a drain does wait for it.
    Idle,
}

/// Excuses the tasks that this thread is in, until it is dropped.
#[must_use]
pub(crate) struct Excuse {
    wait: Wait,
    entries: Vec<Entry>,
}

struct Entry {
    engine: Arc<Engine>,
    /// `None` for code on a pool's thread that is no task of ours.
    slot: Option<usize>,
    has_stand_in: bool,
}

impl Excuse {
    pub(crate) fn from_every_drain() -> Self {
        Self::from_drain_of(|_| true)
    }

    pub(crate) fn from_drain_of(pools: impl Fn(Identity) -> bool) -> Self {
        // Which task a stolen piece belongs to is not known. Excusing some task could lose another
        // one's work in silence, so none is.
        Self::new(Wait::Drain, Self::frames(pools).into_iter().filter(|(_, slot)| slot.is_some()))
    }

    fn frames(pools: impl Fn(Identity) -> bool) -> Vec<(Arc<Engine>, Option<usize>)> {
        context::collect(|frame| {
            let applies = pools(frame.engine.id) && !frame.engine.is_orphaned();
            applies.then(|| (Arc::clone(&frame.engine), frame.slot))
        })
    }

    fn new(wait: Wait, tasks: impl Iterator<Item = (Arc<Engine>, Option<usize>)>) -> Self {
        let entries = tasks.filter_map(|(engine, slot)| {
            let has_stand_in = engine.lock().excuse(slot, wait)?;
            Some(Entry { engine, slot, has_stand_in })
        });
        Self { wait, entries: entries.collect() }
    }
}

impl Drop for Excuse {
    fn drop(&mut self) {
        for Entry { engine, slot, has_stand_in } in self.entries.drain(..) {
            let mut locked = engine.lock();
            locked.outlet.excused[self.wait as usize] -= 1;
            if let Some(slot) = slot {
                locked.outlet.slots[slot].notes().excused = None;
            }
            if has_stand_in {
                locked.intake.crew.stand_ins -= 1;
                locked.limits_changed();
            }
        }
    }
}

impl Locked<'_> {
    /// Says whether the task needed a stand-in. `None` if there is none, or it is excused already.
    fn excuse(&mut self, slot: Option<usize>, wait: Wait) -> Option<bool> {
        let mut holds_thread = true;
        if let Some(slot) = slot.map(|slot| &mut self.outlet.slots[slot]) {
            if slot.site.is_none() || slot.notes().excused.is_some() {
                return None;
            }
            slot.notes().excused = Some(wait);
            holds_thread = slot.holds_thread();
        }
        self.outlet.excused[wait as usize] += 1;
        if holds_thread {
            self.intake.crew.stand_ins += 1;
            self.limits_changed();
        }
        self.notify();
        Some(holds_thread)
    }
}

impl Engine {
    /// True if the pool was idle by `until`.
    pub(crate) fn wait_idle(self: &Arc<Self>, until: Option<Instant>) -> bool {
        if self.is_orphaned() {
            return true;
        }
        self.give_way();
        let mut frames = Excuse::frames(|pool| pool == self.id);
        let inside = !frames.is_empty();
        // A rayon thread's own frame stands for a task only when there is no other: then this is a
        // stolen piece, and the task that it belongs to is waiting for it.
        if frames.len() > 1 {
            frames.retain(|(_, slot)| slot.is_some());
        }
        let _excuse = Excuse::new(Wait::Idle, frames.into_iter());

        let ticket = unique_id();
        let idle = Parker::block_on(until, |waker| {
            let mut locked = self.lock();
            if locked.unfinished() == 0 || inside && locked.is_idle_but_for_excused() {
                return Poll::Ready(());
            }
            locked.outlet.want_idle.insert(ticket, waker.clone());
            Poll::Pending
        });
        self.outlet.lock().want_idle.remove(&ticket);
        idle.is_some()
    }
}
