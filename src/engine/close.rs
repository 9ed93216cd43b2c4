//! One pool's part in a shutdown, step by step. `shutdown` takes many pools through the steps side
//! by side. A step may be taken twice, by two shutdowns; the first counts. None runs user code.
//!
//! The steps, in order:
//!
//! 1. `Engine::close` sets a flag, from which on outsiders are refused.
//! 2. `apply_close` drops what will not get to run.
//! 3. `progress` is asked until all the pools are quiet, or until the deadline.
//! 4. If they were not quiet, `tell_running` fires the tokens, and `pass_deadline` drops the queue.
//! 5. `abandon` counts what still runs, and sends the threads on their way.
//!
//! Only the thread that drives a shutdown calls these. It has a deadline to keep, so a step leaves what
//! may take long to spare threads.

use std::ptr;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::{iter, mem};

use super::cleanup::{self, CleanupGuard};
use super::end;
use super::running::context;
use super::state::{Engine, Idleness, Locked, PoolState, UserCode, Wakeup};
use super::sweep::Sweep;
use crate::backend::PoolThread;
use crate::config::OnShutdown;
use crate::contain::wake;
use crate::job::{Awaited, Callback, Resolution, SlotId};
use crate::ledger::{Books, Ending, Period};
use crate::spare::Lane;
use crate::sync::{HotGuard, Unparker, unique_id};
use crate::timer;

/// What a step leaves for other threads, because it may block or take long.
#[must_use]
pub(crate) struct LongSteps {
    pub(crate) sweep: Option<Sweep>,
    pub(crate) exits: Option<Exits>,
    pub(crate) cleanup: Arc<CleanupGuard>,
}

/// The threads of a pool that is over.
pub(crate) struct Exits {
    sleepers: Vec<Unparker>,
    /// Whatever keeps threads from exiting: the rayon pool, or our share of an adopted one.
    owners: Vec<Box<dyn Send>>,
    threads: Vec<Arc<PoolThread>>,
}

impl Exits {
    /// Sends the threads on their way.
    pub(crate) fn begin(&mut self) {
        self.owners.clear();
        self.sleepers.drain(..).for_each(|sleeper| _ = sleeper.unpark());
    }

    pub(crate) fn join(self) {
        self.threads.iter().for_each(|thread| thread.join());
    }
}

/// The two sums that tell whether a set of pools is quiet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sums {
    /// Tasks and rescues that have finished or been excused, less the foreign jobs of an adopted pool.
    pub(crate) done: i128,
    /// Those that have been accepted. One that goes on after an excuse counts again.
    pub(crate) begun: i128,
    /// Whether the waker will be woken. Foreign jobs end without a word.
    pub(crate) will_wake: bool,
}

fn lock(engine: &Arc<Engine>) -> Locked<'_> {
    engine.urgently(|| Locked::new(engine))
}

fn lock_state(engine: &Engine) -> HotGuard<'_, PoolState> {
    engine.urgently(|| engine.state().lock())
}

/// Drops what the close of intake drops. Until that is done no task starts, so whoever first takes
/// the locks of a closed pool to submit, to work or to shut it down calls this.
#[inline]
pub(super) fn apply(locked: &mut Locked<'_>) {
    if locked.stage().is_closing() {
        apply_now(locked);
    }
}

#[cold]
fn apply_now(locked: &mut Locked<'_>) {
    let engine = locked.engine();
    locked.is_paused = false;
    locked.stopped_repeats = locked.queue.take_repeats();
    for task in locked.queue.take_expiring_at_close() {
        let ending = if task.is_repeat() { Ending::Withdrawn } else { Ending::Discarded };
        end::drop_task(locked, task, ending);
    }
    let (batch, ending) = match locked.plan.on_shutdown {
        OnShutdown::Discard => (locked.queue.take_all(), Ending::Discarded),
        // A timer whose time has come is as good as queued, even if the timer thread is late.
        OnShutdown::DiscardDelayed => {
            let not_due = engine.now().after(std::time::Duration::from_nanos(1));
            (locked.queue.take_delayed_from(not_due), Ending::Discarded)
        }
        OnShutdown::Drain => {
            let deadline = engine.deadline_time().expect("the terms are set before the flag");
            (locked.queue.take_delayed_from(deadline), Ending::NotDue)
        }
    };
    end::drop_batch(locked, batch, ending);
    engine.flags().mark_close_applied();
}

