//! Why a command did not do its work.

use std::{fmt, io};

use pool_factory::durable::Error;

pub enum Failure {
    Store(Error),
    Output(io::Error),
    /// It leaves out the name that was asked for, which may be a misplaced address.
    NoSuchQueue {
        known: Vec<String>,
    },
    Other(String),
}

impl Failure {
    pub fn other(reason: impl fmt::Display) -> Self {
        Self::Other(reason.to_string())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Store(error @ Error::NotMigrated { .. }) => {
                write!(f, "{error}; if the address is right, run `pool-factory migrate`")
            }
            Self::Store(error) => error.fmt(f),
            Self::Output(error) => write!(f, "cannot write the output: {error}"),
            Self::NoSuchQueue { known } => {
                f.write_str("there is no such queue, or it has no tasks and no replica; ")?;
                if known.is_empty() {
                    return f.write_str("the store has no queues");
                }
                write!(f, "the store has: {}", known.join(", "))
            }
            Self::Other(reason) => f.write_str(reason),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}
