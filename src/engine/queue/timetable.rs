//! Tasks in the order of some time of theirs.

use std::collections::BTreeMap;

use crate::clock::Time;
use crate::job::{Task, TaskRef};

/// Tasks with equal times are in the order of their acceptance. A B-tree gives its memory back as it
/// shrinks, and no step of it takes long.
#[derive(Default)]
pub(crate) struct Timetable(BTreeMap<(Time, u64), TaskRef>);

impl Timetable {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn first_time(&self) -> Option<Time> {
        self.0.first_key_value().map(|(&(time, _), _)| time)
    }

    pub(crate) fn insert(&mut self, time: Time, task: TaskRef) {
        self.0.insert((time, task.number()), task);
    }

    pub(crate) fn remove(&mut self, time: Time, task: &Task) -> Option<TaskRef> {
        self.0.remove(&(time, task.number()))
    }

    /// Takes out the first task, if its time has come.
    pub(crate) fn pop_due(&mut self, now: Time) -> Option<TaskRef> {
        self.0.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }

    /// Takes out the tasks at or after `time`, with no walk of them.
    pub(crate) fn split_off(&mut self, time: Time) -> Self {
        Self(self.0.split_off(&(time, 0)))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &TaskRef> {
        self.0.values()
    }

    pub(crate) fn into_tasks(self) -> impl Iterator<Item = TaskRef> {
        self.0.into_values()
    }
}
