//! Settings as a table in the application's own configuration file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::values::{Count, Time};
use super::{Kind, OnShutdown, Overflow, PoolConfig, ThreadSetup};
use crate::error::Error;

/// A table of pools, to embed in the application's configuration and give to
/// [`PoolFactory::apply`](crate::PoolFactory::apply).
///
/// A pool's keys are the methods of [`PoolConfig`], and `kind`: `"elastic"` or `"compute"`. An
/// unknown key is an error. So are two pools whose names differ only in case or punctuation, which
/// is what an environment variable makes of a name such as `imageResize` or `image-resize`.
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
    #[serde(deserialize_with = "distinct_pools")]
    pub pools: BTreeMap<String, PoolConfig>,
}

impl Settings {
    /// Checks that none of the pools looks like a misspelling of one that is in `existing`.
    pub(crate) fn check_names<'a>(
        &self,
        existing: impl Iterator<Item = &'a str>,
    ) -> Result<(), Error> {
        let existing: HashSet<_> = existing.collect();
        let by_spelling: HashMap<_, _> =
            existing.iter().map(|&name| (plain_spelling(name), name)).collect();
        for name in self.pools.keys().filter(|name| !existing.contains(name.as_str())) {
            if let Some(other) = by_spelling.get(&plain_spelling(name)) {
                let (pool, cause) = (name.clone(), looks_like(other));
                return Err(Error::InvalidSetting { pool, setting: "name", cause });
            }
        }
        Ok(())
    }
}

/// A name in lower case and without punctuation, except where that keeps two numbers apart.
fn plain_spelling(name: &str) -> String {
    let mut plain = String::new();
    for word in name.split(['_', '-', '.', ' ']) {
        if plain.ends_with(char::is_numeric) && word.starts_with(char::is_numeric) {
            plain.push('_');
        }
        plain.push_str(&word.to_lowercase());
    }
    plain
}

fn looks_like(other: &str) -> String {
    format!(
        "differs from {other:?} only in case or punctuation, and would make a second pool \
         (an environment variable can only override a name in lower case with underscores)"
    )
}

/// Reads the table of pools. A plain map would keep only the last of two entries with one name.
fn distinct_pools<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, PoolConfig>, D::Error> {
    struct Pools;

    impl<'de> Visitor<'de> for Pools {
        type Value = BTreeMap<String, PoolConfig>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a table of pools by name")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let (mut pools, mut by_spelling) = (BTreeMap::new(), HashMap::new());
            while let Some(name) = entries.next_key::<String>()? {
                if let Some(other) = by_spelling.insert(plain_spelling(&name), name.clone()) {
                    let cause =
                        if other == name { "is listed twice".into() } else { looks_like(&other) };
                    return Err(A::Error::custom(format_args!("the pool {name:?} {cause}")));
                }
                pools.insert(name, entries.next_value()?);
            }
            Ok(pools)
        }
    }

    deserializer.deserialize_map(Pools)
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
    key_capacity: Option<Count>,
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
            key_capacity: count(table.key_capacity).unwrap_or(usual.key_capacity),
            overflow: table.overflow.unwrap_or(usual.overflow),
            on_shutdown: table.on_shutdown.unwrap_or(usual.on_shutdown),
            warn_after: table.warn_after.map(|time| time.0),
            setup: ThreadSetup { stack_size: count(table.stack_size), ..usual.setup },
        })
    }
}
