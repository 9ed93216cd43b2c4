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

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::evidence;
use super::search::{self, Stuck};
use super::waiter::{Goal, Kind, Remedy, Waiter};
use crate::clock::Time;
use crate::engine::running::context::Activity;
use crate::engine::state::{Engine, Identity, Locked, UserCode};
use crate::job::Place;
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
    /// It is a future that has been given a remedy, and applies it only if the circle is still there.
    BeforeRemedy,
}

/// What a search has found.
enum Circle {
    /// This waiter is to break it so.
    Certain(u64, Remedy),
    /// It is one only if its futures are really waiting. These are to confirm that now.
    Possible(Vec<u64>),
}

#[derive(Default)]
pub(in crate::engine) struct Graph {
    waiters: BTreeMap<u64, Waiter>,
    /// The waiters that are not futures. They are few.
    threads: BTreeSet<u64>,
    /// Pool, activity and waiter.
    holds: BTreeSet<(u64, Activity, u64)>,
}

impl Graph {
    pub(super) fn insert(&mut self, id: u64, waiter: Waiter) {
        self.holds.extend(waiter.holds.iter().map(|&(of, activity)| (of.pool, activity, id)));
        self.threads.extend((!waiter.is_future()).then_some(id));
        self.waiters.insert(id, waiter);
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Waiter> {
        let waiter = self.waiters.remove(&id)?;
        self.threads.remove(&id);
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
        holds.map(|&(_, activity, id)| (activity, id, !self.threads.contains(&id)))
    }

    /// If the waiter `start` is in a circle or waits for one, gives out remedies, and says whom to wake.
    /// A future cannot look again by itself, so if that is needed it gets an alarm from `set_alarm`.
    pub(super) fn break_circle(
        &mut self,
        start: u64,
        look: Look,
        set_alarm: fn(u64) -> Arc<dyn Alarm>,
    ) -> Vec<(u64, Arc<Waker>)> {
        let remedies = match self.find_circle(start, look) {
            None => return Vec::new(),
            Some(Circle::Certain(id, remedy)) => vec![(id, remedy)],
            Some(Circle::Possible(futures)) => {
                if let Some(waiter) = self.waiters.get_mut(&start).filter(|it| it.is_future()) {
                    waiter.alarm.get_or_insert_with(|| set_alarm(start));
                }
                futures.into_iter().map(|id| (id, Remedy::Confirm)).collect()
            }
        };
        let give = |(id, remedy)| {
            let waiter = self.waiters.get_mut(&id)?;
            waiter.remedy.get_or_insert(remedy);
            Some((id, Arc::clone(&waiter.waker)))
        };
        remedies.into_iter().filter_map(give).collect()
    }

    /// The pools are locked one after another, which is enough: no waiter can leave meanwhile, and so
    /// a circle stays one.
    fn find_circle(&self, start: u64, look: Look) -> Option<Circle> {
        let first = self.waiters.get(&start)?;
        let (holds, is_future, now) = (&first.holds, first.is_future(), Time::now());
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
            // A pool may have a million futures, and each would follow all the others. The thread that
            // waits for the pool is in that circle too, and finds it.
            if is_future && look != Look::BeforeRemedy && matches!(waiter.goal, Goal::Idle) {
                return None;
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
            is_guess |= stuck.is_guess;
            let last_resort = match waiter.goal {
                Goal::Idle => Some(Remedy::Return),
                _ => (!matches!(waiter.kind, Kind::Scope)).then_some(Remedy::GiveUp),
            };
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
            // The others cost work or end a wait early, which a guess does not justify.
            _ if is_guess => None,
            (id, remedy) => {
                let futures = reached.into_keys().filter_map(|id| match self.waiters[&id].kind {
                    Kind::Future(evidence) => Some((id, evidence)),
                    Kind::Thread | Kind::Scope => None,
                });
                let to_ask = evidence::whom_to_ask(&futures.collect::<Vec<_>>(), now);
                Some(to_ask.map_or(Circle::Certain(id, remedy), Circle::Possible))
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
            self.threads.iter().copied().find(|id| joins_it(&self.waiters[id]))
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
