//! The threads of a compute pool, and which of them wait inside rayon. They form one rayon pool, and
//! each thread past the limit brings another.
//!
//! A task that waits for a stolen piece does so inside rayon, where the graph of waits cannot see it.
//! But only a thread that is there, with no job of its own left, takes its part of a broadcast. So a
//! broadcast is a *probe*: the threads that answer it are idle, and the others are at work or blocked.
//! A task that goes from one `par_iter` to the next answers too, so a thread must also have used
//! next to no processor time since its answer before.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;

use crate::backend::{Broadcast, PoolThread};
use crate::clock::Time;
use crate::job::SlotId;

/// A thread that is blocked keeps its parts of all probes, so they must be rare. One is sent when no
/// task has ended for the first of these times, and else after the second.
const PROBE_AFTER: [Duration; 2] = [Duration::from_millis(25), Duration::from_secs(1)];

/// How long an answer counts. A waiter looks for a circle again sooner than this.
const ANSWER_LASTS: Duration = Duration::from_millis(250);

/// More processor time than this between two answers is more than the probe itself takes, in a rayon
/// pool of that many `threads`. Before a thread sleeps again, it tries to steal from each of the others.
fn idle_cpu_time(threads: usize) -> Duration {
    Duration::from_micros(400 + 40 * threads.min(256) as u64)
}

/// On a busy machine, a thread with work may get no processor time between two answers.
const IDLE_SPELLS: u64 = 3;

struct Answer {
    at: Time,
    cpu_time: Duration,
    /// How many answers in a row have found that the thread had been idle.
    idle_spells: u64,
    /// The tasks that it was in.
    tasks: Vec<SlotId>,
}

/// Which of the rayon pools to look at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Among {
    Main,
    All,
}

/// One rayon pool.
struct RayonPool {
    /// Dropping it lets the threads exit.
    handle: Option<Box<dyn Broadcast>>,
    threads: Vec<Arc<PoolThread>>,
    /// The threads from this number on only steal pieces.
    first_stealer: usize,
    /// The latest of each thread.
    answers: BTreeMap<usize, Answer>,
}

#[derive(Default)]
pub(crate) struct RayonThreads {
    pools: Slab<RayonPool>,
    /// The key of the one that has the pool's regular workers.
    main: Option<usize>,
    last_probe: Time,
    /// A count of finished tasks, and when it was first seen.
    progress: (u64, Time),
}

#[cfg(feature = "rayon")]
impl RayonThreads {
    /// The first `workers` of the `threads` run tasks. Gives the key of the rayon pool.
    pub(crate) fn add(
        &mut self,
        handle: Box<dyn Broadcast>,
        threads: Vec<Arc<PoolThread>>,
        workers: usize,
    ) -> usize {
        let (handle, answers) = (Some(handle), BTreeMap::new());
        self.pools.insert(RayonPool { handle, threads, first_stealer: workers, answers })
    }

    pub(crate) fn set_main(&mut self, key: usize) {
        self.main = Some(key);
    }

    /// Its threads must have left rayon.
    pub(crate) fn remove(&mut self, key: usize) {
        self.pools.remove(key);
    }
}

impl RayonThreads {
    /// Dropping the result lets the threads of that rayon pool exit.
    pub(crate) fn take_handle(&mut self, key: usize) -> Option<Box<dyn Broadcast>> {
        self.pools[key].handle.take()
    }

    pub(crate) fn take_main_handle(&mut self) -> Option<Box<dyn Broadcast>> {
        self.take_handle(self.main?)
    }

    pub(crate) fn main_threads(&self) -> &[Arc<PoolThread>] {
        self.main.map_or(&[], |key| &self.pools[key].threads)
    }

    /// The key of the rayon pool that the calling thread is in, and all its threads.
    pub(crate) fn of_caller(&self) -> Option<(usize, Vec<Arc<PoolThread>>)> {
        let has_caller = |pool: &RayonPool| pool.threads.iter().any(|it| it.is_current());
        let (key, pool) = self.pools.iter().find(|(_, pool)| has_caller(pool))?;
        Some((key, pool.threads.clone()))
    }

