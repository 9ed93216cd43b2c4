//! Names to pools, and one owner who ends them all.

mod cache;
mod name;
pub(crate) mod process;
mod table;

use std::fmt;
use std::sync::{Arc, OnceLock};

use table::Table;

#[cfg(feature = "serde")]
use crate::config::Settings;
use crate::config::{Plan, PoolConfig};
use crate::engine::{Engine, Excuse, unique_id};
use crate::error::{Error, RejectReason};
use crate::ledger::Reach;
use crate::pool::Pool;
use crate::shutdown::{Drain, PoolReport, ShutdownOptions, ShutdownReport};
use crate::sync::{Guard, Mutex};
use crate::sys::fork::ForkGeneration;
use crate::telemetry::Snapshot;

/// A set of named pools that shut down together.
///
/// [`PoolFactory`](crate::PoolFactory) is the process-wide one. Make a private one for a test, a
/// library or a tenant. Dropping it shuts its pools down.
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
    is_global: bool,
    /// The process in which the registry was first used.
    generation: OnceLock<ForkGeneration>,
    /// The list of the process's registries has a weak reference to it.
    table: Arc<Mutex<Table>>,
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl Registry {
    /// A registry with no pools.
    pub fn new() -> Self {
        Self::create(false)
    }

    pub(crate) fn create(is_global: bool) -> Self {
        Self { id: unique_id(), is_global, generation: OnceLock::new(), table: Arc::default() }
    }

    fn lock(&self) -> Result<Guard<'_, Table>, Error> {
        let generation = self.generation.get_or_init(|| {
            process::enrol(&self.table, self.is_global);
            ForkGeneration::current()
        });
        if generation.is_current() { Ok(self.table.lock()) } else { Err(Error::Forked) }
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
            Arc::new(Engine::refusing(name::shortened(name), reason))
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
        if engine.admits_caller() { Ok(Pool::new(engine)) } else { Err(Error::ShuttingDown) }
    }

    fn find_or_make(&self, name: &str) -> Result<Arc<Engine>, Error> {
        name::check(name)?;
        let mut table = self.lock()?;
        match table.pools.get(name) {
            Some(engine) => Ok(Arc::clone(engine)),
            None if table.strict => Err(Error::NotConfigured(name.to_owned())),
            None => table.add(Engine::new(name, self.id, Plan::by_name(name), None)),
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
        let Some(engine) = table.pools.get(name).cloned() else {
            return table.add(Engine::new(name, self.id, plan, None)).map(drop);
        };
        drop(table);
        engine.reconfigure(plan)
    }

    /// [Configures](Self::configure) each pool of a configuration file, once all have been checked.
    ///
    /// # Errors
    ///
    /// As for `configure`.
    #[cfg(feature = "serde")]
    pub fn apply(&self, settings: &Settings) -> Result<(), Error> {
        let mut new_pools = 0;
        for (name, config) in &settings.pools {
            name::check(name)?;
            let plan = Plan::new(name, config)?;
            let table = self.lock_open()?;
            match table.pools.get(name.as_str()) {
                Some(engine) => engine.check_plan(&plan)?,
                None => new_pools += 1,
            }
            table.check_room(new_pools)?;
        }
        settings
            .pools
            .iter()
            .try_for_each(|(name, config)| self.configure(name, config.clone()))?;
        settings.strict.inspect(|&strict| self.strict(strict));
        Ok(())
    }

    /// Whether to refuse names that were not configured or adopted, so that a typo makes no pool.
    /// It is off by default, and leaves the pools that exist alone.
    pub fn strict(&self, strict: bool) {
        if let Ok(mut table) = self.lock() {
            table.strict = strict;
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
        table.add(Engine::new(name, self.id, plan, Some(Arc::new(pool)))).map(Pool::new)
    }

    /// The pools, by name.
    pub fn pools(&self) -> Vec<Pool> {
        self.engines(|table| table.pools.values().cloned().collect())
            .into_iter()
            .map(Pool::new)
            .collect()
    }

    /// Each pool's load, and what its running tasks are.
    pub fn snapshot(&self) -> Snapshot {
        let engines = self.engines(|table| table.all().cloned().collect());
        Snapshot { pools: engines.iter().map(Engine::snapshot).collect() }
    }

    fn engines(&self, pick: fn(&Table) -> Vec<Arc<Engine>>) -> Vec<Arc<Engine>> {
        let mut engines = self.lock().map(|table| pick(&table)).unwrap_or_default();
        engines.sort_by(|a, b| a.name.cmp(&b.name));
        engines
    }

    /// Drains one pool with the default options, and frees its name and settings. `None` if there is
    /// no such pool.
    pub fn shutdown(&self, name: &str) -> Option<PoolReport> {
        self.shutdown_with(name, ShutdownOptions::new())
    }

    /// Like [`shutdown`](Self::shutdown), on these terms.
    pub fn shutdown_with(&self, name: &str, options: ShutdownOptions) -> Option<PoolReport> {
        let mut table = self.lock().ok()?;
        let engine = Arc::clone(table.pools.get(name)?);
        if table.drain.is_some() {
            drop(table);
            return self.shutdown_all().pools().iter().find(|pool| pool.id == engine.id).cloned();
        }
        let drain = Drain::new(options, Reach::Pool);
        drain.enlist([&engine]);
        table.pools.remove(name);
        table.leaving.push(Arc::clone(&engine));
        drop(table);

        let _excuse = Excuse::from_drain_of(|pool| pool == engine.id);
        let report = drain.run(&[]).pools().first().cloned();
        self.lock().ok()?.leaving.retain(|leaving| leaving.id != engine.id);
        report
    }

    /// Closes intake on all pools, lets them drain side by side for up to 10 s, cancels what is
    /// left, and reports.
    ///
    /// It is final: no `get` revives a pool. Every caller, concurrent or later, gets the report of
    /// that one drain. A task that calls it is not waited for, and the tasks behind it still run.
    pub fn shutdown_all(&self) -> ShutdownReport {
        self.shutdown_all_with(ShutdownOptions::new())
    }

    /// Like [`shutdown_all`](Self::shutdown_all), on these terms. It returns when all is done, and at
    /// the latest 50 ms after the grace period and the cancel wait.
    pub fn shutdown_all_with(&self, options: ShutdownOptions) -> ShutdownReport {
        let Ok(mut table) = self.lock() else {
            return ShutdownReport::new(Vec::new(), Default::default());
        };
        let earlier = table.drain.clone();
        let drain = earlier.clone().unwrap_or_else(|| Drain::new(options, Reach::Registry));
        table.close(&drain);
        drop(table);

        let is_ours = |registry| registry == self.id;
        let process_wide = drain.reach() == Reach::Process;
        let _excuse = Excuse::from_drain_of(|pool| process_wide || is_ours(pool.registry));
        let report = if earlier.is_some() { drain.wait() } else { drain.run(&[]) };
        let ours = report.pools().iter().filter(|pool| is_ours(pool.id.registry));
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
