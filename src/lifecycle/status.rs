//! The status that the process ends with: who decides it, and how it is delivered.

use std::io::{self, Write};
use std::process;
use std::time::Duration;

use super::outcome::Cause;
use super::settings::AfterSignal;
use super::threads;
use crate::sys::{exit, signals};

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
    pub exiting: bool,
    /// Work was lost, so the process must not report success.
    pub failed: bool,
}

impl ExitDecision {
    pub fn note(&mut self, cause: Cause, after_signal: AfterSignal) {
        let status = match cause {
            Cause::GuardDropped | Cause::Stop => return,
            Cause::Signal(signal) => match after_signal {
                AfterSignal::Return => return,
                AfterSignal::Exit(code) => Some(Status::Code(code)),
                _ if Some(signal) == signals::STOP_SCRIPT => Some(Status::Code(0)),
                _ => Some(Status::Signal(signal)),
            },
            Cause::Exit(code) => code.map(Status::Code),
            Cause::Panic if cfg!(panic = "abort") => {
                self.failed = true;
                Some(Status::Abort)
            }
            Cause::Panic => {
                self.first.get_or_insert(Status::Code(PANIC_CODE));
                return;
            }
        };
        self.first = self.first.or(status);
        self.exiting = true;
    }

    /// The shutdown is over. A panic that now unwinds on may yet be caught, so its code lapses.
    pub fn settle(&mut self) {
        if !self.exiting {
            self.first = None;
        }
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

    fn exit(causes: &[Cause]) -> ExitDecision {
        let mut exit = ExitDecision::default();
        for &cause in causes {
            exit.note(cause, AfterSignal::Reraise);
        }
        exit
    }

    #[test]
    fn an_unknown_code_is_left_alone_unless_work_was_lost() {
        let mut exit = exit(&[Cause::Exit(None)]);
        assert_eq!(exit.status(), None);
        exit.failed = true;
        assert_eq!(exit.status(), Some(Status::Code(1)));
    }

    #[test]
    fn an_unknown_code_gives_way_to_the_first_known_one() {
        let exit = exit(&[Cause::Exit(None), Cause::Exit(Some(3)), Cause::Exit(Some(4))]);
        assert_eq!(exit.status(), Some(Status::Code(3)));
    }

    #[test]
    #[cfg(unix)]
    fn a_code_that_the_parent_reads_as_zero_does_not_hide_a_loss() {
        assert_eq!(exit(&[Cause::Exit(Some(256))]).failure(), Status::Code(1));
    }
}
