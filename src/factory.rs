//! The process-wide registry, as plain functions.

use std::sync::Arc;

use crate::config::PoolConfig;
#[cfg(feature = "serde")]
use crate::config::Settings;
use crate::error::Error;
use crate::lifecycle;
use crate::pool::Pool;
use crate::registry::Registry;
use crate::sandbox::{self, SandboxState};
use crate::shutdown::{PoolReport, ShutdownOptions, ShutdownReport};
use crate::sys::fork::PerProcess;
use crate::telemetry::Snapshot;

// A registry's first use arranges the drain at exit. That takes the lifecycle, which is built on
// the registry, so the constructors are here, above both.
impl Registry {
    /// A registry with no pools.
    pub fn new() -> Self {
        Self::private(lifecycle::prepare_for_exit)
    }

    /// The registry behind [`PoolFactory`] outside a sandbox. A forked child gets a fresh one, with the
    /// settings of its parent's.
    #[inline]
    pub fn global() -> &'static Self {
        static GLOBAL: PerProcess<Registry> = PerProcess::new();
        GLOBAL.get_or_inherit(|parent| Self::global_after(parent, lifecycle::prepare_for_exit))
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

/// Calls `f` with the registry that `PoolFactory` means on this thread.
#[inline]
fn with_registry<R>(f: impl FnOnce(&Registry) -> R) -> R {
    match sandbox::current() {
        None => f(Registry::global()),
        Some(sandbox) => f(&registry_of(sandbox)),
    }
}

#[cold]
fn registry_of(sandbox: Arc<SandboxState>) -> Arc<Registry> {
    sandbox.registry().and_then(|registry| registry.downcast().ok()).unwrap_or_else(|| {
        // A task that has outlived its sandbox must not reach the global pools.
        let closed = Registry::for_sandbox(&sandbox);
        closed.shutdown_all();
        Arc::new(closed)
    })
}

/// The process-wide [`Registry`], or that of a test's [`Sandbox`](crate::testing::Sandbox).
///
/// Its pools are drained when the process exits, unless [`drain_at_exit`](Self::drain_at_exit) is
/// turned off. To drain them on a signal too, install the [`Lifecycle`](crate::Lifecycle).
///
/// ```
/// use pool_factory::PoolFactory;
///
/// PoolFactory::get("io").execute(|| println!("receipt sent"))?;
/// let report = PoolFactory::shutdown_all();
/// assert!(report.is_clean());
/// # Ok::<(), pool_factory::Rejected>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PoolFactory;

impl PoolFactory {
    /// The pool of this name, which is made on first use. It is cheap enough to call for each task.
    /// See [`Registry::get`].
    #[inline]
    pub fn get(name: &str) -> Pool {
        with_registry(|registry| registry.get(name))
    }

    /// Like [`get`](Self::get), but says at once if there is no working pool to give.
    ///
    /// ```
    /// assert!(pool_factory::PoolFactory::try_get("").is_err());
    /// ```
    ///
    /// # Errors
    ///
    /// See [`Registry::try_get`].
    pub fn try_get(name: &str) -> Result<Pool, Error> {
        with_registry(|registry| registry.try_get(name))
    }

    /// Makes the pool with these [settings](PoolConfig), or gives them to the live one.
    ///
    /// # Errors
    ///
    /// See [`Registry::configure`].
    pub fn configure(name: &str, config: PoolConfig) -> Result<(), Error> {
        with_registry(|registry| registry.configure(name, config))
    }

    /// Configures each pool of a [configuration file](Settings).
    ///
    /// # Errors
    ///
    /// See [`Registry::apply`].
    #[cfg(feature = "serde")]
    pub fn apply(settings: &Settings) -> Result<(), Error> {
        with_registry(|registry| registry.apply(settings))
    }

    /// Whether to refuse names that were not configured. See [`Registry::strict`].
    ///
    /// ```
    /// use pool_factory::{PoolConfig, PoolFactory};
    ///
    /// PoolFactory::configure("mail", PoolConfig::new())?;
    /// PoolFactory::strict(true);
    /// assert!(PoolFactory::try_get("mial").is_err());
    /// # Ok::<(), pool_factory::Error>(())
    /// ```
    pub fn strict(strict: bool) {
        with_registry(|registry| registry.strict(strict));
    }

    /// Puts an existing `threadpool` under this name.
    ///
    /// # Errors
    ///
    /// See [`Registry::adopt`].
    #[cfg(feature = "threadpool")]
    pub fn adopt(name: &str, pool: threadpool::ThreadPool) -> Result<Pool, Error> {
        with_registry(|registry| registry.adopt(name, pool))
    }

    /// The pools, by name.
    pub fn pools() -> Vec<Pool> {
        with_registry(|registry| registry.pools())
    }

    /// Each pool's load, and what its running tasks are. See [`Snapshot`].
    pub fn snapshot() -> Snapshot {
        with_registry(|registry| registry.snapshot())
    }

    /// Drains one pool, and then frees its name. `None` if there is no such pool.
    ///
    /// ```
    /// use pool_factory::PoolFactory;
    ///
    /// PoolFactory::get("import").execute(|| ())?;
    /// assert!(PoolFactory::shutdown("import").is_some_and(|report| report.is_clean()));
    /// # Ok::<(), pool_factory::Rejected>(())
    /// ```
    pub fn shutdown(name: &str) -> Option<PoolReport> {
        with_registry(|registry| registry.shutdown(name))
    }

    /// Like [`shutdown`](Self::shutdown), on these terms.
    pub fn shutdown_with(name: &str, options: ShutdownOptions) -> Option<PoolReport> {
        with_registry(|registry| registry.shutdown_with(name, options))
    }

    /// Closes intake on all pools, lets them drain side by side for up to 10 s, cancels what is
    /// left, and reports. See [`Registry::shutdown_all`].
    pub fn shutdown_all() -> ShutdownReport {
        with_registry(|registry| registry.shutdown_all())
    }

    /// Like [`shutdown_all`](Self::shutdown_all), on these [terms](ShutdownOptions).
    pub fn shutdown_all_with(options: ShutdownOptions) -> ShutdownReport {
        with_registry(|registry| registry.shutdown_all_with(options))
    }

    /// Whether leaving `main`, or `process::exit`, drains every registry and runs the hooks. It is on by
    /// default, and an installed [`Lifecycle`](crate::Lifecycle) does so either way.
    ///
    /// ```
    /// pool_factory::PoolFactory::drain_at_exit(false);
    /// ```
    pub fn drain_at_exit(on: bool) {
        lifecycle::set_drain_at_exit(on);
    }
}
