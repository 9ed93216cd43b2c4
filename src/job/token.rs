//! Telling a running task to stop.
//!
//! Each pool has one token, which its deadline fires. A task that has a handle gets a child of that
//! token, made when it is first needed.

use std::collections::BTreeMap;
use std::panic::RefUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, mem};

use crate::contain::contain;
use crate::error::Cancelled;
use crate::sync::{Latch, Mutex, after, unique_id};

/// A task's cancellation, to take along to other threads and parallel pieces.
///
/// [`task::token`](crate::task::token) gives it. The default token never fires.
///
/// ```
/// use pool_factory::{PoolFactory, task};
///
/// let handle = PoolFactory::get("io").submit(|| {
///     let token = task::token();
///     std::thread::spawn(move || token.is_cancelled()).join().unwrap()
/// })?;
/// assert!(!handle.join()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct CancelToken(Arc<Signal>);

#[derive(Default)]
struct Signal {
    /// Set under `listeners`' lock, so that nobody is added and then missed.
    fired: Latch,
    listeners: Mutex<Listeners>,
    /// `None` for real time.
    clock: Option<Arc<dyn Clock>>,
}

/// The clock of a sandbox.
pub(crate) trait Clock: Send + Sync + RefUnwindSafe {
    /// Returns early if `token` fires.
    fn sleep(&self, duration: Duration, token: &CancelToken);
}

#[derive(Default)]
struct Listeners {
    callbacks: BTreeMap<u64, Box<dyn FnOnce() + Send>>,
    children: Vec<Weak<Signal>>,
}

impl CancelToken {
    /// Whether the task has been told to stop.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.fired.is_set()
    }

    /// The same, for `?`.
    ///
    /// # Errors
    ///
    /// If the task has been told to stop.
    pub fn check(&self) -> Result<(), Cancelled> {
        if self.is_cancelled() { Err(Cancelled) } else { Ok(()) }
    }

    /// Sleeps for `duration`, or until the task is told to stop.
    ///
    /// # Errors
    ///
    /// If it was told to stop.
    pub fn sleep(&self, duration: Duration) -> Result<(), Cancelled> {
        match &self.0.clock {
            Some(clock) => clock.sleep(duration, self),
            None => _ = self.0.fired.wait(after(duration)),
        }
        self.check()
    }

    /// Calls `callback`, on any thread, when the task is told to stop, or at once if it has been.
    /// Dropping the guard takes the callback back, unless it has begun.
    pub fn on_cancel(&self, callback: impl FnOnce() + Send + 'static) -> CancelGuard {
        let mut listeners = self.0.listeners.lock();
        if self.is_cancelled() {
            drop(listeners);
            contain(CALLBACK, callback);
            return CancelGuard(None);
        }
        let key = unique_id();
        listeners.callbacks.insert(key, Box::new(callback));
        CancelGuard(Some(Callback { signal: Arc::clone(&self.0), key }))
    }

    pub(crate) fn with_clock(clock: Arc<dyn Clock>) -> Self {
        Self(Arc::new(Signal { clock: Some(clock), ..Signal::default() }))
    }

    /// A token that fires with this one, and can also be fired alone.
    pub(crate) fn child(&self) -> Self {
        let child = self.0.clock.clone().map_or_else(Self::default, Self::with_clock);
        let children = &mut self.0.listeners.lock().children;
        if self.is_cancelled() {
            child.0.fired.set();
            return child;
        }
        if children.len() == children.capacity() {
            children.retain(|child| child.strong_count() > 0);
            children.reserve(children.len());
        }
        children.push(Arc::downgrade(&child.0));
        child
    }

    /// Sets the flag and wakes the sleepers. The callbacks are user code, and are left in
    /// `callbacks` for the caller to run where that is safe.
    pub(crate) fn fire(&self, callbacks: &mut Vec<Callback>) {
        let mut listeners = self.0.listeners.lock();
        if self.is_cancelled() {
            return;
        }
        self.0.fired.set();
        let keys = listeners.callbacks.keys().copied();
        callbacks.extend(keys.map(|key| Callback { signal: Arc::clone(&self.0), key }));
        let children = mem::take(&mut listeners.children);
        drop(listeners);
        children.iter().filter_map(Weak::upgrade).for_each(|child| Self(child).fire(callbacks));
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").field("cancelled", &self.is_cancelled()).finish()
    }
}

const CALLBACK: &str = "an `on_cancel` callback";

/// The right to run a registered callback, unless its guard takes it back first.
pub(crate) struct Callback {
    signal: Arc<Signal>,
    key: u64,
}

impl Callback {
    pub(crate) fn run(self) {
        if let Some(callback) = self.take() {
            contain(CALLBACK, callback);
        }
    }

    fn take(self) -> Option<Box<dyn FnOnce() + Send>> {
        self.signal.listeners.lock().callbacks.remove(&self.key)
    }
}

/// Keeps an [`on_cancel`](crate::task::on_cancel) callback registered.
#[must_use = "dropping the guard takes the callback back"]
pub struct CancelGuard(Option<Callback>);

impl Drop for CancelGuard {
    fn drop(&mut self) {
        drop(self.0.take().and_then(Callback::take));
    }
}

impl fmt::Debug for CancelGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelGuard").finish_non_exhaustive()
    }
}
