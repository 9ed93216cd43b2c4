//! Every task of a pool that has not started. This is plain data: it has no lock, thread or clock.
//!
//! A task that is *queued* is in one of three places:
//!
//! ```text
//! delayed ──due──► behind its key ──key is free──► ready (high, normal, low) ──► a worker
//! ```
//!
//! It skips the places that it has no need of. The next run of a repeat is delayed too, but it is
//! not yet accepted, so it does not count as queued.

mod chunk;
mod fifo;
mod keys;
#[cfg(test)]
mod tests;
mod timetable;

use std::time::Duration;

pub(crate) use chunk::{Chunk, Job, Peek, fits_inline};
pub(crate) use fifo::Fifo;
pub(crate) use keys::Keys;
use keys::Lines;
pub(crate) use timetable::Taken;
use timetable::Timetable;

use crate::clock::Time;
use crate::job::{KeyId, Place, Priority, Task, TaskRef, TimeOf};

/// A level that has been passed over this often goes next. If both lower levels are due at once,
/// each still has one start in 64.
const MOST_SKIPS: u8 = 62;

#[repr(C)]
pub(crate) struct Queue {
    // What a worker writes for each task comes first, next to its lock.
    normal: Fifo,
    high: Fifo,
    low: Fifo,
    /// How often the tasks of `normal` and of `low` have been passed over since their last start.
    skips: [u8; 2],
    keys: Keys,
    delayed: Timetable,
    repeats: Timetable,
    /// The queued tasks that have an expiry. They are also in one of the places above.
    expiring: Timetable,
}

impl Default for Queue {
    fn default() -> Self {
        let (normal, high, low, skips, keys) = Default::default();
        let [delayed, repeats, expiring] =
            [TimeOf::Start, TimeOf::Start, TimeOf::Expiry].map(Timetable::new);
        Self { normal, high, low, skips, keys, delayed, repeats, expiring }
    }
}

/// Tasks that were taken out of a queue together, each part in its order.
#[derive(Default)]
pub(crate) struct Batch {
    len: usize,
    ready: Vec<Chunk>,
    lines: Lines,
    delayed: Taken,
    /// Only here to be freed outside the pool's lock.
    expiring: Taken,
}

impl Queue {
    /// How many tasks a worker could take now.
    #[inline]
    pub(crate) fn ready(&self) -> usize {
        self.normal.len() + self.high.len() + self.low.len()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.ready() + self.keys.waiting() + self.delayed.len()
    }

    pub(crate) fn has_timers(&self) -> bool {
        self.delayed.len() + self.repeats.len() > 0
    }

    #[inline]
    pub(crate) fn level(&mut self, priority: Priority) -> &mut Fifo {
        match priority {
            Priority::High => &mut self.high,
            Priority::Normal => &mut self.normal,
            Priority::Low => &mut self.low,
        }
    }

    #[inline]
    pub(crate) fn keys(&self) -> &Keys {
        &self.keys
    }

    #[inline]
    pub(crate) fn keys_mut(&mut self) -> &mut Keys {
        &mut self.keys
    }

    /// Counts a new task for its key.
    pub(crate) fn register(&mut self, task: &Task) {
        if let Some(key) = task.key() {
            self.keys.count(key);
        }
    }

    /// Has `pop_expired` find a task that is about to be queued.
    pub(crate) fn watch_expiry(&mut self, task: TaskRef, expiry: Time) {
        self.expiring.insert(expiry, task);
    }

    #[inline]
    pub(crate) fn forget_expiry(&mut self, task: &Task) {
        if task.expiry().is_some() {
            self.expiring.remove(task);
        }
    }

    pub(crate) fn push_delayed(&mut self, task: TaskRef, due: Time) {
        task.set_place(Place::Delayed(due));
        self.timetable_of(&task).insert(due, task);
    }

    fn timetable_of(&mut self, task: &Task) -> &mut Timetable {
        if task.is_repeat() { &mut self.repeats } else { &mut self.delayed }
    }

