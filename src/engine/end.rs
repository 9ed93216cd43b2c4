//! The one place where a task ends: it is counted, its handle resolves, its rescue is booked, and
//! its key goes to the next task. This is also where a task that is to run again goes back.
//!
//! Counting and resolving are one step under the pool's lock, so whoever has seen either may rely on
//! the other.
//!
//! A task is in exactly one place: the queue, a slot, or a batch that a drain has dropped. Whoever takes
//! it out of there, under the lock, calls one of these, and so no task can end twice:
//!
//! | It comes from                          | Function                              |
//! |----------------------------------------|---------------------------------------|
//! | a slot, after a plain last run         | `finish`, under the main lock alone   |
//! | a slot, after any run                  | `after_run`                           |
//! | the queue, alone                       | `drop_task` or `evict`                |
//! | the queue, with all that a drain drops | `drop_batch`, and later `release`     |

use std::time::Duration;

use super::queue::{Batch, Victim};
use super::state::{Line, Locked, PoolState, UserCode, Vacated};
use crate::clock::Time;
use crate::config::OnShutdown;
use crate::job::{Awaited, KeyId, Place, Ran, Resolution, SlotId, Task, TaskRef};
use crate::ledger::{Ending, Entry, Period, Site};

/// Tasks that wait for a sweep are delayed until this time, which is later than any timer's and still
/// fits in a `Place`.
const AFTER_SWEEP: Time = Time::from_nanos(u64::MAX >> 3);

/// The ending of a run that leaves nothing to do but `finish`, and to leave the task's key.
#[inline(always)]
pub(super) fn simple_ending(ran: Ran, task: &Task) -> Option<Ending> {
    match ran {
        Ran::Ended(ending) if !task.is_repeat() => Some(ending),
        _ => None,
    }
}

/// Ends a task that has run for the last time, and has left its slot.
#[inline(always)]
pub(super) fn finish(state: &mut PoolState, vacated: &Vacated, entry: Entry) -> Awaited {
    match &vacated.task {
        Some(task) if task.is_stored() => state.books.record_stored(entry),
        _ => count(state, entry, vacated.site),
    }
    vacated.task.as_ref().map_or(Awaited::No, |task| mark_ran(task, entry))
}

/// Counts a task that no rescue will take.
#[inline(always)]
fn count(state: &mut PoolState, entry: Entry, site: Site) {
    state.count(entry);
    if entry.ending != Ending::Succeeded || entry.period == Period::Cancelling {
        state.books.note_unrescued(entry, site, 1);
    }
}

#[inline]
fn mark_ran(task: &Task, entry: Entry) -> Awaited {
    task.set_place(Place::Ended(entry));
    task.resolve(Resolution::Ran)
}

fn entry(locked: &Locked<'_>, ending: Ending) -> Entry {
    Entry { period: locked.stage().period(), ending }
}

/// Notes that `task` has left the queue to run.
#[inline]
pub(super) fn note_start(state: &mut PoolState, task: &Task) {
    if task.is_retried() {
        state.books.record_retry();
    }
}

/// Does whatever follows from a run of the task in `slot`.
pub(super) fn after_run(locked: &mut Locked<'_>, slot: SlotId, ran: Ran) {
    let vacated = locked.slots.vacate(slot);
    let is_cancelled = vacated.notes.as_ref().is_some_and(|notes| notes.is_cancelled);
    let Some(task) = &vacated.task else {
        let (Ran::Ended(ending) | Ran::Skipped(ending)) = ran else {
            unreachable!("a plain closure has neither a rescue nor a retry");
        };
        let entry = entry(locked, ending);
        return count(locked, entry, vacated.site);
    };
    let awaited = match ran {
        Ran::Ended(ending) if task.is_repeat() => {
            let entry = entry(locked, ending);
            count(locked, entry, task.site());
            return repeat_or_stop(locked, task.clone(), !is_cancelled);
        }
        Ran::Retry(_) if is_cancelled => return drop_task(locked, task.clone(), Ending::Withdrawn),
        Ran::Retry(delay) => {
            return retry(locked, task.clone(), delay);
        }
        Ran::Skipped(ending) => return drop_task(locked, task.clone(), ending),
        Ran::Ended(ending) => {
            let entry = entry(locked, ending);
            finish(locked, &vacated, entry)
        }
        Ran::Rescued(ending) => {
            if ending == Ending::Panicked {
                locked.engine().note_panic_seen(task.site(), None);
            }
            let entry = entry(locked, ending);
            count_rescuable(locked, task, entry);
            locked.books.record_rescue(entry, task.is_stored());
            mark_ran(task, entry)
        }
        Ran::RetriedFromStore(ending) => {
            let entry = entry(locked, ending);
            locked.books.record_retry();
            finish(locked, &vacated, entry)
        }
        Ran::ReturnedToStore => {
            let entry = returned_to_store(locked.stage().period());
            locked.books.record_rescue(entry, true);
            finish(locked, &vacated, entry)
        }
    };
    locked.wake_handle(task, awaited);
    leave_key(locked, task);
}