/// Acts on the close: stops repeats, drops what will not get to run, and has those who wait for room
/// ask again.
pub(crate) fn apply_close(engine: &Arc<Engine>) -> LongSteps {
    let mut locked = lock(engine);
    apply(&mut locked);
    let told = mem::take(&mut locked.close_waiters);
    let rest = finish_step(locked);
    if !told.is_empty() {
        rest.cleanup.queue(Lane::Wakers, told.into_values(), wake);
    }
    rest
}

/// Releases the locks, and hands the user code that is due to the spare threads. Only they walk it,
/// since there may be a million of each kind.
fn finish_step(mut locked: Locked<'_>) -> LongSteps {
    let cleanup = Arc::new(CleanupGuard::new(locked.engine()));
    let sweep = Sweep::take(&mut locked, &cleanup);
    let room_waiters = (!locked.room_waiters.is_empty()).then(|| locked.room_waiters.dismiss());
    let repeats = mem::take(&mut locked.stopped_repeats);
    cleanup.queue_user_code(locked.unlock_and_take_user_code());
    if let Some(room_waiters) = room_waiters {
        cleanup.queue(Lane::Wakers, room_waiters.map(UserCode::Wake), UserCode::run);
    }
    if repeats.len() > 0 {
        let repeats = iter::once(repeats).flat_map(|repeats| repeats.into_tasks());
        cleanup.queue(Lane::Destructors, repeats.map(UserCode::Discard), UserCode::run);
    }
    LongSteps { sweep, exits: None, cleanup }
}

/// If the pool has tasks or rescues left, the waker is woken when it has none.
pub(crate) fn progress(engine: &Arc<Engine>, waker: Option<(u64, &Waker)>) -> Sums {
    let mut locked = lock(engine);
    let (rescues, rescues_done) = locked.rescues.begun_and_done();
    let (excused, resumed) = locked.excuses.begun_and_ended();
    let begun = i128::from(locked.accepted + rescues + resumed);
    let sums = if locked.stage().is_over() {
        Sums { done: begun, begun, will_wake: false }
    } else {
        let done = i128::from(locked.finished() + rescues_done + excused);
        Sums { done: done - i128::from(foreign_jobs(&locked)), begun, will_wake: done < begun }
    };
    if sums.will_wake
        && let Some((ticket, waker)) = waker
    {
        locked.idle_waiters.join(Idleness::Drained, ticket, waker.clone());
    }
    cleanup::unlock(locked);
    sums
}

/// Tells the running tasks that the deadline has passed. It takes neither lock.
pub(crate) fn tell_running(engine: &Engine) -> Vec<Callback> {
    let mut callbacks = Vec::new();
    engine.deadline().fire(&mut callbacks);
    callbacks
}

/// Counts all that has not started as dropped. The stage must be past the deadline.
pub(crate) fn pass_deadline(engine: &Arc<Engine>, callbacks: Vec<Callback>) -> LongSteps {
    engine.stopped().set();
    let mut locked = lock(engine);
    apply(&mut locked);
    let batch = locked.queue.take_all();
    end::drop_batch(&mut locked, batch, Ending::Overdue);
    let has_guests = locked.slots.has_guests();
    let rest = finish_step(locked);
    if !callbacks.is_empty() {
        rest.cleanup.queue(Lane::Wakers, callbacks.into_iter(), Callback::run);
    }
    if has_guests {
        rest.cleanup.queue(Lane::Wakers, take_tracked_wakers(Arc::clone(engine)), wake);
    }
    rest
}

/// Takes the wakers of the tracked futures, a batch at a time.
fn take_tracked_wakers(engine: Arc<Engine>) -> impl Iterator<Item = Waker> {
    let mut next = Some(0);
    let batches = iter::from_fn(move || {
        let (first, mut wakers) = (next?, Vec::new());
        engine.give_way();
        let slots = &mut engine.state().lock().slots;
        next = slots.visit_batch(first, |slot| wakers.extend(slot.replace_waker(None)));
        Some(wakers)
    });
    batches.flatten()
}

