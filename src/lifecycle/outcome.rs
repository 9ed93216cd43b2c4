//! What a shutdown tells afterwards: why it began, and how the drain and each hook ended.

use std::fmt;
use std::time::Duration;

use super::phase::Phase;
use crate::ShutdownReport;
use crate::contain::OneLine;
use crate::sys::signals;

/// What began the shutdown. See [`Lifecycle::cause`](crate::Lifecycle::cause).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The signal with this number arrived.
    Signal(i32),
    /// [`Lifecycle::exit`](crate::Lifecycle::exit), `process::exit`, or the end of a `main` that
    /// holds no guard. Only glibc tells the code of the last two.
    Exit(Option<i32>),
    /// The [`Lifecycle`](crate::Lifecycle) guard was dropped, as it is when `main` returns.
    GuardDropped,
    /// A panic unwound through the guard, or is about to abort the process.
    Panic,
    /// [`Lifecycle::stop`](crate::Lifecycle::stop) was called.
    Stop,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Signal(signal) => match signals::name(signal) {
                Some(name) => f.write_str(name),
                None => write!(f, "signal {signal}"),
            },
            Self::Exit(Some(code)) => write!(f, "exit with code {code}"),
            Self::Exit(None) => f.write_str("exit"),
            Self::GuardDropped => f.write_str("the guard's drop"),
            Self::Panic => f.write_str("a panic"),
            Self::Stop => f.write_str("a call to stop"),
        }
    }
}

/// How a hook ended. The hooks after it run in every case.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HookEnd {
    /// It returned.
    Completed,
    /// It returned this error to [`Lifecycle::hook_fallible`](crate::Lifecycle::hook_fallible).
    Failed(String),
    /// It panicked with this message.
    Panicked(String),
    /// It called `exit`, or began to wait for a later part of the shutdown, which went on without it.
    Exited,
    /// It was still running when its share of the budget ran out.
    TimedOut,
}

impl fmt::Display for HookEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Completed => f.write_str("completed"),
            Self::Failed(error) => write!(f, "failed ({})", OneLine(error)),
            Self::Panicked(message) => write!(f, "panicked ({})", OneLine(message)),
            Self::Exited => f.write_str("exited"),
            Self::TimedOut => f.write_str("timed out"),
        }
    }
}

/// One hook's part in an [`Outcome`].
#[derive(Clone, Debug)]
pub struct HookReport {
    pub(super) phase: Phase,
    pub(super) name: String,
    pub(super) end: HookEnd,
    pub(super) elapsed: Duration,
}

impl HookReport {
    /// The phase that it ran in.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The name that it was added under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How it ended.
    pub fn end(&self) -> &HookEnd {
        &self.end
    }

    /// How long the shutdown waited for it.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}

impl fmt::Display for HookReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} hook {:?} {} after {:.1?}", self.phase, self.name, self.end, self.elapsed)
    }
}

/// The record of a whole shutdown.
///
/// ```
/// use pool_factory::{HookEnd, Lifecycle, Phase};
///
/// Lifecycle::hook(Phase::Cleanup, "database", || {})?;
/// let outcome = Lifecycle::stop().wait();
/// assert_eq!(outcome.hooks()[0].end(), &HookEnd::Completed);
/// assert!(outcome.is_clean(), "{outcome}");
/// # Ok::<(), pool_factory::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Outcome {
    pub(super) cause: Cause,
    pub(super) report: ShutdownReport,
    pub(super) hooks: Vec<HookReport>,
    pub(super) overdue_holds: Vec<(Phase, String)>,
    pub(super) rescues_done: bool,
    pub(super) elapsed: Duration,
}

impl Outcome {
    /// What began the shutdown.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// What became of the tasks.
    pub fn report(&self) -> &ShutdownReport {
        &self.report
    }

    /// Every hook, in the order in which they ran.
    pub fn hooks(&self) -> &[HookReport] {
        &self.hooks
    }

    /// The phase and name of each hold that was still held when its phase ran out of time.
    pub fn overdue_holds(&self) -> &[(Phase, String)] {
        &self.overdue_holds
    }

    /// Whether rescues, destructors and thread exits were over when `Cleanup` began.
    pub fn rescues_done(&self) -> bool {
        self.rescues_done
    }

    /// The time from the start of the shutdown to the end of `Flush`.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Whether the report is clean, every hook completed, and nothing else ran out of time.
    pub fn is_clean(&self) -> bool {
        self.report.is_clean()
            && self.rescues_done
            && self.overdue_holds.is_empty()
            && self.hooks.iter().all(|hook| hook.end == HookEnd::Completed)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "shut down on {} in {:.1?}", self.cause, self.elapsed)?;
        for hook in &self.hooks {
            writeln!(f, "{hook}")?;
        }
        for (phase, name) in &self.overdue_holds {
            writeln!(f, "{phase} hold {name:?} was not released in time")?;
        }
        if !self.rescues_done {
            writeln!(f, "rescues or destructors did not finish in time")?;
        }
        write!(f, "{}", self.report)
    }
}
