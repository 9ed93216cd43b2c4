//! Breaking circles of waits. A pool's limits give way only then, and only for the task that is
//! waited for. `graph` says what a circle is.
//!
//! The wait that closes a circle finds it at once. A circle can also close without a new wait, as
//! when a timer falls due or a pool shrinks, so waiters look again from time to time.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::evidence::Evidence;
use super::graph::{Graph, Look};
pub(crate) use super::waiter::Pools;
use super::waiter::Waiter;
pub(in crate::engine) use super::waiter::{Goal, Kind, Remedy};
use crate::clock::Time;
use crate::contain::contain;
use crate::engine::running::context::{self, Activity};
use crate::engine::sandbox;
use crate::engine::state::Engine;
use crate::job::SlotId;
use crate::sync::{Guard, Mutex, Parker, after, local, park, unique_id};
use crate::sys::fork::{ForkGeneration, PerProcess};
use crate::{spare, timer};

/// It comes before the locks of any pool. Only a task that really waits takes it.
static GRAPH: PerProcess<Mutex<Graph>> = PerProcess::new();

/// A waiter looks again after a quarter of the time that it has waited, within these two.
const LOOK_AGAIN: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(100)];

local! {
    /// When this thread last found a circle. Another may lie behind it, so it counts its wait from then.
    static LAST_CIRCLE: Cell<Time> = Cell::new(Time::from_nanos(0));
}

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

/// Has the timer thread look for a circle for a future that a thread of a pool is blocked on, or
/// that seems to be in one.
struct LookAgain(u64);

impl LookAgain {
    fn start(waiter: u64) -> Arc<dyn timer::Alarm> {
        let alarm = Arc::new(Self(waiter));
        alarm.set();
        alarm
    }

    fn set(self: &Arc<Self>) {
        timer::set(self.0, Arc::<Self>::downgrade(self), Time::now().after(LOOK_AGAIN[1]));
    }
}

impl timer::Alarm for LookAgain {
    fn ring(self: Arc<Self>) {
        let chosen = GRAPH.get().lock().break_circle(self.0, Look::First, Self::start);
        if chosen.iter().all(|&(id, _)| id != self.0) {
            self.set();
        }
        if !chosen.is_empty() {
            spare::run(move || chosen.iter().for_each(|(_, waker)| wake(waker)));
        }
    }
}

fn wake(waker: &Waker) {
    contain("a waker", || waker.wake_by_ref());
}

impl Waiting {
    /// Enters the wait, and breaks the circle that it closes, if any. `waker` is woken if this waiter
    /// is given a remedy later. `None` if the caller works for no pool, so that nobody can wait for it.
    pub(in crate::engine) fn begin(
        engine: &Arc<Engine>,
        goal: Goal,
        waker: &Waker,
    ) -> Option<Self> {
        Self::enter(engine, goal, waker, Kind::Thread, Look::First)
    }

    /// The same for a future that is about to return `Pending`.
    pub(in crate::engine) fn begin_for_future(
        engine: &Arc<Engine>,
        goal: Goal,
        waker: &Waker,
    ) -> Option<Self> {
        Self::enter(engine, goal, waker, Kind::Future(Evidence::new()), Look::First)
    }

    pub(super) fn enter(
        engine: &Arc<Engine>,
        goal: Goal,
        waker: &Waker,
        kind: Kind,
        look: Look,
    ) -> Option<Self> {
        let is_future = matches!(kind, Kind::Future(_));
        let (home, activities) = (context::home(), context::activities());
        let mut holds: Vec<_> = activities.iter().map(|(engine, it)| (engine.id(), *it)).collect();
        // A worker of a compute pool is inside the frame that all its threads have.
        holds.retain(|&(_, activity)| activity != Activity::Foreign);
        holds.extend(context::foreign_to().map(|pool| (pool, Activity::Foreign)));
        if holds.is_empty() {
            return None;
        }
        if is_future {
            context::note_pending_future();
        }
        let (id, engine, waker) = (unique_id(), Arc::clone(engine), Arc::new(waker.clone()));
        let holds_thread = holds.iter().any(|it| !matches!(it.1, Activity::Task(SlotId::Guest(_))));

        let mut graph = GRAPH.get().lock();
        let (remedy, progress_seen) = Default::default();
        let alarm = (is_future && holds_thread).then(|| LookAgain::start(id));
        graph.insert(
            id,
            Waiter { engine, goal, holds, home, kind, waker, remedy, progress_seen, alarm },
        );
        let chosen = graph.break_circle(id, look, LookAgain::start);
        drop(graph);

        if !chosen.is_empty() {
            LAST_CIRCLE.with(|last| last.set(Time::now()));
        }
        let has_remedy = chosen.iter().any(|&(chosen, _)| chosen == id);
        for (_, waker) in chosen.iter().filter(|&&(chosen, _)| chosen != id) {
            wake(waker);
        }
        Some(Self { id, has_remedy, generation: ForkGeneration::current() })
    }

    /// Whether this very wait has closed a circle, and is to break it.
    pub(in crate::engine) fn has_remedy(&self) -> bool {
        self.has_remedy
    }

    /// Leaves the graph. A remedy that the waiter has been given must then be applied.
    pub(in crate::engine) fn end(mut self) -> Option<Remedy> {
        let remedy = self.leave()?.remedy;
        std::mem::forget(self);
        remedy
    }

    fn leave(&mut self) -> Option<Waiter> {
        if !self.generation.is_current() {
            return None;
        }
        let waiter = GRAPH.get().lock().remove(self.id)?;
        if waiter.alarm.is_some() {
            timer::forget(self.id);
        }
        Some(waiter)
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
    let (parker, began) = (Parker::new(), Time::now());
    let waker = Waker::from(parker.unparker());
    let may_be_in_circle = context::works_for(|_| true);
    loop {
        if let Poll::Ready(result) = poll(&waker) {
            return result;
        }
        let pause = (Time::now().since(began.max(LAST_CIRCLE.with(Cell::get))) / 4)
            .clamp(LOOK_AGAIN[0], LOOK_AGAIN[1]);
        park(&parker, after(pause).filter(|_| may_be_in_circle));
    }
}
