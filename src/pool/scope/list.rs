//! A scope's tasks, oldest first. A long scope must not keep every task that it ever had.

use std::collections::{VecDeque, vec_deque};
use std::mem;
use std::sync::Arc;

use crate::job::TaskRef;

/// A list grows by at least this much between two searches for tasks that are over.
const MIN_GROWTH: usize = 256;

#[derive(Default)]
pub(super) struct List {
    tasks: VecDeque<TaskRef>,
    /// How many tasks the last search has left.
    kept: usize,
}

impl List {
    pub(super) fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &TaskRef> {
        self.tasks.iter()
    }

    /// Now and then this takes out, and gives, the tasks that neither the pool nor a handle has.
    #[must_use]
    pub(super) fn push(&mut self, task: TaskRef) -> VecDeque<TaskRef> {
        let mut ended = VecDeque::new();
        if self.tasks.len() >= 2 * self.kept + MIN_GROWTH {
            let all = mem::take(&mut self.tasks).into_iter();
            (ended, self.tasks) = all.partition(|task| Arc::strong_count(task) == 1);
            self.kept = self.tasks.len();
        }
        self.tasks.push_back(task);
        ended
    }

    pub(super) fn remove_first(&mut self, tasks: usize) {
        self.tasks.drain(..tasks);
    }
}

impl IntoIterator for List {
    type Item = TaskRef;
    type IntoIter = vec_deque::IntoIter<TaskRef>;

    fn into_iter(self) -> Self::IntoIter {
        self.tasks.into_iter()
    }
}
