//! Everything that can go wrong, as types. All of them are `Send + Sync + 'static`.

use std::any::Any;
use std::{error, fmt, io};

use crate::contain::{OneLine, Payload, panic_message};
use crate::sync::Mutex;

/// Why a pool could not be made or configured, a task was refused, or the lifecycle could not be set
/// up.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// A pool's name is not 1 to 255 bytes free of control characters.
    InvalidName {
        /// The name, cut short if it is too long.
        name: String,
        /// What is wrong with it.
        cause: &'static str,
    },
    /// A setting has a value that cannot work. Nothing was changed.
    InvalidSetting {
        /// The pool's name.
        pool: String,
        /// The setting's name in [`PoolConfig`](crate::PoolConfig).
        setting: &'static str,
        /// What is wrong with its value.
        cause: String,
    },
    /// A setting cannot change on this pool. Nothing was changed.
    CannotChange {
        /// The pool's name.
        pool: String,
        /// The setting's name in [`PoolConfig`](crate::PoolConfig).
        setting: &'static str,
        /// Why not.
        cause: &'static str,
    },
    /// The registry is strict, and this name was not configured.
    NotConfigured(String),
    /// There is a pool of this name already.
    NameTaken(String),
    /// The registry holds 4,096 pools.
    TooManyPools,
    /// The shutdown has begun.
    ShuttingDown,
    /// This is a forked child, and the threads stayed with its parent.
    Forked,
    /// The lifecycle was installed before.
    AlreadyInstalled,
    /// An environment variable does not hold what it should.
    InvalidVariable {
        /// The variable's name.
        variable: &'static str,
        /// What it holds.
        value: String,
        /// What is wrong with that.
        cause: String,
    },
    /// A signal cannot be listened for.
    InvalidSignal {
        /// Its number.
        signal: i32,
    },
    /// The operating system refused something, such as a thread.
    Os(io::Error),
    /// A pool refused a task. This is what `?` makes of a refusal, and it drops the task.
    Rejected(RejectReason),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidName { name, cause } => {
                write!(f, "the pool name \"{}\" {cause}", OneLine(name))
            }
            Self::InvalidSetting { pool, setting, cause } => {
                write!(f, "pool \"{pool}\": {setting} {cause}")
            }
            Self::CannotChange { pool, setting, cause } => {
                write!(f, "pool \"{pool}\": {setting} cannot change, because {cause}")
            }
            Self::NotConfigured(pool) => {
                write!(f, "pool \"{pool}\" was not configured, and the registry is strict")
            }
            Self::NameTaken(pool) => write!(f, "there is already a pool named \"{pool}\""),
            Self::TooManyPools => RejectReason::TooManyPools.fmt(f),
            Self::ShuttingDown => f.write_str("the shutdown has begun"),
            Self::Forked => RejectReason::Forked.fmt(f),
            Self::AlreadyInstalled => f.write_str("the lifecycle is already installed"),
            Self::InvalidVariable { variable, value, cause } => {
                write!(f, "{variable}=\"{}\" is not valid: {}", OneLine(value), OneLine(cause))
            }
            Self::InvalidSignal { signal } => write!(f, "signal {signal} cannot be listened for"),
            Self::Os(error) => write!(f, "the operating system refused: {error}"),
            Self::Rejected(reason) => write!(f, "the task was rejected: {reason}"),
        }
    }
}

impl error::Error for Error {}

/// Why a pool refused a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum RejectReason {
    /// The pool holds `max_threads + queue_capacity` unfinished tasks, or the task's key has
    /// `key_capacity`.
    Full,
    /// Intake has closed.
    ShuttingDown,
    /// The pool has no thread, and the operating system refused one.
    NoThread,
    /// The pool's name is not 1 to 255 bytes free of control characters.
    InvalidName,
    /// The registry held 4,096 pools when this one was asked for.
    TooManyPools,
    /// The registry is strict, and the pool's name was not configured.
    NotConfigured,
    /// This is a forked child, and the pool's threads stayed with its parent.
    Forked,
    /// `install` was called on a pool that is not a compute pool.
    NotCompute,
    /// A repeat was given a fixed rate of zero.
    ZeroPeriod,
    /// The task's scope has been cancelled.
    Cancelled,
}

impl fmt::Display for RejectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "the pool is full",
            Self::ShuttingDown => "the pool is shutting down",
            Self::NoThread => "the operating system refused to start a thread",
            Self::InvalidName => "a pool's name must be 1 to 255 bytes without control characters",
            Self::TooManyPools => "too many pools: a registry holds at most 4096",
            Self::NotConfigured => "the pool was not configured, and the registry is strict",
            Self::Forked => "the process was forked, and the threads stayed with its parent",
            Self::NotCompute => "`install` needs a pool configured with `PoolConfig::compute()`",
            Self::ZeroPeriod => "a fixed rate needs a period above zero",
            Self::Cancelled => "the scope has been cancelled",
        })
    }
}

impl error::Error for RejectReason {}

impl From<RejectReason> for Error {
    fn from(reason: RejectReason) -> Self {
        Self::Rejected(reason)
    }
}

/// Why an accepted task gave no value.
#[derive(Debug)]
#[non_exhaustive]
pub enum JoinError {
    /// It panicked.
    Panicked(Panic),
    /// Its owner withdrew it. For a scope, this also covers a task that was told to stop.
    Cancelled,
    /// The pool discarded it before it started or while it waited for a retry, or it expired.
    Dropped,
    /// It was still running when the shutdown gave up.
    Abandoned,
    /// It could only have ended after the task that waited for it, so the wait was given up.
    Deadlock,
    /// Only from a scope: the pool refused one of its tasks.
    Rejected(RejectReason),
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panicked(panic) => write!(f, "the task panicked: {panic}"),
            Self::Cancelled => f.write_str("the task was cancelled before it started"),
            Self::Dropped => f.write_str("the task was dropped before it started"),
            Self::Abandoned => f.write_str("the task was still running when the shutdown gave up"),
            Self::Deadlock => f.write_str("the task is itself waiting for the one that joined it"),
            Self::Rejected(reason) => Error::Rejected(*reason).fmt(f),
        }
    }
}

impl error::Error for JoinError {}

/// What a task panicked with.
///
/// ```
/// use pool_factory::{JoinError, PoolFactory};
///
/// let handle = PoolFactory::get("io").submit(|| assert!(1 > 2, "no disk"))?;
/// match handle.join() {
///     Err(JoinError::Panicked(panic)) => assert_eq!(panic.message(), "no disk"),
///     other => unreachable!("{other:?}"),
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Panic {
    message: String,
    /// The mutex only makes the error `Sync`.
    payload: Mutex<Payload>,
}

impl Panic {
    pub(crate) fn new(payload: Payload) -> Self {
        Self { message: panic_message(&*payload).to_owned(), payload: Mutex::new(payload) }
    }

    /// The panic's text, or a placeholder if its payload is no string.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The payload, to downcast or to pass to [`std::panic::resume_unwind`].
    pub fn into_payload(self) -> Box<dyn Any + Send> {
        self.payload.into_inner()
    }
}

impl fmt::Debug for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Panic").field(&self.message).finish()
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The task was told to stop, by the shutdown's deadline or through its handle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cancelled;

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the task was told to stop")
    }
}

impl error::Error for Cancelled {}
