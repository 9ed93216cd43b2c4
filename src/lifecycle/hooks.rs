//! The hooks and holds that an application has registered, as plain data.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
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

/// The name of a hook or hold, and the line that added it.
#[derive(Clone)]
pub(super) struct Label {
    pub name: String,
    site: &'static Location<'static>,
}

impl Label {
    #[track_caller]
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), site: Location::caller() }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} from {}:{}", self.name, self.site.file(), self.site.line())
    }
}

pub(super) struct Hook {
    pub label: Label,
    pub body: Box<dyn FnOnce() -> HookEnd + Send>,
}

#[derive(Default)]
pub(super) struct Hooks {
    waiting: BTreeMap<Key, Hook>,
    /// Each hook that has started: its label, and how it ended once it has.
    started: Vec<(Label, Option<HookEnd>)>,
    /// The sequence is waiting for the last of `started`.
    is_awaited: bool,
    holds: BTreeMap<Key, Label>,
}

impl Hooks {
    pub fn add(&mut self, key: Key, hook: Hook) {
        self.waiting.insert(key, hook);
    }

    pub fn remove(&mut self, key: Key) -> Option<Hook> {
        self.waiting.remove(&key)
    }

    pub fn hold(&mut self, key: Key, label: Label) {
        self.holds.insert(key, label);
    }

    pub fn release(&mut self, key: Key) {
        self.holds.remove(&key);
    }

    pub fn has_hooks(&self, phase: Phase) -> bool {
        self.waiting.keys().any(|key| key.0 == phase)
    }

    pub fn is_held(&self, phase: Phase) -> bool {
        self.holds(phase).next().is_some()
    }

    pub fn holds(&self, phase: Phase) -> impl Iterator<Item = &Label> {
        self.holds.range(Key(phase, 0)..=Key(phase, u64::MAX)).map(|(_, label)| label)
    }

    /// Removes the hooks of `phase`. Those of the earlier phases must have been taken.
    pub fn take(&mut self, phase: Phase) -> Vec<Hook> {
        let later = self.waiting.split_off(&Key(phase, u64::MAX));
        std::mem::replace(&mut self.waiting, later).into_values().collect()
    }

    /// Notes that a hook has started, and gives the index for [`Self::finish`] and [`Self::end`].
    pub fn start(&mut self, label: Label) -> usize {
        self.is_awaited = true;
        self.started.push((label, None));
        self.started.len() - 1
    }

    /// Notes how a hook ended, unless that is known already.
    pub fn finish(&mut self, index: usize, end: HookEnd) {
        self.started[index].1.get_or_insert(end);
    }

    pub fn end(&self, index: usize) -> Option<&HookEnd> {
        self.started[index].1.as_ref()
    }

    /// The hook that the sequence is waiting for.
    pub fn awaited(&self) -> Option<&Label> {
        self.started.last().filter(|_| self.is_awaited).map(|(label, _)| label)
    }

    /// Notes that the sequence has gone on from the latest hook, whether or not that has ended.
    pub fn stop_awaiting(&mut self) {
        self.is_awaited = false;
    }

    /// The hooks that have started and not ended.
    pub fn running(&self) -> impl Iterator<Item = &Label> {
        let running = self.started.iter().filter(|(_, end)| end.is_none());
        running.map(|(label, _)| label)
    }
}
