//! Who waits for whom, among the threads and futures that work for a pool.
//!
//! A *waiter* is such a thread or future in a wait without a time limit. It has a *goal*, and it
//! *holds* the slots of the tasks that it is in. A goal can come about in several ways: a queued task
//! starts when any of the pool's threads falls free. If each way leads only to other waiters, the
//! goal *depends* on those. If one leads elsewhere, for instance to a task that simply runs, the
//! waiter can *progress*.
//!
//! A waiter is in a *circle* if no waiter that it can reach can progress, and it can reach itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;

use crate::engine::inspect::look;
use crate::engine::running::context::Activity;
use crate::engine::state::{Awaits, Engine, Idleness, Locked, Role, Source};
use crate::job::{KeyId, Place, SlotId, TaskRef};

pub(in crate::engine) enum Goal {
    /// That any of these tasks ends.
    Task(Vec<TaskRef>),
    Room,
    RoomForKey(KeyId),
    Idle,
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
    /// Stop waiting, for what could only come after the wait.
    GiveUp,
}

impl Remedy {
    fn severity(&self) -> u8 {
        match self {
            Self::Enter => 0,
            Self::Run(..) => 1,
            Self::Withdraw(_) => 2,
            Self::GiveUp => 3,
        }
    }
}

pub(super) struct Waiter {
    pub(super) engine: Arc<Engine>,
    pub(super) goal: Goal,
    /// By pool.
    pub(super) holds: Vec<(u64, Activity)>,
    /// The pool whose thread it is.
    pub(super) home: Option<u64>,
    pub(super) waker: Arc<Waker>,
    pub(super) remedy: Option<Remedy>,
}

impl Waiter {
    /// Whether the goal has not come about, and the waiter cannot bring it about by itself.
    fn must_wait(&self) -> bool {
        let pool = self.engine.id().pool;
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
        };
        self.remedy.is_none() && look(&self.engine, is_unmet)
    }
}

#[derive(Default)]
pub(in crate::engine) struct Graph {
    waiters: BTreeMap<u64, Waiter>,
    /// Pool, activity and waiter.
    holds: BTreeSet<(u64, Activity, u64)>,
}

/// What a waiter that cannot progress depends on.
#[derive(Default)]
struct Stuck {
    waiters: Vec<u64>,
    remedy: Option<Remedy>,
    /// It rests on a guess at which task a stolen piece belongs to.
    is_guess: bool,
}

const FIRST: Activity = Activity::Task(SlotId::Worker(0));
const LAST_WORKER: Activity = Activity::Task(SlotId::Worker(usize::MAX));
const LAST_TASK: Activity = Activity::Task(SlotId::Guest(u64::MAX));

impl Graph {
    pub(super) fn insert(&mut self, id: u64, waiter: Waiter) {
        self.holds.extend(waiter.holds.iter().map(|&(pool, activity)| (pool, activity, id)));
        self.waiters.insert(id, waiter);
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Waiter> {
        let waiter = self.waiters.remove(&id)?;
        for &(pool, activity) in &waiter.holds {
            self.holds.remove(&(pool, activity, id));
        }
        Some(waiter)
    }

    pub(super) fn get(&mut self, id: u64) -> Option<&mut Waiter> {
        self.waiters.get_mut(&id)
    }

    /// If the waiter `start` is in a circle, says who is to break it, and how. The pools are locked
    /// one after another, which is enough: no waiter can leave meanwhile, and so a circle stays one.
    pub(super) fn find_remedy(&self, start: u64) -> Option<(u64, Remedy)> {
        let (mut open, mut reached) = (vec![start], BTreeSet::new());
        let (mut remedies, mut is_guess) = (Vec::new(), false);
        while let Some(id) = open.pop() {
            let stuck = self.examine(&self.waiters[&id])?;
            is_guess |= stuck.is_guess;
            remedies.push((id, stuck.remedy.unwrap_or(Remedy::GiveUp)));
            let others = stuck.waiters.into_iter().filter(|&other| reached.insert(other));
            open.extend(others.filter(|&other| other != start));
        }
        let mildest = remedies.into_iter().min_by_key(|(_, remedy)| remedy.severity());
        match mildest.filter(|_| reached.contains(&start))? {
            (id, Remedy::Run(engine, task)) => {
                Some((self.host(id, &engine), Remedy::Run(engine, task)))
            }
            (_, Remedy::Withdraw(_) | Remedy::GiveUp) if is_guess => None,
            other => Some(other),
        }
    }

    /// Sorts those who wait for these pools. It gives what is held by those who can do nothing but wait
    /// on, and the wakers of the others, who may not know it yet.
    pub(in crate::engine) fn blocked_on(
        &self,
        pools: &[Arc<Engine>],
    ) -> (Vec<(u64, Activity)>, Vec<Arc<Waker>>) {
        let (mut holds, mut others) = (Vec::new(), Vec::new());
        for (&id, waiter) in &self.waiters {
            if !pools.iter().any(|pool| Arc::ptr_eq(pool, &waiter.engine)) {
                continue;
            }
            match waiter.must_wait() && self.find_remedy(id).is_none() {
                true => holds.extend(&waiter.holds),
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
                        holds.contains(&(waiter.engine.id().pool, Activity::Task(slot)))
                    }
                    _ => false,
                },
                _ => false,
            };
            self.waiters.iter().find(|(_, waiter)| joins_it(waiter)).map(|(&id, _)| id)
        };
        let mut joiners = std::iter::successors(Some(id), joiner_of).take(16);
        joiners.find(|id| self.waiters[id].home == Some(engine.id().pool)).unwrap_or(id)
    }

    /// `None` if the waiter can progress.
    fn examine(&self, waiter: &Waiter) -> Option<Stuck> {
        if waiter.remedy.is_some() {
            return None;
        }
        let engine = &waiter.engine;
        let mut locked = Locked::new(engine);
        let mut search = Search { graph: self, locked: &mut locked, stuck: Stuck::default() };
        let is_stuck = search.is_stuck(&waiter.goal);
        let stuck = search.stuck;
        // Nothing was changed, but the inbox was emptied. No user code may run under the graph's lock.
        crate::spare::run_all(locked.unlock_and_take_user_code(), |code| code.run());
        is_stuck.then_some(stuck)
    }
}