/// How a stored task counts that has gone back to its database undone.
fn returned_to_store(period: Period) -> Entry {
    let ending = match period {
        Period::Open | Period::Over => Ending::Withdrawn,
        Period::Draining => Ending::Discarded,
        Period::Cancelling => Ending::Overdue,
    };
    Entry { period, ending }
}

/// Counts a task whose work is safe, unless its rescue panics.
fn count_rescuable(state: &mut PoolState, task: &Task, entry: Entry) {
    if task.is_stored() { state.books.record_stored(entry) } else { state.count(entry) }
}

/// Sets the timer for a repeat's next run, unless it is to stop.
fn repeat_or_stop(locked: &mut Locked<'_>, task: TaskRef, goes_on: bool) {
    let next = task.next_run(locked.engine().now()).expect("it is a repeat");
    if goes_on && locked.stage().is_open() {
        delay(locked, task, next);
    } else {
        task.set_place(Place::Nowhere);
        locked.defer(UserCode::Discard(task));
    }
}

fn retry(locked: &mut Locked<'_>, task: TaskRef, delay: Duration) {
    let now = locked.engine().now();
    if !locked.stage().needs_workers() {
        return drop_task(locked, task, Ending::Overdue);
    }
    if task.expiry().is_some_and(|expiry| expiry <= now) {
        return drop_task(locked, task, Ending::Expired);
    }
    task.mark_retried();
    watch_expiry(locked, &task);
    // A retry is no follow-up, so `Discard` drops it as it does a timer.
    let discards_delayed = locked.plan.on_shutdown != OnShutdown::Drain;
    let due = if delay.is_zero() { None } else { Some(now.after(delay)) };
    queue(locked, task, due, discards_delayed);
}

/// Has a task that is about to be queued dropped at its expiry, if it has one.
pub(super) fn watch_expiry(locked: &mut Locked<'_>, task: &TaskRef) {
    if let Some(expiry) = task.expiry() {
        locked.queue.watch_expiry(task.clone(), expiry);
        if expiry < Time::MAX {
            set_timer(locked, expiry);
        }
    }
}

/// Queues an accepted task, for the time `due` if it has one. A drain that will not wait for the
/// task drops it instead, and so does one that `discards_delayed` tasks.
pub(super) fn queue(
    locked: &mut Locked<'_>,
    task: TaskRef,
    due: Option<Time>,
    discards_delayed: bool,
) {
    if due.is_none() && waits_for_sweep(locked, &task) {
        return locked.queue.push_delayed(task, AFTER_SWEEP);
    }
    let dropped = match due {
        _ if locked.stage().is_open() => None,
        Some(_) if discards_delayed => Some(Ending::Discarded),
        Some(due) if Some(due) >= locked.engine().deadline_time() => Some(Ending::NotDue),
        Some(_) => None,
        // It must not overtake a task of its key that the drain has dropped.
        None => task.key().and_then(|key| locked.dropped_keys.get(&key).copied()),
    };
    match (dropped, due) {
        (Some(ending), _) => {
            if let Some(due) = due {
                // This tells `release` that it has not taken a place in its key's order.
                task.set_place(Place::Delayed(due));
            }
            locked.queue.forget_expiry(&task);
            drop_task(locked, task, ending);
        }
        (None, Some(due)) => delay(locked, task, due),
        (None, None) => {
            let arrived = locked.inbox().sample();
            locked.queue.push(task, arrived);
        }
    }
}

