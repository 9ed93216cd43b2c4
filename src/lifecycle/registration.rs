//! Adding and removing hooks and holds, which is allowed until the shutdown begins.

use super::endings;
use super::hooks::{Hook, Key, Label};
use super::phase::Phase;
use super::state::{ShutdownState, monitor};
use crate::Error;

/// Names a hook, for [`Lifecycle::remove_hook`](crate::Lifecycle::remove_hook).
///
/// Dropping it leaves the hook in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HookId(Key);

/// Keeps a phase open until it is dropped. See [`Lifecycle::hold`](crate::Lifecycle::hold).
#[derive(Debug)]
#[must_use = "the phase waits only until this is dropped"]
pub struct Hold {
    key: Key,
}

impl Drop for Hold {
    fn drop(&mut self) {
        monitor().update(|state| state.hooks.release(self.key));
    }
}

pub(super) fn add(phase: Phase, hook: Hook) -> Result<HookId, Error> {
    let key = Key::new(phase);
    // A refused hook stays here, to be dropped outside the lock.
    let mut hook = Some(hook);
    before_shutdown(|state| {
        endings::prepare(state)?;
        state.hooks.add(key, hook.take().expect("this closure runs once"));
        Ok(HookId(key))
    })
}

pub(super) fn remove(HookId(key): HookId) -> Result<bool, Error> {
    let hook = before_shutdown(|state| Ok(state.hooks.remove(key)))?;
    Ok(hook.is_some())
}

pub(super) fn hold(phase: Phase, label: Label) -> Result<Hold, Error> {
    let key = Key::new(phase);
    before_shutdown(|state| {
        endings::prepare(state)?;
        state.hooks.hold(key, label);
        Ok(Hold { key })
    })
}

/// Makes a change that the sequence is sure to see, or refuses it.
pub(super) fn before_shutdown<R>(
    change: impl FnOnce(&mut ShutdownState) -> Result<R, Error>,
) -> Result<R, Error> {
    let monitor = monitor();
    monitor.with(|state| match monitor.cause() {
        Some(_) => Err(Error::ShuttingDown),
        None => change(state),
    })
}
