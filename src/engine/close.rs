//! One pool's part in a shutdown, step by step. `shutdown` takes many pools through the steps side
//! by side. A step may be taken twice, by two shutdowns; the first counts. None runs user code.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::{iter, mem};

use super::cleanup_guard::CleanupGuard;
use super::end;
use super::running::context;
use super::state::{Awaits, Engine, Idleness, Locked, PoolState, UserCode, Wakeup};
use super::sweep::Sweep;
use crate::backend::PoolThread;
use crate::config::OnShutdown;
use crate::contain::contain;
use crate::job::{Awaited, Callback, Resolution, SlotId};
use crate::ledger::{Books, Ending, Period};
use crate::sync::{HotGuard, Unparker, unique_id};
use crate::timer;

type Later = Box<dyn Iterator<Item = UserCode> + Send>;

/// What a step leaves for spare threads, because it is user code, may block, or may be long.
#[must_use]
pub(crate) struct Leftovers {
    /// Only a spare thread walks these: there may be a million.
    pub(crate) user_code: Vec<Later>,
    pub(crate) sweep: Option<Sweep>,
    pub(crate) exits: Option<Exits>,
    /// Begun under the locks, so that another shutdown of the pool finds no gap before the clean-up.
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
pub(crate) struct Progress {
    /// Tasks and rescues that have finished or been excused, less the foreign jobs of an adopted pool.
    pub(crate) done: i128,
    /// Those that have been accepted. One that goes on after an excuse counts again.
    pub(crate) begun: i128,
    /// Whether the waker will be woken. Foreign jobs end without a word, and excuses lapse so.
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
pub(crate) fn apply_close(engine: &Arc<Engine>) -> Leftovers {
    let mut locked = lock(engine);
    apply(&mut locked);
    let told = mem::take(&mut locked.close_waiters).into_values();
    let told = told.map(|waker| UserCode::Wake(Wakeup::Future(waker)));
    let told = (told.len() > 0).then(|| Box::new(told) as Later);
    collect(locked, told.into_iter().collect())
}

/// Releases the locks, with everything that is left to do.
fn collect(mut locked: Locked<'_>, mut user_code: Vec<Later>) -> Leftovers {
    if !locked.room_waiters.is_empty() {
        user_code.push(Box::new(locked.room_waiters.dismiss().map(UserCode::Wake)));
    }
    if locked.stopped_repeats.len() > 0 {
        let repeats = iter::once(mem::take(&mut locked.stopped_repeats));
        let repeats = repeats.flat_map(|repeats| repeats.into_tasks());
        user_code.push(Box::new(repeats.map(UserCode::Discard)));
    }
    let sweep = Sweep::new(locked.engine(), mem::take(&mut locked.dropped));
    let cleanup = Arc::new(CleanupGuard::new(locked.engine()));
    let deferred = locked.unlock_and_take_user_code();
    if !deferred.is_empty() {
        user_code.push(Box::new(deferred.into_iter()));
    }
    Leftovers { user_code, sweep, exits: None, cleanup }
}

/// If the pool has tasks or rescues left, the waker is woken when it has none.
pub(crate) fn progress(engine: &Arc<Engine>, waker: Option<(u64, &Waker)>) -> Progress {
    let mut locked = lock(engine);
    let (rescues, rescues_done) = locked.rescues.begun_and_done();
    let (excused, resumed) = locked.excuses.begun_and_ended();
    let begun = i128::from(locked.accepted + rescues + resumed);
    let mut progress = Progress { done: begun, begun, will_wake: false };
    if !locked.stage().is_over() {
        let done = i128::from(locked.finished() + rescues_done + excused);
        progress = Progress {
            done: done - i128::from(foreign_jobs(&locked)),
            begun: begun + i128::from(locked.excuses.lapsed()),
            will_wake: done < begun,
        };
    }
    if let Some((ticket, waker)) = waker.filter(|_| progress.will_wake) {
        locked.idle_waiters.join(Idleness::Drained, ticket, waker.clone());
    }
    crate::spare::run_all(locked.unlock_and_take_user_code(), UserCode::run);
    progress
}

/// Deals with what is behind tasks that wait for the drain. An adopted pool gets a thread for its
/// foreign jobs. A queue that could never run is dropped.
pub(crate) fn unblock(engine: &Arc<Engine>) -> Option<Leftovers> {
    let mut locked = lock(engine);
    if !locked.is_blocked_by_drain() {
        let lender = locked.lender.clone().filter(|_| holds_up_lent_jobs(&locked));
        crate::spare::run_all(locked.unlock_and_take_user_code(), UserCode::run);
        if let Some(lender) = lender {
            // `threadpool` panics if the system refuses a thread.
            contain("adding a thread to an adopted pool", || lender.add_stand_in());
        }
        return None;
    }
    drop_queue(&mut locked);
    // The drain waits for the rescues, so they must not wait for the keys of those who wait for it.
    let excused = locked.slots.listed().filter(|(_, slot)| slot.excuse() == Some(Awaits::Drain));
    let tasks: Vec<_> = excused.filter_map(|(_, slot)| slot.task().cloned()).collect();
    let rescues = locked.rescues.stalled().to_vec();
    for task in rescues.iter().chain(&tasks) {
        end::begin_next_early_rescue(&mut locked, task);
        end::pass_key_on(&mut locked, task);
    }
    Some(collect(locked, Vec::new()))
}

/// Tells the running tasks that the deadline has passed. It takes neither lock.
pub(crate) fn tell_running(engine: &Engine) -> Vec<Callback> {
    let mut callbacks = Vec::new();
    engine.deadline().fire(&mut callbacks);
    callbacks
}

/// Counts all that has not started as dropped. The stage must be past the deadline.
pub(crate) fn pass_deadline(engine: &Arc<Engine>, callbacks: Vec<Callback>) -> Leftovers {
    engine.stopped().set();
    let mut locked = lock(engine);
    let mut told = Vec::<Later>::new();
    if !callbacks.is_empty() {
        told.push(Box::new(callbacks.into_iter().map(UserCode::Callback)));
    }
    if locked.slots.has_guests() {
        told.push(Box::new(wake_tracked(Arc::clone(engine))));
    }
    drop_queue(&mut locked);
    collect(locked, told)
}

/// Takes the wakers of the tracked futures, a batch at a time.
fn wake_tracked(engine: Arc<Engine>) -> impl Iterator<Item = UserCode> {
    let mut next = Some(SlotId::Guest(0));
    let batches = iter::from_fn(move || {
        let (first, mut wakers) = (next?, Vec::new());
        engine.give_way();
        next = engine.state().lock().slots.visit_batch(first, |_, slot| {
            wakers.extend(slot.replace_waker(None));
            true
        });
        Some(wakers)
    });
    batches.flatten().map(|waker| UserCode::Wake(Wakeup::Future(waker)))
}

fn drop_queue(locked: &mut Locked<'_>) {
    apply(locked);
    let batch = locked.queue.take_all();
    end::drop_batch(locked, batch, Ending::Overdue);
}

/// Ends the shutdown. Whatever still runs, and is not excused, is abandoned.
pub(crate) fn abandon(engine: &Arc<Engine>, was_quiet: bool) -> Leftovers {
    let mut locked = lock(engine);
    if locked.stage().is_over() {
        return collect(locked, Vec::new());
    }
    // A drain that ended quietly has seen none; a job that came since is not its business.
    let foreign = if was_quiet { 0 } else { foreign_jobs(&locked) };
    engine.flags().end();
    locked.books.record_abandoned(None, foreign);

    let (state, mut tasks, mut busy_workers) = (&mut *locked, Vec::new(), Vec::new());
    for (site, futures) in state.slots.unlisted() {
        state.books.record_abandoned(Some(site), futures);
    }
    for (id, slot) in state.slots.listed() {
        let is_abandoned = slot.excuse() != Some(Awaits::Drain);
        if is_abandoned && slot.task().is_some_and(|task| task.is_stored()) {
            state.books.record_abandoned_stored();
        } else if is_abandoned {
            state.books.record_abandoned(slot.site(), 1);
        }
        if let Some(task) = slot.task() {
            tasks.push((task.clone(), is_abandoned));
        }
        if let SlotId::Worker(index) = id {
            busy_workers.push(index);
        }
    }
    for (task, is_abandoned) in tasks {
        let awaited = if is_abandoned { task.resolve(Resolution::Abandoned) } else { Awaited::No };
        locked.wake_handle(&task, awaited);
        // The rescues of the tasks behind it have waited long enough.
        end::pass_key_on(&mut locked, &task);
    }

    let mut threads = locked.workers.threads_to_join(|it| busy_workers.binary_search(&it).is_ok());
    // Rayon's threads exit together, and only when none of them has a task.
    threads.extend(locked.rayon.main_threads().iter().filter(|_| busy_workers.is_empty()).cloned());
    let lender = locked.lender.take().map(|lender| Box::new(lender) as Box<dyn Send>);
    let rayon = locked.rayon.take_main_handle().map(|pool| pool as Box<dyn Send>);
    let owners: Vec<_> = rayon.into_iter().chain(lender).collect();
    let sleepers: Vec<_> = locked.workers.sleepers().collect();
    // Another shutdown may be waiting for this pool.
    for waker in locked.idle_waiters.release(Idleness::Drained) {
        locked.wake(Some(Wakeup::Thread(waker)));
    }
    let is_needed = !(threads.is_empty() && owners.is_empty() && sleepers.is_empty());
    let exits = is_needed.then_some(Exits { sleepers, owners, threads });
    let leftovers = Leftovers { exits, ..collect(locked, Vec::new()) };
    engine.stopped().set();
    leftovers
}

/// Lets the timer thread forget the timers of a pool that is over. Its upkeep still gives memory back.
pub(crate) fn forget_alarm(engine: &Arc<Engine>) {
    if lock_state(engine).rescues.pending() == 0 {
        timer::forget(engine.id().pool);
        let mut locked = lock(engine);
        locked.clear_alarm();
        crate::spare::run_all(locked.unlock_and_take_user_code(), UserCode::run);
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
    (state.all_books().clone(), state.rescues.pending().saturating_sub(state.rescues.excused()))
}

/// The jobs that the application sent straight to an adopted pool. The job that calls for the
/// shutdown does not count, if it is known to be one.
fn foreign_jobs(locked: &Locked<'_>) -> u64 {
    let jobs = locked.lender.as_ref().map_or(0, |lender| lender.foreign_jobs());
    jobs.saturating_sub(usize::from(is_in_foreign_job(locked.engine()))) as u64
}

/// Whether every thread of an adopted pool waits for the drain, with jobs behind it that no stand-in
/// of our own will run. Foreign jobs have their turn after our tasks, so that the pool's limit holds.
fn holds_up_lent_jobs(locked: &Locked<'_>) -> bool {
    let is_foreign = is_in_foreign_job(locked.engine());
    let held = locked.workers.held(Awaits::Drain) + usize::from(is_foreign);
    let has_jobs =
        if locked.is_idle(Idleness::Drained) { foreign_jobs(locked) > 0 } else { is_foreign };
    held >= locked.workers.size().threads && has_jobs
}

fn is_in_foreign_job(engine: &Engine) -> bool {
    context::foreign_to() == Some(engine.id())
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
        if engine.is_forked() {
            return Poll::Ready(());
        }
        let waker = waker.clone();
        let replaced = engine.state().lock().close_waiters.insert(self.ticket, waker);
        drop(replaced);
        // A shutdown sets the flag before it collects the wakers under that lock. The latch follows
        // at once, when its other pools have closed too.
        match engine.stage().is_open() {
            true => Poll::Pending,
            false => Poll::Ready(_ = engine.draining().wait(None)),
        }
    }
}

impl Drop for Closed {
    fn drop(&mut self) {
        if !self.engine.is_forked() {
            let waker = self.engine.state().lock().close_waiters.remove(&self.ticket);
            drop(waker);
        }
    }
}
