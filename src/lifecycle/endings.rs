//! The ways in which a process ends. Each one makes a [`request`], and the first starts the sequence.
//!
//! If any of them asks for the process to end, one thread ends it once the sequence is over: the
//! one in the exit handler if there is one, and otherwise the first to call [`leave_if_due`].

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{mem, panic, process};

use super::outcome::{Cause, HookEnd};
use super::running_hook::RunningHook;
use super::settings::Settings;
use super::state::{ShutdownState, monitor};
use super::status::Status;
use super::{sequence, systemd, threads, watchdog};
use crate::Error;
use crate::contain::{panic_message, warn_or_stderr};
use crate::engine::Excuse;
use crate::registry::process as pools;
use crate::sys::exit;
use crate::sys::signals::{self, Arrival};

/// A launcher such as `cargo watch` forwards the terminal's Ctrl-C, which then arrives twice. Two
/// that are closer together than this are one press.
const SAME_PRESS: Duration = Duration::from_millis(250);

static DRAIN_AT_EXIT: AtomicBool = AtomicBool::new(true);

thread_local! {
    /// The code that we passed to `exit` on this thread, for where the handler is not told it.
    static OWN_CODE: Cell<Option<i32>> = const { Cell::new(None) };
    /// This thread's panic has asked for the shutdown.
    static ABORTING: Cell<bool> = const { Cell::new(false) };
}

/// Arranges the shutdown at exit, on the first use of any registry.
pub(crate) fn prepare_for_exit() {
    if let Err(error) = monitor().with(prepare) {
        warn_or_stderr(format_args!("pools will not drain at exit: {error}"));
    }
}

/// In a forked child of a process with a `Lifecycle`, takes the same signals from now on.
pub(super) fn inherit_lifecycle() {
    if monitor().inherited.is_some() {
        prepare_for_exit();
    }
}

/// Whether `exit` starts a shutdown in a process that has not installed a `Lifecycle`.
pub(crate) fn set_drain_at_exit(on: bool) {
    DRAIN_AT_EXIT.store(on, Relaxed);
    if on {
        prepare_for_exit();
    }
}

/// Makes the default linger 3 s, since clients have this process's address.
#[cfg(feature = "zookeeper")]
pub(crate) fn request_linger() {
    monitor().with(|state| state.linger_requests += 1);
}

/// Takes back one [`request_linger`], since no client was given the address after all.
#[cfg(feature = "zookeeper")]
pub(crate) fn withdraw_linger_request() {
    monitor().with(|state| state.linger_requests = state.linger_requests.saturating_sub(1));
}

/// If the linger is running, starts it again, as far as the budget allows.
#[cfg(feature = "zookeeper")]
pub(crate) fn restart_linger() {
    monitor().update(|state| state.restart_linger = true);
}

/// Registers the exit handler, and in a forked child puts the parent's settings in force.
pub(super) fn prepare(state: &mut ShutdownState) -> Result<(), Error> {
    match &monitor().inherited {
        Some(settings) if state.settings.is_none() => {
            take_signals(state, settings)?;
            state.settings = Some(settings);
            Ok(())
        }
        _ => register_exit_handler(state),
    }
}

pub(super) fn take_signals(state: &mut ShutdownState, settings: &Settings) -> Result<(), Error> {
    register_exit_handler(state)?;
    signals::listen(settings.signals.as_deref(), on_signal).map_err(Error::Os)
}

fn register_exit_handler(state: &mut ShutdownState) -> Result<(), Error> {
    if !state.has_exit_handler {
        exit::at_exit(on_exit).map_err(Error::Os)?;
        state.has_exit_handler = true;
    }
    Ok(())
}

/// Notes an ending, and starts the sequence if it is the first. It does not wait.
pub(super) fn request(cause: Cause) {
    request_with(cause, |state| state.exit.note(cause));
}

fn request_with(cause: Cause, note: impl FnOnce(&mut ShutdownState)) {
    let monitor = monitor();
    let (first, late_budget, now_exiting) = monitor.update(|state| {
        // The handler keeps `main` from ending the process in the middle of the sequence. If it is
        // refused, the sequence is still worth running.
        _ = register_exit_handler(state);
        let was_exiting = state.exit.is_exiting();
        // A signal that has arrived came first, even if our thread has yet to hear of it.
        let signal = signals::first();
        if let Some(arrival) = signal {
            state.note_signal(arrival);
        }
        note(state);
        let cause = signal.map_or(cause, |arrival| Cause::Signal(arrival.signal));
        let exits_late =
            state.outcome.is_some() && state.exit_is_bounded() && state.watched.is_none();
        (
            monitor.started_by.set(cause).is_ok().then_some(cause),
            exits_late.then_some(state.budget),
            state.exit.is_exiting() && !was_exiting,
        )
    });
    // systemd kills a service that says that it is stopping and then goes on. And a process that has
    // not called `install` itself may be only a child of the service, with its environment.
    if now_exiting && monitor.installed.get().is_some() {
        systemd::notify_stopping();
    }
    if let Some(cause) = first {
        let start = Instant::now();
        // Not on this thread: it may be a task, or in an exit handler with its thread-locals gone.
        threads::spawn_or_run("shutdown", move || {
            sequence::run(cause, start);
            leave_if_due();
        });
    }
    if let Some(budget) = late_budget {
        watchdog::watch(Instant::now(), budget);
    }
    leave_if_due();
}

