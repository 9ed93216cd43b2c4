//! The shutdown itself: every step in order, once, each within its share of the budget.
//!
//! It runs on a thread of its own, and leaves hooks and the logger to yet other threads, so that
//! it is always free to move on.

use std::time::{Duration, Instant};

use log::Level;

use super::budget::{self, Budget};
use super::hooks::Hook;
use super::log_thread::LogThread;
use super::outcome::{Cause, HookEnd, HookReport, Outcome};
use super::phase::{Phase, Step};
use super::running_hook::RunningHook;
use super::settings::Settings;
use super::state::{ShutdownState, monitor};
use super::{notices, watchdog};
use crate::ShutdownReport;
use crate::registry::process::{self as pools, Drained, FinalReport};
use crate::sys::signals;

/// Time for clients and load balancers to learn of the departure.
const DEFAULT_LINGER: Duration = Duration::from_secs(3);

/// What each hook, a phase's holds and the logger still get after a second Ctrl-C.
const HURRIED_WAIT: Duration = Duration::from_millis(250);

/// What rescues still get then. They get more, since a dropped task is lost without its rescue.
const HURRIED_RESCUES: Duration = Duration::from_secs(1);

/// How often a wait that a second Ctrl-C cannot wake looks for one.
const HURRY_CHECK: Duration = Duration::from_millis(50);

pub(super) fn run(cause: Cause, start: Instant) {
    let mut sequence = Sequence::begin(cause, start);
    sequence.phase(Phase::Deregister);
    sequence.linger();
    sequence.phase(Phase::StopIntake);
    let drained = sequence.drain();
    let rescues_done = sequence.rescues();
    let report = sequence.report(drained);
    sequence.phase(Phase::Cleanup);
    sequence.phase(Phase::Flush);
    let elapsed = start.elapsed();
    sequence.flush_logger();

    let outcome = Outcome {
        cause,
        report,
        hooks: sequence.hooks,
        overdue_holds: sequence.overdue_holds,
        rescues_done,
        elapsed,
    };
    monitor().advance(|state| {
        state.outcome = Some(outcome);
        state.exit.finish(state.after_signal());
        if !state.exit_is_bounded() {
            state.watched = None;
        }
    });
}

struct Sequence {
    budget: Budget,
    log: LogThread,
    hooks: Vec<HookReport>,
    overdue_holds: Vec<(Phase, String)>,
}

impl Sequence {
    fn begin(cause: Cause, start: Instant) -> Self {
        let mut log = LogThread::default();
        let installed = monitor().with(|state| state.settings);
        let settings = installed.cloned().unwrap_or_else(|| {
            let mut settings = Settings::default();
            if let Err(error) = settings.apply_environment() {
                log.warn(format!("{error}; using the default"));
            }
            settings
        });
        monitor().with(|state| state.budget = settings.budget);
        watchdog::watch(start, settings.budget);

        // A program that merely uses a pool has no need to hear that it is exiting.
        let level = installed.map_or(Level::Debug, |_| Level::Info);
        log.log(level, format!("shutting down on {cause}"));

        let budget = monitor().with(|state| {
            let linger = (settings.linger).unwrap_or_else(|| default_linger(cause, state));
            let in_use = |phase| state.hooks.has_hooks(phase) || state.is_held(phase);
            Budget::new(start, settings.budget, linger, settings.shutdown, in_use)
        });
        Self { budget, log, hooks: Vec::new(), overdue_holds: Vec::new() }
    }

    /// Announces `step`, and gives its time.
    fn enter(&self, step: Step) -> Window {
        let start = Instant::now();
        let deadline = self.budget.deadline(step, start);
        monitor().advance(|state| state.step = Some((step, deadline)));
        Window { start, deadline }
    }

    /// Hooks come before holds, since a hook may be what tells a holder to finish.
    fn phase(&mut self, phase: Phase) {
        let window = self.enter(phase.into());
        let (hooks, held) = monitor().with(|state| (state.hooks.take(phase), state.is_held(phase)));
        let mut waits = u32::try_from(hooks.len() + usize::from(held)).unwrap_or(u32::MAX);
        let kept = budget::kept_for_each(window.length(), waits);
        for hook in hooks {
            waits = waits.saturating_sub(1);
            self.hook(phase, hook, Window::until(window.deadline - kept * waits));
        }
        self.holds(phase, Window::until(window.deadline));
    }

