//! The rescues of tasks that ended without running. They begin in order, on threads of their own, so
//! that they need no worker and hold up no caller.
//!
//! The pool's locks guard all of this. A rescue is *booked* when its task ends, is *due* once no earlier task
//! of its key is in its way, and has *returned* when its thread says so. `wait_idle` and a drain wait for
//! all that are booked.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use crate::clock::Time;
use crate::job::TaskRef;

/// How often the progress of rescues is looked at while some wait for a thread.
const LOOK: Duration = Duration::from_millis(4);

/// Fewer rescues than this between two looks means that they mostly wait, and more threads will help.
const SLOW: u64 = 50;

#[derive(Default)]
pub(crate) struct Rescues {
    /// Those whose turn has come. Others wait in the line of their key.
    due: VecDeque<TaskRef>,
    booked: u64,
    returned: u64,
    /// Batches of dropped tasks, and those of them that have been searched for rescues.
    batches: u64,
    batches_searched: u64,
    threads: usize,
    /// Threads beyond the first. It grows while rescues are slow.
    extra_threads: usize,
    returned_at_last_look: u64,
    next_look: Option<Time>,
}

impl Rescues {
    /// Those that are booked and have not returned.
    #[inline]
    pub(crate) fn pending(&self) -> u64 {
        self.booked - self.returned
    }

    /// Two counts that only grow, and are equal if no rescue is to come.
    pub(crate) fn begun_and_done(&self) -> (u64, u64) {
        (self.booked + self.batches, self.returned + self.batches_searched)
    }

    pub(crate) fn book(&mut self) {
        self.booked += 1;
    }

    pub(crate) fn push_due(&mut self, task: TaskRef) {
        self.due.push_back(task);
    }

    pub(crate) fn note_return(&mut self) {
        self.returned += 1;
    }

    pub(crate) fn expect_batch(&mut self) {
        self.batches += 1;
    }

    pub(crate) fn expects_batch(&self) -> bool {
        self.batches > self.batches_searched
    }

    pub(crate) fn note_batch_searched(&mut self) {
        self.batches_searched += 1;
    }

    #[inline]
    pub(crate) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(crate) fn pop_due(&mut self) -> Option<TaskRef> {
        if self.due.capacity() > 8 * self.due.len().max(32) {
            self.due.shrink_to(2 * self.due.len());
        }
        self.due.pop_front()
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// Whether another thread may yet be allowed.
    pub(crate) fn may_grow(&self, max_threads: usize) -> bool {
        self.extra_threads + 1 < max_threads
    }

    /// Counts one more thread, if one should be started.
    pub(crate) fn add_thread(&mut self) -> bool {
        let is_wanted = self.threads <= self.extra_threads;
        if is_wanted {
            self.threads += 1;
        }
        is_wanted
    }

    pub(crate) fn remove_thread(&mut self) {
        self.threads -= 1;
        // A thread leaves only when nothing is due. The next burst begins with one thread again.
        self.extra_threads = 0;
    }

    /// When to call `look_at_progress`, while rescues are due.
    pub(crate) fn next_look(&mut self) -> Time {
        *self.next_look.get_or_insert_with(|| Time::now().after(LOOK))
    }

    /// Allows more threads if the rescues are slow, but no more than the pool runs tasks on: a pool
    /// of one thread may be somebody's lock.
    pub(crate) fn look_at_progress(&mut self, now: Time, max_threads: usize) {
        if self.next_look.take_if(|at| *at <= now).is_none() {
            return;
        }
        let returned = self.returned - mem::replace(&mut self.returned_at_last_look, self.returned);
        if self.has_due() && returned < SLOW {
            self.extra_threads = (self.extra_threads + 1).min(max_threads - 1);
        }
    }
}
