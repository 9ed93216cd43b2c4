//! Windows console events, under the C runtime's signal numbers.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::{io, thread};

use crate::sys::exit;

const CTRL_C: i32 = 2;
const CTRL_BREAK: i32 = 21;

/// The console is closing.
pub(crate) const TERMINATE: i32 = 15;

/// Windows has no signal for stop scripts.
pub(crate) const STOP_SCRIPT: Option<i32> = None;

/// Indexed by event: `CTRL_C_EVENT`, `CTRL_BREAK_EVENT`, `CTRL_CLOSE_EVENT`.
const EVENTS: [i32; 3] = [CTRL_C, CTRL_BREAK, TERMINATE];

const STATUS_CONTROL_C_EXIT: u32 = 0xC000_013A;

#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn SetConsoleCtrlHandler(handler: extern "system" fn(u32) -> i32, add: i32) -> i32;
}

struct Listener {
    signals: Vec<i32>,
    first: &'static AtomicI32,
    heard: fn(i32),
}

static LISTENER: OnceLock<Listener> = OnceLock::new();

pub(crate) fn defaults() -> Vec<i32> {
    EVENTS.to_vec()
}

pub(crate) fn can_listen(signal: i32) -> bool {
    EVENTS.contains(&signal)
}

pub(crate) fn name(signal: i32) -> Option<&'static str> {
    match signal {
        CTRL_C => Some("Ctrl-C"),
        CTRL_BREAK => Some("Ctrl-Break"),
        TERMINATE => Some("the console closing"),
        _ => None,
    }
}

/// Calls `heard` for each of `signals` that arrives from now on, and puts the first in `first`.
pub(crate) fn listen(signals: &[i32], first: &'static AtomicI32, heard: fn(i32)) -> io::Result<()> {
    if SetConsoleCtrlHandler(handle, 1) == 0 {
        return Err(io::Error::last_os_error());
    }
    LISTENER.get_or_init(|| Listener { signals: signals.to_vec(), first, heard });
    Ok(())
}

/// Runs on a thread that Windows starts for the event. Zero passes the event to the next handler.
extern "system" fn handle(event: u32) -> i32 {
    let (Some(listener), Some(&signal)) = (LISTENER.get(), EVENTS.get(event as usize)) else {
        return 0;
    };
    if !listener.signals.contains(&signal) {
        return 0;
    }
    let _ = listener.first.compare_exchange(0, signal, SeqCst, SeqCst);
    (listener.heard)(signal);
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
