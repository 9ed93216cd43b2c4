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
use super::state::{ShutdownState, monitor};
use super::status::Status;
use super::{sequence, threads, watchdog};
use crate::Error;
use crate::contain::{panic_message, warn_or_stderr};
use crate::engine::Excuse;
use crate::registry::process as pools;
use crate::sys::exit;

/// Signals closer together than this are one request: a launcher forwards the terminal's Ctrl-C.
const SAME_REQUEST: Duration = Duration::from_secs(1);

static DRAIN_AT_EXIT: AtomicBool = AtomicBool::new(true);

thread_local! {
    /// The code that we passed to `exit` on this thread, for where the handler is not told it.
    static OWN_CODE: Cell<Option<i32>> = const { Cell::new(None) };
}

/// Arranges the shutdown at exit, for the first use of the global registry.
pub(crate) fn drain_at_exit_by_default() {
    if let Err(error) = monitor().with(register_exit_handler) {
        warn_or_stderr(format_args!("pools will not drain at exit: {error}"));
    }
}

/// Whether `exit` starts a shutdown in a process that has not installed a `Lifecycle`.
pub(crate) fn set_drain_at_exit(on: bool) {
    DRAIN_AT_EXIT.store(on, Relaxed);
    if on {
        drain_at_exit_by_default();
    }
}

/// Makes the default linger 3 s, since clients have this process's address.
#[cfg(feature = "zookeeper")]
pub(crate) fn request_linger() {
    monitor().with(|state| state.linger_requested = true);
}

pub(super) fn register_exit_handler(state: &mut ShutdownState) -> Result<(), Error> {
    if !state.has_exit_handler {
        exit::at_exit(on_exit).map_err(Error::Os)?;
        state.has_exit_handler = true;
    }
    Ok(())
}

/// Notes an ending, and starts the sequence if it is the first. It does not wait.
pub(super) fn request(cause: Cause) {
    let monitor = monitor();
    let (first, late_budget) = monitor.update(|state| {
        // So that `main` cannot return from under the sequence, which is worth running regardless.
        let _ = register_exit_handler(state);
        let settings = state.installed.unwrap_or_default();
        // A signal that has arrived came first, even if our thread has yet to hear of it.
        let signal = monitor.signal();
        for cause in signal.into_iter().chain([cause]) {
            state.exit.note(cause, settings.after_signal);
        }
        let cause = signal.unwrap_or(cause);
        let exits_late =
            state.outcome.is_some() && state.exit_is_bounded() && state.watched.is_none();
        (monitor.started_by.set(cause).is_ok().then_some(cause), exits_late.then_some(state.budget))
    });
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
    let excuse = Excuse::from_every_drain();
    request(cause);
    // After the request, so that the status of a later hook cannot overtake this one's.
    RunningHook::finish_current(hook_end);
    excuse
}

pub(super) fn on_signal(signal: i32) {
    let now = Instant::now();
    let (again, over) = monitor().update(|state| {
        let again = now - *state.signalled_at.get_or_insert(now) > SAME_REQUEST;
        if again {
            state.hurried_at.get_or_insert(now);
        }
        (again, state.outcome.is_some().then(|| state.exit.status()))
    });
    match (again, over) {
        (false, _) => request(Cause::Signal(signal)),
        (true, None) => pools::cancel_now(),
        // The application, or an exit handler, is in no hurry to finish.
        (true, Some(status)) => status.unwrap_or(Status::Signal(signal)).die(),
    }
}

/// Under `panic = "abort"`, where no panic is ever caught, has each one shut down first.
pub(super) fn on_aborting_panic() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        previous(info);
        if monitor().with(|state| state.installed.is_some()) {
            let end = HookEnd::Panicked(panic_message(info.payload()).into());
            let _excuse = request_excused(Cause::Panic, end);
            threads::sleep_for_ever();
        }
    }));
}

fn on_exit(code: Option<i32>) {
    let monitor = monitor();
    let ours = monitor.with(|state| {
        let wanted =
            DRAIN_AT_EXIT.load(Relaxed) || state.installed.is_some() || monitor.cause().is_some();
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

/// Ends the process if the sequence is over, the end was asked for, and nobody else is seeing to it.
fn leave_if_due() {
    let status = monitor().with(|state| {
        let due = state.outcome.is_some() && state.exit.exiting;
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

/// What we gave up on must not meet the teardown of C's statics.
fn user_code_is_running() -> bool {
    monitor().with(|state| state.hooks.running().next().is_some())
        || pools::abandoned_tasks_running()
        || !pools::wait_for_cleanup(Some(Instant::now()))
}
