//! Windows console events, under the C runtime's signal numbers.

use std::sync::OnceLock;
use std::{io, thread};

use super::{Arrival, FirstArrival};
use crate::sys::exit;

/// The signal of a person at a terminal.
pub(crate) const CTRL_C: i32 = 2;

const CTRL_BREAK: i32 = 21;

/// The console is closing, or the system or container is shutting down.
pub(crate) const TERMINATE: i32 = 15;

/// Windows has no signal for stop scripts.
pub(crate) const STOP_SCRIPT: Option<i32> = None;

const SIGNALS: [i32; 3] = [CTRL_C, CTRL_BREAK, TERMINATE];

const CTRL_C_EVENT: u32 = 0;
const CTRL_BREAK_EVENT: u32 = 1;
const CTRL_CLOSE_EVENT: u32 = 2;
const CTRL_SHUTDOWN_EVENT: u32 = 6;

const STATUS_CONTROL_C_EXIT: u32 = 0xC000_013A;

#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn SetConsoleCtrlHandler(handler: extern "system" fn(u32) -> i32, add: i32) -> i32;
}

struct Listener {
    signals: Vec<i32>,
    first: FirstArrival,
    heard: fn(Arrival),
}

static LISTENER: OnceLock<Listener> = OnceLock::new();

pub(crate) fn can_listen(signal: i32) -> bool {
    SIGNALS.contains(&signal)
}

pub(crate) fn name(signal: i32) -> Option<&'static str> {
    match signal {
        CTRL_C => Some("Ctrl-C"),
        CTRL_BREAK => Some("Ctrl-Break"),
        TERMINATE => Some("the console closing or the system shutting down"),
        _ => None,
    }
}

/// The first signal that this process has taken.
pub(crate) fn first() -> Option<Arrival> {
    LISTENER.get()?.first.get()
}

/// Calls `heard` for each signal that arrives from now on: those that are `chosen`, or else all.
pub(crate) fn listen(chosen: Option<&[i32]>, heard: fn(Arrival)) -> io::Result<()> {
    if SetConsoleCtrlHandler(handle, 1) == 0 {
        return Err(io::Error::last_os_error());
    }
    let signals = chosen.unwrap_or(&SIGNALS).to_vec();
    LISTENER.get_or_init(|| Listener { signals, first: FirstArrival::default(), heard });
    Ok(())
}

/// Windows aborts without running any handler.
pub(crate) fn on_abort_by_panic(_aborting: fn()) {}

/// Runs on a thread that Windows starts for the event. Zero passes the event to the next handler.
extern "system" fn handle(event: u32) -> i32 {
    let signal = match event {
        CTRL_C_EVENT => CTRL_C,
        CTRL_BREAK_EVENT => CTRL_BREAK,
        CTRL_CLOSE_EVENT | CTRL_SHUTDOWN_EVENT => TERMINATE,
        _ => return 0,
    };
    let Some(listener) = LISTENER.get().filter(|it| it.signals.contains(&signal)) else {
        return 0;
    };
    // Windows does not tell whether there are other handlers.
    let arrival = Arrival { signal, shared: false };
    listener.first.offer(arrival);
    (listener.heard)(arrival);
    if signal == TERMINATE {
        // Windows ends the process as soon as this handler returns.
        loop {
            thread::park();
        }
    }
    1
}

/// Ends the process with the status that an unhandled console event gives.
pub(crate) fn die_by(_signal: i32) -> ! {
    exit::immediately(STATUS_CONTROL_C_EXIT.cast_signed())
}
