//! Following one waiter's goal through its pool, to the waiters that it depends on.

use super::graph::Graph;
use super::waiter::{Goal, Remedy};
use crate::clock::Time;
use crate::engine::running::context::{self, Activity};
use crate::engine::state::{Among, Locked, Role, Source};
use crate::job::{KeyId, Place, SlotId, TaskRef};

/// What a waiter that cannot progress depends on.
#[derive(Default)]
pub(super) struct Stuck {
    pub(super) waiters: Vec<u64>,
    pub(super) remedy: Option<Remedy>,
    /// It rests on a guess at which task a stolen piece belongs to.
    pub(super) is_guess: bool,
}

/// The first and the last of some activities.
type Range = [Activity; 2];

const WORKERS: Range = tasks(SlotId::Worker(0), SlotId::Worker(usize::MAX));
const TASKS: Range = tasks(SlotId::Worker(0), SlotId::Guest(u64::MAX));
const FOREIGN: Range = [Activity::Foreign; 2];
const RESCUES: Range = [Activity::Rescue; 2];

const fn tasks(first: SlotId, last: SlotId) -> Range {
    [Activity::Task(first), Activity::Task(last)]
}

/// `None` if the goal can come about without any waiter.
pub(super) fn follow(graph: &Graph, locked: &mut Locked<'_>, goal: &Goal) -> Option<Stuck> {
    let mut search = Search { graph, locked, stuck: Stuck::default() };
    search.is_stuck(goal).then_some(search.stuck)
}

/// Each method says whether what it names is stuck, and notes the waiters that it depends on.
struct Search<'a, 'l> {
    graph: &'a Graph,
    locked: &'a mut Locked<'l>,
    stuck: Stuck,
}

impl Search<'_, '_> {
    fn is_stuck(&mut self, goal: &Goal) -> bool {
        // A drain that has yet to drop the queue, or to sweep it up, is about to change everything.
        let has_backlog = self.locked.queue.len() > 0 || self.locked.rescues.expects_batch();
        let is_settled = self.locked.stage().may_start() || !has_backlog;
        let is_stuck = is_settled
            && match goal {
                Goal::Task(tasks) => tasks.iter().all(|task| self.task(task)),
                Goal::Room => self.locked.room() == 0 && self.everything(),
                Goal::RoomForKey(key) => self.locked.is_key_full(*key) && self.key(*key),
                Goal::Idle => self.everything(),
                Goal::Drain(..) => false,
            };
        if matches!(goal, Goal::Room | Goal::RoomForKey(_)) {
            self.stuck.remedy = Some(Remedy::Enter);
        }
        is_stuck
    }

    fn task(&mut self, task: &TaskRef) -> bool {
        match task.place() {
            _ if task.is_resolved() => false,
            Place::Running(slot) => self.all_wait(tasks(slot, slot), 1),
            Place::Ready(_) => {
                let remedy = Remedy::Run(self.locked.engine().clone(), task.clone());
                self.stuck.remedy.get_or_insert(remedy);
                self.threads()
            }
            Place::BehindKey(_) => {
                let is_stuck = task.key().is_some_and(|key| self.key(key));
                self.stuck.remedy.get_or_insert_with(|| Remedy::Withdraw(task.clone()));
                is_stuck
            }
            Place::Nowhere | Place::Delayed(_) | Place::Ended(_) => false,
        }
    }

    fn key(&mut self, key: KeyId) -> bool {
        match self.locked.queue.keys().holder(key).cloned() {
            Some(holder) if matches!(holder.place(), Place::Ended(_)) => self.rescues(),
            Some(holder) => self.task(&holder),
            None => self.locked.rescues.pending() > 0 && self.rescues(),
        }
    }

