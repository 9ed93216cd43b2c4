//! The threads of a compute pool, and which of them wait inside rayon.
//!
//! A task that waits for a stolen piece does so inside rayon, where the graph of waits cannot see it.
//! But only a thread that is there, with no job of its own left, takes its part of a broadcast. So a
//! broadcast is a *probe*: the threads that answer it are idle, and the others are at work or blocked.
//! A task that goes from one `par_iter` to the next answers too, so a thread must also have used
//! next to no processor time since its answer before.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Broadcast, PoolThread};
use crate::clock::Time;
use crate::job::SlotId;

/// A thread that is blocked keeps its parts of all probes, so they must be rare. One is sent when no
/// task has ended for the first of these times, and else after the second.
const PROBE_AFTER: [Duration; 2] = [Duration::from_millis(25), Duration::from_secs(1)];

/// How long an answer counts. A waiter looks for a circle again sooner than this.
const ANSWER_LASTS: Duration = Duration::from_millis(250);

/// More processor time than this between two answers is more than the probe itself takes.
const IDLE_CPU_TIME: Duration = Duration::from_micros(500);

/// On a busy machine, a thread with work may get no processor time between two answers.
const IDLE_SPELLS: u64 = 3;

struct Answer {
    at: Time,
    cpu_time: Duration,
    /// How many answers in a row have found that the thread had been idle.
    idle_spells: u64,
    /// Whether the thread is no worker, and only steals pieces.
    is_stealer: bool,
    /// The tasks that it was in.
    tasks: Vec<SlotId>,
}

#[derive(Default)]
pub(crate) struct RayonThreads {
    /// Dropping it lets the threads exit.
    pub(crate) pool: Option<Box<dyn Broadcast>>,
    pub(crate) threads: Vec<Arc<PoolThread>>,
    /// The latest of each thread.
    answers: BTreeMap<usize, Answer>,
    last_probe: Time,
    /// A count of finished tasks, and when it was first seen.
    progress: (u64, Time),
}

impl RayonThreads {
    /// Has each idle thread call `answer` with its number, if a probe is due.
    pub(crate) fn probe(&mut self, now: Time, finished: u64, answer: fn(usize)) {
        if finished != self.progress.0 {
            self.progress = (finished, now);
        }
        let has_stalled = now.since(self.progress.1.max(self.last_probe)) >= PROBE_AFTER[0];
        let is_due = has_stalled || now.since(self.last_probe) >= PROBE_AFTER[1];
        if let Some(pool) = self.pool.as_ref().filter(|_| is_due) {
            self.last_probe = now;
            pool.broadcast(answer);
        }
    }

    pub(crate) fn note_answer(
        &mut self,
        thread: usize,
        cpu_time: Duration,
        is_stealer: bool,
        tasks: Vec<SlotId>,
    ) {
        let (at, before) = (Time::now(), self.answers.get(&thread));
        let idle_spells = match before {
            // A thread that has been busy answers all the probes that it has missed at once.
            Some(before) if at.since(before.at) < PROBE_AFTER[0] / 2 => 0,
            Some(before) if cpu_time.saturating_sub(before.cpu_time) < IDLE_CPU_TIME => {
                before.idle_spells + 1
            }
            _ => 0,
        };
        let answer = Answer { at, cpu_time, idle_spells, is_stealer, tasks };
        self.answers.insert(thread, answer);
    }

    pub(crate) fn idle_stealers(&self, now: Time) -> usize {
        self.recent(now).filter(|answer| answer.is_stealer).count()
    }

    /// The slots of the tasks that were lately waiting inside rayon.
    pub(crate) fn idle_tasks(&self, now: Time) -> impl Iterator<Item = SlotId> {
        self.recent(now).flat_map(|answer| answer.tasks.iter().copied())
    }

    fn recent(&self, now: Time) -> impl Iterator<Item = &Answer> {
        let counts = move |at: Time| at >= self.last_probe && now.since(at) < ANSWER_LASTS;
        self.answers.values().filter(move |it| it.idle_spells >= IDLE_SPELLS && counts(it.at))
    }
}
