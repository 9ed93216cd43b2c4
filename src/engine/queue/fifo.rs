//! The tasks of one priority that are ready to run, in order of arrival.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use super::chunk::{Chunk, Job};
use crate::clock::Time;
use crate::job::{Task, TaskRef};

/// Emptied chunks that are kept for reuse while the pool is busy.
const SPARE_CHUNKS: usize = 64;

/// A chunk, after a position that is at most that of its first task and above all earlier tasks'.
type Numbered = (u64, Chunk);

#[derive(Default)]
#[repr(C)]
pub(crate) struct Fifo {
    // What a worker writes for each task comes first, next to its lock.
    /// At most the position of the first task.
    head_position: u64,
    /// The oldest tasks. It is empty only if `rest` is.
    head: Chunk,
    /// None of these is empty.
    rest: VecDeque<Numbered>,
    rest_len: usize,
    /// The position that the next task gets. Positions only grow.
    next_position: u64,
    spare: Vec<Chunk>,
    /// The tasks below each position had arrived by its time. This gives the queue's age without a
    /// clock read for each task.
    marks: VecDeque<(u64, Time)>,
}

impl Fifo {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.head.len() + self.rest_len
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.head.len() == 0
    }

    #[inline]
    pub(crate) fn next_position(&self) -> u64 {
        self.next_position
    }

    /// Counts one more task, which the caller must push to the chunk that this gives.
    #[inline]
    pub(crate) fn extend(&mut self) -> &mut Chunk {
        let position = self.next_position;
        self.next_position += 1;
        if self.is_empty() {
            self.head_position = position;
        }
        if self.back().is_full() {
            let chunk = self.take_spare().unwrap_or_else(Chunk::with_full_capacity);
            self.rest.push_back((position, chunk));
        }
        self.rest_len += usize::from(!self.rest.is_empty());
        self.back()
    }

    /// Moves the tasks of `chunk` to the end, and leaves it empty.
    #[inline]
    pub(crate) fn append(&mut self, chunk: &mut Chunk) {
        let (position, len) = (self.next_position, chunk.len());
        self.next_position += len as u64;
        if self.is_empty() {
            self.head_position = position;
            return mem::swap(&mut self.head, chunk);
        }
        // Copying keeps a queue that is often looked at from having a chunk for each task.
        if !self.back().try_append(chunk) {
            let spare = self.take_spare().unwrap_or_default();
            self.rest.push_back((position, mem::replace(chunk, spare)));
        }
        self.rest_len += if self.rest.is_empty() { 0 } else { len };
    }

    #[inline]
    fn back(&mut self) -> &mut Chunk {
        self.rest.back_mut().map_or(&mut self.head, |(_, chunk)| chunk)
    }

    #[inline(always)]
    pub(crate) fn pop_into(&mut self, job: &mut Job) -> bool {
        if !self.head.pop_into(job) {
            return false;
        }
        self.head_position += 1;
        if self.head.len() == 0 && self.rest_len > 0 {
            self.advance();
        }
        true
    }

    /// Replaces an empty head.
    #[cold]
    fn advance(&mut self) {
        if let Some((position, chunk)) = self.rest.pop_front() {
            self.rest_len -= chunk.len();
            self.head_position = position;
            let used = mem::replace(&mut self.head, chunk);
            self.keep_spare(used);
        }
    }

    /// Takes out `task`, if it is still here. It has this `position`, or one a little later.
    pub(crate) fn remove(&mut self, task: &Task, position: u64) -> Option<TaskRef> {
        let first = self.rest.partition_point(|(first, _)| *first <= position).checked_sub(1);
        let may_be_in_head = first.is_none();
        if may_be_in_head && let Some(task) = self.head.remove(task) {
            if self.is_empty() {
                self.advance();
            }
            return Some(task);
        }
        let mut later = first.unwrap_or(0)..self.rest.len();
        let (index, task) = later.find_map(|it| Some((it, self.rest[it].1.remove(task)?)))?;
        self.rest_len -= 1;
        if self.rest[index].1.len() == 0 {
            self.rest.remove(index);
        }
        Some(task)
    }

    /// Takes out every task, with no walk of them.
    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = Chunk> + use<> {
        self.rest_len = 0;
        let rest = mem::take(&mut self.rest).into_iter().map(|(_, chunk)| chunk);
        [mem::take(&mut self.head)].into_iter().chain(rest).filter(|chunk| chunk.len() > 0)
    }

    pub(crate) fn take_spare(&mut self) -> Option<Chunk> {
        self.spare.pop()
    }

    pub(crate) fn keep_spare(&mut self, chunk: Chunk) {
        if chunk.has_full_capacity() && self.spare.len() < SPARE_CHUNKS {
            self.spare.push(chunk);
        }
    }

    /// Whether `trim` has something to give back, now or when the queue is shorter.
    #[inline]
    pub(crate) fn has_grown(&self) -> bool {
        self.rest.capacity() + self.spare.capacity() > 0
    }

    /// Gives back the memory that a burst took.
    pub(crate) fn trim(&mut self) {
        self.spare = Vec::new();
        self.rest.shrink_to(2 * self.rest.len());
    }

    /// How long the first task has waited, counted from the first call that saw it.
    pub(crate) fn age(&mut self, now: Time) -> Duration {
        if self.marks.back().is_none_or(|&(below, _)| below < self.next_position) {
            self.marks.push_back((self.next_position, now));
        }
        let first = if self.is_empty() { self.next_position } else { self.head_position };
        self.marks.drain(..self.marks.partition_point(|&(below, _)| below <= first));
        self.marks.shrink_to(4 * self.marks.len());
        self.marks.front().map_or(Duration::ZERO, |&(_, at)| now.since(at))
    }
}
