//! Giving a registry's pools their settings, or their threads.

#[cfg(feature = "threadpool")]
use std::sync::Arc;

use super::{Registry, name};
#[cfg(feature = "serde")]
use crate::config::Settings;
use crate::config::{Plan, PoolConfig};
use crate::engine::{self, configure};
use crate::error::Error;
#[cfg(feature = "threadpool")]
use crate::pool::Pool;

impl Registry {
    /// Makes the pool with these settings, or gives them to the live one without losing a task.
    ///
    /// # Errors
    ///
    /// If the name or a setting is invalid, a setting cannot change on the live pool, the registry
    /// holds 4,096 pools, or the shutdown has begun. Nothing is changed then.
    pub fn configure(&self, name: &str, config: PoolConfig) -> Result<(), Error> {
        name::check(name)?;
        let plan = Plan::new(name, &config)?;
        let mut table = self.lock_open()?;
        if let Some(engine) = table.pools.get(name).cloned() {
            drop(table);
            configure::reconfigure(&engine, plan)?;
        } else {
            table.add(engine::open(name, self.id, plan, None))?;
            drop(table);
        }
        self.keep_for_children(name, &config);
        Ok(())
    }

    /// [Configures](Self::configure) each pool of a configuration file, once all have been checked.
    ///
    /// # Errors
    ///
    /// As for `configure`, and if a new pool's name differs from that of an existing one only in
    /// case or punctuation.
    #[cfg(feature = "serde")]
    pub fn apply(&self, settings: &Settings) -> Result<(), Error> {
        let (mut new_pools, mut configs) = (0, Vec::new());
        for (name, config) in &settings.pools {
            name::check(name)?;
            let engine = self.lock_open()?.pools.get(name.as_str()).cloned();
            // A file cannot name hooks, so it does not remove them either.
            let current = engine.as_deref().map_or_else(PoolConfig::by_name, configure::config);
            let config = config.clone().or_hooks_of(current);
            let plan = Plan::new(name, &config)?;
            match engine {
                Some(engine) => configure::check(&engine, &plan)?,
                None => new_pools += 1,
            }
            self.lock_open()?.check_room(new_pools)?;
            configs.push((name, config));
        }
        settings.check_names(self.engines().iter().map(|engine| engine.name()))?;
        configs.into_iter().try_for_each(|(name, config)| self.configure(name, config))?;
        if let Some(strict) = settings.strict {
            self.strict(strict);
        }
        Ok(())
    }

    /// Whether to refuse names that were not configured or adopted, so that a typo makes no pool.
    /// It is off by default, and leaves the pools that exist alone.
    pub fn strict(&self, strict: bool) {
        if let Ok(mut table) = self.lock() {
            table.strict = strict;
            if let Some(kept) = &self.for_children {
                kept.change(|kept| kept.strict = strict);
            }
        }
    }

    /// Puts an existing `threadpool` under this name.
    ///
    /// Tasks sent through the returned pool are counted and drained like any others. Jobs sent
    /// through the application's own clones are not in the books, but a shutdown waits for them, and
    /// reports them as abandoned if they outlast it. The threads stay the application's: they exit
    /// when its last clone is dropped.
    ///
    /// ```
    /// let registry = pool_factory::Registry::new();
    /// let legacy = registry.adopt("legacy", threadpool::ThreadPool::new(2))?;
    /// assert_eq!(legacy.submit(|| 7)?.join()?, 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the name is invalid or taken, the registry holds 4,096 pools, or the shutdown has begun.
    #[cfg(feature = "threadpool")]
    pub fn adopt(&self, name: &str, pool: threadpool::ThreadPool) -> Result<Pool, Error> {
        name::check(name)?;
        let plan = Plan::new(name, &PoolConfig::new())?;
        let mut table = self.lock_open()?;
        if table.pools.contains_key(name) {
            return Err(Error::NameTaken(name.to_owned()));
        }
        // A forked child has none of these threads, and gets as many of its own.
        let in_a_child = PoolConfig::new().max_threads(pool.max_count());
        let lender = Arc::new(crate::backend::adopted::Adopted::new(pool));
        let engine = table.add(engine::open(name, self.id, plan, Some(lender)))?;
        self.keep_for_children(name, &in_a_child);
        Ok(Pool::new(engine))
    }
}
