//! Locks and waits. Under `--cfg pool_factory_loom` they stand on loom instead of `std`, so the
//! code that is model-checked is the code that ships.

mod latch;
mod mutex;
mod parker;
mod pending;

use std::time::{Duration, Instant};

#[cfg(pool_factory_loom)]
use loom as base;
#[cfg(not(pool_factory_loom))]
use std as base;

pub(crate) use base::sync::atomic;
pub(crate) use base::thread;
pub(crate) use latch::Latch;
pub(crate) use mutex::{Condvar, Guard, Mutex};
pub(crate) use parker::{Parker, spin_until};
pub(crate) use pending::Pending;

/// Whether to spin and to steer by the clock. A model would explore every turn of a spin, and
/// must take the same path each time it is replayed.
pub(crate) const REAL_TIME: bool = !cfg!(pool_factory_loom);

/// Declares a thread-local with a constant initial value.
macro_rules! local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        #[cfg(not(pool_factory_loom))]
        std::thread_local!($(#[$doc])* static $name: $type = const { $value });
        #[cfg(pool_factory_loom)]
        loom::thread_local!(static $name: $type = $value);
    };
}
pub(crate) use local;

/// The moment `delay` from now. Every wait in the crate takes `None` for "never".
pub(crate) fn after(delay: Duration) -> Option<Instant> {
    Instant::now().checked_add(delay)
}

/// The earlier of two moments.
pub(crate) fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}

/// Whether the moment has come.
pub(crate) fn has_passed(moment: Option<Instant>) -> bool {
    moment.is_some_and(|moment| Instant::now() >= moment)
}
