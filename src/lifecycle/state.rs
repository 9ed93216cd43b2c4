//! The state of the process's one shutdown, and the monitor through which it is used and awaited.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::hooks::Hooks;
use super::outcome::{Cause, Outcome};
use super::phase::{Phase, Step};
use super::settings::{AfterSignal, Settings};
use super::status::ExitDecision;
use crate::ShutdownReport;
use crate::contain::wake;
use crate::sync::{self, Condvar, Mutex};
use crate::sys::fork::PerProcess;
use crate::sys::signals::{self, Arrival};

/// A forked child gets a fresh monitor: its parent's hooks and shutdown are not its own.
pub(super) fn monitor() -> &'static Monitor {
    static MONITOR: PerProcess<Monitor> = PerProcess::new();
    MONITOR.get_or_inherit(|parent| Monitor {
        inherited: parent.and_then(|it| it.installed.get().or(it.inherited.as_ref())).cloned(),
        ..Monitor::default()
    })
}

/// The [`ShutdownState`] with its lock and condition variable, and what is read without the lock.
#[derive(Default)]
pub(super) struct Monitor {
    /// What `install` was given in this process. It is set under the lock.
    pub installed: OnceLock<Settings>,
    /// What `install` was given in the process that this one was forked from.
    pub inherited: Option<Settings>,
    /// Set under the lock by the request that starts the sequence.
    pub started_by: OnceLock<Cause>,
    state: Mutex<ShutdownState>,
    changed: Condvar,
}

/// Guarded by [`Monitor::state`]. Hooks and wakers are user code: run and drop them outside it.
#[derive(Default)]
pub(super) struct ShutdownState {
    /// The settings in force: those of `install`, or the inherited ones once a child uses them.
    pub settings: Option<&'static Settings>,
    /// This process has registered the exit handler.
    pub has_exit_handler: bool,
    /// How many services have been registered. Clients need time to learn of their departure.
    pub linger_requests: u64,
    /// A service has been deregistered since the linger began.
    pub restart_linger: bool,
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
    /// When the first Ctrl-C was heard.
    pub ctrl_c_at: Option<Instant>,
    /// When a second Ctrl-C asked to skip the waiting.
    pub hurried_at: Option<Instant>,
    /// The budget, after any override from the environment. Set when the sequence begins.
    pub budget: Duration,
    /// `Lifecycle::exit` has been called.
    pub told_to_exit: bool,
    /// The end of the budget that a watchdog is enforcing. Changing it stops that watchdog.
    pub watched: Option<Instant>,
    /// How many threads and futures are waiting for the end of the shutdown.
    pub end_waiters: usize,
    /// A slot for each future that has been polled and not dropped.
    pub wakers: BTreeMap<u64, Option<Waker>>,
}

impl ShutdownState {
    /// Whether the budget also covers what follows the sequence. An application that merely uses
    /// a pool has not asked us to bound its exit handlers.
    pub fn exit_is_bounded(&self) -> bool {
        self.exit.is_exiting() && (self.settings.is_some() || self.told_to_exit)
    }

    pub fn after_signal(&self) -> AfterSignal {
        self.settings.map(|settings| settings.after_signal).unwrap_or_default()
    }

    pub fn note_signal(&mut self, arrival: Arrival) {
        self.exit.note_signal(arrival, self.after_signal());
        if self.end_waiters > 0 {
            self.exit.note_wait_for_end();
        }
    }

    /// Whether `phase` still has to wait for a hold, or for the application's own signal handling.
    pub fn is_held(&self, phase: Phase) -> bool {
        self.hooks.is_held(phase) || self.own_listener(phase).is_some()
    }

    /// The name under which the application's own signal handling keeps `phase` open, if it does.
    pub fn own_listener(&self, phase: Phase) -> Option<String> {
        let signal = self.exit.signal_left_to_application().filter(|_| phase == Phase::StopIntake);
        Some(format!("the application's own handling of {}", Cause::Signal(signal?)))
    }

    pub fn has_reached(&self, step: Step) -> bool {
        self.step.is_some_and(|(current, _)| current >= step)
    }
}

impl Monitor {
    /// Why the process is stopping, from the moment that a signal's handler has run.
    pub fn cause(&self) -> Option<Cause> {
        self.started_by.get().copied().or_else(|| Some(Cause::Signal(signals::first()?.signal)))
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
            state.wakers.values_mut().filter_map(Option::take).collect()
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
