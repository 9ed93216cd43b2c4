//! Unix signals, through `signal-hook` so that other listeners go on hearing them.
//!
//! The handler writes the signal's number to a socket, and a thread reads it from there.

use std::io::{self, Read};
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::{mem, process, ptr, thread};

use libc::{SIG_DFL, SIG_IGN, SIGBUS, SIGHUP, SIGINT, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR2};
use signal_hook::consts::FORBIDDEN;
use signal_hook::low_level;

use crate::sys::exit;

/// The signal of a supervisor that is taking the process out of service.
pub(crate) const TERMINATE: i32 = libc::SIGTERM;

/// The signal of a stop script, which wants an exit code back.
pub(crate) const STOP_SCRIPT: Option<i32> = Some(SIGUSR2);

/// For each signal that we took from its default action, the last process to listen for it, or 0.
/// A forked child inherits its parent's handlers along with this.
static TAKEN_BY: [AtomicU32; 256] = [const { AtomicU32::new(0) }; 256];

fn taken_by(signal: i32) -> &'static AtomicU32 {
    &TAKEN_BY[usize::from(signal as u8)]
}

/// Whether `signal` has its default action, or would have but for a handler of ours.
fn is_unclaimed(signal: i32) -> bool {
    match disposition(signal) {
        Some(SIG_DFL) => true,
        Some(SIG_IGN) | None => false,
        Some(_) => taken_by(signal).load(SeqCst) != 0,
    }
}

/// SIGTERM and SIGINT, with SIGHUP and SIGUSR2 unless they are ignored or handled.
pub(crate) fn defaults() -> Vec<i32> {
    let unclaimed = [SIGHUP, SIGUSR2].into_iter().filter(|&signal| is_unclaimed(signal));
    [TERMINATE, SIGINT].into_iter().chain(unclaimed).collect()
}

/// Whether `signal` exists, can be caught, and lets its thread go on afterwards.
pub(crate) fn can_listen(signal: i32) -> bool {
    !FORBIDDEN.contains(&signal) && signal != SIGBUS && disposition(signal).is_some()
}

pub(crate) fn name(signal: i32) -> Option<&'static str> {
    low_level::signal_name(signal)
}

/// Calls `heard` on a thread of ours for each of `signals` that arrives from now on.
///
/// The first is also put in `first` by the handler itself, so that a thread that another listener
/// woke can see it before ours has run. All of `signals` must pass [`can_listen`].
pub(crate) fn listen(signals: &[i32], first: &'static AtomicI32, heard: fn(i32)) -> io::Result<()> {
    if signals.is_empty() {
        return Ok(());
    }
    let (mut reader, writer) = UnixStream::pair()?;
    writer.set_nonblocking(true)?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        let mut number = [0];
        while reader.read_exact(&mut number).is_ok() {
            heard(number[0].into());
        }
    })?;
    // Never closed: a handler may write to it at any time.
    let writer = writer.into_raw_fd();
    let owner = process::id();
    for &signal in signals {
        let was_default = is_unclaimed(signal);
        let action = move || {
            let current = process::id();
            if current == owner {
                let _ = first.compare_exchange(0, signal, SeqCst, SeqCst);
                send(writer, signal);
            } else if was_default && taken_by(signal).load(SeqCst) != current {
                // A forked child has no thread to read the socket, which is its parent's anyway.
                die_by(signal);
            }
        };
        // SAFETY: the action cannot panic, and is async-signal-safe: it uses atomics, `getpid`,
        // `write` and `die_by`.
        unsafe { low_level::register(signal, action) }?;
        if was_default {
            taken_by(signal).store(owner, SeqCst);
        }
    }
    Ok(())
}

/// A full socket loses the byte, which is harmless: it is full of the same request.
fn send(socket: RawFd, signal: i32) {
    let number = signal as u8;
    // SAFETY: the socket stays open, and the buffer is one live byte.
    unsafe { libc::write(socket, (&raw const number).cast(), 1) };
}

/// Ends the process by `signal`, or with 128 + `signal` where that does not kill, as in PID 1.
///
/// It is async-signal-safe.
pub(crate) fn die_by(signal: i32) -> ! {
    // These would suspend the process instead.
    if ![SIGTSTP, SIGTTIN, SIGTTOU].contains(&signal) {
        // SAFETY: the default action runs no code, and the set is initialised before it is read.
        unsafe {
            libc::signal(signal, SIG_DFL);
            let mut set = mem::MaybeUninit::uninit();
            libc::sigemptyset(set.as_mut_ptr());
            libc::sigaddset(set.as_mut_ptr(), signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, set.as_ptr(), ptr::null_mut());
            libc::raise(signal);
        }
    }
    exit::immediately(128 + signal)
}

/// What is now done on `signal`, or `None` if there is no such signal.
fn disposition(signal: i32) -> Option<libc::sighandler_t> {
    // SAFETY: all zeros is a valid `sigaction`, and a null new action changes nothing.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        (libc::sigaction(signal, ptr::null(), &mut current) == 0).then_some(current.sa_sigaction)
    }
}
