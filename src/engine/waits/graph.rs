//! Who waits for whom, among the threads and futures that work for a pool.
//!
//! A *waiter* is such a thread or future in a wait without a time limit. It has a *goal*, and it
//! *holds* the slots of the tasks that it is in. A goal can come about in several ways: a queued task
//! starts when any of the pool's threads falls free. If each way leads only to other waiters, the
//! goal *depends* on those. If one leads elsewhere, for instance to a task that simply runs, the
//! waiter can *progress*.
//!
//! A waiter is in a *circle* if no waiter that it can reach can progress, and it can reach itself.
//!
//! Waiters search again and again, and in a long chain each would follow all the others. So a search
//! that finds progress notes the time on its way there, and a repeated search stops at a recent note.

use std::cell::Cell;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use super::search::{self, Stuck};
use crate::clock::Time;
use crate::engine::inspect;
use crate::engine::running::context::Activity;
use crate::engine::state::{Engine, Identity, Idleness, Locked, UserCode};
use crate::job::{KeyId, Place, TaskRef};
use crate::timer::Alarm;

/// How long a note of progress counts.
const NOTE_LASTS: Duration = Duration::from_millis(50);

/// Why a waiter searches for a circle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Look {
    /// Its wait is new, and may have closed one.
    First,
    /// One may have closed since its last search.
    Again,
    /// It is a future that has been pending for a while, and is taken at its word. That holds only for
    /// a remedy of its own, which it applies if it is really polled again and the circle is still there.
    HasLasted,
}

pub(in crate::engine) enum Goal {
    /// That any of these tasks ends.
    Task(Vec<TaskRef>),
    Room,
    RoomForKey(KeyId),
    Idle,
    /// That these pools have been drained. The `Arc` tells others how long this wait lasts.
    Drain(Pools, Arc<()>),
}

/// The pools of one drain.
#[derive(Clone, Copy)]
pub(crate) enum Pools {
    All,
    OfRegistry(u64),
    One(Identity),
}

impl Pools {
    pub(super) fn contains(self, pool: Identity) -> bool {
        match self {
            Self::All => true,
            Self::OfRegistry(registry) => pool.registry == registry,
            Self::One(only) => pool == only,
        }
    }
}

/// What a waiter is to do to break its circle, the mildest first.
#[derive(Clone)]
pub(in crate::engine) enum Remedy {
    /// Go in past the bound.
    Enter,
    /// Run this queued task of this pool, past the limit on threads.
    Run(Arc<Engine>, TaskRef),
    /// Withdraw this task, which cannot start before a task of its key that is in the circle.
    Withdraw(TaskRef),
    /// Be excused from the drain of these pools, for as long as that other waiter waits for it.
    Excuse(Pools, Weak<()>),
    /// Stop waiting, for what could only come after the wait.
    GiveUp,
}

