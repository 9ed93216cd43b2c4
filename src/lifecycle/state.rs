//! The one state that a process's shutdown has, and the ways to change it and wait on it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::task::Waker;
use std::time::{Duration, Instant};

use slab::Slab;

use super::hooks::Hooks;
use super::outcome::{Cause, Outcome};
use super::phase::Step;
use super::settings::Settings;
use super::status::ExitDecision;
use crate::ShutdownReport;
use crate::contain::wake;
use crate::sync::{self, Condvar, Mutex};
use crate::sys::fork::PerProcess;

/// A forked child starts afresh: its parent's hooks, settings and shutdown are not its own.
pub(super) fn monitor() -> &'static Monitor {
    static MONITOR: PerProcess<Monitor> = PerProcess::new();
    MONITOR.get()
}

#[derive(Default)]
pub(super) struct Monitor {
    /// The first signal to arrive, or 0. Its handler writes this, before any thread has heard.
    pub first_signal: AtomicI32,
    /// Set under the lock by the request that starts the sequence.
    pub started_by: OnceLock<Cause>,
    state: Mutex<ShutdownState>,
    changed: Condvar,
}

/// Guarded by [`Monitor::state`]. Hooks and wakers are user code: run and drop them outside it.
#[derive(Default)]
pub(super) struct ShutdownState {
    /// Set by `install`.
    pub installed: Option<Settings>,
    /// This process has registered the exit handler.
    pub has_exit_handler: bool,
    /// A service is registered, so that clients need time to learn of its departure.
    pub linger_requested: bool,
    pub hooks: Hooks,

    /// The step under way, and its deadline. It only moves forward.
    pub step: Option<(Step, Instant)>,
    /// Set once the drain is over.
    pub report: Option<ShutdownReport>,
    /// Set once the whole sequence is over.
    pub outcome: Option<Outcome>,

    pub exit: ExitDecision,
    /// A thread is in `exit`, or has been chosen to end the process.
    pub leaving: bool,
    /// When the first signal was heard.
    pub signalled_at: Option<Instant>,
    /// When a second signal asked to skip the waiting.
    pub hurried_at: Option<Instant>,
    /// The budget, with the environment's say. Set when the sequence begins.
    pub budget: Duration,
    /// `Lifecycle::exit` has been called.
    pub told_to_exit: bool,
    /// The end of the budget that a watchdog is keeping. Changing it calls that watchdog off.
    pub watched: Option<Instant>,
    /// A slot for each future that has been polled and not dropped.
    pub wakers: Slab<Option<Waker>>,
}

impl ShutdownState {
    /// Whether the budget also covers what follows the sequence. An application that merely uses
    /// a pool has not asked us to bound its exit handlers.
    pub fn exit_is_bounded(&self) -> bool {
        self.exit.exiting && (self.installed.is_some() || self.told_to_exit)
    }

    pub fn has_reached(&self, step: Step) -> bool {
        self.step.is_some_and(|(current, _)| current >= step)
    }
}

impl Monitor {
    /// Why the process is stopping, from the moment that a signal's handler has run.
    pub fn cause(&self) -> Option<Cause> {
        self.started_by.get().copied().or_else(|| self.signal())
    }

    pub fn signal(&self) -> Option<Cause> {
        let signal = self.first_signal.load(SeqCst);
        (signal != 0).then_some(Cause::Signal(signal))
    }

    /// Uses the state in a way that nobody is waiting for.
    pub fn with<R>(&self, f: impl FnOnce(&mut ShutdownState) -> R) -> R {
        f(&mut self.state.lock())
    }

    /// Changes the state, and wakes the threads that wait on it.
    pub fn update<R>(&self, change: impl FnOnce(&mut ShutdownState) -> R) -> R {
        let result = self.with(change);
        self.changed.notify_all();
        result
    }

    /// Moves the sequence on, and wakes the futures that wait on it too.
    pub fn advance(&self, change: impl FnOnce(&mut ShutdownState)) {
        let wakers: Vec<Waker> = self.update(|state| {
            change(state);
            let slots = state.wakers.iter_mut();
            slots.filter_map(|(_, waker)| waker.take()).collect()
        });
        wakers.into_iter().for_each(wake);
    }

    /// Waits for `done`, and says whether it came before `until`, which may move with the state.
    pub fn wait(
        &self,
        until: impl Fn(&ShutdownState) -> Option<Instant>,
        done: impl Fn(&ShutdownState) -> bool,
    ) -> bool {
        let mut state = self.state.lock();
        while !done(&state) {
            let limit = until(&state);
            if sync::has_passed(limit) {
                return false;
            }
            let blocked = |state: &ShutdownState| !done(state) && until(state) == limit;
            state = self.changed.wait_while(state, limit, blocked);
        }
        true
    }
}
