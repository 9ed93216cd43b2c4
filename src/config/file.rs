//! Settings as a table in the application's own configuration file.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::de::{self, Error as _, Visitor};
use serde::{Deserialize, Deserializer};

use super::duration::{DURATION_EXAMPLE, parse_duration};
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
    threads: Option<usize>,
    min_threads: Option<usize>,
    max_threads: Option<usize>,
    #[serde(default, deserialize_with = "duration")]
    keep_alive: Option<Duration>,
    stack_size: Option<usize>,
    queue_capacity: Option<usize>,
    overflow: Option<Overflow>,
    on_shutdown: Option<OnShutdown>,
    #[serde(default, deserialize_with = "duration")]
    warn_after: Option<Duration>,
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
        let usual = Self::by_name();
        Ok(Self {
            kind: table.kind,
            min_threads: table.threads.or(table.min_threads),
            max_threads: table.threads.or(table.max_threads),
            keep_alive: table.keep_alive.unwrap_or(usual.keep_alive),
            queue_capacity: table.queue_capacity.unwrap_or(usual.queue_capacity),
            overflow: table.overflow.unwrap_or(usual.overflow),
            on_shutdown: table.on_shutdown.unwrap_or(usual.on_shutdown),
            warn_after: table.warn_after,
            setup: ThreadSetup { stack_size: table.stack_size, ..usual.setup },
        })
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    struct Text;

    impl<'de> Visitor<'de> for Text {
        type Value = Option<Duration>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "a string with {DURATION_EXAMPLE}")
        }

        fn visit_none<E: de::Error>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<Self::Value, D::Error> {
            value.deserialize_str(self)
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            parse_duration(text).map(Some).map_err(E::custom)
        }
    }

    deserializer.deserialize_option(Text)
}
