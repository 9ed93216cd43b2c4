//! `testing::Sandbox`, as an application's tests use it.

#[path = "../support/mod.rs"]
mod support;

mod clock;
mod ending;
mod isolation;
mod panics;
mod settling;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pool_factory::{Pool, PoolConfig, PoolFactory};

const SECOND: Duration = Duration::from_secs(1);

/// A pool of this thread's sandbox.
fn pool(name: &str, config: PoolConfig) -> Pool {
    PoolFactory::configure(name, config).unwrap();
    PoolFactory::get(name)
}

fn single(name: &str) -> Pool {
    pool(name, PoolConfig::new().max_threads(1))
}

/// The message with which `f` panics.
#[track_caller]
fn failure_of(f: impl FnOnce()) -> String {
    *catch_unwind(AssertUnwindSafe(f)).expect_err("it did not panic").downcast().unwrap()
}

/// What tasks have done, in order.
#[derive(Clone, Default)]
struct Events(Arc<Mutex<Vec<&'static str>>>);

impl Events {
    fn push(&self, event: &'static str) {
        self.0.lock().unwrap().push(event);
    }

    fn task(&self, event: &'static str) -> impl Fn() + Send + use<> {
        let events = self.clone();
        move || events.push(event)
    }

    fn take(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}