    /// Queues a task that is due: behind its key if another task holds that, and else as ready.
    pub(crate) fn push(&mut self, task: TaskRef, arrived: Option<Time>) {
        let task = match task.key() {
            Some(key) => self.keys.enter(key, task),
            None => Some(task),
        };
        if let Some(task) = task {
            self.push_ready(task, arrived);
        }
    }

    /// Queues a task that has no key, or holds it.
    pub(crate) fn push_ready(&mut self, task: TaskRef, arrived: Option<Time>) {
        let level = self.level(task.priority());
        task.set_place(Place::Ready(level.next_position()));
        let chunk = level.extend();
        if let Some(time) = arrived {
            chunk.push_arrival(time);
        }
        chunk.push_task(task);
    }

    /// Whether a task of normal priority is ready.
    #[inline]
    pub(crate) fn has_normal(&self) -> bool {
        !self.normal.is_empty()
    }

    /// Moves the task that should start next into `job`. False if none is ready.
    #[inline(always)]
    pub(crate) fn pop_into(&mut self, job: &mut Job) -> bool {
        let is_simple = self.high.is_empty() && self.low.is_empty() && self.skips == [0; 2];
        let priority = if is_simple { Priority::Normal } else { self.choose_level() };
        self.pop_from(priority, job)
    }

    #[inline(always)]
    fn pop_from(&mut self, priority: Priority, job: &mut Job) -> bool {
        let popped = self.level(priority).pop_into(job);
        if let Some(task) = job.task() {
            self.forget_expiry(task);
        }
        popped
    }

    fn choose_level(&mut self) -> Priority {
        let lower = [(Priority::Normal, self.has_normal()), (Priority::Low, !self.low.is_empty())];
        let waiting = || lower.into_iter().zip(self.skips).filter(|&((_, waits), _)| waits);
        let overdue = waiting().find(|&(_, skips)| skips >= MOST_SKIPS);
        let chosen = if let Some(((priority, _), _)) = overdue {
            priority
        } else if self.high.is_empty()
            && let Some(((priority, _), _)) = waiting().next()
        {
            priority
        } else {
            Priority::High
        };
        for ((priority, waits), skips) in lower.into_iter().zip(&mut self.skips) {
            *skips = if waits && priority != chosen { *skips + 1 } else { 0 };
        }
        chosen
    }

    /// Takes out the task that `DropOldest` drops: the first of the lowest priority. A task behind
    /// its key goes only if it has a lower priority than every task that is ready.
    pub(crate) fn pop_least_urgent(&mut self) -> Option<Victim> {
        let levels = [Priority::Low, Priority::Normal, Priority::High];
        let lowest = levels.into_iter().find(|&priority| !self.level(priority).is_empty());
        let in_line = self.keys.least_urgent();
        if let Some(task) = in_line.filter(|it| lowest.is_none_or(|lowest| it.priority() < lowest))
        {
            return self.remove(&task.clone()).map(Victim::Task);
        }
        let mut job = Box::<Job>::default();
        self.pop_from(lowest?, &mut job);
        Some(job.take_task().map_or_else(|| Victim::Closure(job), Victim::Task))
    }

    /// Takes out `task`, if it is queued or is a repeat that waits. If it holds a key, it keeps it.
    pub(crate) fn remove(&mut self, task: &Task) -> Option<TaskRef> {
        let task = match task.place() {
            Place::Ready(position) => self.level(task.priority()).remove(task, position),
            Place::BehindKey(position) => self.keys.remove(task.key()?, position),
            Place::Delayed(_) => self.timetable_of(task).remove(task),
            Place::Nowhere | Place::Running(_) | Place::Ended(_) => None,
        }?;
        self.forget_expiry(&task);
        Some(task)
    }

    /// Takes out the tasks behind the holder of a key.
    pub(crate) fn take_line(&mut self, key: KeyId) -> Vec<TaskRef> {
        let line = self.keys.take_line(key);
        line.iter().for_each(|task| self.forget_expiry(task));
        line
    }

    /// Takes out the delayed task or repeat that is due first, if it is due by `now`.
    pub(crate) fn pop_due(&mut self, now: Time) -> Option<TaskRef> {
        let first = |timetable: &Timetable| timetable.first_time().unwrap_or(Time::MAX);
        let is_repeat_first = first(&self.repeats) < first(&self.delayed);
        if is_repeat_first { self.repeats.pop_due(now) } else { self.delayed.pop_due(now) }
    }

