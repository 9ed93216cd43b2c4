//! Safe forms of the POSIX calls for signals. All of them may be used in a signal handler.

use std::{io, mem, ptr};

use libc::{c_int, sighandler_t, sigset_t};

pub(super) type Handler = extern "C" fn(c_int);

/// What is now done on `signal`, or `None` if there is no such signal.
pub(super) fn disposition(signal: i32) -> Option<sighandler_t> {
    // SAFETY: all zeros is a valid `sigaction`, and a null new action changes nothing.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        (libc::sigaction(signal, ptr::null(), &mut current) == 0).then_some(current.sa_sigaction)
    }
}

/// Replaces the disposition of `signal`.
///
/// # Safety
///
/// `handler` must do only what is safe wherever this signal can interrupt a thread.
pub(super) unsafe fn set_handler(signal: i32, handler: Handler) -> io::Result<()> {
    // SAFETY: all zeros is a valid `sigaction`, and the caller answers for the handler.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler as sighandler_t;
        action.sa_flags = libc::SA_RESTART;
        match libc::sigaction(signal, &raw const action, ptr::null_mut()) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Sends `signal` to this thread, with its default action restored.
pub(super) fn raise_with_default_action(signal: i32) {
    // SAFETY: the default action runs no code.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    Mask::of_this_thread().without(&[signal]).apply();
    // SAFETY: it touches no memory.
    unsafe { libc::raise(signal) };
}

/// The signals that a thread blocks.
#[derive(Clone, Copy)]
pub(super) struct Mask(sigset_t);

impl Mask {
    pub(super) fn of_this_thread() -> Self {
        // SAFETY: all zeros is a valid set, and a null new set changes nothing.
        unsafe {
            let mut set = mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &raw mut set);
            Self(set)
        }
    }

    pub(super) fn blocks(&self, signal: i32) -> bool {
        // SAFETY: it only reads the set.
        unsafe { libc::sigismember(&raw const self.0, signal) == 1 }
    }

    pub(super) fn full() -> Self {
        // SAFETY: all zeros is a valid set, which the call fills.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigfillset(&raw mut set);
            Self(set)
        }
    }

    pub(super) fn without(mut self, signals: &[i32]) -> Self {
        for &signal in signals {
            // SAFETY: it only changes the set.
            unsafe { libc::sigdelset(&raw mut self.0, signal) };
        }
        self
    }

    /// Makes this the mask of the calling thread.
    pub(super) fn apply(&self) {
        // SAFETY: it only reads the set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, ptr::null_mut()) };
    }
}