/// Whether the task might be behind one that the drain has dropped. Which keys that has happened to
/// is known only after the sweep.
fn waits_for_sweep(locked: &Locked<'_>, task: &Task) -> bool {
    let is_behind = |key| {
        let keys = locked.queue.keys();
        keys.tasks_of(key) > 1 && !keys.holder(key).is_some_and(|holder| task.is(holder))
    };
    locked.rescues.expects_batch() && task.key().is_some_and(is_behind)
}

/// Notes that a sweep has released all the tasks of a batch.
pub(super) fn after_sweep(locked: &mut Locked<'_>) {
    locked.rescues.note_batch_searched();
    let (_, waiting) = locked.queue.take_delayed_from(AFTER_SWEEP).into_parts();
    for task in waiting {
        queue(locked, task, None, false);
    }
}

pub(super) fn delay(locked: &mut Locked<'_>, task: TaskRef, due: Time) {
    locked.queue.push_delayed(task, due);
    set_timer(locked, due);
}

/// Has the queue looked at when the pool's own clock reaches `at`.
#[inline]
pub(super) fn set_timer(locked: &mut Locked<'_>, at: Time) {
    match locked.engine().test_clock() {
        None => locked.set_alarm(at),
        Some(clock) if at <= clock.now() => locked.set_alarm(Time::now()),
        // Whoever moves the test's clock does that.
        Some(_) => {}
    }
}

/// Ends a task that `DropOldest` has taken out of the queue.
pub(super) fn evict(locked: &mut Locked<'_>, victim: Victim) {
    match victim {
        Victim::Task(task) => drop_task(locked, task, Ending::Evicted),
        Victim::Closure(job) => {
            let entry = entry(locked, Ending::Evicted);
            count(locked, entry, job.closure_site().expect("it is a closure"));
            locked.defer(UserCode::DropClosure(job));
        }
    }
}

/// Ends a task that is in neither the queue nor a slot, and will not run again.
pub(super) fn drop_task(locked: &mut Locked<'_>, task: TaskRef, ending: Ending) {
    let entry = entry(locked, ending);
    if task.is_repeat() {
        // A run is accepted when it is due, so one that is still delayed is not in the books.
        if !matches!(task.place(), Place::Delayed(_)) {
            count(locked, entry, task.site());
        }
        return repeat_or_stop(locked, task, ending != Ending::Withdrawn);
    }
    if task.has_rescue() {
        count_rescuable(locked, &task, entry);
    } else {
        count(locked, entry, task.site());
    }
    let awaited = task.resolve(resolution_of(ending));
    locked.wake_handle(&task, awaited);
    if task.has_rescue() {
        release(locked, task, entry);
    } else if task.key().is_some() {
        locked.defer(UserCode::Discard(task.clone()));
        release(locked, task, entry);
    } else {
        // This is all that `release` would do, and it spares a cancelled timer a clone.
        task.set_place(Place::Ended(entry));
        locked.defer(UserCode::Discard(task));
    }
}

fn resolution_of(ending: Ending) -> Resolution {
    if ending == Ending::Withdrawn { Resolution::Withdrawn } else { Resolution::Dropped }
}

/// Counts as dropped what a drain has taken out of the queue. There may be a million, so the rest is
/// done later and outside the lock, by a `Sweep`.
pub(super) fn drop_batch(locked: &mut Locked<'_>, batch: Batch, ending: Ending) {
    if !batch.is_empty() {
        let entry = entry(locked, ending);
        locked.books.record(entry, batch.len() as u64);
        locked.rescues.expect_batch();
        locked.dropped.push((batch, entry));
    }
}

