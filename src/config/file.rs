//! Settings as a table in the application's own configuration file.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::values::{Count, Time};
use super::{Kind, OnShutdown, Overflow, PoolConfig, ThreadSetup};

/// A table of pools, to embed in the application's configuration and give to
/// [`PoolFactory::apply`](crate::PoolFactory::apply).
///
/// A pool's keys are the methods of [`PoolConfig`], and `kind`: `"elastic"` or `"compute"`. An
/// unknown key is an error.
///
/// ```
/// use pool_factory::{PoolFactory, Settings};
///
/// let settings: Settings = toml::from_str(
///     r#"
///     strict = true
///
///     [pools.mail]
///     max_threads = 4
///     keep_alive = "10s"
///     overflow = "reject"
///     "#,
/// )?;
/// PoolFactory::apply(&settings)?;
/// assert!(PoolFactory::try_get("mial").is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Whether to refuse names that were not configured. `None` leaves that as it is.
    pub strict: Option<bool>,
    /// The pools, by name.
    pub pools: BTreeMap<String, PoolConfig>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of pool settings")]
struct Table {
    kind: Option<Kind>,
    threads: Option<Count>,
    min_threads: Option<Count>,
    max_threads: Option<Count>,
    keep_alive: Option<Time>,
    stack_size: Option<Count>,
    queue_capacity: Option<Count>,
    overflow: Option<Overflow>,
    on_shutdown: Option<OnShutdown>,
    warn_after: Option<Time>,
}

/// Without `kind`, the pool is of the kind that its name gets by default.
impl<'de> Deserialize<'de> for PoolConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = Table::deserialize(deserializer)?;
        if table.threads.is_some() && table.min_threads.or(table.max_threads).is_some() {
            return Err(D::Error::custom(
                "`threads` sets both `min_threads` and `max_threads`: give it or them, not both",
            ));
        }
        let count = |count: Option<Count>| count.map(|count| count.0);
        let usual = Self::by_name();
        Ok(Self {
            kind: table.kind,
            min_threads: count(table.threads.or(table.min_threads)),
            max_threads: count(table.threads.or(table.max_threads)),
            keep_alive: table.keep_alive.map_or(usual.keep_alive, |time| time.0),
            queue_capacity: count(table.queue_capacity).unwrap_or(usual.queue_capacity),
            overflow: table.overflow.unwrap_or(usual.overflow),
            on_shutdown: table.on_shutdown.unwrap_or(usual.on_shutdown),
            warn_after: table.warn_after.map(|time| time.0),
            setup: ThreadSetup { stack_size: count(table.stack_size), ..usual.setup },
        })
    }
}