    fn pools(&self, among: Among) -> impl Iterator<Item = (usize, &RayonPool)> {
        let main = self.main.map(|key| (key, &self.pools[key])).filter(|_| among == Among::Main);
        main.into_iter()
            .chain((among == Among::All).then(|| self.pools.iter()).into_iter().flatten())
    }

    /// Has each idle thread call `answer` with its pool's key and its number, if a probe is due.
    pub(crate) fn probe(
        &mut self,
        among: Among,
        now: Time,
        finished: u64,
        answer: fn(usize, usize),
    ) {
        if finished != self.progress.0 {
            self.progress = (finished, now);
        }
        let has_stalled = now.since(self.progress.1.max(self.last_probe)) >= PROBE_AFTER[0];
        if has_stalled || now.since(self.last_probe) >= PROBE_AFTER[1] {
            self.last_probe = now;
            for (key, pool) in self.pools(among) {
                if let Some(handle) = &pool.handle {
                    handle.broadcast(Box::new(move |thread| answer(key, thread)));
                }
            }
        }
    }

    pub(crate) fn note_answer(
        &mut self,
        (key, thread): (usize, usize),
        cpu_time: Duration,
        tasks: Vec<SlotId>,
    ) {
        let RayonPool { threads, answers, .. } = &mut self.pools[key];
        let (at, limit) = (Time::now(), idle_cpu_time(threads.len()));
        let idle_spells = match answers.get(&thread) {
            // A thread that has been busy answers all the probes that it has missed at once.
            Some(before) if at.since(before.at) < PROBE_AFTER[0] / 2 => 0,
            Some(before) if cpu_time.saturating_sub(before.cpu_time) < limit => {
                before.idle_spells + 1
            }
            _ => 0,
        };
        answers.insert(thread, Answer { at, cpu_time, idle_spells, tasks });
    }

    /// How many of the threads that only steal pieces are at work or blocked.
    pub(crate) fn busy_stealers(&self, among: Among, now: Time) -> usize {
        let busy = |pool: &RayonPool| {
            let is_idle = |it| pool.answers.get(&it).is_some_and(|it| self.shows_idle(it, now));
            let stealers = pool.first_stealer..pool.threads.len();
            stealers.filter(|&it| !is_idle(it) && pool.threads[it].has_started()).count()
        };
        self.pools(among).map(|(_, pool)| busy(pool)).sum()
    }

    /// The slots of the tasks that were lately waiting inside rayon.
    pub(crate) fn idle_tasks(&self, among: Among, now: Time) -> impl Iterator<Item = SlotId> {
        let answers = self.pools(among).flat_map(|(_, pool)| pool.answers.values());
        answers.filter(move |it| self.shows_idle(it, now)).flat_map(|it| it.tasks.iter().copied())
    }

    /// If just one thread of the rayon pool `key` is idle inside a task, has it call `job`.
    pub(crate) fn call_only_idle_task(
        &self,
        key: usize,
        now: Time,
        job: impl Fn() + Send + Sync + 'static,
    ) {
        let Some(RayonPool { handle: Some(handle), answers, .. }) = self.pools.get(key) else {
            return;
        };
        let mut idle =
            answers.iter().filter(|(_, it)| !it.tasks.is_empty() && self.shows_idle(it, now));
        if let (Some((&only, _)), None) = (idle.next(), idle.next()) {
            handle.broadcast(Box::new(move |thread| {
                if thread == only {
                    job();
                }
            }));
        }
    }

    fn shows_idle(&self, answer: &Answer, now: Time) -> bool {
        let is_recent = answer.at >= self.last_probe && now.since(answer.at) < ANSWER_LASTS;
        is_recent && answer.idle_spells >= IDLE_SPELLS
    }
}
