//! Hearing the signals that ask a process to stop, and dying by one.
//!
//! Each platform has the same few items. Signals are numbers on all of them.

use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

#[cfg(unix)]
mod posix;
#[cfg(unix)]
mod unix;
#[cfg(unix)]
pub(crate) use unix::*;

#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub(crate) use windows::*;

/// A signal that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Arrival {
    pub(crate) signal: i32,
    /// The application has a listener of its own for this signal, and has heard it too.
    pub(crate) shared: bool,
}

impl Arrival {
    fn to_bytes(self) -> [u8; 2] {
        [self.signal as u8, self.shared.into()]
    }

    fn from_bytes([signal, shared]: [u8; 2]) -> Self {
        Self { signal: signal.into(), shared: shared != 0 }
    }
}

/// Keeps the first signal to arrive. The handler writes it, so that a thread that another listener
/// woke can see it before our own thread has run.
#[derive(Default)]
struct FirstArrival(AtomicU16);

impl FirstArrival {
    fn offer(&self, arrival: Arrival) {
        _ = self.0.compare_exchange(0, u16::from_ne_bytes(arrival.to_bytes()), SeqCst, SeqCst);
    }

    fn get(&self) -> Option<Arrival> {
        let bits = self.0.load(SeqCst);
        (bits != 0).then(|| Arrival::from_bytes(bits.to_ne_bytes()))
    }
}
