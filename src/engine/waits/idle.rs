//! Waiting for a whole pool, to be idle or to be drained. A task that does so from inside the pool
//! is excused from the wait, and a stand-in thread runs the tasks that are queued behind it.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use super::circles::{self, Goal, Pools, Waiting};
use super::pieces::OwnerSearch;
use crate::backend::{JoinExcuse, PoolThread};
use crate::engine::destructors;
use crate::engine::running::context::{self, Activity};
use crate::engine::state::{Awaits, Condition, Engine, Idleness, Locked, UserCode, Wakeup};
use crate::job::SlotId;
use crate::spare;
use crate::sync::{block_on, unique_id};

/// Excuses what this thread is doing from a wait for its pools, until this is dropped.
#[must_use]
pub(crate) struct BlockedOnPool {
    excused: Vec<Excused>,
    condition: Option<Arc<Condition>>,
    /// Threads that cannot exit before this one goes on.
    _threads: Vec<JoinExcuse>,
    /// A wait for a drain, through which the tasks that wait for this one are excused too.
    waiting: Option<Waiting>,
    /// For a stolen piece, whose task is excused once it has been found.
    _owner_search: Option<Arc<OwnerSearch>>,
}

struct Excused {
    engine: Arc<Engine>,
    activity: Activity,
    awaits: Awaits,
    condition: Option<Arc<Condition>>,
    /// Whether the pool would otherwise wait for it.
    is_counted: bool,
    holds_thread: bool,
}

impl BlockedOnPool {
    pub(crate) fn for_every_drain() -> Self {
        Self::for_drain_of(Pools::All)
    }

    pub(crate) fn for_drain_of(pools: Pools) -> Self {
        Self::for_drain_while(pools, None)
    }

    /// With a `condition`, the thread does not wait for the drain itself.
    pub(super) fn for_drain_while(pools: Pools, condition: Option<Condition>) -> Self {
        destructors::excuse_current();
        let mut activities = context::activities();
        let innermost = activities.first().map(|(engine, _)| Arc::clone(engine));
        activities.retain(|(engine, _)| pools.contains(engine.id()));
        // A pool's thread has no home while it is in its start hook.
        let is_drained = context::home().is_none_or(|home| pools.contains(home));
        let own = PoolThread::current().filter(|_| is_drained);
        let foreign = activities.iter().find(|(_, activity)| *activity == Activity::Foreign);
        let rayon = foreign.and_then(|(it, _)| Some((it, it.state().lock().rayon.of_caller()?)));
        // Rayon's threads exit together.
        let with_own = rayon.iter().flat_map(|(_, (_, threads))| threads.iter().cloned());
        let threads = with_own.chain(own).map(PoolThread::excuse).collect();

        let cause = Arc::default();
        let stolen_from = rayon.filter(|_| context::foreign_to().is_some());
        let owner_search = stolen_from.map(|(engine, (key, _))| {
            let lasts = || Condition { tasks: Vec::new(), cause: Arc::downgrade(&cause) };
            let (pool, condition) = (Arc::clone(engine), condition.clone().unwrap_or_else(lasts));
            let wait = move || Self::wait_while(&pool, pools, condition.clone());
            OwnerSearch::start(Arc::clone(engine), key, wait)
        });
        activities.retain(|(_, activity)| *activity != Activity::Foreign);
        let mut blocked = Self::new(Awaits::Drain, condition.map(Arc::new), activities, threads);
        let goal = Goal::Drain(pools, cause);
        blocked.waiting = innermost.and_then(|it| Waiting::begin(&it, goal, Waker::noop()));
        blocked._owner_search = owner_search;
        blocked.excused.iter().for_each(Excused::wake_future);
        blocked
    }

    /// Waits, excused from the drain of these pools, until `condition` has lapsed.
    fn wait_while(engine: &Engine, pools: Pools, condition: Condition) {
        let blocked = Self::for_drain_while(pools, Some(condition));
        let poll = |_: &Waker| if blocked.has_lapsed() { Poll::Ready(()) } else { Poll::Pending };
        circles::block_on(engine, poll);
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.condition.as_deref().is_some_and(Condition::has_lapsed)
    }

    fn new(
        awaits: Awaits,
        condition: Option<Arc<Condition>>,
        activities: Vec<(Arc<Engine>, Activity)>,
        threads: Vec<JoinExcuse>,
    ) -> Self {
        let excuse =
            |(engine, activity)| Excused::begin(engine, activity, awaits, condition.clone());
        Self {
            excused: activities.into_iter().filter_map(excuse).collect(),
            condition,
            _threads: threads,
            waiting: None,
            _owner_search: None,
        }
    }
}

impl Drop for BlockedOnPool {
    fn drop(&mut self) {
        self.waiting = None;
        for excused in self.excused.iter().filter(|it| !it.engine.is_forked()) {
            excused.apply(Locked::new(&excused.engine), false);
        }
    }
}