    /// Takes out a task whose expiry has come by `now`.
    pub(crate) fn pop_expired(&mut self, now: Time) -> Option<TaskRef> {
        loop {
            // It is not queued any more if `take_delayed_from` has taken it.
            let task = self.expiring.pop_due(now)?;
            if let Some(task) = self.remove(&task) {
                return Some(task);
            }
        }
    }

    /// Takes out the tasks that expire when intake closes.
    pub(crate) fn take_expiring_at_close(&mut self) -> Vec<TaskRef> {
        let tasks = self.expiring.take_from(Time::MAX).into_tasks();
        tasks.filter_map(|task| self.remove(&task)).collect()
    }

    /// The next time at which `pop_due` or `pop_expired` may give a task.
    pub(crate) fn next_time(&self) -> Option<Time> {
        let timetables = [&self.delayed, &self.repeats, &self.expiring];
        timetables.into_iter().filter_map(Timetable::first_time).min().filter(|&it| it < Time::MAX)
    }

    pub(crate) fn take_repeats(&mut self) -> Taken {
        self.repeats.take_all()
    }

    /// Takes out the delayed tasks that are due at `time` or later.
    pub(crate) fn take_delayed_from(&mut self, time: Time) -> Batch {
        let delayed = self.delayed.take_from(time);
        Batch { len: delayed.len(), delayed, ..Batch::default() }
    }

    /// Takes out every queued task, with no walk of them. Those that hold a key keep it.
    pub(crate) fn take_all(&mut self) -> Batch {
        Batch {
            len: self.len(),
            ready: [&mut self.high, &mut self.normal, &mut self.low]
                .into_iter()
                .flat_map(Fifo::take_all)
                .collect(),
            lines: self.keys.take_lines(),
            delayed: self.delayed.take_all(),
            expiring: self.expiring.take_all(),
        }
    }

    /// How long the oldest ready task has waited, counted from the first call that saw it.
    pub(crate) fn age(&mut self, now: Time) -> Duration {
        self.high.age(now).max(self.normal.age(now)).max(self.low.age(now))
    }

    /// Whether `trim` has something to give back, now or when the queue is shorter.
    #[inline]
    pub(crate) fn has_grown(&self) -> bool {
        let levels = [&self.high, &self.normal, &self.low];
        levels.into_iter().any(Fifo::has_grown) || self.keys.has_grown()
    }

    /// Gives back the memory that a burst took.
    pub(crate) fn trim(&mut self) {
        [&mut self.high, &mut self.normal, &mut self.low].into_iter().for_each(Fifo::trim);
        self.keys.trim();
    }
}

/// A task that has left the queue without a worker.
pub(crate) enum Victim {
    Closure(Box<Job>),
    Task(TaskRef),
}

impl Batch {
    /// How many of the tasks were queued. A line may also have had some that had ended.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len + self.expiring.len() == 0 && self.lines.iter().next().is_none()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Peek<'_>> {
        let others = self.lines.iter().chain(self.delayed.iter()).map(Peek::Task);
        self.ready.iter().flat_map(Chunk::iter).chain(others)
    }

    /// The tasks that `pick` accepts. Those of one key are in their order, and so are the timers.
    pub(crate) fn tasks_in_order(&self, pick: fn(&Task) -> bool) -> impl Iterator<Item = &TaskRef> {
        let ready = self.ready.iter().flat_map(Chunk::iter).filter_map(|peek| match peek {
            Peek::Task(task) => Some(task),
            Peek::Closure(_) => None,
        });
        ready
            .chain(self.lines.iter())
            .filter(move |task| pick(task))
            .chain(self.delayed.sorted(pick))
    }

    /// The chunks of ready tasks, and then the other tasks. Those of one key are in their order.
    pub(crate) fn into_parts(self) -> (Vec<Chunk>, impl Iterator<Item = TaskRef>) {
        (self.ready, self.lines.into_tasks().chain(self.delayed.into_tasks()))
    }
}
