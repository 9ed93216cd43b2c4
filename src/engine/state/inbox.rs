//! The producers' side of a pool. It has a lock of its own, so that a producer and a worker each
//! stay on their own cache lines.
//!
//! The inbox decides nothing. Whoever last held both locks has left an *allowance*: how many tasks
//! of normal priority may be added before somebody must be woken, or the pool is full. A task that
//! is added under it is accepted. The next thread to take both locks moves it to the queue.

use std::mem;

use crate::clock::Time;
use crate::engine::queue::{Chunk, Fifo, Queue};
use crate::job::{Place, Priority, TaskRef, Work};
use crate::ledger::Site;

/// Emptied chunks that the inbox is given ahead of need.
const SPARE_CHUNKS: usize = 16;

/// An allowance that does not need renewing yet.
const AMPLE: u64 = 4096;

/// The most keyed tasks that wait here, since each is looked at under both locks.
const KEYED_TASKS: usize = 512;

#[derive(Default)]
#[repr(C)]
pub(crate) struct Inbox {
    // What a producer writes for each task comes first, next to its lock.
    allowance: u64,
    newest: Chunk,
    sampler: Sampler,
    /// A worker is spinning, and wants to be told of the next task.
    is_watched: bool,
    /// The allowance ends where the pool is full, and callers then wait.
    ends_at_bound: bool,
    /// A producer is spinning, and wants to be told of the next allowance.
    is_awaited: bool,
    /// The sum of the allowance and the least position that the next task can get in the queue.
    end_position: u64,
    /// Tasks with keys, each with its sampled time of arrival. They are older than all the others.
    keyed: Vec<(TaskRef, Option<Time>)>,
    /// How long `keyed` may get without any key becoming full.
    most_keyed: usize,
    older: Vec<Chunk>,
    spare: Vec<Chunk>,
}

impl Inbox {
    #[inline]
    pub(crate) fn has_allowance(&self) -> bool {
        self.allowance > 0
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.newest.len() + self.keyed.len() == 0
    }

    /// Whether the tasks can be taken out with no new allowance: the old one is far from used up, and
    /// there are only a few plain tasks, which need no upkeep of the queue.
    #[inline]
    pub(crate) fn is_quiet(&self) -> bool {
        self.allowance >= AMPLE
            && self.keyed.is_empty()
            && self.older.is_empty()
            && self.newest.len() > 0
    }

    #[inline(always)]
    pub(crate) fn push_closure<W: Work + 'static>(&mut self, work: W, site: Site) {
        self.extend().push_closure(work, site);
    }

    #[inline]
    pub(crate) fn takes_keyed_task(&self) -> bool {
        self.keyed.len() < self.most_keyed && self.newest.len() == 0
    }

    #[inline]
    pub(crate) fn push_task(&mut self, task: TaskRef) {
        if task.key().is_some() {
            (self.allowance, self.end_position) = (self.allowance - 1, self.end_position - 1);
            return self.keyed.push((task, self.sampler.sample()));
        }
        task.set_place(Place::Ready(self.end_position - self.allowance));
        self.extend().push_task(task);
    }

    #[inline(always)]
    fn extend(&mut self) -> &mut Chunk {
        self.allowance -= 1;
        if self.newest.is_full() {
            self.start_chunk();
        }
        if let Some(time) = self.sampler.sample() {
            self.newest.push_arrival(time);
        }
        &mut self.newest
    }

    #[cold]
    fn start_chunk(&mut self) {
        let empty = self.spare.pop().unwrap_or_else(Chunk::with_full_capacity);
        self.older.push(mem::replace(&mut self.newest, empty));
    }

    /// Moves all tasks to the end of `queue`, and says how many they were.
    #[inline]
    pub(crate) fn empty_into(&mut self, queue: &mut Queue) -> u64 {
        let keyed = self.keyed.len() as u64;
        if keyed > 0 {
            self.empty_keyed_into(queue);
        }
        if self.newest.len() == 0 {
            return keyed;
        }
        let queue = queue.level(Priority::Normal);
        let before = queue.next_position();
        if !self.older.is_empty() {
            self.empty_older_into(queue);
        }
        queue.append(&mut self.newest);
        keyed + queue.next_position() - before
    }

    #[inline(never)]
    fn empty_keyed_into(&mut self, queue: &mut Queue) {
        // This pass has no atomic instruction, so the tasks' cache misses overlap.
        self.keyed.iter().for_each(|(task, _)| queue.register(task));
        for (task, arrived) in self.keyed.drain(..) {
            queue.push(task, arrived);
        }
    }

    #[cold]
    fn empty_older_into(&mut self, queue: &mut Fifo) {
        for mut chunk in mem::take(&mut self.older) {
            queue.append(&mut chunk);
            queue.keep_spare(chunk);
        }
        let missing = SPARE_CHUNKS - self.spare.len();
        self.spare.extend((0..missing).map_while(|_| queue.take_spare()));
    }

    /// Lets `tasks` more be added, the first of which will have at least this `position`. True if
    /// a spinning producer should now be told.
    #[inline]
    pub(crate) fn allow(&mut self, tasks: u64, position: u64, ends_at_bound: bool) -> bool {
        // Halved, so that a pool without a bound cannot overflow the sum.
        self.allowance = tasks.min(u64::MAX / 2);
        self.end_position = position + self.allowance;
        self.ends_at_bound = ends_at_bound;
        (tasks > 0 || !ends_at_bound) && mem::take(&mut self.is_awaited)
    }

    /// Lets up to this many of the allowed tasks have a key.
    #[inline]
    pub(crate) fn allow_keyed(&mut self, tasks: usize) {
        self.most_keyed = tasks.min(KEYED_TASKS);
    }

    /// For a producer that would spin for the next allowance. False if there is no point in that.
    pub(crate) fn await_allowance(&mut self) -> bool {
        let is_at_bound = self.ends_at_bound && self.allowance == 0;
        self.is_awaited |= is_at_bound;
        is_at_bound
    }

    pub(crate) fn watch(&mut self, is_watched: bool) {
        self.is_watched = is_watched;
    }

    /// Whether a spinning worker should be told that there is a task. It is true only once.
    #[inline]
    pub(crate) fn take_watched(&mut self) -> bool {
        self.is_watched && mem::take(&mut self.is_watched)
    }

    /// The time of arrival, for a task that is to be timed.
    #[inline]
    pub(crate) fn sample(&mut self) -> Option<Time> {
        self.sampler.sample()
    }

    pub(crate) fn restart_sampling(&mut self) {
        self.sampler = Sampler::default();
    }

    pub(crate) fn trim(&mut self) {
        self.spare = Vec::new();
    }
}

/// Picks the tasks to time: a clock read costs more than the rest of a task's way through the
/// pool. It takes every task at first, and then half as many after each 32, down to 1 in 1,024.
/// The telemetry thread starts it afresh on each round.
#[derive(Default)]
struct Sampler {
    skips_left: u16,
    taken: u16,
}

impl Sampler {
    #[inline(always)]
    fn sample(&mut self) -> Option<Time> {
        match self.skips_left.checked_sub(1) {
            Some(left) => {
                self.skips_left = left;
                None
            }
            None => Some(self.take()),
        }
    }

    #[cold]
    fn take(&mut self) -> Time {
        self.taken = self.taken.saturating_add(1);
        self.skips_left = (1 << (self.taken / 32).min(10)) - 1;
        Time::now()
    }
}
