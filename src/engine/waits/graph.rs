//! Who waits for whom, among the threads that work for a pool.
//!
//! A *waiter* is such a thread in a wait without a time limit. It has a *goal*, and it *holds* the
//! slots of the tasks that it is in. A goal can come about in several ways: a queued task starts when
//! any of the pool's threads falls free. If each way leads only to other waiters, the waiter is *stuck*
//! on those. If one leads elsewhere, for instance to a task that simply runs, it can go on.
//!
//! A waiter is in a *circle* if all the waiters that it can reach are stuck, and it can reach itself.
//! One of them is then given a *remedy*. Only so do a pool's limits give way, and only for the task that
//! is waited for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::search;
use crate::clock::Time;
use crate::engine::running::context::{self, Activity};
use crate::engine::state::{Engine, Identity};
use crate::job::{KeyId, Place, TaskRef};
use crate::sync::{Mutex, unique_id};
use crate::sys::fork::PerProcess;

static GRAPH: PerProcess<Mutex<Graph>> = PerProcess::new();

pub(in crate::engine) enum Goal {
    /// That any of these tasks ends. The end of a scope must see its tasks end, and so may not fail.
    Task { tasks: Vec<TaskRef>, may_fail: bool },
    /// That the pool has room for a task, with this key if there is one.
    Room(Option<KeyId>),
}

/// What a waiter is to do to break its circle.
pub(in crate::engine) enum Remedy {
    /// Go in past the bound.
    Enter,
    /// Run this queued task of this pool, past the limit on threads.
    Run(Arc<Engine>, TaskRef),
    /// Stop waiting, for what could only come after the wait. If that is a task behind its key, it is
    /// withdrawn.
    Fail(Option<TaskRef>),
}

impl Remedy {
    /// A circle is broken by its mildest remedy: a limit gives way before any wait fails.
    fn severity(&self) -> u8 {
        match self {
            Self::Enter => 0,
            Self::Run(..) => 1,
            Self::Fail(Some(_)) => 2,
            Self::Fail(None) => 3,
        }
    }
}

struct Waiter {
    /// The pool that the goal is about.
    engine: Arc<Engine>,
    goal: Goal,
    holds: Vec<(Identity, Activity)>,
    /// The pool whose thread it is.
    home: Option<Identity>,
    waker: Waker,
    remedy: Option<Remedy>,
}

/// A wait that is in the graph, until `end`.
#[must_use]
pub(super) struct Waiting {
    id: u64,
    /// This very waiter has got the remedy for the circle that it has closed.
    pub(super) has_remedy: bool,
    /// The least time before it may search again. A search that has reached many waiters is likely
    /// to be made by each of them too. So this keeps a long chain from holding the lock all the time.
    pub(super) rest: Duration,
}

impl Waiting {
    /// Enters the wait, and breaks the circle that it closes, if any. If this waiter gets a remedy
    /// later, `waker` is woken.
    pub(super) fn begin(
        engine: &Arc<Engine>,
        goal: Goal,
        holds: Vec<(Identity, Activity)>,
        waker: &Waker,
    ) -> Self {
        let (id, engine, waker) = (unique_id(), Arc::clone(engine), waker.clone());
        let mut graph = GRAPH.get().lock();
        graph.holds.extend(holds.iter().map(|&(of, activity)| (of.pool, activity, id)));
        let waiter = Waiter { engine, goal, holds, home: context::home(), waker, remedy: None };
        graph.waiters.insert(id, waiter);

        let (began, mut reached) = (Time::now(), BTreeSet::new());
        let Some((chosen, remedy)) = graph.find_circle(id, &mut reached) else {
            let rest = Time::now().since(began) * 16 * reached.len() as u32;
            return Self { id, has_remedy: false, rest };
        };
        let waiter = graph.waiters.get_mut(&chosen).expect("the search has just met it");
        waiter.remedy = Some(remedy);
        if chosen != id {
            // Every waiter is a blocked thread, so this runs no user code under the lock.
            waiter.waker.wake_by_ref();
        }
        Self { id, has_remedy: chosen == id, rest: Duration::ZERO }
    }

    /// Leaves the graph. A remedy that the waiter has been given must then be applied.
    pub(super) fn end(self) -> Option<Remedy> {
        let mut graph = GRAPH.get().lock();
        let waiter = graph.waiters.remove(&self.id)?;
        for &(of, activity) in &waiter.holds {
            graph.holds.remove(&(of.pool, activity, self.id));
        }
        waiter.remedy
    }
}

#[derive(Default)]
pub(super) struct Graph {
    waiters: BTreeMap<u64, Waiter>,
    /// Pool, activity and waiter.
    holds: BTreeSet<(u64, Activity, u64)>,
}

impl Graph {
    /// The waiter that holds each of the activities of `pool` from `first` to `last`, if one does.
    pub(super) fn holders(
        &self,
        pool: Identity,
        [first, last]: [Activity; 2],
    ) -> impl Iterator<Item = u64> {
        let holds = self.holds.range((pool.pool, first, 0)..=(pool.pool, last, u64::MAX));
        holds.map(|&(.., waiter)| waiter)
    }

    /// If the waiter `start` is in a circle, says who is to break it, and how. It adds the waiters
    /// that it meets to `reached`.
    ///
    /// The pools are locked one after another, which is enough: no waiter can leave meanwhile, and so
    /// a circle stays one.
    fn find_circle(&self, start: u64, reached: &mut BTreeSet<u64>) -> Option<(u64, Remedy)> {
        let mut open = vec![start];
        let (mut remedies, mut is_guess) = (Vec::new(), false);
        while let Some(id) = open.pop() {
            let waiter = &self.waiters[&id];
            if waiter.remedy.is_some() {
                // It is about to go on.
                return None;
            }
            // If any waiter on the way can go on, it may free all the others.
            let stuck = search::follow(self, &waiter.engine, &waiter.goal)?;
            is_guess |= stuck.is_guess;
            remedies.extend(stuck.remedy.map(|remedy| (id, remedy)));
            for other in stuck.waiters {
                if reached.insert(other) && other != start {
                    open.push(other);
                }
            }
        }
        if !reached.contains(&start) {
            // It waits for a circle of others, and they will break that.
            return None;
        }
        match remedies.into_iter().min_by_key(|(_, remedy)| remedy.severity())? {
            (id, Remedy::Run(pool, task)) => Some((self.host(id, &pool), Remedy::Run(pool, task))),
            // A guess does not justify an error.
            (_, Remedy::Fail(_)) if is_guess => None,
            other => Some(other),
        }
    }

    /// Who should run a task of `engine` that the waiter `id` waits for. Best is a thread of that pool
    /// that is waiting for `id`'s task, directly or not, since it has the pool's hooks and its rayon.
    fn host(&self, id: u64, engine: &Engine) -> u64 {
        // The joiners may form a circle themselves, so the walk needs a limit.
        let mut joiners = std::iter::successors(Some(id), |&id| self.joiner_of(id)).take(16);
        joiners.find(|id| self.waiters[id].home == Some(engine.id())).unwrap_or(id)
    }

    /// A waiter that cannot go on before the waiter `id` has.
    fn joiner_of(&self, id: u64) -> Option<u64> {
        let holds = &self.waiters[&id].holds;
        for (&other, waiter) in &self.waiters {
            if let Goal::Task { tasks, .. } = &waiter.goal
                && let [task] = &tasks[..]
                && let Place::Running(slot) = task.place()
                && holds.contains(&(waiter.engine.id(), Activity::Task(slot)))
            {
                return Some(other);
            }
        }
        None
    }
}
