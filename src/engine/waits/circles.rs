//! Breaking circles of waits. A pool's limits give way only then, and only for the task that is
//! waited for. `graph` says what a circle is.
//!
//! The wait that closes a circle finds it at once. A circle can also close without a new wait, as
//! when a timer falls due or a pool shrinks, so waiters look again from time to time.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

pub(in crate::engine) use super::graph::{Goal, Remedy};
use super::graph::{Graph, Waiter};
use crate::contain::contain;
use crate::engine::running::context::{self, Activity};
use crate::engine::sandbox;
use crate::engine::state::Engine;
use crate::sync::{Guard, Mutex, Parker, after, park, unique_id};
use crate::sys::fork::{ForkGeneration, PerProcess};

/// It comes before the locks of any pool. Only a task that really waits takes it.
static GRAPH: PerProcess<Mutex<Graph>> = PerProcess::new();

/// A waiter looks again after a quarter of the time that it has waited, within these two.
const LOOK_AGAIN: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(100)];

/// No wait begins or ends while this is held.
pub(in crate::engine) fn lock_graph() -> Guard<'static, Graph> {
    GRAPH.get().lock()
}

/// A wait that is in the graph, until this is dropped.
pub(in crate::engine) struct Waiting {
    id: u64,
    has_remedy: bool,
    generation: ForkGeneration,
}

impl Waiting {
    /// Enters the wait, and breaks the circle that it closes, if any. `waker` is woken if this waiter
    /// is given a remedy later. `None` if the caller works for no pool, so that nobody can wait for it.
    pub(in crate::engine) fn begin(
        engine: &Arc<Engine>,
        goal: Goal,
        waker: &Waker,
    ) -> Option<Self> {
        let home = context::home().map(|home| home.pool);
        let activities = context::activities().into_iter();
        let mut holds: Vec<_> = activities.map(|(engine, it)| (engine.id().pool, it)).collect();
        // A worker of a compute pool is inside the frame that all its threads have.
        let is_worker =
            holds.iter().any(|&(pool, it)| Some(pool) == home && it != Activity::Foreign);
        holds.retain(|&(_, activity)| activity != Activity::Foreign);
        holds.extend(home.filter(|_| !is_worker).map(|pool| (pool, Activity::Foreign)));
        if holds.is_empty() {
            return None;
        }
        let (id, engine, waker) = (unique_id(), Arc::clone(engine), Arc::new(waker.clone()));

        let mut graph = GRAPH.get().lock();
        graph.insert(id, Waiter { engine, goal, holds, home, waker, remedy: None });
        let chosen = graph.find_remedy(id).and_then(|(chosen, remedy)| {
            let waiter = graph.get(chosen)?;
            waiter.remedy = Some(remedy);
            Some((chosen, Arc::clone(&waiter.waker)))
        });
        drop(graph);

        let has_remedy = chosen.as_ref().is_some_and(|&(chosen, _)| chosen == id);
        if let Some((_, waker)) = chosen.filter(|_| !has_remedy) {
            contain("a waker", || waker.wake_by_ref());
        }
        Some(Self { id, has_remedy, generation: ForkGeneration::current() })
    }

    /// Whether this very wait has closed a circle, and is to break it.
    pub(in crate::engine) fn has_remedy(&self) -> bool {
        self.has_remedy
    }

    /// Leaves the graph. A remedy that the waiter has been given must then be applied.
    pub(in crate::engine) fn end(self) -> Option<Remedy> {
        let remedy = self.leave()?.remedy;
        std::mem::forget(self);
        remedy
    }

    fn leave(&self) -> Option<Waiter> {
        self.generation.is_current().then(|| GRAPH.get().lock().remove(self.id)).flatten()
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.leave();
    }
}

/// Polls until the result is ready. A thread that works for a pool polls again from time to time
/// without being woken, so that `poll` can look for a circle.
pub(in crate::engine) fn block_on<T>(
    engine: &Engine,
    mut poll: impl FnMut(&Waker) -> Poll<T>,
) -> T {
    if let Some(sandbox) = engine.sandbox().filter(|it| it.is_owned_by_this_thread()) {
        return sandbox::block_on(sandbox, poll);
    }
    let (parker, began) = (Parker::new(), Instant::now());
    let waker = Waker::from(parker.unparker());
    let may_be_in_circle = context::works_for(|_| true);
    loop {
        if let Poll::Ready(result) = poll(&waker) {
            return result;
        }
        let pause = (began.elapsed() / 4).clamp(LOOK_AGAIN[0], LOOK_AGAIN[1]);
        park(&parker, after(pause).filter(|_| may_be_in_circle));
    }
}
