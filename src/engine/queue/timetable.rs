//! Tasks in the order of some time of theirs.
//!
//! It is a heap in which each task knows its index. So adding or removing any task moves about one
//! other on average, and a cancelled timer leaves nothing behind.
//!
//! A task's index is only a hint, since a drain takes entries away without telling their tasks. So `remove`
//! checks that the entry at that index is the task's own.

use std::mem;

use crate::clock::Time;
use crate::job::{Task, TaskRef, TimeOf};

/// How many children each entry has. They share two cache lines.
const WIDTH: usize = 4;

struct Timed {
    /// The time, and then a number that keeps equal times in the order of their arrival.
    order: (Time, u64),
    task: TaskRef,
}

impl Timed {
    /// The order as one number, which can be compared without a branch.
    fn rank(&self) -> u128 {
        u128::from(self.order.0.as_nanos()) << 64 | u128::from(self.order.1)
    }
}

pub(crate) struct Timetable {
    /// No entry comes before its parent.
    heap: Vec<Timed>,
    arrivals: u64,
    kind: TimeOf,
}

impl Timetable {
    pub(crate) fn new(kind: TimeOf) -> Self {
        Self { heap: Vec::new(), arrivals: 0, kind }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.heap.len()
    }

    pub(crate) fn first_time(&self) -> Option<Time> {
        self.heap.first().map(|entry| entry.order.0)
    }

    pub(crate) fn insert(&mut self, time: Time, task: TaskRef) {
        self.arrivals += 1;
        self.push(Timed { order: (time, self.arrivals), task });
    }

    fn push(&mut self, entry: Timed) {
        self.heap.push(entry);
        self.settle(self.heap.len() - 1);
    }

    /// Takes out `task`, if it is here.
    pub(crate) fn remove(&mut self, task: &Task) -> Option<TaskRef> {
        let index = task.timetable_index(self.kind);
        self.heap.get(index).filter(|entry| task.is(&entry.task))?;
        Some(self.remove_at(index).task)
    }

    /// Takes out the first task, if its time has come.
    pub(crate) fn pop_due(&mut self, now: Time) -> Option<TaskRef> {
        self.first_time().filter(|&time| time <= now).map(|_| self.remove_at(0).task)
    }

    fn remove_at(&mut self, index: usize) -> Timed {
        let entry = self.heap.swap_remove(index);
        if index < self.heap.len() {
            self.settle(index);
        }
        if self.heap.capacity() > 4 * self.heap.len().max(16) {
            self.heap.shrink_to(2 * self.heap.len());
        }
        entry
    }

    /// Moves the entry at `index` up or down to where it belongs, and tells each moved task its index.
    fn settle(&mut self, mut index: usize) {
        let rank = self.heap[index].rank();
        while index > 0 && rank < self.heap[(index - 1) / WIDTH].rank() {
            index = self.exchange(index, (index - 1) / WIDTH);
        }
        loop {
            let (mut least, mut least_rank) = (index, rank);
            for (child, entry) in self.heap.iter().enumerate().skip(WIDTH * index + 1).take(WIDTH) {
                if entry.rank() < least_rank {
                    (least, least_rank) = (child, entry.rank());
                }
            }
            if least == index {
                return self.heap[index].task.set_timetable_index(self.kind, index);
            }
            index = self.exchange(index, least);
        }
    }

    fn exchange(&mut self, index: usize, other: usize) -> usize {
        self.heap.swap(index, other);
        self.heap[index].task.set_timetable_index(self.kind, index);
        other
    }

    /// Takes out the tasks at or after `time`. If those are all, it does not walk them.
    pub(crate) fn take_from(&mut self, time: Time) -> Taken {
        if self.first_time().is_none_or(|first| first >= time) {
            return self.take_all();
        }
        let later: Vec<_> = self.heap.extract_if(.., |entry| entry.order.0 >= time).collect();
        if !later.is_empty() {
            mem::take(&mut self.heap).into_iter().for_each(|entry| self.push(entry));
        }
        Taken(later)
    }

    pub(crate) fn take_all(&mut self) -> Taken {
        Taken(mem::take(&mut self.heap))
    }
}

/// Tasks that have left a timetable together.
#[derive(Default)]
pub(crate) struct Taken(Vec<Timed>);

impl Taken {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// In no order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &TaskRef> {
        self.0.iter().map(|entry| &entry.task)
    }

    /// The tasks that `pick` accepts, in order.
    pub(crate) fn sorted(&self, pick: impl Fn(&Task) -> bool) -> impl Iterator<Item = &TaskRef> {
        let mut picked: Vec<_> = self.0.iter().filter(|entry| pick(&entry.task)).collect();
        picked.sort_unstable_by_key(|entry| entry.order);
        picked.into_iter().map(|entry| &entry.task)
    }

    /// In order.
    pub(crate) fn into_tasks(mut self) -> impl Iterator<Item = TaskRef> {
        self.0.sort_unstable_by_key(|entry| entry.order);
        self.0.into_iter().map(|entry| entry.task)
    }
}
