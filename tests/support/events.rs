//! Events between a test and its tasks. Every wait fails after `PATIENCE`.

use std::sync::{Arc, Condvar, Mutex};

use super::PATIENCE;

/// A shared count that can be waited for.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<(Mutex<u64>, Condvar)>);

impl Counter {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn bump(&self) {
        *self.0.0.lock().unwrap() += 1;
        self.0.1.notify_all();
    }

    pub fn get(&self) -> u64 {
        *self.0.0.lock().unwrap()
    }

    /// Waits until the count is at least `target`.
    #[track_caller]
    pub fn wait_for(&self, target: u64) {
        let (count, changed) = &*self.0;
        let wait = changed.wait_timeout_while(count.lock().unwrap(), PATIENCE, |n| *n < target);
        let reached = *wait.unwrap().0;
        assert!(reached >= target, "the count stayed at {reached}, short of {target}");
    }

    /// A task that counts its run.
    pub fn task(&self) -> impl FnOnce() + Send + use<> {
        let counter = self.clone();
        move || counter.bump()
    }

    /// A capture that counts its release.
    pub fn on_drop(&self) -> OnDrop {
        OnDrop::new(self.task())
    }
}

/// Holds threads until it is opened, and then stays open.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    opened: Counter,
    arrived: Counter,
}

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        self.opened.bump();
    }

    pub fn is_open(&self) -> bool {
        self.opened.get() > 0
    }

    /// Waits for the gate to open, deaf to cancellation.
    #[track_caller]
    pub fn wait(&self) {
        self.arrived.bump();
        self.opened.wait_for(1);
    }

    /// Waits until this many calls of `wait` have begun.
    #[track_caller]
    pub fn wait_for_arrivals(&self, arrivals: u64) {
        self.arrived.wait_for(arrivals);
    }

    /// A task that waits at the gate.
    pub fn task(&self) -> impl FnOnce() + Send + use<> {
        let gate = self.clone();
        move || gate.wait()
    }
}

/// A gate that opens when it is dropped, so that a failing test leaves no thread behind.
#[derive(Debug, Default)]
#[must_use = "dropping it opens the gate"]
pub struct Blocker(Gate);

impl Blocker {
    pub fn new() -> Self {
        Self::default()
    }
}

impl std::ops::Deref for Blocker {
    type Target = Gate;

    fn deref(&self) -> &Gate {
        &self.0
    }
}

impl Drop for Blocker {
    fn drop(&mut self) {
        self.0.open();
    }
}

/// A value whose destructor is the given closure.
pub struct OnDrop(Option<Box<dyn FnOnce() + Send>>);

impl OnDrop {
    pub fn new(destructor: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(destructor)))
    }

    /// A task that does nothing but hold this value.
    pub fn into_task(self) -> impl FnOnce() + Send {
        move || drop(self)
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        if let Some(destructor) = self.0.take() {
            destructor();
        }
    }
}