impl Excused {
    /// `None` if the task is excused already.
    fn begin(
        engine: Arc<Engine>,
        activity: Activity,
        awaits: Awaits,
        condition: Option<Arc<Condition>>,
    ) -> Option<Self> {
        let own = Arc::clone(&engine);
        let mut locked = Locked::new(&own);
        let (is_counted, holds_thread) = match activity {
            // Between two tasks, a worker runs wakers, destructors and rayon's jobs.
            Activity::Task(id) => match locked.slots.get(id) {
                Some(slot) if slot.excuse().is_some() => return None,
                slot => (slot.is_some(), matches!(id, SlotId::Worker(_))),
            },
            // A stolen piece stands for its task, which is waiting for it.
            Activity::Foreign => (true, true),
            Activity::Rescue => (true, false),
        };
        let excused = Self { engine, activity, awaits, condition, is_counted, holds_thread };
        excused.apply(locked, true);
        Some(excused)
    }

    /// Has a future that awaits this task look for a circle again, as a waiting thread does by itself.
    fn wake_future(&self) {
        let Activity::Task(id) = self.activity else { return };
        let task = self.engine.state().lock().slots.get(id).and_then(|slot| slot.task().cloned());
        if let Some(waker) = task.and_then(|task| task.take_waker()) {
            spare::run(move || UserCode::Wake(Wakeup::Future(waker)).run());
        }
    }

    fn apply(&self, mut locked: Locked<'_>, is_excused: bool) {
        let (awaits, condition) = (self.awaits, self.condition.as_ref());
        match (self.is_counted, is_excused) {
            (true, true) => locked.excuses.begin(awaits, condition),
            (true, false) => locked.excuses.end(awaits, condition),
            (false, _) => {}
        }
        match self.activity {
            Activity::Task(id) => locked.slots.set_excuse(id, is_excused.then_some(awaits)),
            Activity::Rescue => {
                locked.rescues.note_excused(is_excused);
                let cleanup = self.engine.cleanup();
                if is_excused { cleanup.end() } else { cleanup.begin() }
            }
            Activity::Foreign => {}
        }
        if let (Activity::Task(SlotId::Worker(index)), true) = (self.activity, is_excused) {
            locked.workers.give_up_on_start(index);
        }
        if self.holds_thread && is_excused {
            locked.workers.hold(awaits);
            locked.workers.end_solo();
        } else if self.holds_thread {
            locked.workers.release(awaits);
            locked.wake_sleepers();
        }
        // An excuse makes room, and the caller of a shutdown must not be held up by a future's waker.
        spare::run_all(locked.unlock_and_take_user_code(), UserCode::run);
    }
}

/// True if the pool was idle at some moment by `until`. False also if the wait could never end.
pub(crate) fn wait_idle(engine: &Arc<Engine>, until: Option<Instant>) -> bool {
    if engine.is_forked() {
        return true;
    }
    engine.give_way();
    let mut activities = context::activities();
    activities.retain(|(other, _)| other.id() == engine.id());
    // All of rayon's threads have this frame, but it stands for a task only on those that steal pieces.
    if context::foreign_to().is_none() {
        activities.retain(|(_, activity)| *activity != Activity::Foreign);
    }
    let idleness = if activities.is_empty() { Idleness::Whole } else { Idleness::ButForWaiters };
    let _blocked = BlockedOnPool::new(Awaits::Idle, None, activities, Vec::new());

    let (ticket, mut has_joined) = (unique_id(), false);
    let mut poll = |waker: &Waker| {
        let mut locked = Locked::new(engine);
        if std::mem::replace(&mut has_joined, true) {
            let is_released = !locked.idle_waiters.is_waiting(idleness, ticket);
            return if is_released { Poll::Ready(()) } else { Poll::Pending };
        }
        locked.idle_waiters.join(idleness, ticket, waker.clone());
        // With no stand-in to be had, this task must end for those behind it to run.
        let is_in_the_way = idleness == Idleness::ButForWaiters && locked.workers.are_all_held();
        locked.wake_waiters();
        let is_released = !locked.idle_waiters.is_waiting(idleness, ticket);
        if is_released || is_in_the_way { Poll::Ready(()) } else { Poll::Pending }
    };
    if until.is_some() {
        block_on(until, poll);
    } else {
        let mut waiting: Option<Waiting> = None;
        circles::block_on(engine, |waker| {
            if waiting.take().and_then(Waiting::end).is_some() || poll(waker).is_ready() {
                return Poll::Ready(());
            }
            waiting = Waiting::begin(engine, Goal::Idle, waker);
            if waiting.as_ref().is_some_and(Waiting::has_remedy) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        });
    }
    !Locked::new(engine).idle_waiters.leave(idleness, ticket)
}