impl Remedy {
    fn severity(&self) -> u8 {
        match self {
            Self::Enter => 0,
            Self::Run(..) => 1,
            Self::Withdraw(_) => 2,
            Self::Excuse(..) => 3,
            Self::GiveUp => 4,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Kind {
    Thread,
    /// The end of a scope, which must see its tasks end, and so cannot give up.
    Scope,
    /// A future that is pending. It may be waited for with a time limit, or not at all.
    Future,
}

pub(super) struct Waiter {
    pub(super) engine: Arc<Engine>,
    pub(super) goal: Goal,
    pub(super) holds: Vec<(Identity, Activity)>,
    /// The pool whose thread it is.
    pub(super) home: Option<Identity>,
    pub(super) kind: Kind,
    pub(super) waker: Arc<Waker>,
    pub(super) remedy: Option<Remedy>,
    /// When a waiter that this one depends on was last seen to progress.
    pub(super) progress_seen: Cell<Option<Time>>,
    /// What looks for a circle on behalf of a future.
    pub(super) alarm: Option<Arc<dyn Alarm>>,
}

/// What a search has found.
enum Circle {
    /// This waiter is to break it so.
    Certain(u64, Remedy),
    /// It is one only if these futures are really waiting.
    Possible(Vec<u64>),
}

impl Waiter {
    /// Whether the goal has not come about, and the waiter cannot bring it about by itself.
    fn must_wait(&self) -> bool {
        let pool = self.engine.id();
        let is_unmet = |locked: &mut Locked<'_>| match &self.goal {
            Goal::Task(tasks) => tasks.iter().all(|task| {
                let could_run_it = self.home == Some(pool) && locked.startable() > 0;
                !(task.is_resolved() || could_run_it && matches!(task.place(), Place::Ready(_)))
            }),
            Goal::Room => locked.room() == 0,
            Goal::RoomForKey(key) => locked.is_key_full(*key),
            Goal::Idle if self.holds.iter().any(|hold| hold.0 == pool) => {
                !locked.is_idle(Idleness::ButForWaiters)
            }
            Goal::Idle => !locked.is_idle(Idleness::Whole),
            Goal::Drain(..) => true,
        };
        self.remedy.is_none() && inspect::look(&self.engine, is_unmet)
    }
}

#[derive(Default)]
pub(in crate::engine) struct Graph {
    waiters: BTreeMap<u64, Waiter>,
    /// Pool, activity and waiter.
    holds: BTreeSet<(u64, Activity, u64)>,
}

impl Graph {
    pub(super) fn insert(&mut self, id: u64, waiter: Waiter) {
        self.holds.extend(waiter.holds.iter().map(|&(of, activity)| (of.pool, activity, id)));
        self.waiters.insert(id, waiter);
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Waiter> {
        let waiter = self.waiters.remove(&id)?;
        for &(of, activity) in &waiter.holds {
            self.holds.remove(&(of.pool, activity, id));
        }
        Some(waiter)
    }

    /// The activities of `pool` in this range that waiters hold, in order. Each comes with its waiter,
    /// and with whether that is a future.
    pub(super) fn holds(
        &self,
        pool: Identity,
        [first, last]: [Activity; 2],
    ) -> impl Iterator<Item = (Activity, u64, bool)> {
        let holds = self.holds.range((pool.pool, first, 0)..=(pool.pool, last, u64::MAX));
        holds.map(|&(_, activity, id)| (activity, id, self.waiters[&id].kind == Kind::Future))
    }

    /// If the waiter `start` is in a circle or waits for one, gives one waiter the remedy, and says
    /// whom to wake. A future that only seems to be in one gets an alarm from `set_alarm`.
    pub(super) fn break_circle(
        &mut self,
        start: u64,
        look: Look,
        set_alarm: fn(u64) -> Arc<dyn Alarm>,
    ) -> Option<(u64, Arc<Waker>)> {
        match self.find_circle(start, look)? {
            Circle::Certain(id, remedy) => {
                let waiter = self.waiters.get_mut(&id)?;
                waiter.remedy.get_or_insert(remedy);
                Some((id, Arc::clone(&waiter.waker)))
            }
            Circle::Possible(futures) => {
                for id in futures {
                    self.waiters.get_mut(&id)?.alarm.get_or_insert_with(|| set_alarm(id));
                }
                None
            }
        }
    }

    /// The pools are locked one after another, which is enough: no waiter can leave meanwhile, and so
    /// a circle stays one.
    fn find_circle(&self, start: u64, look: Look) -> Option<Circle> {
        let holds = &self.waiters.get(&start)?.holds;
        let (has_lasted, now) = (look == Look::HasLasted, Time::now());
        // Each waiter that has been reached, and the one from which it was.
        let (mut open, mut reached) = (vec![start], BTreeMap::new());
        let (mut remedies, mut is_guess, mut last) = (Vec::new(), false, start);
        while let Some(id) = open.pop() {
            last = id;
            let waiter = &self.waiters[&id];
            if let Goal::Drain(pools, cause) = &waiter.goal {
                // A drain needs all its tasks to end, so one that waits for it makes a circle.
                let waits_for_start = id != start && holds.iter().any(|it| pools.contains(it.0));
                let excuse = Remedy::Excuse(*pools, Arc::downgrade(cause));
                remedies.push(waits_for_start.then_some((start, excuse))?);
                reached.insert(start, id);
                continue;
            }
            // An idle pool needs that too, so it does not matter what its other futures wait for.
            let holds_pool =
                || holds.iter().any(|it| it.0 == waiter.engine.id() && it.1 != Activity::Foreign);
            if has_lasted && matches!(waiter.goal, Goal::Idle) && holds_pool() {
                reached.insert(start, id);
                continue;
            }
            let is_recent = |&at: &Time| look == Look::Again && now.since(at) < NOTE_LASTS;
            let noted = waiter.progress_seen.get().filter(is_recent);
            let Some(stuck) = noted.is_none().then(|| self.examine(waiter)).flatten() else {
                let back = |id: &u64| reached.get(id).copied().filter(|_| *id != start);
                for id in iter::successors(back(&id), back) {
                    self.waiters[&id].progress_seen.set(noted.or(Some(now)));
                }
                return None;
            };
            is_guess |=
                stuck.is_guess || waiter.kind == Kind::Future && !(has_lasted && id == start);
            let last_resort = (waiter.kind != Kind::Scope).then_some(Remedy::GiveUp);
            remedies.extend(stuck.remedy.or(last_resort).map(|remedy| (id, remedy)));
            for other in stuck.waiters {
                if let Entry::Vacant(entry) = reached.entry(other) {
                    entry.insert(id);
                    open.extend((other != start).then_some(other));
                }
            }
        }
        if !reached.contains_key(&start) {
            // It waits for a circle of others, and those may be futures that nothing polls again.
            return self.find_circle(Some(last).filter(|&last| last != start)?, Look::First);
        }
        match remedies.into_iter().min_by_key(|(_, remedy)| remedy.severity())? {
            (id, Remedy::Run(engine, task)) => {
                Some(Circle::Certain(self.host(id, &engine), Remedy::Run(engine, task)))
            }
            (id, Remedy::Enter) => Some(Circle::Certain(id, Remedy::Enter)),
            // The others cost work or give an error, which a guess does not justify.
            (id, remedy) if !is_guess && (!has_lasted || id == start) => {
                Some(Circle::Certain(id, remedy))
            }
            _ => {
                let is_future = |id: &u64| self.waiters[id].kind == Kind::Future;
                Some(Circle::Possible(reached.into_keys().filter(is_future).collect()))
            }
        }
    }

    /// Whether none of the pool's tasks can end, unless a drain does or a task inside rayon goes on.
    pub(super) fn only_waits_for_drain(&self, engine: &Arc<Engine>) -> bool {
        let (mut open, mut reached) = (vec![self.follow(engine, &Goal::Idle)], BTreeSet::new());
        while let Some(stuck) = open.pop() {
            let Some(Stuck { waiters, remedy: None, .. }) = stuck else { return false };
            let new = waiters.into_iter().filter(|&id| reached.insert(id));
            let others = new.map(|id| &self.waiters[&id]);
            let others = others.filter(|waiter| !matches!(waiter.goal, Goal::Drain(..)));
            open.extend(others.map(|waiter| self.examine(waiter)));
        }
        true
    }

    /// Sorts those who wait for these pools. It gives what is held by those who can do nothing but wait
    /// on, and the wakers of the others, who may not know it yet.
    pub(in crate::engine) fn blocked_on(
        &self,
        pools: &[Arc<Engine>],
    ) -> (Vec<(u64, Activity)>, Vec<Arc<Waker>>) {
        let (mut holds, mut others) = (Vec::new(), Vec::new());
        for (&id, waiter) in &self.waiters {
            // A drain goes by the real clock.
            if matches!(waiter.goal, Goal::Drain(..))
                || !pools.iter().any(|pool| Arc::ptr_eq(pool, &waiter.engine))
            {
                continue;
            }
            let has_remedy =
                || matches!(self.find_circle(id, Look::First), Some(Circle::Certain(..)));
            match waiter.must_wait() && !has_remedy() {
                true => holds.extend(waiter.holds.iter().map(|&(of, it)| (of.pool, it))),
                false => others.push(Arc::clone(&waiter.waker)),
            }
        }
        (holds, others)
    }

    /// Who should run a task of `engine` that the waiter `id` waits for. Best is a thread of that pool
    /// that is waiting for `id`'s task, directly or not, since it has the pool's hooks and its rayon.
    fn host(&self, id: u64, engine: &Engine) -> u64 {
        let joiner_of = |&id: &u64| {
            let holds = &self.waiters[&id].holds;
            let joins_it = |waiter: &Waiter| match &waiter.goal {
                Goal::Task(tasks) if tasks.len() == 1 => match tasks[0].place() {
                    Place::Running(slot) => {
                        holds.contains(&(waiter.engine.id(), Activity::Task(slot)))
                    }
                    _ => false,
                },
                _ => false,
            };
            self.waiters
                .iter()
                .find(|(_, it)| it.kind != Kind::Future && joins_it(it))
                .map(|(&id, _)| id)
        };
        let mut joiners = iter::successors(Some(id), joiner_of).take(16);
        joiners.find(|id| self.waiters[id].home == Some(engine.id())).unwrap_or(id)
    }

    /// `None` if the waiter can progress.
    fn examine(&self, waiter: &Waiter) -> Option<Stuck> {
        waiter.remedy.is_none().then(|| self.follow(&waiter.engine, &waiter.goal))?
    }

    fn follow(&self, engine: &Arc<Engine>, goal: &Goal) -> Option<Stuck> {
        let mut locked = Locked::new(engine);
        let stuck = search::follow(self, &mut locked, goal);
        // Nothing was changed, but the inbox was emptied. No user code may run under the graph's lock.
        crate::spare::run_all(locked.unlock_and_take_user_code(), UserCode::run);
        stuck
    }
}
