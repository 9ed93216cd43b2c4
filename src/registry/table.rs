//! A registry's state, which it shares with the ending of the process.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::process;
use crate::engine::{Engine, unique_id};
use crate::error::Error;
use crate::shutdown::Drain;
use crate::sync::{Guard, Mutex};
use crate::sys::fork::Epoch;
use crate::telemetry;

/// A name for each request is a leak, and is refused before it becomes one.
const MAX_POOLS: usize = 4096;

pub(super) struct Shared {
    pub(super) id: u64,
    /// The process in which the registry was first used.
    epoch: OnceLock<Epoch>,
    table: Mutex<Table>,
}

#[derive(Default)]
pub(super) struct Table {
    pub(super) pools: HashMap<Box<str>, Arc<Engine>>,
    /// Pools that have given up their names, and are still draining.
    pub(super) leaving: Vec<Arc<Engine>>,
    pub(super) strict: bool,
    /// The one drain of all the pools, once it has begun.
    pub(super) drain: Option<Arc<Drain>>,
}

impl Default for Shared {
    fn default() -> Self {
        Self { id: unique_id(), epoch: OnceLock::new(), table: Mutex::default() }
    }
}

impl Shared {
    pub(super) fn lock(self: &Arc<Self>) -> Result<Guard<'_, Table>, Error> {
        let epoch = self.epoch.get_or_init(|| {
            process::enrol(self, |ending| self.table.lock().close(ending));
            Epoch::current()
        });
        if epoch.is_current() { Ok(self.table.lock()) } else { Err(Error::Forked) }
    }

    pub(super) fn lock_open(self: &Arc<Self>) -> Result<Guard<'_, Table>, Error> {
        Some(self.lock()?).filter(|table| table.drain.is_none()).ok_or(Error::ShuttingDown)
    }

    /// For a registry that is known to be enrolled in this process.
    pub(super) fn lock_enrolled(&self) -> Guard<'_, Table> {
        self.table.lock()
    }

    pub(super) fn needs_shutdown(self: &Arc<Self>) -> bool {
        self.epoch.get().is_some() && self.lock_open().is_ok()
    }
}

impl Table {
    pub(super) fn check_room(&self, new_pools: usize) -> Result<(), Error> {
        if self.pools.len() + new_pools > MAX_POOLS { Err(Error::TooManyPools) } else { Ok(()) }
    }

    /// During a drain, a pool is born closed, and only for a follow-up.
    pub(super) fn add(&mut self, engine: Engine) -> Result<Arc<Engine>, Error> {
        self.check_room(1)?;
        let engine = Arc::new(engine);
        if self.drain.as_ref().is_some_and(|drain| !drain.enlist_newborn(&engine)) {
            return Err(Error::ShuttingDown);
        }
        self.pools.insert(engine.name.clone(), Arc::clone(&engine));
        telemetry::watch(&engine);
        Ok(engine)
    }

    /// Closes every pool for `drain`, unless an earlier drain has.
    pub(super) fn close(&mut self, drain: &Arc<Drain>) {
        if self.drain.is_none() {
            drain.enlist(self.all());
            self.drain = Some(Arc::clone(drain));
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Arc<Engine>> {
        self.pools.values().chain(&self.leaving)
    }
}