/// The second half of dropping a task, after it has been counted: its rescue, and its key.
pub(super) fn release(locked: &mut Locked<'_>, task: TaskRef, entry: Entry) {
    let was_delayed = matches!(task.place(), Place::Delayed(_));
    task.set_place(Place::Ended(entry));
    let behind = take_those_behind(locked, &task, entry, was_delayed);

    if task.has_rescue() {
        locked.rescues.book();
        if !task.is_stored() {
            locked.books.note_rescue_pending(task.site());
        }
    }
    if task.has_rescue() && entry.ending.is_by_drain() {
        rescue_in_order(locked, task);
    } else {
        // The holder of its key may be stuck, so this rescue does not wait for it, and holds nothing.
        leave_key(locked, &task);
        if task.has_rescue() {
            locked.rescues.push_due(task);
        }
    }

    for task in behind {
        match task.place() {
            Place::Ended(_) => rescue_in_order(locked, task),
            _ => drop_task(locked, task, entry.ending),
        }
    }
}

/// If a drain has dropped `task`, the later tasks of its key must not run in its stead. This takes
/// them out of the queue, and has those that are still to come dropped too.
fn take_those_behind(
    locked: &mut Locked<'_>,
    task: &Task,
    entry: Entry,
    was_delayed: bool,
) -> Vec<TaskRef> {
    let Some(key) = task.key() else {
        return Vec::new();
    };
    // A delayed task has no place in its key's order yet, unless it waits for a retry.
    let is_in_order = !was_delayed || locked.queue.keys().holder(key).is_some_and(|it| task.is(it));
    // After the deadline, all tasks are dropped anyway.
    if !(entry.ending.is_by_drain() && is_in_order && locked.stage().needs_workers()) {
        return Vec::new();
    }
    // Only the first drop takes the line. What joins it afterwards are rescues that wait for their
    // turn, and they must stay there.
    let is_first = locked.dropped_keys.insert(key, entry.ending).is_none();
    if is_first { locked.queue.take_line(key) } else { Vec::new() }
}

/// Has a booked rescue begin once the earlier tasks of its key have ended.
pub(super) fn rescue_in_order(locked: &mut Locked<'_>, task: TaskRef) {
    let due = match task.key() {
        Some(key) => locked.queue.keys_mut().enter(key, task),
        None => Some(task),
    };
    if let Some(task) = due {
        locked.rescues.push_due(task);
    }
}

/// Notes that a booked rescue is over. If it panicked, the work is lost after all.
pub(super) fn after_rescue(locked: &mut Locked<'_>, task: &Task, entry: Entry, has_returned: bool) {
    locked.rescues.note_return();
    if !task.is_stored() {
        locked.books.note_rescue_over(task.site());
    }
    if has_returned {
        locked.books.record_rescue(entry, task.is_stored());
    } else if !task.is_stored() {
        locked.books.note_unrescued(entry, task.site(), 1);
    }
    // Only a task that a drain has dropped keeps its key through its rescue. Any other has left the
    // key in `release`.
    if entry.ending.is_by_drain() {
        leave_key(locked, task);
    }
}

/// What `leave_key` comes to while the pool is open and nobody waits for room. It needs only the main
/// lock, for a worker that then takes the next task or both locks. True if a task of the key has become ready.
#[inline]
pub(super) fn leave_key_quietly(state: &mut PoolState, task: &Task, key: KeyId) -> bool {
    let Some(next) = state.queue.keys_mut().leave(key, task) else {
        return false;
    };
    state.queue.push_ready(next, None);
    true
}

pub(super) fn leave_key(locked: &mut Locked<'_>, task: &Task) {
    if let Some(key) = task.key() {
        pass_key_on(locked, task);
        locked.queue.keys_mut().uncount(key);
        if !locked.room_waiters.is_empty() {
            let wakeup = locked.room_waiters.offer(Line::Key(key), 1);
            locked.wake(wakeup);
        }
    }
}

/// If `task` holds a key, lets the next task of that key run, or be rescued.
pub(super) fn pass_key_on(locked: &mut Locked<'_>, task: &Task) {
    let Some(next) = task.key().and_then(|key| locked.queue.keys_mut().pass_on(key, task)) else {
        return;
    };
    // A task that has ended stands in the line only for the turn of its rescue.
    if let Place::Ended(_) = next.place() {
        locked.rescues.push_due(next);
    } else {
        let arrived = locked.inbox().sample();
        locked.queue.push_ready(next, arrived);
    }
}