/// Ends the shutdown. Whatever still runs, and is not excused, is abandoned.
pub(crate) fn abandon(engine: &Arc<Engine>, was_quiet: bool) -> LongSteps {
    let mut locked = lock(engine);
    if locked.stage().is_over() {
        return finish_step(locked);
    }
    // A drain that ended quietly has seen none; a job that came since is not its business.
    let foreign = if was_quiet { 0 } else { foreign_jobs(&locked) };
    engine.flags().end();
    locked.books.record_abandoned(None, foreign);

    let (state, mut tasks, mut busy_workers) = (&mut *locked, Vec::new(), Vec::new());
    // There may be a million tracked futures, so those in a row from one call site are booked together.
    let (mut site, mut in_a_row) = (None, 0);
    for (id, slot) in state.slots.iter() {
        let is_abandoned = !slot.is_excused();
        if is_abandoned && slot.task().is_some_and(|task| task.is_stored()) {
            state.books.record_abandoned_stored();
        } else if is_abandoned {
            if slot.site().map(ptr::from_ref) != site.map(ptr::from_ref) {
                state.books.record_abandoned(site, in_a_row);
                (site, in_a_row) = (slot.site(), 0);
            }
            in_a_row += 1;
        }
        if let Some(task) = slot.task() {
            tasks.push((task.clone(), is_abandoned));
        }
        if let SlotId::Worker(index) = id {
            busy_workers.push(index);
        }
    }
    state.books.record_abandoned(site, in_a_row);
    for (task, is_abandoned) in tasks {
        let awaited = if is_abandoned { task.resolve(Resolution::Abandoned) } else { Awaited::No };
        locked.wake_handle(&task, awaited);
        // The rescues of the tasks behind it have waited long enough.
        end::pass_key_on(&mut locked, &task);
    }

    let mut threads = locked.workers.threads_to_join(|it| busy_workers.binary_search(&it).is_ok());
    // Rayon's threads exit together, and only when none of them has a task.
    if busy_workers.is_empty() {
        threads.extend(locked.rayon_threads.iter().cloned());
    }
    let lender = locked.lender.take().map(|lender| Box::new(lender) as Box<dyn Send>);
    let owners: Vec<_> = locked.rayon.take().into_iter().chain(lender).collect();
    let sleepers: Vec<_> = locked.workers.sleepers().collect();
    // Another shutdown may be waiting for this pool.
    for waker in locked.idle_waiters.release(Idleness::Drained) {
        locked.wake(Some(Wakeup::Thread(waker)));
    }
    let is_needed = !(threads.is_empty() && owners.is_empty() && sleepers.is_empty());
    let exits = is_needed.then_some(Exits { sleepers, owners, threads });
    let rest = LongSteps { exits, ..finish_step(locked) };
    engine.stopped().set();
    rest
}

/// Lets the timer thread forget the timers of a pool that is over. Its upkeep still gives memory back.
pub(crate) fn forget_alarm(engine: &Arc<Engine>) {
    if lock_state(engine).rescues.pending() == 0 {
        timer::forget(engine.id().pool);
        let mut locked = lock(engine);
        locked.clear_alarm();
        cleanup::unlock(locked);
    }
}

/// Whether something that was abandoned may still be running. A foreign job's end is never
/// learned of.
pub(crate) fn has_abandoned_tasks(engine: &Engine) -> bool {
    let state = lock_state(engine);
    let ended_since = state.books.ended().count(&[Period::Over], Ending::ALL);
    state.running() > 0 || state.books.abandoned() > ended_since
}

/// The books of a pool that is over, and how many of its rescues have yet to return.
pub(crate) fn account(engine: &Engine) -> (Books, u64) {
    let mut state = lock_state(engine);
    (state.all_books().clone(), state.rescues.pending())
}

/// The jobs that the application sent straight to an adopted pool. The job that calls for the
/// shutdown does not count, if it is known to be one.
fn foreign_jobs(locked: &Locked<'_>) -> u64 {
    let jobs = locked.lender.as_ref().map_or(0, |lender| lender.foreign_jobs());
    let is_in_one = context::foreign_to() == Some(locked.engine().id());
    jobs.saturating_sub(usize::from(is_in_one)) as u64
}

/// A future's wait for the close of intake.
pub(crate) struct Closed {
    engine: Arc<Engine>,
    ticket: u64,
}

impl Closed {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine, ticket: unique_id() }
    }

    pub(crate) fn poll(&self, waker: &Waker) -> Poll<()> {
        let engine = &self.engine;
        let waker = waker.clone();
        let replaced = engine.state().lock().close_waiters.insert(self.ticket, waker);
        drop(replaced);
        // A shutdown sets the flag before it collects the wakers under that lock. The latch follows
        // at once, when its other pools have closed too.
        if engine.stage().is_open() {
            return Poll::Pending;
        }
        engine.draining().wait(None);
        Poll::Ready(())
    }
}

impl Drop for Closed {
    fn drop(&mut self) {
        let waker = self.engine.state().lock().close_waiters.remove(&self.ticket);
        drop(waker);
    }
}
