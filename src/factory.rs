//! The process-wide registry, as plain functions.

use crate::config::PoolConfig;
#[cfg(feature = "serde")]
use crate::config::Settings;
use crate::error::Error;
use crate::lifecycle;
use crate::pool::Pool;
use crate::registry::Registry;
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

    /// The registry behind [`PoolFactory`]. A forked child gets a fresh one, with the settings of
    /// its parent's.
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

/// The process-wide [`Registry`].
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
        Registry::global().get(name)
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
        Registry::global().try_get(name)
    }

    /// Makes the pool with these [settings](PoolConfig), or gives them to the live one.
    ///
    /// # Errors
    ///
    /// See [`Registry::configure`].
    pub fn configure(name: &str, config: PoolConfig) -> Result<(), Error> {
        Registry::global().configure(name, config)
    }

    /// Configures each pool of a [configuration file](Settings).
    ///
    /// # Errors
    ///
    /// See [`Registry::apply`].
    #[cfg(feature = "serde")]
    pub fn apply(settings: &Settings) -> Result<(), Error> {
        Registry::global().apply(settings)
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
        Registry::global().strict(strict);
    }

    /// Puts an existing `threadpool` under this name.
    ///
    /// # Errors
    ///
    /// See [`Registry::adopt`].
    #[cfg(feature = "threadpool")]
    pub fn adopt(name: &str, pool: threadpool::ThreadPool) -> Result<Pool, Error> {
        Registry::global().adopt(name, pool)
    }

    /// The pools, by name.
    pub fn pools() -> Vec<Pool> {
        Registry::global().pools()
    }

    /// Each pool's load, and what its running tasks are. See [`Snapshot`].
    pub fn snapshot() -> Snapshot {
        Registry::global().snapshot()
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
        Registry::global().shutdown(name)
    }

    /// Like [`shutdown`](Self::shutdown), on these terms.
    pub fn shutdown_with(name: &str, options: ShutdownOptions) -> Option<PoolReport> {
        Registry::global().shutdown_with(name, options)
    }

    /// Closes intake on all pools, lets them drain side by side for up to 10 s, cancels what is
    /// left, and reports. See [`Registry::shutdown_all`].
    pub fn shutdown_all() -> ShutdownReport {
        Registry::global().shutdown_all()
    }

    /// Like [`shutdown_all`](Self::shutdown_all), on these [terms](ShutdownOptions).
    pub fn shutdown_all_with(options: ShutdownOptions) -> ShutdownReport {
        Registry::global().shutdown_all_with(options)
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
