//! What the timer thread does for a pool: it queues the timers that are due, drops the tasks that
//! have expired, and does the upkeep. It runs no user code, so nothing can hold it up.
//!
//! The timer thread keeps one alarm for each pool, and the pool notes under its locks for when that is set.
//! An alarm may ring with nothing to do, since a cancelled timer does not take it back.

use std::sync::Arc;

use super::state::{Engine, Line, Locked};
use super::{cleanup, close, end};
use crate::clock::Time;
use crate::ledger::Ending;
use crate::timer::Alarm;

/// How many tasks are moved at a time, so that a flood of timers does not keep others from the locks.
const AT_ONCE: usize = 256;

impl Alarm for Engine {
    fn ring(self: Arc<Self>) {
        match self.test_clock() {
            Some(clock) => clock.take_alarm(Arc::clone(&self)),
            None => answer(&self, cleanup::unlock),
        }
    }
}

/// `unlock` releases the locks, and deals with the user code that has become due.
pub(super) fn answer(engine: &Arc<Engine>, unlock: fn(Locked<'_>)) {
    // After this many batches the other pools have their turn. The alarm is then due again at once.
    for _ in 0..16 {
        let (now, mut locked) = (engine.now(), Locked::new(engine));
        if locked.answer_alarm() {
            upkeep(&mut locked);
        }
        let is_done = move_tasks(&mut locked, now);
        unlock(locked);
        if is_done {
            break;
        }
    }
}

/// Moves some of the tasks whose time has come by `now`. True if those were all.
fn move_tasks(locked: &mut Locked<'_>, now: Time) -> bool {
    close::apply(locked);
    for _ in 0..AT_ONCE {
        if let Some(task) = locked.queue.pop_expired(now) {
            end::drop_task(locked, task, Ending::Expired);
        } else if let Some(task) = locked.queue.pop_due(now) {
            if task.is_repeat() {
                locked.accepted += 1;
                end::watch_expiry(locked, &task);
            }
            end::queue(locked, task, None, false);
        } else {
            break;
        }
    }
    let max_threads = locked.workers.size().threads;
    locked.rescues.look_at_progress(Time::now(), max_threads);
    let next = locked.queue.next_time();
    if let Some(next) = next {
        end::set_timer(locked, next);
    }
    next.is_none_or(|next| next > now)
}

/// Whatever still needs an upkeep asks for the next one when the locks are released.
fn upkeep(locked: &mut Locked<'_>) {
    locked.queue.trim();
    locked.slots.trim();
    locked.inbox().trim();
    locked.workers.note_refusal(false);
    locked.workers.forget_exited_threads();

    // Room that was offered to a future, and not taken, goes to the next in line.
    locked.room_waiters.forget_offers();
    let mut keys: Vec<_> = locked.room_waiters.keys().take(AT_ONCE).collect();
    keys.dedup();
    keys.retain(|&key| !locked.is_key_full(key));
    for key in keys {
        let wakeup = locked.room_waiters.offer(Line::Key(key), 1);
        locked.wake(wakeup);
    }
}
