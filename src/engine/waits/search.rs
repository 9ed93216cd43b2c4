//! Following one waiter's goal through its pool, to the waiters that it is stuck on.
//!
//! It runs under the graph's lock and both of the pool's, and changes nothing in the graph. In doubt it says
//! that the waiter can go on. That costs only time, since the waiter looks again, whereas a false circle
//! would break a limit or fail a join.

use std::sync::Arc;
use std::time::Duration;

use super::graph::{Goal, Graph, Remedy};
use crate::engine::cleanup;
use crate::engine::running::context::Activity;
use crate::engine::state::{Engine, Locked, Role, Source};
use crate::job::{KeyId, Place, SlotId, TaskRef};

/// After this long without the end of a task, the tasks of a compute pool may be waiting inside rayon.
const STALL: Duration = Duration::from_millis(100);

/// What a waiter that cannot go on depends on.
#[derive(Default)]
pub(super) struct Stuck {
    pub(super) waiters: Vec<u64>,
    /// The mildest thing that this waiter could do about it.
    pub(super) remedy: Option<Remedy>,
    /// It rests on the guess that a task is waiting inside rayon.
    pub(super) is_guess: bool,
}

/// The first and the last of some activities.
type Range = [Activity; 2];

const WORKERS: Range = tasks(SlotId::Worker(0), SlotId::Worker(usize::MAX));
const TASKS: Range = tasks(SlotId::Worker(0), SlotId::Guest(usize::MAX));
const FOREIGN: Range = [Activity::Foreign; 2];
const RESCUES: Range = [Activity::Rescue; 2];

const fn tasks(first: SlotId, last: SlotId) -> Range {
    [Activity::Task(first), Activity::Task(last)]
}

/// `None` if the goal can come about without any waiter.
pub(super) fn follow(graph: &Graph, engine: &Arc<Engine>, goal: &Goal) -> Option<Stuck> {
    let mut search = Search { graph, locked: Locked::new(engine), stuck: Stuck::default() };
    let is_stuck = search.is_goal_stuck(goal);
    // Nothing was changed, but the inbox was emptied. No user code may run under the graph's lock.
    cleanup::unlock(search.locked);
    is_stuck.then_some(search.stuck)
}

/// Each method also notes the waiters that it meets.
struct Search<'a> {
    graph: &'a Graph,
    locked: Locked<'a>,
    stuck: Stuck,
}

impl Search<'_> {
    fn is_goal_stuck(&mut self, goal: &Goal) -> bool {
        // A drain that has yet to drop the queue, or to sweep it up, is about to change everything.
        let has_backlog = self.locked.queue.len() > 0 || self.locked.rescues.expects_batch();
        if has_backlog && !self.locked.stage().may_start() {
            return false;
        }
        match *goal {
            Goal::Task { ref tasks, may_fail } => {
                let is_stuck = tasks.iter().all(|task| self.is_task_stuck(task));
                if may_fail {
                    self.stuck.remedy.get_or_insert(Remedy::Fail(None));
                }
                is_stuck
            }
            Goal::Room(key) => {
                let is_stuck = match key {
                    Some(key) if self.locked.is_key_full(key) => self.is_key_stuck(key),
                    _ => self.locked.room() == 0 && self.is_everything_stuck(),
                };
                // The search may have noted a remedy for a task on the way. A caller who waits for
                // room can only go in, so that replaces it.
                self.stuck.remedy = Some(Remedy::Enter);
                is_stuck
            }
        }
    }

    fn is_task_stuck(&mut self, task: &TaskRef) -> bool {
        match task.place() {
            _ if task.is_resolved() => false,
            Place::Running(slot) => self.are_all_waiting(tasks(slot, slot), 1),
            Place::Ready(_) => {
                let remedy = Remedy::Run(self.locked.engine().clone(), task.clone());
                self.stuck.remedy.get_or_insert(remedy);
                self.are_threads_stuck()
            }
            Place::BehindKey(_) => {
                // If the holder of the key only lacks a thread, running that is the milder remedy.
                let is_stuck = task.key().is_some_and(|key| self.is_key_stuck(key));
                self.stuck.remedy.get_or_insert_with(|| Remedy::Fail(Some(task.clone())));
                is_stuck
            }
            Place::Nowhere | Place::Delayed(_) | Place::Ended(_) => false,
        }
    }

    fn is_key_stuck(&mut self, key: KeyId) -> bool {
        match self.locked.queue.keys().holder(key).cloned() {
            Some(holder) if matches!(holder.place(), Place::Ended(_)) => self.are_rescues_stuck(),
            Some(holder) => self.is_task_stuck(&holder),
            // All its tasks are delayed.
            None => false,
        }
    }

    /// Whether no thread of the pool will fall free.
    fn are_threads_stuck(&mut self) -> bool {
        let workers = &self.locked.workers;
        // A worker whose task waits for the pool itself is not in the graph, and will not fall free.
        let working = workers.count(Role::Working).saturating_sub(workers.held());
        let (free, is_adopted) = (workers.free(), workers.size().source == Source::Lent);
        // On an adopted pool, a foreign job that waits holds a thread that we would count as free.
        let not_really_free = if is_adopted { self.holders(FOREIGN) } else { 0 };
        // A paused pool waits for `resume`, which anybody may call. That is no circle.
        !self.locked.is_paused && free <= not_really_free && self.are_all_waiting(WORKERS, working)
    }

    fn are_rescues_stuck(&mut self) -> bool {
        let (rescues, limit) = (&self.locked.rescues, self.locked.workers.size().threads);
        let threads = rescues.threads();
        let gets_more_threads = rescues.has_due() && threads < limit;
        !gets_more_threads && self.holders(RESCUES) >= threads.max(1)
    }

    /// Whether none of the pool's tasks and rescues will end.
    fn is_everything_stuck(&mut self) -> bool {
        let state = &*self.locked;
        // Tasks that wait for a drain or for idleness are not in the graph, but they cannot end
        // before the others either.
        let waiting_for_pool = state.excuses.count() + state.idle_waiters.inside.untimed;
        let running = state.running().saturating_sub(waiting_for_pool) as usize;
        let could_start = state.queue.len() > state.queue.keys().waiting();
        // A rescue that is behind a key depends on the key's holder, which is among the tasks.
        let has_rescues = state.rescues.has_due() || state.rescues.threads() > 0;
        (!could_start || self.are_threads_stuck())
            && self.are_all_waiting(TASKS, running)
            && (!has_rescues || self.are_rescues_stuck())
    }

    /// Whether the tasks in `range`, of which there are `count`, all depend on waiters.
    fn are_all_waiting(&mut self, range: Range, count: usize) -> bool {
        self.holders(range) >= count || self.may_wait_inside_rayon()
    }

    /// Rayon may run a piece of a task on another thread. If that piece waits, the task cannot end
    /// either, but it waits inside rayon, where the graph cannot see it. So when a compute pool has
    /// stalled while one of its threads is a waiter, its other tasks are taken to depend on that one.
    fn may_wait_inside_rayon(&mut self) -> bool {
        if self.locked.workers.size().source != Source::Rayon {
            return false;
        }
        self.stuck.is_guess = true;
        let waiting_threads = self.holders(FOREIGN) + self.holders(TASKS);
        waiting_threads > 0 && self.locked.time_without_progress() >= STALL
    }

    /// Notes the waiters that hold something in `range`, and says how many things they hold.
    fn holders(&mut self, range: Range) -> usize {
        let before = self.stuck.waiters.len();
        self.stuck.waiters.extend(self.graph.holders(self.locked.engine().id(), range));
        self.stuck.waiters.len() - before
    }
}
