//! The hooks and holds that an application has registered, and the running of one hook.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::state::{State, shared};
use super::{HookEnd, Phase, endings, threads};
use crate::Error;
use crate::contain::{panic_message, release};
use crate::sys::fork::Epoch;

/// Sorts by phase, then in the order added.
type Key = (Phase, u64);

fn next_key(phase: Phase) -> Key {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    (phase, NEXT.fetch_add(1, Relaxed))
}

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
        shared().update(|state| state.hooks.holds.remove(&self.key));
    }
}

pub(super) struct Hook {
    pub name: String,
    pub body: Box<dyn FnOnce() -> HookEnd + Send>,
}

#[derive(Default)]
pub(super) struct Hooks {
    waiting: BTreeMap<Key, Hook>,
    /// Each hook that has started: its name, and how it ended once it has.
    started: Vec<(String, Option<HookEnd>)>,
    holds: BTreeMap<Key, String>,
}

impl Hooks {
    pub fn in_use(&self, phase: Phase) -> bool {
        self.is_held(phase) || self.waiting.keys().any(|key| key.0 == phase)
    }

    pub fn is_held(&self, phase: Phase) -> bool {
        self.holds(phase).next().is_some()
    }

    pub fn holds(&self, phase: Phase) -> impl Iterator<Item = &String> {
        (self.holds.range((phase, 0)..=(phase, u64::MAX))).map(|(_, name)| name)
    }

    pub fn take(&mut self, phase: Phase) -> Vec<Hook> {
        let hooks = self.waiting.extract_if(.., |key, _| key.0 == phase);
        hooks.map(|(_, hook)| hook).collect()
    }

    /// The names of the hooks that have started and not ended.
    pub fn running(&self) -> impl Iterator<Item = &String> {
        let running = self.started.iter().filter(|(_, end)| end.is_none());
        running.map(|(name, _)| name)
    }
}

pub(super) fn add(phase: Phase, hook: Hook) -> Result<HookId, Error> {
    let key = next_key(phase);
    // A refused hook stays here, to be dropped outside the lock.
    let mut hook = Some(hook);
    before_shutdown(|state| {
        endings::arm(state)?;
        (state.hooks.waiting).extend(hook.take().map(|hook| (key, hook)));
        Ok(HookId(key))
    })
}

pub(super) fn remove(HookId(key): HookId) -> Result<bool, Error> {
    let hook = before_shutdown(|state| Ok(state.hooks.waiting.remove(&key)))?;
    Ok(hook.is_some())
}

pub(super) fn hold(phase: Phase, name: &str) -> Result<Hold, Error> {
    let key = next_key(phase);
    before_shutdown(|state| {
        endings::arm(state)?;
        state.hooks.holds.insert(key, name.into());
        Ok(Hold { key })
    })
}

/// Makes a change that the sequence is sure to see, or refuses it.
pub(super) fn before_shutdown<R>(
    change: impl FnOnce(&mut State) -> Result<R, Error>,
) -> Result<R, Error> {
    let shared = shared();
    shared.with(|state| match shared.cause() {
        Some(_) => Err(Error::ShuttingDown),
        None => change(state),
    })
}

/// A hook that has started.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    index: usize,
    epoch: Epoch,
    pub deadline: Instant,
}

thread_local! {
    /// It has no destructor, so that it can still be read in an exit handler.
    static TURN: Cell<Option<Turn>> = const { Cell::new(None) };
}

impl Turn {
    /// Starts `hook` on a thread of its own, where it can hang or exit without harm.
    pub fn start(Hook { name, body }: Hook, deadline: Instant) -> Self {
        let index = shared().with(|state| {
            state.hooks.started.push((name, None));
            state.hooks.started.len() - 1
        });
        let turn = Self { index, epoch: Epoch::current(), deadline };
        threads::spawn_or_run("shutdown-hook", move || {
            TURN.set(Some(turn));
            match panic::catch_unwind(AssertUnwindSafe(body)) {
                Ok(end) => turn.finish(end),
                Err(payload) => {
                    turn.finish(HookEnd::Panicked(panic_message(&*payload).into()));
                    release(payload);
                }
            }
            TURN.set(None);
        });
        turn
    }

    /// The hook that this thread is running.
    pub fn current() -> Option<Self> {
        TURN.get().filter(|turn| turn.epoch.is_current())
    }

    /// Lets the sequence go on without the hook that this thread is running, if any.
    pub fn finish_current(end: HookEnd) {
        if let Some(turn) = Self::current() {
            turn.finish(end);
        }
    }

    /// The first end given stands.
    fn finish(self, end: HookEnd) {
        shared().update(|state| {
            state.hooks.started[self.index].1.get_or_insert(end);
        });
    }

    pub fn end(self, state: &State) -> Option<&HookEnd> {
        state.hooks.started[self.index].1.as_ref()
    }
}
