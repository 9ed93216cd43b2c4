//! *Clean-up* is what a pool has other threads do, and a shutdown waits for: rescues, the exits of
//! workers, and the destructors and wakers that fall due on a thread that must run no user code.
//!
//! This file counts it, and hands those destructors and wakers to the spare threads. A count is always
//! begun under the pool's locks, so that a shutdown finds no gap between a drop and its clean-up.
//!
//! Two counts are kept: the pool's own, which its shutdown waits for, and one for all pools, which the end
//! of the process waits for. Each has its own mutex, so any thread may end its part without the pool's locks.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Instant;

use super::state::{Engine, Locked, UserCode};
use crate::spare::{self, Lane};
use crate::sync::{Pending, local};
use crate::sys::fork::PerProcess;

static OF_ALL_POOLS: PerProcess<Pending> = PerProcess::new();

local! {
    /// For the destructor that this thread is in. It is empty again before the thread ends.
    static CURRENT: ManuallyDrop<RefCell<Option<CleanupGuard>>> = ManuallyDrop::new(RefCell::new(None));
}

/// True if the clean-up of every pool was done by `until`.
pub(crate) fn wait_for_all(until: Option<Instant>) -> bool {
    OF_ALL_POOLS.get().wait(until)
}

/// One pool's clean-up.
#[derive(Default)]
pub(crate) struct Cleanup(Pending);

impl Cleanup {
    pub(super) fn begin(&self) {
        self.0.begin();
        OF_ALL_POOLS.get().begin();
    }

    pub(super) fn end(&self) {
        self.0.end();
        OF_ALL_POOLS.get().end();
    }

    pub(crate) fn is_done(&self) -> bool {
        self.0.is_none()
    }

    /// True if it was done by `until`.
    pub(crate) fn wait(&self, until: Option<Instant>) -> bool {
        self.0.wait(until)
    }
}

/// Some clean-up is under way until this is dropped.
pub(crate) struct CleanupGuard(Arc<Engine>);

impl CleanupGuard {
    pub(super) fn new(engine: &Arc<Engine>) -> Self {
        engine.cleanup().begin();
        Self(Arc::clone(engine))
    }

    /// Has spare threads call `f` on each item. The clean-up lasts until all have returned.
    pub(crate) fn queue<T: 'static>(
        self: &Arc<Self>,
        lane: Lane,
        items: impl Iterator<Item = T> + Send + 'static,
        f: fn(T),
    ) {
        let guard = Arc::clone(self);
        spare::queue(
            lane,
            items.map(move |item| (item, Arc::clone(&guard))),
            move |(item, guard)| {
                let _in_test = guard.0.enter_test();
                f(item);
            },
        );
    }

    pub(super) fn queue_user_code(self: &Arc<Self>, user_code: Vec<UserCode>) {
        for (lane, code) in by_lane(user_code, UserCode::is_destructor) {
            self.queue(lane, code.into_iter(), UserCode::run);
        }
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        // In a forked child, this guard is part of the parent's count.
        if !self.0.is_forked() {
            self.0.cleanup().end();
        }
    }
}

/// The lanes that get any of `items`, each with its share.
fn by_lane<T>(
    items: Vec<T>,
    is_destructor: fn(&T) -> bool,
) -> impl Iterator<Item = (Lane, Vec<T>)> {
    let (destructors, wakers) = items.into_iter().partition::<Vec<_>, _>(is_destructor);
    let lanes = [(Lane::Wakers, wakers), (Lane::Destructors, destructors)];
    lanes.into_iter().filter(|(_, items)| !items.is_empty())
}

/// User code that has fallen due outside a shutdown's own steps. A destructor has its guard.
pub(super) struct Due(UserCode, Option<CleanupGuard>);

impl Due {
    pub(super) fn run(self) {
        CURRENT.with(|current| current.replace(self.1));
        self.0.run();
        forget_current_destructor();
    }
}

/// Stops counting the destructor that this thread is in, since it is about to wait for a shutdown.
pub(super) fn forget_current_destructor() {
    drop(CURRENT.with(|current| current.take()));
}

/// Releases the locks, for a caller who must run no user code.
pub(super) fn unlock(locked: Locked<'_>) {
    let due = unlock_and_take(locked);
    if !due.is_empty() {
        for (lane, due) in by_lane(due, |due| due.0.is_destructor()) {
            spare::queue(lane, due.into_iter(), Due::run);
        }
    }
}

/// Releases the locks, and gives the user code that is due.
pub(super) fn unlock_and_take(locked: Locked<'_>) -> Vec<Due> {
    let engine = locked.engine();
    // A pool that is over has made its report.
    let is_counted = locked.has_user_code() && !locked.stage().is_over();
    // The destructors get their guards only after the locks are released. Without this one, a
    // shutdown could find no clean-up in between, and report too early.
    let _until_each_has_its_own = is_counted.then(|| CleanupGuard::new(engine));
    let due = |code: UserCode| {
        let guard = (is_counted && code.is_destructor()).then(|| CleanupGuard::new(engine));
        Due(code, guard)
    };
    locked.unlock_and_take_user_code().into_iter().map(due).collect()
}
