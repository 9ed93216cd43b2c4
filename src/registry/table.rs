//! A registry's pools by name, and the drain that closes them.

use std::collections::HashMap;
use std::sync::Arc;

use crate::engine::Engine;
use crate::error::Error;
use crate::sandbox::{self, SandboxState};
use crate::shutdown::Drain;
use crate::telemetry;

/// A program that makes a pool for each request would otherwise leak without a limit.
const MAX_POOLS: usize = 4096;

#[derive(Default)]
pub(super) struct Table {
    pub(super) pools: HashMap<Box<str>, Arc<Engine>>,
    /// The drains of single pools. Such a pool keeps its name until its drain has ended.
    pub(super) pool_drains: HashMap<Box<str>, Arc<Drain>>,
    pub(super) strict: bool,
    pub(super) sandbox: Option<Arc<SandboxState>>,
    /// The one drain of all the pools, once it has begun.
    pub(super) drain: Option<Arc<Drain>>,
}

impl Table {
    pub(super) fn check_room(&self, new_pools: usize) -> Result<(), Error> {
        if self.pools.len() + new_pools > MAX_POOLS { Err(Error::TooManyPools) } else { Ok(()) }
    }

    /// During a drain only a follow-up may add a pool, which is closed from the start.
    pub(super) fn add(&mut self, engine: Engine) -> Result<Arc<Engine>, Error> {
        self.check_room(1)?;
        let engine = match &self.sandbox {
            Some(sandbox) => sandbox::add_pool(sandbox, engine),
            None => Arc::new(engine),
        };
        if self.drain.as_ref().is_some_and(|drain| !drain.enlist_newborn(&engine)) {
            return Err(Error::ShuttingDown);
        }
        self.pools.insert(engine.name().into(), Arc::clone(&engine));
        telemetry::watch(&engine);
        Ok(engine)
    }

    /// Closes every pool for `drain`, unless an earlier drain has.
    pub(super) fn close(&mut self, drain: &Arc<Drain>) {
        if self.drain.is_none() {
            drain.enlist(self.pools.values());
            self.drain = Some(Arc::clone(drain));
        }
    }

    pub(super) fn engines(&self) -> Vec<Arc<Engine>> {
        self.pools.values().cloned().collect()
    }
}
