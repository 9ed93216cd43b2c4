//! A scope's tasks, oldest first. A long scope must not keep every task that it ever had.

use std::collections::{VecDeque, vec_deque};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use smallvec::SmallVec;

use crate::job::TaskRef;

/// A task with this many behind it is likely to be over, so that a look at it disturbs no worker.
const LAG: usize = 256;

/// A list grows by at least this much between two searches for tasks that are over.
const MIN_GROWTH: usize = 4 * LAG;

#[derive(Default)]
pub(super) struct List {
    tasks: VecDeque<TaskRef>,
    /// How many tasks the last search has left.
    kept: usize,
}

/// Whether neither the pool nor a handle has the task.
pub(super) fn is_over(task: &TaskRef) -> bool {
    let is_last = Arc::strong_count(task) == 1;
    if is_last {
        // That count is read without ordering. The fence pairs with the release by which the others
        // have let go, so that the caller sees how the task has ended.
        fence(Ordering::Acquire);
    }
    is_last
}

impl List {
    pub(super) fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub(super) fn iter(&self) -> vec_deque::Iter<'_, TaskRef> {
        self.tasks.iter()
    }

    pub(super) fn push(&mut self, task: TaskRef) {
        self.tasks.push_back(task);
    }

    /// This also takes out, and gives, tasks that are over. That is mostly the first, whose memory the
    /// next task can then have. In case the first stays, all are searched now and then.
    #[must_use]
    #[inline]
    pub(super) fn push_and_trim(&mut self, task: TaskRef) -> SmallVec<[TaskRef; 1]> {
        let mut ended = SmallVec::new();
        if self.tasks.len() >= LAG && is_over(&self.tasks[0]) {
            ended.extend(self.tasks.pop_front());
        } else if self.tasks.len() >= 2 * self.kept + MIN_GROWTH {
            ended = self.search();
        }
        self.push(task);
        ended
    }

    #[cold]
    fn search(&mut self) -> SmallVec<[TaskRef; 1]> {
        let (ended, kept): (Vec<_>, _) = mem::take(&mut self.tasks).into_iter().partition(is_over);
        (self.kept, self.tasks) = (kept.len(), kept.into());
        ended.into()
    }

    /// Takes out up to `most` of the first tasks, for as long as their handles have resolved.
    pub(super) fn take_resolved(&mut self, most: usize) -> vec_deque::Drain<'_, TaskRef> {
        let resolved = self.tasks.iter().take(most).take_while(|task| task.is_resolved()).count();
        self.tasks.drain(..resolved)
    }
}

impl IntoIterator for List {
    type Item = TaskRef;
    type IntoIter = vec_deque::IntoIter<TaskRef>;

    fn into_iter(self) -> Self::IntoIter {
        self.tasks.into_iter()
    }
}