/// Follows one goal through its pool. Each method says whether what it names is stuck, and notes the
/// waiters that it depends on.
struct Search<'a, 'l> {
    graph: &'a Graph,
    locked: &'a mut Locked<'l>,
    stuck: Stuck,
}

impl Search<'_, '_> {
    fn is_stuck(&mut self, goal: &Goal) -> bool {
        // A drain that is applying its close, or is past its deadline, is about to change everything.
        let is_settled = self.locked.stage().may_start();
        let is_stuck = is_settled
            && match goal {
                Goal::Task(tasks) => tasks.iter().all(|task| self.task(task)),
                Goal::Room => self.locked.room() == 0 && self.everything(),
                Goal::RoomForKey(key) => self.locked.is_key_full(*key) && self.key(*key),
                Goal::Idle => self.everything(),
            };
        if matches!(goal, Goal::Room | Goal::RoomForKey(_)) {
            self.stuck.remedy = Some(Remedy::Enter);
        }
        is_stuck
    }

    fn task(&mut self, task: &TaskRef) -> bool {
        match task.place() {
            _ if task.is_resolved() => false,
            Place::Running(slot) => {
                let holders = self.holders(Activity::Task(slot), Activity::Task(slot));
                holders > 0 || self.pieces()
            }
            Place::Ready(_) => {
                let remedy = Remedy::Run(Arc::clone(self.locked.engine()), task.clone());
                self.stuck.remedy.get_or_insert(remedy);
                self.threads()
            }
            Place::BehindKey(_) => {
                let is_stuck = task.key().is_some_and(|key| self.key(key));
                self.stuck.remedy.get_or_insert_with(|| Remedy::Withdraw(task.clone()));
                is_stuck
            }
            Place::Nowhere | Place::Delayed(_) | Place::Ended(_) => false,
        }
    }

    fn key(&mut self, key: KeyId) -> bool {
        match self.locked.queue.keys().holder(key).cloned() {
            Some(holder) if matches!(holder.place(), Place::Ended(_)) => self.rescues(),
            Some(holder) => self.task(&holder),
            None => self.locked.rescues.pending() > 0 && self.rescues(),
        }
    }

    /// Whether no thread of the pool will fall free.
    fn threads(&mut self) -> bool {
        let workers = &self.locked.workers;
        // What waits for the drain cannot end before the waiters do.
        let working = workers.count(Role::Working).saturating_sub(workers.held_for(Awaits::Drain));
        let free = workers.free();
        // On an adopted pool, a foreign job that waits holds a thread that we would count as free.
        let is_lent = workers.size().source == Source::Lent;
        let held = if is_lent { self.holders(Activity::Foreign, Activity::Foreign) } else { 0 };
        !self.locked.is_paused
            && free <= held
            && (self.holders(FIRST, LAST_WORKER) >= working || self.pieces())
    }

    fn rescues(&mut self) -> bool {
        let (rescues, limit) = (&self.locked.rescues, self.locked.workers.size().threads);
        let (threads, gets_more) =
            (rescues.threads(), rescues.has_due() && rescues.threads() < limit);
        !gets_more && self.holders(Activity::Rescue, Activity::Rescue) >= threads.max(1)
    }

    /// Whether none of the pool's tasks and rescues will end.
    fn everything(&mut self) -> bool {
        let (queue, running) = (
            &self.locked.queue,
            self.locked.running().saturating_sub(self.locked.excused(Awaits::Drain)),
        );
        let could_start = queue.len() > queue.keys().waiting();
        let has_rescues = self.locked.rescues.pending() > 0;
        (self.holders(FIRST, LAST_TASK) as u64 >= running || self.pieces())
            && (!could_start || self.threads())
            && (!has_rescues || self.rescues())
    }

    /// Whether a stolen piece waits. Its task then waits inside rayon, where we cannot see it.
    fn pieces(&mut self) -> bool {
        let is_rayon = self.locked.workers.size().source == Source::Rayon;
        let waits = is_rayon && self.holders(Activity::Foreign, Activity::Foreign) > 0;
        self.stuck.is_guess |= waits;
        waits
    }

    /// Notes the waiters that hold something in this range, and says how many things they hold.
    fn holders(&mut self, first: Activity, last: Activity) -> usize {
        let pool = self.locked.engine().id().pool;
        let (mut held, mut latest) = (0, None);
        for &(_, activity, id) in self.graph.holds.range((pool, first, 0)..=(pool, last, u64::MAX))
        {
            // A future may be in several waits at once, and still holds only one slot.
            held += usize::from(latest != Some(activity) || !matches!(activity, Activity::Task(_)));
            latest = Some(activity);
            self.stuck.waiters.push(id);
        }
        held
    }
}
