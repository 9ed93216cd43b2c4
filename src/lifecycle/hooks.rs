//! The hooks and holds that an application has registered, as plain data.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::outcome::HookEnd;
use super::phase::Phase;

/// Sorts by phase, then in the order added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key(Phase, u64);

impl Key {
    /// A key that no other hook or hold has, not even one of the parent of a forked child.
    pub fn new(phase: Phase) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(phase, NEXT.fetch_add(1, Relaxed))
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
    pub fn add(&mut self, key: Key, hook: Hook) {
        self.waiting.insert(key, hook);
    }

    pub fn remove(&mut self, key: Key) -> Option<Hook> {
        self.waiting.remove(&key)
    }

    pub fn hold(&mut self, key: Key, name: String) {
        self.holds.insert(key, name);
    }

    pub fn release(&mut self, key: Key) {
        self.holds.remove(&key);
    }

    pub fn in_use(&self, phase: Phase) -> bool {
        self.is_held(phase) || self.waiting.keys().any(|key| key.0 == phase)
    }

    pub fn is_held(&self, phase: Phase) -> bool {
        self.holds(phase).next().is_some()
    }

    pub fn holds(&self, phase: Phase) -> impl Iterator<Item = &String> {
        self.holds.range(Key(phase, 0)..=Key(phase, u64::MAX)).map(|(_, name)| name)
    }

    /// Removes the hooks of `phase`. Those of the earlier phases must have been taken.
    pub fn take(&mut self, phase: Phase) -> Vec<Hook> {
        let later = self.waiting.split_off(&Key(phase, u64::MAX));
        std::mem::replace(&mut self.waiting, later).into_values().collect()
    }

    /// Notes that a hook has started, and gives the index for [`Self::finish`] and [`Self::end`].
    pub fn start(&mut self, name: String) -> usize {
        self.started.push((name, None));
        self.started.len() - 1
    }

    /// Notes how a hook ended, unless that is known already.
    pub fn finish(&mut self, index: usize, end: HookEnd) {
        self.started[index].1.get_or_insert(end);
    }

    pub fn end(&self, index: usize) -> Option<&HookEnd> {
        self.started[index].1.as_ref()
    }

    /// The names of the hooks that have started and not ended.
    pub fn running(&self) -> impl Iterator<Item = &String> {
        let running = self.started.iter().filter(|(_, end)| end.is_none());
        running.map(|(name, _)| name)
    }
}