/// Makes a request for a thread that will then wait for the sequence, which therefore does not
/// wait for that thread's task or hook.
pub(super) fn request_excused(cause: Cause, hook_end: HookEnd) -> Excuse {
    let excuse = Excuse::for_every_drain();
    request(cause);
    // After the request, so that the status of a later hook cannot overtake this one's.
    RunningHook::finish_current(hook_end);
    excuse
}

/// Only Ctrl-C can hurry a shutdown or end the process early, since supervisors repeat their signals.
fn on_signal(arrival: Arrival) {
    let (now, signal) = (Instant::now(), arrival.signal);
    let is_again = |first: &mut Option<Instant>| now - *first.get_or_insert(now) > SAME_PRESS;
    let (hurry, last_status) = monitor().update(|state| {
        let after_a_signal = is_again(&mut state.signalled_at);
        if signal != signals::CTRL_C {
            return (false, None);
        }
        let hurry = is_again(&mut state.ctrl_c_at) && state.outcome.is_none();
        if hurry {
            state.hurried_at.get_or_insert(now);
        }
        // With the sequence over, no work is at stake: only the application or an exit handler is slow.
        // But an application that went on after `stop` may have a use of its own for Ctrl-C.
        let is_ours = !arrival.shared || matches!(monitor().cause(), Some(Cause::Signal(_)));
        let quit = after_a_signal && is_ours && state.outcome.is_some();
        (hurry, quit.then(|| state.exit.status().unwrap_or(Status::Signal(signal))))
    });
    if let Some(status) = last_status {
        status.die();
    }
    request_with(Cause::Signal(signal), |state| state.note_signal(arrival));
    if hurry {
        pools::cancel_now();
    }
}

/// Under `panic = "abort"`, where no panic is ever caught, has each one shut down first.
pub(super) fn drain_on_aborting_panic() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        previous(info);
        shut_down_and_abort(panic_message(info.payload()));
    }));
    // The application may yet replace that hook with one of its own.
    signals::on_abort_by_panic(|| shut_down_and_abort("see the panic hook's output"));
}

/// It returns only if the panic is to abort at once.
fn shut_down_and_abort(message: &str) {
    let wanted = |state: &mut ShutdownState| state.settings.is_some_and(|it| it.drain_on_abort);
    if !ABORTING.replace(true) && monitor().with(wanted) {
        let _excuse = request_excused(Cause::Panic, HookEnd::Panicked(message.into()));
        threads::sleep_for_ever();
    }
}

fn on_exit(code: Option<i32>) {
    let monitor = monitor();
    let ours = monitor.with(|state| {
        let wanted =
            DRAIN_AT_EXIT.load(Relaxed) || state.settings.is_some() || monitor.cause().is_some();
        let ours = state.has_exit_handler && wanted;
        state.leaving |= ours;
        ours
    });
    if !ours {
        return;
    }
    let code = code.or(OWN_CODE.get());
    mem::forget(request_excused(Cause::Exit(code), HookEnd::Exited));
    monitor.wait(|_| None, |state| state.outcome.is_some());
    if let Some(status) = monitor.with(|state| state.exit.status())
        && (Some(status) != code.map(Status::Code) || user_code_is_running())
    {
        status.die();
    }
}

/// Ends the process if the sequence is over, the end was asked for, and no other thread is ending it.
fn leave_if_due() {
    let status = monitor().with(|state| {
        let due = state.outcome.is_some() && state.exit.is_exiting();
        (due && !mem::replace(&mut state.leaving, true)).then(|| state.exit.status())?
    });
    match status {
        Some(Status::Code(code)) if !user_code_is_running() => {
            OWN_CODE.set(Some(code));
            process::exit(code)
        }
        Some(status) => status.die(),
        None => {}
    }
}

/// Code that the shutdown gave up on may still use C's statics, which exit handlers would destroy.
fn user_code_is_running() -> bool {
    monitor().with(|state| state.hooks.running().next().is_some())
        || pools::abandoned_tasks_running()
        || !pools::wait_for_cleanup(Some(Instant::now()))
}
