//! Unix signals, taken so that the application's own listeners go on hearing them.
//!
//! The handler writes each signal to a socket, and a thread reads it from there.
//!
//! Whether the application listens too can be told from the signal's disposition. If there is a
//! handler before ours, we add ours through `signal-hook`, which calls both. If there is none, we
//! set a plain handler. `signal-hook` and tokio, added later, replace that handler and still call
//! it, so it finds that it is no longer the disposition.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, SyncSender};
use std::{process, thread};

use libc::{SIG_DFL, SIG_IGN, SIGABRT, SIGBUS, SIGHUP, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR2};
use signal_hook::consts::FORBIDDEN;
use signal_hook::low_level;

use super::posix::{self, Mask, disposition};
use super::{Arrival, FirstArrival};
use crate::sys::exit;
use crate::sys::fork::PerProcess;

/// The signal of a supervisor that is taking the process out of service.
pub(crate) const TERMINATE: i32 = libc::SIGTERM;

/// The signal of a person at a terminal.
pub(crate) const CTRL_C: i32 = libc::SIGINT;

/// The signal of a stop script, which wants an exit code back.
pub(crate) const STOP_SCRIPT: Option<i32> = Some(SIGUSR2);

/// Taken by default only while the application has no use for them, such as a reload.
const OPTIONAL: [i32; 2] = [SIGHUP, SIGUSR2];

/// What the handler knows of one signal. A forked child inherits it, along with the handler.
struct Slot {
    /// Our handler is among those that the signal calls.
    handled: AtomicBool,
    /// The disposition before ours.
    previous: AtomicUsize,
    /// The id of the process that wants to hear the signal, or 0.
    wanted_by: AtomicU32,
    /// The signal is left to the application if that listens for it.
    optional: AtomicBool,
}

static SLOTS: [Slot; 256] = [const {
    Slot {
        handled: AtomicBool::new(false),
        previous: AtomicUsize::new(SIG_DFL),
        wanted_by: AtomicU32::new(0),
        optional: AtomicBool::new(false),
    }
}; 256];

/// The address of [`handle`] as the system has it. Two casts of one function need not be equal.
static OUR_DISPOSITION: AtomicUsize = AtomicUsize::new(SIG_DFL);

/// The way from the handler to this process's thread for signals.
#[derive(Default)]
struct Listener {
    socket: OnceLock<UnixStream>,
    first: FirstArrival,
}

static LISTENER: PerProcess<Listener> = PerProcess::new();

/// The mask that the program inherited from whatever started it.
static MASK_AT_START: OnceLock<Mask> = OnceLock::new();

crate::sys::before_main!(|| _ = MASK_AT_START.set(Mask::of_this_thread()));

fn slot(signal: i32) -> &'static Slot {
    &SLOTS[usize::from(signal as u8)]
}

/// Whether `signal` exists, can be caught, and lets its thread go on afterwards.
pub(crate) fn can_listen(signal: i32) -> bool {
    !FORBIDDEN.contains(&signal) && signal != SIGBUS && disposition(signal).is_some()
}

pub(crate) fn name(signal: i32) -> Option<&'static str> {
    low_level::signal_name(signal)
}

/// The first signal that this process has taken, from the moment that its handler has run.
pub(crate) fn first() -> Option<Arrival> {
    LISTENER.peek()?.first.get()
}

/// Calls `heard` on a thread of ours for each signal that arrives from now on: for those that are
/// `chosen`, which must pass [`can_listen`], or else for the default ones.
///
/// A later call replaces the set. Calls must not overlap.
pub(crate) fn listen(chosen: Option<&[i32]>, heard: fn(Arrival)) -> io::Result<()> {
    let signals = chosen.map_or_else(default_signals, <[i32]>::to_vec);
    let listener = LISTENER.get();
    let reader = match listener.socket.get() {
        None if !signals.is_empty() => {
            let (socket, start) = spawn_reader(&signals, heard)?;
            _ = listener.socket.set(socket);
            Some(start)
        }
        _ => None,
    };
    for (number, slot) in (0..).zip(&SLOTS) {
        slot.optional.store(chosen.is_none() && OPTIONAL.contains(&number), SeqCst);
        slot.wanted_by.store(if signals.contains(&number) { process::id() } else { 0 }, SeqCst);
    }
    signals.iter().try_for_each(|&signal| add_handler(signal))?;
    if let Some(start) = reader {
        // This waits for the thread to be running. A thread that is starting holds a lock of `std`,
        // and a `daemon(3)` right after `install` would leave the child unable to start any.
        _ = start.send(());
    }
    Ok(())
}

fn default_signals() -> Vec<i32> {
    let before_ours = |signal| match slot(signal) {
        slot if slot.handled.load(SeqCst) => Some(slot.previous.load(SeqCst)),
        _ => disposition(signal),
    };
    let free = OPTIONAL.into_iter().filter(|&signal| before_ours(signal) == Some(SIG_DFL));
    [TERMINATE, CTRL_C].into_iter().chain(free).collect()
}

