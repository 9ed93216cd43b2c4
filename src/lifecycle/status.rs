//! The status that the process ends with: who decides it, and how it is delivered.

use std::io::{self, Write};
use std::process;
use std::time::Duration;

use super::outcome::Cause;
use super::settings::AfterSignal;
use super::threads;
use crate::sys::exit;
use crate::sys::signals::{self, Arrival};

/// The code that `std` gives to a panic in `main`.
const PANIC_CODE: i32 = 101;

/// How long output may take to flush. Another thread can hold its lock for ever.
const FLUSH_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Code(i32),
    Signal(i32),
    Abort,
}

impl Status {
    /// Flushes output and ends the process without running exit handlers.
    pub fn die(self) -> ! {
        threads::attempt(FLUSH_WAIT, || {
            let _ = io::stdout().flush();
            exit::flush_c_streams();
        });
        match self {
            Self::Code(code) => exit::immediately(code),
            Self::Signal(signal) => signals::die_by(signal),
            Self::Abort => process::abort(),
        }
    }

    fn is_success(self) -> bool {
        // A Unix parent sees only the low byte.
        matches!(self, Self::Code(code) if code == 0 || cfg!(unix) && code as u8 == 0)
    }
}

/// What the endings so far have asked of the process.
#[derive(Debug, Default)]
pub(super) struct ExitDecision {
    /// The first status that was known.
    first: Option<Status>,
    /// The process ends with the shutdown, instead of going back to the application.
    exiting: bool,
    /// Work was lost, so the process must not report success.
    failed: bool,
    /// The first signal that the application has heard too.
    shared_signal: Option<i32>,
    /// The application has finished its own part: it has dropped the guard, called `stop` or `exit`,
    /// or waited for the end after such a signal.
    application_done: bool,
}

impl ExitDecision {
    /// A signal that the application has heard too sets no status yet, since the application may
    /// still end with its own.
    pub fn note_signal(&mut self, Arrival { signal, shared }: Arrival, after_signal: AfterSignal) {
        if shared {
            self.shared_signal.get_or_insert(signal);
            return;
        }
        self.end_with(Some(match after_signal {
            AfterSignal::Return => return,
            AfterSignal::Exit(code) => Status::Code(code),
            _ if Some(signal) == signals::STOP_SCRIPT => Status::Code(0),
            _ => Status::Signal(signal),
        }));
    }

    /// Notes an ending that the application itself has brought about.
    pub fn note(&mut self, cause: Cause) {
        match cause {
            Cause::Signal(_) => return,
            Cause::GuardDropped | Cause::Stop => {}
            Cause::Exit(code) => self.end_with(code.map(Status::Code)),
            Cause::Panic if cfg!(panic = "abort") => {
                self.failed = true;
                self.end_with(Some(Status::Abort));
            }
            Cause::Panic => _ = self.first.get_or_insert(Status::Code(PANIC_CODE)),
        }
        self.application_done = true;
    }

    pub fn note_wait_for_end(&mut self) {
        self.application_done |= self.shared_signal.is_some();
    }

    pub fn note_lost_work(&mut self) {
        self.failed = true;
    }

    fn end_with(&mut self, status: Option<Status>) {
        self.first = self.first.or(status);
        self.exiting = true;
    }

    /// The signal that the application is still acting on, for which `StopIntake` stays open.
    pub fn signal_left_to_application(&self) -> Option<i32> {
        self.shared_signal.filter(|_| !self.application_done)
    }

    /// Makes the decision final, now that the shutdown is over.
    pub fn finish(&mut self, after_signal: AfterSignal) {
        // The application's listener has not stopped it, so the signal does.
        if let Some(signal) = self.signal_left_to_application() {
            self.note_signal(Arrival { signal, shared: false }, after_signal);
        }
        // A panic that goes on unwinding may still be caught, so its code no longer counts.
        if !self.exiting {
            self.first = None;
        }
    }

    pub fn is_exiting(&self) -> bool {
        self.exiting
    }

    /// The status to end with, or `None` to leave it to an `exit` whose code is unknown.
    pub fn status(&self) -> Option<Status> {
        if self.failed { Some(self.failure()) } else { self.first }
    }

    /// The status to end with if work is lost.
    pub fn failure(&self) -> Status {
        self.first.filter(|status| !status.is_success()).unwrap_or(Status::Code(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decision_after(causes: &[Cause]) -> ExitDecision {
        let mut exit = ExitDecision::default();
        for &cause in causes {
            exit.note(cause);
        }
        exit
    }

    #[test]
    fn an_unknown_code_is_left_alone_unless_work_was_lost() {
        let mut exit = decision_after(&[Cause::Exit(None)]);
        assert_eq!(exit.status(), None);
        exit.note_lost_work();
        assert_eq!(exit.status(), Some(Status::Code(1)));
    }

    #[test]
    fn an_unknown_code_gives_way_to_the_first_known_one() {
        let exit = decision_after(&[Cause::Exit(None), Cause::Exit(Some(3)), Cause::Exit(Some(4))]);
        assert_eq!(exit.status(), Some(Status::Code(3)));
    }

    #[test]
    #[cfg(unix)]
    fn a_code_that_the_parent_reads_as_zero_does_not_hide_a_loss() {
        assert_eq!(decision_after(&[Cause::Exit(Some(256))]).failure(), Status::Code(1));
    }
}
