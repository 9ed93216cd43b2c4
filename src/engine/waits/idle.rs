//! Waiting for a pool to be idle.
//!
//! A task of that pool does not wait for itself. If its wait has no time limit, a stand-in thread runs
//! the tasks behind it. A wait with a limit gets none: the task may go on at any moment, and would then
//! run beside the stand-in, past the pool's limit on threads.
//!
//! Idleness may last only for a moment. So a waiter does not look for it when it wakes: whoever makes the
//! pool idle releases all the waiters under the locks, and each then only sees that its ticket is gone.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use super::block;
use crate::engine::running::context::Activity;
use crate::engine::state::{Engine, Idleness, Locked};
use crate::job::SlotId;
use crate::sync::{self, unique_id};

/// True if the pool was idle at some moment by `until`. False also if no stand-in was to be had.
pub(crate) fn wait_idle(engine: &Arc<Engine>, until: Option<Instant>) -> bool {
    engine.give_way();
    let holds = block::holds().into_iter().filter(|&(pool, _)| pool == engine.id());
    let inside: Vec<_> = holds.map(|(_, activity)| activity).collect();
    let idleness = if inside.is_empty() { Idleness::Whole } else { Idleness::ButForWaiters };

    let (ticket, mut share) = (unique_id(), None);
    let poll = |waker: &Waker| {
        let mut locked = Locked::new(engine);
        if share.is_none() {
            share = Some(Share::add(&mut locked, &inside, until.is_none()));
            locked.idle_waiters.join(idleness, ticket, waker.clone());
            // The pool may be idle already, or have become so because this task now waits.
            locked.wake_waiters();
            // With no stand-in to be had, this task must end for those behind it to run.
            if until.is_none() && !inside.is_empty() && locked.workers.are_all_held() {
                return Poll::Ready(());
            }
        }
        if locked.idle_waiters.is_waiting(idleness, ticket) {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    };
    match until {
        Some(_) => _ = sync::block_on(until, poll),
        None => block::block_on(engine, || None, poll),
    }

    // Whoever releases the waiters takes back the shares of all of them.
    let mut locked = Locked::new(engine);
    let was_released = !locked.idle_waiters.leave(idleness, ticket);
    if !was_released && let Some(share) = share {
        share.take_back(&mut locked);
    }
    was_released
}

/// What one waiter has added to the pool's counts of those that wait inside it.
struct Share {
    tasks: u64,
    untimed_tasks: u64,
    threads: usize,
}

impl Share {
    fn add(locked: &mut Locked<'_>, inside: &[Activity], is_untimed: bool) -> Self {
        let (mut tasks, mut threads) = (0, 0);
        for &activity in inside {
            let (is_counted, holds_thread) = match activity {
                // A worker's slot is empty between two tasks.
                Activity::Task(id) => {
                    (locked.slots.get(id).is_some(), matches!(id, SlotId::Worker(_)))
                }
                // The task of a stolen piece cannot end before the piece has.
                Activity::Foreign => (true, true),
                Activity::Rescue => (true, false),
            };
            tasks += u64::from(is_counted);
            threads += usize::from(holds_thread && is_untimed);
        }
        let share = Self { tasks, untimed_tasks: if is_untimed { tasks } else { 0 }, threads };
        locked.idle_waiters.inside.all += share.tasks;
        locked.idle_waiters.inside.untimed += share.untimed_tasks;
        locked.workers.held_for_idle += share.threads;
        share
    }

    fn take_back(self, locked: &mut Locked<'_>) {
        locked.idle_waiters.inside.all -= self.tasks;
        locked.idle_waiters.inside.untimed -= self.untimed_tasks;
        locked.workers.held_for_idle -= self.threads;
    }
}
