//! The kinds of pool, so that one test runs on all of them.

use pool_factory::{Pool, PoolConfig, Registry};

use super::{Counter, pool_with};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Elastic,
    Fixed,
    /// Rayon's threads, or our own without that feature.
    Compute,
    #[cfg(feature = "threadpool")]
    Adopted,
}

impl Backend {
    pub const ALL: &[Self] = &[
        Self::Elastic,
        Self::Fixed,
        Self::Compute,
        #[cfg(feature = "threadpool")]
        Self::Adopted,
    ];

    pub fn config(self, threads: usize) -> PoolConfig {
        match self {
            Self::Elastic => PoolConfig::new().max_threads(threads),
            Self::Compute => PoolConfig::compute().threads(threads),
            _ => PoolConfig::new().threads(threads),
        }
    }

    /// A pool named "work".
    pub fn pool(self, registry: &Registry, threads: usize) -> Pool {
        self.named(registry, "work", self.config(threads))
    }

    pub fn named(self, registry: &Registry, name: &str, config: PoolConfig) -> Pool {
        #[cfg(feature = "threadpool")]
        if self == Self::Adopted {
            registry.adopt(name, threadpool::ThreadPool::new(1)).unwrap();
        }
        pool_with(registry, name, config)
    }

    pub fn can_resize(self) -> bool {
        self != Self::Compute || !cfg!(feature = "rayon")
    }

    pub fn starts_its_threads(self) -> bool {
        matches!(self, Self::Elastic | Self::Fixed | Self::Compute)
    }
}

/// A task that waits for `tasks` like it, so that they can only end if they run side by side.
pub fn meet(arrived: &Counter, tasks: u64) -> impl FnOnce() + Send + use<> {
    let arrived = arrived.clone();
    move || {
        arrived.bump();
        arrived.wait_for(tasks);
    }
}
