//! Names to pools, and one owner who ends them all.

mod cache;
mod closing;
mod inherited;
mod name;
pub(crate) mod process;
mod table;

use std::fmt;
use std::sync::{Arc, OnceLock};

use inherited::ForkSafeConfig;
use table::Table;

#[cfg(feature = "serde")]
use crate::config::Settings;
use crate::config::{Plan, PoolConfig};
use crate::engine::admission::admits_caller;
use crate::engine::{self, BlockedOnPool, Engine, configure, inspect};
use crate::error::{Error, RejectReason};
use crate::ledger::Reach;
use crate::pool::Pool;
use crate::shutdown::{Drain, PoolReport, ShutdownOptions, ShutdownReport};
use crate::sync::{Guard, Mutex, unique_id};
use crate::sys::fork::ForkGeneration;
use crate::telemetry::Snapshot;

/// A set of named pools that shut down together.
///
/// [`PoolFactory`](crate::PoolFactory) is the process-wide one. Make a private one for a test, a
/// library or a tenant. Dropping it shuts its pools down, and so does the end of the process.
///
/// ```
/// use pool_factory::Registry;
///
/// let registry = Registry::new();
/// assert_eq!(registry.get("io").submit(|| 1 + 1)?.join()?, 2);
/// assert!(registry.shutdown_all().is_clean());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Registry {
    id: u64,
    /// The process in which the registry was first used.
    generation: OnceLock<ForkGeneration>,
    /// Arranges the drain at exit. It is passed in because the lifecycle is built on this module.
    on_first_use: fn(),
    /// The list of the process's registries has a weak reference to it.
    table: Arc<Mutex<Table>>,
    /// The settings so far, for a forked child. Only the global registry keeps them.
    for_children: Option<ForkSafeConfig>,
}

impl Registry {
    pub(crate) fn private(on_first_use: fn()) -> Self {
        let (generation, table) = Default::default();
        Self { id: unique_id(), generation, on_first_use, table, for_children: None }
    }

    /// The global registry of this process. In a forked child, it has the settings of the parent's.
    pub(crate) fn global_after(parent: Option<&Self>, on_first_use: fn()) -> Self {
        let inherited = parent.and_then(|parent| Some(parent.for_children.as_ref()?.read()));
        let mut registry = Self::private(on_first_use);
        registry.for_children = Some(ForkSafeConfig::new(inherited.unwrap_or_default()));
        registry
    }

