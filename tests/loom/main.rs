//! The engine under loom, which runs each model in every order that its threads could take.
//!
//! These are the crate's own source files. Only `platform` is another.

#![allow(dead_code, unused_imports)]

#[path = "../../src/backend/mod.rs"]
mod backend;
#[path = "../../src/config/mod.rs"]
mod config;
#[path = "../../src/contain.rs"]
mod contain;
#[path = "../../src/engine/mod.rs"]
mod engine;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/job/mod.rs"]
mod job;
#[path = "../../src/ledger/mod.rs"]
mod ledger;
#[path = "../../src/shutdown/quiet.rs"]
mod quiet;
#[path = "../../src/sync/mod.rs"]
mod sync;

#[allow(unsafe_code)]
#[path = "../../src/sys"]
mod sys {
    pub(crate) mod fork;
}

mod platform {
    pub(crate) use loom::{sync, thread};

    pub(crate) type SpinGuard<'a, T> = sync::MutexGuard<'a, T>;

    #[derive(Default)]
    pub(crate) struct SpinMutex<T>(sync::Mutex<T>);

    impl<T> SpinMutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
            self.0.lock().unwrap()
        }

        pub(crate) fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
            self.0.try_lock().ok()
        }
    }

    pub(crate) const REAL_TIME: bool = false;

    macro_rules! local {
        ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
            loom::thread_local!(static $name: $type = $value);
        };
    }
    pub(crate) use local;
}

#[warn(dead_code, unused_imports)]
mod models;
#[warn(dead_code, unused_imports)]
mod rig;
