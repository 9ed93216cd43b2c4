//! Hearing the signals that ask a process to stop, and dying by one.
//!
//! Each platform has the same few items. Signals are numbers on all of them.

#[cfg(unix)]
mod unix;
#[cfg(unix)]
pub(crate) use unix::*;

#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub(crate) use windows::*;