/// Gives the socket to write to, and a sender to use once the handlers are in place. Before that,
/// a signal that is blocked and pending would kill the process as soon as it was unblocked.
///
/// The thread blocks all signals, so that it takes none that the application blocks in order to
/// read it with `sigwait` or `signalfd`. The exception is a signal of ours that was blocked when the
/// program started: every other thread has inherited that mask.
fn spawn_reader(signals: &[i32], heard: fn(Arrival)) -> io::Result<(UnixStream, SyncSender<()>)> {
    let (mut reader, writer) = UnixStream::pair()?;
    writer.set_nonblocking(true)?;
    let (start, may_start) = mpsc::sync_channel(0);
    let mut blocked_at_start = signals.to_vec();
    blocked_at_start.retain(|&signal| MASK_AT_START.get().is_some_and(|mask| mask.blocks(signal)));

    let usual = Mask::of_this_thread();
    Mask::full().apply();
    let spawned = thread::Builder::new().name("signals".into()).spawn(move || {
        _ = may_start.recv();
        Mask::full().without(&blocked_at_start).apply();
        let mut bytes = [0; 2];
        while reader.read_exact(&mut bytes).is_ok() {
            // Hooks, and the programs that they start, will inherit this thread's mask.
            usual.without(&blocked_at_start).apply();
            heard(Arrival::from_bytes(bytes));
        }
    });
    usual.apply();
    spawned.map(|_| (writer, start))
}

fn add_handler(signal: i32) -> io::Result<()> {
    let slot = slot(signal);
    let current = disposition(signal).unwrap_or(SIG_DFL);
    if [SIG_DFL, SIG_IGN].contains(&current) {
        slot.previous.store(current, SeqCst);
        let handler: posix::Handler = handle;
        OUR_DISPOSITION.store(handler as usize, SeqCst);
        // SAFETY: `handle` is async-signal-safe.
        unsafe { posix::set_handler(signal, handler) }?;
    } else if !slot.handled.load(SeqCst) {
        slot.previous.store(current, SeqCst);
        // SAFETY: `handle` is async-signal-safe, and cannot panic.
        unsafe { low_level::register(signal, move || handle(signal)) }?;
    }
    slot.handled.store(true, SeqCst);
    Ok(())
}

/// It is async-signal-safe: it uses atomics, `sigaction`, `getpid`, `send` and [`die_by`].
extern "C" fn handle(signal: i32) {
    let interrupted_errno = errno::errno();
    let slot = slot(signal);
    let shared = disposition(signal) != Some(OUR_DISPOSITION.load(SeqCst));
    if slot.wanted_by.load(SeqCst) != process::id() {
        // This is a forked child that has not taken the signal, so it acts as if we were not here.
        if !shared && slot.previous.load(SeqCst) == SIG_DFL {
            die_by(signal);
        }
    } else if !(shared && slot.optional.load(SeqCst))
        && let Some(listener) = LISTENER.peek()
        && let Some(mut socket) = listener.socket.get()
    {
        let arrival = Arrival { signal, shared };
        listener.first.offer(arrival);
        // A full socket loses this signal, which is harmless: thousands are waiting in it.
        _ = socket.write(&arrival.to_bytes());
    }
    errno::set_errno(interrupted_errno);
}

/// Calls `aborting` on a thread whose panic is about to abort the process, after any panic hook.
/// It does nothing if SIGABRT has a handler already.
pub(crate) fn on_abort_by_panic(aborting: fn()) {
    static ABORTING: OnceLock<fn()> = OnceLock::new();

    extern "C" fn handle_abort(_: i32) {
        if thread::panicking()
            && let Some(aborting) = ABORTING.get()
        {
            aborting();
        }
        die_by(SIGABRT);
    }

    if ABORTING.set(aborting).is_ok() && disposition(SIGABRT) == Some(SIG_DFL) {
        // SAFETY: on a thread that is not panicking, the handler only calls `die_by`. A thread that
        // is panicking has nearly always raised the signal itself, from the `abort` that ends its
        // panic, where it is inside no allocator or lock of the C library. `thread::panicking()` does
        // not prove that: the signal may also come from another process, or from a failed check in the
        // allocator, during a panic. `aborting` may then deadlock or crash, in a process that was about
        // to abort anyway.
        _ = unsafe { posix::set_handler(SIGABRT, handle_abort) };
    }
}

/// Ends the process by `signal`, or with 128 + `signal` where that does not kill, as in PID 1.
///
/// It is async-signal-safe.
pub(crate) fn die_by(signal: i32) -> ! {
    // These would suspend the process instead.
    if ![SIGTSTP, SIGTTIN, SIGTTOU].contains(&signal) {
        posix::raise_with_default_action(signal);
    }
    exit::immediately(128 + signal)
}