    /// Whether no thread of the pool will fall free.
    fn threads(&mut self) -> bool {
        let workers = &self.locked.workers;
        let (working, free) = (workers.count(Role::Working), workers.free());
        // On an adopted pool, a foreign job that waits holds a thread that we would count as free.
        let is_lent = workers.size().source == Source::Lent;
        let held = if is_lent { self.holders(FOREIGN) } else { 0 };
        !self.locked.is_paused && free <= held && self.all_wait(WORKERS, working)
    }

    fn rescues(&mut self) -> bool {
        let (rescues, limit) = (&self.locked.rescues, self.locked.workers.size().threads);
        let (threads, gets_more) =
            (rescues.threads(), rescues.has_due() && rescues.threads() < limit);
        !gets_more && self.holders(RESCUES) >= threads.max(1)
    }

    /// Whether none of the pool's tasks and rescues will end.
    fn everything(&mut self) -> bool {
        let (queue, running) = (&self.locked.queue, self.locked.running() as usize);
        let could_start = queue.len() > queue.keys().waiting();
        // A rescue that is behind a key depends on the key's holder, which is among the tasks.
        let has_rescues = self.locked.rescues.active() > 0;
        // The threads come first, since they are few and tracked futures may be a million.
        (!could_start || self.threads())
            && self.all_wait(TASKS, running)
            && (!has_rescues || self.rescues())
    }

    /// Whether the tasks in `range`, of which there are `count`, all depend on waiters.
    fn all_wait(&mut self, range: Range, count: usize) -> bool {
        let held = self.holders(range);
        held >= count || held + self.waiting_for_pieces(range) >= count
    }

    /// How many tasks in `range` wait inside rayon for a stolen piece that is a waiter. Any waiter on
    /// one of the pool's threads may be in such a piece.
    fn waiting_for_pieces(&mut self, range: Range) -> usize {
        if self.locked.workers.size().source != Source::Rayon {
            return 0;
        }
        let waiting_stealers = self.holders(FOREIGN);
        if waiting_stealers + self.holders(WORKERS) == 0 {
            return 0;
        }
        self.stuck.is_guess = true;
        // A thread past the limit shares its pieces with one stealer only, and there may be thousands.
        let among = if waiting_stealers == 0 { Among::Main } else { Among::All };
        let (now, finished) = (Time::now(), self.locked.finished());
        let (pool, state) = (self.locked.engine().id(), &mut **self.locked);
        // A piece that is being worked on may be the one that the tasks wait for.
        let is_still = state.rayon.busy_stealers(among, now) <= waiting_stealers;
        let is_hidden = |&slot: &SlotId| {
            (range[0]..=range[1]).contains(&Activity::Task(slot))
                && state.slots.get(slot).is_some_and(|slot| slot.notes().has_answered_probe)
                && self.graph.holds(pool, tasks(slot, slot)).next().is_none()
        };
        let hidden = state.rayon.idle_tasks(among, now).filter(is_hidden).count();
        if is_still && hidden > 0 {
            // A search may come here again, and a new probe would put these answers out of date.
            // They lapse by themselves.
            return hidden;
        }
        state.rayon.probe(among, now, finished, context::answer_probe);
        0
    }

    /// Notes the waiters that hold something in `range`, and says how many things they hold.
    fn holders(&mut self, range: Range) -> usize {
        let pool = self.locked.engine().id();
        let (mut held, mut latest) = (0, None);
        for (activity, id, is_future) in self.graph.holds(pool, range) {
            if let (Activity::Task(slot), true) = (activity, is_future) {
                // The task that polled the future may have ended, or gone on to another wait.
                let slot = self.locked.slots.get(slot);
                let has_polled = slot.is_some_and(|slot| slot.notes().has_pending_future);
                if !has_polled || self.graph.holds(pool, [activity; 2]).any(|it| !it.2) {
                    continue;
                }
            }
            // A future may be in several waits at once, and still holds only one slot.
            held += usize::from(latest != Some(activity) || !matches!(activity, Activity::Task(_)));
            latest = Some(activity);
            self.stuck.waiters.push(id);
        }
        held
    }
}
