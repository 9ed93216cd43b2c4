//! What can go wrong between this process and ZooKeeper.

use std::convert::Infallible;
use std::fmt;
use std::time::Duration;

/// Why a call to [`Discovery`](super::Discovery) failed. No variant holds a password.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A connection string, root, service name, address or TLS file cannot be used.
    #[non_exhaustive]
    Invalid {
        /// Which of those it is.
        what: &'static str,
        /// The text as it was given.
        text: String,
        /// What is wrong with it.
        reason: String,
    },
    /// ZooKeeper could not be reached, or did not answer, in time.
    #[non_exhaustive]
    Timeout {
        /// What was being attempted.
        action: String,
        /// How long the call waited.
        after: Duration,
        /// Why the servers could not be connected to, unless they were simply silent.
        cause: Option<String>,
    },
    /// ZooKeeper refused, or a directory is not safe to register in. Most often an ACL is why.
    #[non_exhaustive]
    Refused {
        /// What was being attempted.
        action: String,
        /// ZooKeeper's answer, or what is wrong with the directory.
        reason: String,
    },
    /// The process is shutting down, so it can no longer be registered.
    ShuttingDown,
    /// This is a forked child of a process that had already connected.
    Forked,
    /// The operating system refused a thread or an exit handler, for the given reason.
    Os(String),
}

impl Error {
    pub(super) fn invalid(what: &'static str, text: &str, reason: impl fmt::Display) -> Self {
        Self::Invalid { what, text: text.to_owned(), reason: reason.to_string() }
    }

    pub(super) fn timeout(action: impl fmt::Display, after: Duration) -> Self {
        Self::Timeout { action: action.to_string(), after, cause: None }
    }

    /// Adds to a timeout why there is no connection. Other errors stay as they are.
    pub(super) fn with_cause(self, cause: Option<String>) -> Self {
        match self {
            Self::Timeout { action, after, .. } => Self::Timeout { action, after, cause },
            other => other,
        }
    }

    pub(super) fn refused(action: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self::Refused { action: action.to_string(), reason: reason.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid { what, text, reason } => write!(f, "invalid {what} {text:?}: {reason}"),
            Self::Timeout { action, after, cause: Some(cause) } => {
                write!(f, "could not {action} within {after:?}: {cause}")
            }
            Self::Timeout { action, after, cause: None } => {
                write!(f, "could not {action}: no answer from ZooKeeper within {after:?}")
            }
            Self::Refused { action, reason } => write!(f, "could not {action}: {reason}"),
            Self::ShuttingDown => f.write_str("the process is shutting down"),
            Self::Forked => f.write_str("ZooKeeper was first used before this process was forked"),
            Self::Os(reason) => write!(f, "the operating system refused: {reason}"),
        }
    }
}

impl std::error::Error for Error {}

/// Lets an [`Address`](super::Address) be passed wherever something that converts to one can.
impl From<Infallible> for Error {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}
