//! Shutting down one of a registry's pools, or all, even if a drain has begun already.

use std::sync::Arc;
use std::time::Duration;

use super::{Registry, process};
use crate::engine::{Engine, Excuse, Pools};
use crate::ledger::Reach;
use crate::shutdown::{Drain, PoolReport, ShutdownOptions, ShutdownReport};
use crate::sync::after;

impl Registry {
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
            Some(_) => join(&drain, Reach::Pool, options, || vec![Arc::clone(&engine)]),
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
            let room = 4 * table.pools.len();
            table.pools.shrink_to(room);
            if let Some(kept) = &self.for_children {
                kept.change(|kept| kept.pools.remove(name));
            }
        }
    }

    /// Keeps `drain` from waiting for the calling task, which is about to wait for `drain`.
    fn excuse_from(&self, drain: &Drain, engine: Option<&Engine>) -> Excuse {
        Excuse::for_drain_of(match (drain.reach(), engine) {
            (Reach::Process, _) => Pools::All,
            (Reach::Pool, Some(engine)) => Pools::One(engine.id()),
            _ => Pools::OfRegistry(self.id),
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
            Some(_) => join(&drain, Reach::Registry, options, || self.engines()),
            None => drain.run(&[]).clone(),
        };
        let ours = report.pools().iter().filter(|pool| pool.id.registry == self.id);
        ShutdownReport::new(ours.cloned().collect(), report.elapsed())
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        if self.generation.get().is_some_and(|generation| generation.is_current()) {
            if self.lock_open().is_ok() {
                self.shutdown_all();
            }
            process::remove(self.id);
        }
    }
}

/// Waits for `drain`, which has `pools` among its own, and gives a report that covers them.
///
/// If the caller gave `options` and their deadline is the earlier one, it holds for `pools`. The
/// drain's other pools keep their time. `reach` says how much the caller is shutting down.
fn join(
    drain: &Drain,
    reach: Reach,
    options: Option<ShutdownOptions>,
    pools: impl FnOnce() -> Vec<Arc<Engine>>,
) -> ShutdownReport {
    let Some(options) = options else {
        return drain.wait().clone();
    };
    if drain.reach() == reach {
        drain.shorten_to(options);
        return drain.wait().clone();
    }
    // Until our own deadline, the pools still take follow-ups from the rest of the larger drain.
    if let Some(report) = drain.wait_until(after(options.grace)) {
        return report.clone();
    }
    let ours = Drain::new(options.grace(Duration::ZERO), reach);
    ours.enlist(&pools());
    ours.run(&[]).clone()
}
