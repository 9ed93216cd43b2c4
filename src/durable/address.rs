//! Which database an address names, and connecting to it.

use std::path::Path;

use super::clock::Clock;
use super::database::{Database, Dialect};
use super::error::{Error, Fault};
use super::tables::Connection;

#[derive(Clone)]
pub(super) enum Address {
    /// It is absolute, so it cannot be taken for a URI, and a change of folder does not affect it.
    #[cfg(feature = "sqlite")]
    File(std::path::PathBuf),
    #[cfg(feature = "postgres")]
    Url(String),
}

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The store's own thread, which makes a file that is missing.
    Creating,
    /// The store's own thread, for a store that must exist.
    Existing,
    /// One of the store's other threads.
    Extra,
}

impl Address {
    /// What is not plainly a file's name is refused, so that a password never becomes one.
    pub(super) fn parse(address: &Path) -> Result<Self, Error> {
        let text = address.to_string_lossy();
        let is_url = text.starts_with("postgres://") || text.starts_with("postgresql://");
        let first_part = text.split(['/', '\\']).next().unwrap_or_default();
        let has_login = first_part.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
        let is_other = has_login
            || ["://", "host=", "password="].iter().any(|mark| text.contains(mark))
            || ["sqlite:", "file:", "postgres:", "postgresql:"]
                .iter()
                .any(|it| text.starts_with(it));
        let reason = match &*text {
            #[cfg(feature = "postgres")]
            url if is_url => return Ok(Self::Url(url.into())),
            _ if is_url => "a postgres:// URL needs the feature `postgres`",
            _ if is_other => "it must be the path of a file, or a postgres:// URL",
            "" | ":memory:" => {
                "it must name a file, since tasks in memory would not survive a crash"
            }
            #[cfg(feature = "sqlite")]
            _ => {
                let path = std::path::absolute(address);
                return path.map(Self::File).map_err(|error| Error::invalid("address", error));
            }
            #[cfg(not(feature = "sqlite"))]
            _ => "a file needs the feature `sqlite`",
        };
        Err(Error::invalid("address", reason))
    }

    pub(super) fn dialect(&self) -> &'static Dialect {
        match self {
            #[cfg(feature = "sqlite")]
            Self::File(_) => &super::sqlite::DIALECT,
            #[cfg(feature = "postgres")]
            Self::Url(_) => &super::postgres::DIALECT,
        }
    }

    pub(super) fn connect(&self, purpose: Purpose, clock: Clock) -> Result<Connection, Fault> {
        let database: Box<dyn Database> = match self {
            #[cfg(feature = "sqlite")]
            Self::File(path) => Box::new(super::sqlite::Sqlite::open(path, purpose)?),
            #[cfg(feature = "postgres")]
            Self::Url(url) => {
                Box::new(super::postgres::Postgres::open(url, purpose != Purpose::Extra)?)
            }
        };
        Ok(Connection { database, clock })
    }
}
