//! The steps of a shutdown in order, and the phases among them in which an application takes part.

use std::fmt;

/// A part of the shutdown that runs hooks and waits for holds.
///
/// The order is `Deregister`, the linger, `StopIntake`, the drain of the pools, `Cleanup`, `Flush`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    /// Leave the service registry. The process is still serving.
    Deregister,
    /// Stop accepting requests and finish those in flight. The pools still take tasks.
    StopIntake,
    /// Commit, and close what tasks were using. The pools have drained and rescues are done.
    Cleanup,
    /// Flush logs, traces and metrics. Only `log`'s own flush comes later.
    Flush,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Everything that a shutdown spends time on, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Deregister,
    Linger,
    StopIntake,
    Drain,
    Rescues,
    Cleanup,
    Flush,
    Logger,
}

impl Step {
    pub fn phase(self) -> Option<Phase> {
        let phases = [Phase::Deregister, Phase::StopIntake, Phase::Cleanup, Phase::Flush];
        phases.into_iter().find(|&phase| Self::from(phase) == self)
    }
}

impl From<Phase> for Step {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Deregister => Self::Deregister,
            Phase::StopIntake => Self::StopIntake,
            Phase::Cleanup => Self::Cleanup,
            Phase::Flush => Self::Flush,
        }
    }
}
