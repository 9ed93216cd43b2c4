//! A task that shuts its pool down, or exits, waits for a drain. So it is *excused*: the drain does not
//! wait for it, and a stand-in thread runs the tasks that are queued behind it.
//!
//! Only the tasks on the calling thread are excused. Whatever else depends on them, such as a task that
//! joins one or a later task of its key, keeps the drain waiting until the deadline, and is reported.

use std::sync::Arc;

use crate::backend::{JoinExcuse, PoolThread};
use crate::engine::cleanup;
use crate::engine::running::context::{self, Activity};
use crate::engine::state::{Engine, Identity, Locked};
use crate::job::SlotId;

/// The pools of one drain.
#[derive(Clone, Copy)]
pub(crate) enum Pools {
    All,
    OfRegistry(u64),
    One(Identity),
}

impl Pools {
    fn contains(self, pool: Identity) -> bool {
        match self {
            Self::All => true,
            Self::OfRegistry(registry) => pool.registry == registry,
            Self::One(only) => pool == only,
        }
    }
}

/// One pool's excused tasks, as two counts that only grow. `shutdown/quiet.rs` needs them so.
#[derive(Default)]
pub(crate) struct Excuses {
    begun: u64,
    ended: u64,
}

impl Excuses {
    #[inline]
    pub(crate) fn count(&self) -> u64 {
        self.begun - self.ended
    }

    pub(crate) fn begun_and_ended(&self) -> (u64, u64) {
        (self.begun, self.ended)
    }
}

/// Excuses the tasks that this thread is in, until this is dropped.
#[must_use]
pub(crate) struct Excuse {
    _tasks: Vec<ExcusedTask>,
    /// Threads that cannot exit before this one goes on.
    _threads: Vec<JoinExcuse>,
}

impl Excuse {
    pub(crate) fn for_every_drain() -> Self {
        Self::for_drain_of(Pools::All)
    }

    pub(crate) fn for_drain_of(pools: Pools) -> Self {
        // A destructor may drop the registry. The shutdown waits for destructors, and would wait
        // for itself.
        cleanup::forget_current_destructor();
        let (mut tasks, mut threads) = (Vec::new(), Vec::new());
        // A pool's thread has no home while it is in its start hook.
        if context::home().is_none_or(|home| pools.contains(home)) {
            threads.extend(PoolThread::current());
        }
        for (engine, activity) in context::activities() {
            match activity {
                _ if !pools.contains(engine.id()) => {}
                Activity::Task(slot) => tasks.extend(ExcusedTask::begin(engine, slot)),
                Activity::Foreign => {
                    // Rayon's threads exit together.
                    let all = engine.state().lock().rayon_threads.clone();
                    if all.iter().any(|thread| thread.is_current()) {
                        threads.extend(all);
                    }
                }
                Activity::Rescue => {}
            }
        }
        Self { _tasks: tasks, _threads: threads.into_iter().map(PoolThread::excuse).collect() }
    }
}

struct ExcusedTask {
    engine: Arc<Engine>,
    slot: SlotId,
}

impl ExcusedTask {
    /// `None` if the task is excused already.
    fn begin(engine: Arc<Engine>, id: SlotId) -> Option<Self> {
        let mut locked = Locked::new(&engine);
        match locked.slots.get(id) {
            Some(slot) if slot.is_excused() => return None,
            Some(slot) => {
                slot.notes().is_excused = true;
                locked.excuses.begun += 1;
            }
            // Between two tasks, a worker runs wakers, destructors and rayon's jobs. Then there is no
            // task to excuse, but the thread still needs a stand-in.
            None => {}
        }
        if let SlotId::Worker(_) = id {
            locked.workers.held_for_drain += 1;
        }
        // An excuse makes room, and the caller of a shutdown must not be held up by a future's waker.
        cleanup::unlock(locked);
        Some(Self { engine, slot: id })
    }
}

impl Drop for ExcusedTask {
    fn drop(&mut self) {
        let mut locked = Locked::new(&self.engine);
        if let Some(slot) = locked.slots.get(self.slot) {
            slot.notes().is_excused = false;
            locked.excuses.ended += 1;
        }
        if let SlotId::Worker(_) = self.slot {
            locked.workers.held_for_drain -= 1;
            // The limit has dropped again. A stand-in that sleeps must wake to see that, and leave.
            locked.wake_sleepers();
        }
        cleanup::unlock(locked);
    }
}
