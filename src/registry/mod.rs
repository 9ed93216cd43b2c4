//! Names to pools, and one owner who ends them all.

mod cache;
mod closing;
mod configuring;
mod inherited;
mod name;
pub(crate) mod process;
mod table;

use std::fmt;
use std::sync::{Arc, OnceLock};

use inherited::ForkSafeConfig;
use table::Table;

use crate::config::{Plan, PoolConfig};
use crate::engine::admission::admits_caller;
use crate::engine::{self, Engine, inspect};
use crate::error::{Error, RejectReason};
use crate::pool::Pool;
use crate::sandbox::SandboxState;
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

    /// A registry whose pools are in `sandbox`. The end of the process knows nothing of it, so what it
    /// loses cannot change the exit status.
    pub(crate) fn for_sandbox(sandbox: &Arc<SandboxState>) -> Self {
        let registry = Self::private(|| ());
        registry.generation.get_or_init(ForkGeneration::current);
        registry.table.lock().sandbox = Some(Arc::clone(sandbox));
        registry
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
            process::enrol(self.id, &self.table, self.for_children.is_some());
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
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").field("pools", &self.pools()).finish()
    }
}

// As for `Pool`.
impl std::panic::UnwindSafe for Registry {}
impl std::panic::RefUnwindSafe for Registry {}
