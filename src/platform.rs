//! What `sync` is built on. The loom models compile the engine against their own copy of this one
//! file, so the code that is model-checked is the code that ships.

pub(crate) use std::{sync, thread};

pub(crate) use spin::mutex::{SpinMutex, SpinMutexGuard as SpinGuard};

/// Whether to spin and to steer by the clock. A model would explore every turn of a spin, and must
/// take the same path each time it is replayed.
pub(crate) const REAL_TIME: bool = true;

/// Declares a thread-local with a constant initial value.
macro_rules! local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        std::thread_local!($(#[$doc])* static $name: $type = const { $value });
    };
}
pub(crate) use local;
