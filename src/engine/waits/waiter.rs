//! One waiter of the graph: what it waits for, and what it can do to break a circle.

use std::cell::Cell;
use std::sync::{Arc, Weak};
use std::task::Waker;

use super::evidence::Evidence;
use crate::clock::Time;
use crate::engine::inspect;
use crate::engine::running::context::Activity;
use crate::engine::state::{Engine, Identity, Idleness, Locked};
use crate::job::{KeyId, Place, TaskRef};
use crate::timer::Alarm;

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
    /// Show that this future is really waiting, by polling it again.
    Confirm,
    /// Go in past the bound.
    Enter,
    /// Run this queued task of this pool, past the limit on threads.
    Run(Arc<Engine>, TaskRef),
    /// Stop waiting for an idle pool.
    Return,
    /// Withdraw this task, which cannot start before a task of its key that is in the circle.
    Withdraw(TaskRef),
    /// Be excused from the drain of these pools, for as long as that other waiter waits for it.
    Excuse(Pools, Weak<()>),
    /// Stop waiting, for what could only come after the wait.
    GiveUp,
}

impl Remedy {
    pub(super) fn severity(&self) -> u8 {
        match self {
            Self::Confirm => 0,
            Self::Enter => 1,
            Self::Run(..) => 2,
            Self::Return => 3,
            Self::Withdraw(_) => 4,
            Self::Excuse(..) => 5,
            Self::GiveUp => 6,
        }
    }
}

#[derive(Clone, Copy)]
pub(in crate::engine) enum Kind {
    Thread,
    /// The end of a scope, which must see its tasks end, and so cannot give up.
    Scope,
    /// A future that is pending. It may be waited for with a time limit, or not at all.
    Future(Evidence),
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

impl Waiter {
    pub(super) fn is_future(&self) -> bool {
        matches!(self.kind, Kind::Future(_))
    }

    /// Whether the goal has not come about, and the waiter cannot bring it about by itself.
    pub(super) fn must_wait(&self) -> bool {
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
