//! Blocking a thread without a time limit.
//!
//! The wait that closes a circle finds it at once. A circle can also close without a new wait, as
//! when a timer falls due or a pool shrinks, so a waiter that is in the graph looks again from time to
//! time.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::graph::{Goal, Remedy, Waiting};
use crate::clock::Time;
use crate::engine::running::context::{self, Activity};
use crate::engine::state::{Engine, Identity};
use crate::sync::{Parker, after, park};

/// A waiter looks again after a quarter of the time that it has waited, within these two.
const LOOK_AGAIN: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(100)];

/// Blocks until `attempt` is ready, which it is at the latest when the `goal` has come about. If this
/// thread is to break a circle, the next `attempt` gets the remedy, and must apply it.
pub(in crate::engine) fn block_for<T>(
    engine: &Arc<Engine>,
    goal: impl Fn() -> Goal,
    mut attempt: impl FnMut(&Waker, Option<Remedy>) -> Poll<T>,
) -> T {
    let holds = holds();
    if holds.is_empty() {
        // This thread works for no pool, so nobody can be waiting for it.
        return block_on(engine, || None, |waker| attempt(waker, None));
    }
    let mut waiting: Option<Waiting> = None;
    let (began, rest) = (Time::now(), Cell::new(Duration::ZERO));
    let next_look = || after(pause(Time::now().since(began)).max(rest.get()));
    block_on(engine, next_look, |waker| {
        loop {
            // An attempt may run a task, or keep the pool's locks, so the graph is left before each.
            let remedy = waiting.take().and_then(Waiting::end);
            if let Poll::Ready(result) = attempt(waker, remedy) {
                return Poll::Ready(result);
            }
            let entry = waiting.insert(Waiting::begin(engine, goal(), holds.clone(), waker));
            rest.set(entry.rest);
            // Nobody wakes a waiter that has given itself the remedy, so it must not sleep.
            if !entry.has_remedy {
                return Poll::Pending;
            }
        }
    })
}

/// What cannot go on while this thread waits.
pub(super) fn holds() -> Vec<(Identity, Activity)> {
    let mut holds: Vec<_> = context::activities().iter().map(|(it, of)| (it.id(), *of)).collect();
    // Each thread of a compute pool has a foreign frame, even while it is a worker. A thread of an
    // adopted pool never has one.
    holds.retain(|&(_, activity)| activity != Activity::Foreign);
    holds.extend(context::foreign_to().map(|pool| (pool, Activity::Foreign)));
    holds
}

/// Polls until the result is ready. At the time that `next_look` gives, it polls without having been woken.
pub(super) fn block_on<T>(
    engine: &Engine,
    next_look: impl Fn() -> Option<Instant>,
    mut poll: impl FnMut(&Waker) -> Poll<T>,
) -> T {
    if let Some(clock) = engine.test_clock() {
        let mut result = None;
        clock.block_on(&mut |waker| poll(waker).map(|value| result = Some(value)));
        return result.expect("the last poll was ready");
    }
    let parker = Parker::new();
    let waker = Waker::from(parker.unparker());
    loop {
        if let Poll::Ready(result) = poll(&waker) {
            return result;
        }
        park(&parker, next_look());
    }
}

/// How long to sleep before the next look, for a thread that has `waited` so long already.
pub(super) fn pause(waited: Duration) -> Duration {
    (waited / 4).clamp(LOOK_AGAIN[0], LOOK_AGAIN[1])
}