    fn hook(&mut self, phase: Phase, hook: Hook, window: Window) {
        let name = hook.label.name.clone();
        let running =
            RunningHook::start(hook, monitor().with(|state| window.end(state, HURRIED_WAIT)));
        window.wait(HURRIED_WAIT, |state| running.end(state).is_some());
        let end = monitor().with(|state| {
            state.hooks.stop_awaiting();
            running.end(state).cloned()
        });
        let report = HookReport {
            phase,
            name,
            end: end.unwrap_or(HookEnd::TimedOut),
            elapsed: window.start.elapsed(),
        };
        match report.end {
            HookEnd::Completed | HookEnd::Exited => self.log.log(Level::Info, report.to_string()),
            _ => self.log.warn(report.to_string()),
        }
        self.hooks.push(report);
    }

    fn holds(&mut self, phase: Phase, window: Window) {
        window.wait(HURRIED_WAIT, |state| !state.is_held(phase));
        let names: Vec<_> = monitor().with(|state| {
            let names = state.hooks.holds(phase).map(|hold| hold.name.clone());
            names.chain(state.own_listener(phase)).collect()
        });
        for name in names {
            let line = format!("{phase} hold {name:?} was not released in time");
            self.log.warn(line);
            self.overdue_holds.push((phase, name));
        }
    }

    fn linger(&mut self) {
        monitor().with(|state| state.restart_linger = false);
        let window = self.enter(Step::Linger);
        if !window.length().is_zero() {
            let line = format!("still serving for {:.1?}", window.length());
            self.log.log(Level::Info, line);
            window.wait(Duration::ZERO, |state| state.restart_linger);
            if monitor().with(|state| state.restart_linger) {
                self.linger();
            }
        }
    }

    fn drain(&mut self) -> Drained {
        let window = self.enter(Step::Drain);
        pools::drain(self.budget.drain_options(window.length()), window.deadline)
    }

    /// This follows the rescues, since a task whose rescue has returned is not lost.
    fn report(&mut self, drained: Drained) -> ShutdownReport {
        let FinalReport { report, latest, lost_work_to_deadline } = drained.conclude();
        self.log.follow_reports();
        notices::announce_losses(&latest);
        let copy = report.clone();
        monitor().advance(|state| {
            if lost_work_to_deadline {
                state.exit.note_lost_work();
            }
            state.report = Some(copy);
        });
        report
    }

    fn rescues(&mut self) -> bool {
        let window = self.enter(Step::Rescues);
        let done = window.poll(HURRIED_RESCUES, |until| pools::wait_for_cleanup(Some(until)));
        if !done {
            let line = "rescues or destructors of dropped tasks did not finish in time";
            self.log.warn(line.into());
        }
        done
    }

    fn flush_logger(&mut self) {
        let window = self.enter(Step::Logger);
        if let Some(flushed) = self.log.flush()
            && !window.poll(HURRIED_WAIT, |until| flushed.wait(Some(until)))
        {
            notices::write_to_stderr("the logger is stuck, and was not flushed".into());
        }
    }
}

fn default_linger(cause: Cause, state: &ShutdownState) -> Duration {
    let serving = state.hooks.is_held(Phase::StopIntake);
    if state.linger_requests > 0 || serving && cause == Cause::Signal(signals::TERMINATE) {
        DEFAULT_LINGER
    } else {
        Duration::ZERO
    }
}

/// The time that one wait has. A second Ctrl-C cuts it to a `hurried` length.
#[derive(Clone, Copy)]
struct Window {
    start: Instant,
    deadline: Instant,
}

impl Window {
    fn until(deadline: Instant) -> Self {
        Self { start: Instant::now(), deadline }
    }

    fn length(self) -> Duration {
        self.deadline.saturating_duration_since(self.start)
    }

    fn end(self, state: &ShutdownState, hurried: Duration) -> Instant {
        match state.hurried_at {
            Some(signal) => self.deadline.min(signal.max(self.start) + hurried),
            None => self.deadline,
        }
    }

    fn wait(self, hurried: Duration, done: impl Fn(&ShutdownState) -> bool) {
        monitor().wait(|state| Some(self.end(state, hurried)), done);
    }

    /// Waits for something outside the state, and says whether it came.
    fn poll(self, hurried: Duration, wait_until: impl Fn(Instant) -> bool) -> bool {
        loop {
            let end = monitor().with(|state| self.end(state, hurried));
            let until = end.min(Instant::now() + HURRY_CHECK);
            let done = wait_until(until);
            if done || until == end {
                return done;
            }
        }
    }
}
