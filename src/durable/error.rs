//! What can go wrong between this process and its store.

use std::fmt;

use crate::contain::OneLine;

/// Why a call to a [`Store`](super::Store) or a [`Queue`](super::Queue) failed. No variant holds a
/// password.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A store's address, a name, a key, a payload, a schedule or a setting cannot be used.
    #[non_exhaustive]
    Invalid {
        /// Which of those it is.
        what: &'static str,
        /// What is wrong with it.
        reason: String,
    },
    /// A payload is longer than [`MAX_PAYLOAD`](super::MAX_PAYLOAD).
    #[non_exhaustive]
    TooLarge {
        /// Its length as JSON.
        bytes: usize,
    },
    /// The database is down, locked, full or silent, for the given reason. A later call may succeed.
    ///
    /// If the connection broke during the commit, the task may have been stored all the same.
    Unavailable(String),
    /// The database said no, for the given reason, such as a wrong password or a missing privilege.
    Refused(String),
    /// A newer version of this crate has migrated the tables.
    #[non_exhaustive]
    NewerFormat {
        /// The format that the database has.
        found: u64,
        /// The newest format that this version knows.
        supported: u64,
    },
    /// [`Store::open_existing`](super::Store::open_existing) found no tables, or older ones.
    #[non_exhaustive]
    NotMigrated {
        /// The format that the database has, or 0 if it has no task tables.
        found: u64,
    },
    /// `serve_async` was called outside a tokio runtime.
    NoRuntime,
    /// The pool that was to serve the queue is shutting down, or could not be made.
    PoolClosed,
    /// This is a forked child, and the store's thread stayed with its parent. A SQLite file that was
    /// open at the fork cannot be opened again either, since its locks stayed there too.
    Forked,
}

impl Error {
    pub(super) fn invalid(what: &'static str, reason: impl fmt::Display) -> Self {
        Self::Invalid { what, reason: reason.to_string() }
    }

    pub(super) fn unavailable(reason: impl fmt::Display) -> Self {
        Self::Unavailable(reason.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid { what, reason } => write!(f, "invalid {what}: {}", OneLine(reason)),
            Self::TooLarge { bytes } => {
                write!(f, "the payload has {bytes} bytes, and the limit is {}", super::MAX_PAYLOAD)
            }
            Self::Unavailable(reason) => {
                write!(f, "the database is unavailable: {}", OneLine(reason))
            }
            Self::Refused(reason) => write!(f, "the database refused: {}", OneLine(reason)),
            Self::NewerFormat { found, supported } => write!(
                f,
                "the task tables have format {found}, which is newer than this program's format \
                 {supported}: upgrade pool-factory"
            ),
            Self::NotMigrated { found: 0 } => f.write_str("the database has no task tables"),
            Self::NotMigrated { found } => {
                write!(f, "the task tables have the older format {found}, and must be migrated")
            }
            Self::NoRuntime => f.write_str("async handlers must be served inside a tokio runtime"),
            Self::PoolClosed => f.write_str("the pool is shutting down, or could not be made"),
            Self::Forked => f.write_str("the store was opened before this process was forked"),
        }
    }
}

impl std::error::Error for Error {}

/// An error on the store's thread.
#[derive(Debug)]
pub(super) struct Fault {
    pub(super) error: Error,
    /// Nothing was committed and the cause may pass soon, so a caller can wait for another try.
    pub(super) can_repeat: bool,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, can_repeat: false }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}
