//! The settings that a forked child inherits from its parent's global registry.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use crate::config::PoolConfig;
use crate::sync::Mutex;

/// All that it takes to make a registry's pools again.
#[derive(Clone, Default)]
pub(super) struct RegistryConfig {
    pub(super) strict: bool,
    pub(super) pools: BTreeMap<Box<str>, PoolConfig>,
}

/// A [`RegistryConfig`] that a child can read, whatever its parent was doing at the fork.
///
/// There are two copies, and a change is made to one after the other. So a fork catches at most one
/// of them locked, and the other is whole.
pub(super) struct ForkSafeConfig {
    /// Held for the whole of a change.
    writer: Mutex<()>,
    copies: [RwLock<RegistryConfig>; 2],
}

impl ForkSafeConfig {
    pub(super) fn new(config: RegistryConfig) -> Self {
        Self { writer: Mutex::default(), copies: [config.clone(), config].map(RwLock::new) }
    }

    /// It never blocks.
    pub(super) fn read(&self) -> RegistryConfig {
        self.copies.iter().find_map(|copy| Some(copy.try_read().ok()?.clone())).unwrap_or_default()
    }

    /// Gives what `change` gave for each copy, so that a replaced hook is dropped outside the locks.
    pub(super) fn change<R>(&self, change: impl Fn(&mut RegistryConfig) -> R) -> [R; 2] {
        let _writer = self.writer.lock();
        let copies = self.copies.each_ref();
        copies.map(|copy| change(&mut copy.write().unwrap_or_else(PoisonError::into_inner)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_settings_can_be_read_in_the_middle_of_a_change() {
        let config = ForkSafeConfig::new(RegistryConfig { strict: true, ..Default::default() });
        assert_eq!(config.change(|_| config.read().strict), [true, true]);
    }
}