    fn lock(&self) -> Result<Guard<'_, Table>, Error> {
        let mut first_use = false;
        let generation = self.generation.get_or_init(|| {
            first_use = true;
            self.make_inherited_pools();
            process::enrol(&self.table, self.for_children.is_some());
            ForkGeneration::current()
        });
        if first_use {
            // It may log, and a logger may use this registry, so it is not part of the above.
            (self.on_first_use)();
        }
        if generation.is_current() { Ok(self.table.lock()) } else { Err(Error::Forked) }
    }

    fn make_inherited_pools(&self) {
        let Some(inherited) = self.for_children.as_ref().map(ForkSafeConfig::read) else { return };
        let mut table = self.table.lock();
        table.strict = inherited.strict;
        for (name, config) in &inherited.pools {
            // The parent accepted the same pools, so neither step fails.
            if let Ok(plan) = Plan::new(name, config) {
                _ = table.add(engine::open(name, self.id, plan, None));
            }
        }
    }

    /// Notes a pool's settings for a forked child.
    fn keep_for_children(&self, name: &str, config: &PoolConfig) {
        if let Some(kept) = &self.for_children {
            kept.change(|kept| kept.pools.insert(name.into(), config.clone()));
        }
    }

    fn lock_open(&self) -> Result<Guard<'_, Table>, Error> {
        Some(self.lock()?).filter(|table| table.drain.is_none()).ok_or(Error::ShuttingDown)
    }

    /// The pool of this name, which is made on first use.
    ///
    /// It never panics. Where it cannot give a working pool (a bad name, too many pools, a shutdown),
    /// it gives one that rejects every task with that reason.
    #[inline]
    pub fn get(&self, name: &str) -> Pool {
        Pool::new(cache::find(self.id, name).unwrap_or_else(|| self.get_uncached(name)))
    }

    #[cold]
    fn get_uncached(&self, name: &str) -> Arc<Engine> {
        self.find_or_make(name).inspect(cache::remember).unwrap_or_else(|error| {
            let reason = match error {
                Error::InvalidName { .. } => RejectReason::InvalidName,
                Error::NotConfigured(_) => RejectReason::NotConfigured,
                Error::TooManyPools => RejectReason::TooManyPools,
                Error::Forked => RejectReason::Forked,
                _ => RejectReason::ShuttingDown,
            };
            Arc::new(engine::refusing(name::shortened(name), reason))
        })
    }

    /// Like [`get`](Self::get), but says at once if there is no working pool to give.
    ///
    /// # Errors
    ///
    /// If the name is not 1 to 255 bytes free of control characters, the registry holds 4,096 pools,
    /// it is [strict](Self::strict) and the name is unknown, or intake has closed to this caller.
    pub fn try_get(&self, name: &str) -> Result<Pool, Error> {
        let engine = cache::find(self.id, name).map_or_else(|| self.find_or_make(name), Ok)?;
        if admits_caller(&engine) { Ok(Pool::new(engine)) } else { Err(Error::ShuttingDown) }
    }

    fn find_or_make(&self, name: &str) -> Result<Arc<Engine>, Error> {
        name::check(name)?;
        let mut table = self.lock()?;
        match table.pools.get(name) {
            Some(engine) => Ok(Arc::clone(engine)),
            None if table.strict => Err(Error::NotConfigured(name.to_owned())),
            None => {
                let engine = table.add(engine::open(name, self.id, Plan::by_name(name), None))?;
                // The table is still locked, so that this cannot overwrite a later `configure`.
                self.keep_for_children(name, &PoolConfig::by_name());
                Ok(engine)
            }
        }
    }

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
        let engine = table.add(engine::open(name, self.id, plan, Some(Arc::new(pool))))?;
        self.keep_for_children(name, &in_a_child);
        Ok(Pool::new(engine))
    }

    /// The pools, by name.
    pub fn pools(&self) -> Vec<Pool> {
        self.engines().into_iter().map(Pool::new).collect()
    }

    /// Each pool's load, and what its running tasks are.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot { pools: self.engines().iter().map(inspect::snapshot).collect() }
    }

    fn engines(&self) -> Vec<Arc<Engine>> {
        let mut engines = self.lock().map(|table| table.engines()).unwrap_or_default();
        engines.sort_by(|a, b| a.name().cmp(b.name()));
        engines
    }

    /// Drains one pool with the default options, and then frees its name and settings. `None` if
    /// there is no such pool. If the pool is draining already, this waits for that drain.
    pub fn shutdown(&self, name: &str) -> Option<PoolReport> {
        self.close_pool(name, None)
    }

    /// Like [`shutdown`](Self::shutdown), on these terms. If the pool is draining already, the
    /// earlier of the two deadlines holds for it.
    pub fn shutdown_with(&self, name: &str, options: ShutdownOptions) -> Option<PoolReport> {
        self.close_pool(name, Some(options))
    }

    fn close_pool(&self, name: &str, options: Option<ShutdownOptions>) -> Option<PoolReport> {
        let mut table = self.lock().ok()?;
        let engine = Arc::clone(table.pools.get(name)?);
        let earlier = table.pool_drains.get(name).or(table.drain.as_ref()).cloned();
        let drain = earlier.clone().unwrap_or_else(|| {
            let drain = Drain::new(options.unwrap_or_default(), Reach::Pool);
            drain.enlist([&engine]);
            table.pool_drains.insert(name.into(), Arc::clone(&drain));
            drain
        });
        drop(table);

        let _excuse = self.excuse_from(&drain, Some(&engine));
        let report = match earlier {
            Some(_) => closing::join(&drain, Reach::Pool, options, || vec![Arc::clone(&engine)]),
            None => drain.run(&[]).clone(),
        };
        self.free_name(name, &drain);
        report.pools().iter().find(|pool| pool.id == engine.id()).cloned()
    }

    /// Each caller of `shutdown` does this, so that the name is free whichever returns first.
    fn free_name(&self, name: &str, drain: &Arc<Drain>) {
        let mut table = self.table.lock();
        if table.pool_drains.get(name).is_some_and(|current| Arc::ptr_eq(current, drain)) {
            table.pool_drains.remove(name);
            // The caller still has the engine, so none of its hooks is dropped under the lock.
            table.pools.remove(name);
            if let Some(kept) = &self.for_children {
                kept.change(|kept| kept.pools.remove(name));
            }
        }
    }

    /// Keeps `drain` from waiting for the calling task, which is about to wait for `drain`.
    fn excuse_from(&self, drain: &Drain, engine: Option<&Engine>) -> BlockedOnPool {
        BlockedOnPool::for_drain_of(|pool| match drain.reach() {
            Reach::Process => true,
            Reach::Registry => pool.registry == self.id,
            _ => engine.is_some_and(|engine| pool == engine.id()),
        })
    }

    /// Closes intake on all pools, lets them drain side by side for up to 10 s, cancels what is
    /// left, and reports. If they are draining already, this waits for that drain.
    ///
    /// It is final: no `get` revives a pool. Every caller, concurrent or later, gets the report of
    /// that one drain. A task that calls it is not waited for, and the tasks behind it still run.
    pub fn shutdown_all(&self) -> ShutdownReport {
        self.close_all(None)
    }

    /// Like [`shutdown_all`](Self::shutdown_all), on these terms. It returns when all is done, and at
    /// the latest 50 ms after the grace period and the cancel wait. If the pools are draining
    /// already, the earlier of the two deadlines holds for them.
    pub fn shutdown_all_with(&self, options: ShutdownOptions) -> ShutdownReport {
        self.close_all(Some(options))
    }

    fn close_all(&self, options: Option<ShutdownOptions>) -> ShutdownReport {
        let Ok(mut table) = self.lock() else {
            return ShutdownReport::new(Vec::new(), Default::default());
        };
        let earlier = table.drain.clone();
        let drain = (earlier.clone())
            .unwrap_or_else(|| Drain::new(options.unwrap_or_default(), Reach::Registry));
        table.close(&drain);
        drop(table);

        let _excuse = self.excuse_from(&drain, None);
        let report = match earlier {
            Some(_) => closing::join(&drain, Reach::Registry, options, || self.engines()),
            None => drain.run(&[]).clone(),
        };
        let ours = report.pools().iter().filter(|pool| pool.id.registry == self.id);
        ShutdownReport::new(ours.cloned().collect(), report.elapsed())
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        if self.generation.get().is_some() && self.lock_open().is_ok() {
            self.shutdown_all();
        }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").field("pools", &self.pools()).finish()
    }
}

// As for `Pool`.
impl std::panic::UnwindSafe for Registry {}
impl std::panic::RefUnwindSafe for Registry {}
