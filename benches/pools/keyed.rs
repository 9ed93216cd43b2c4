//! Tasks that must run in order for each key, beside the two ways in which people build that.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::{Arc, Mutex};

use crate::conditions::{Load, under};
use crate::options::{full_or_quick, task_count, width};
use crate::peers::{Boxed, Crossbeam, Ours, Peer, Threadpool};
use crate::race::{Races, contender};
use crate::tasks::{Work, let_workers_sleep, produce};

/// A contender for each way to keep keys in order.
macro_rules! each_way {
    ($work:ident $arguments:tt) => {
        vec![
            contender(Ours::NAME, move || $work::<Ours> $arguments),
            contender("a map of queues", move || $work::<MapOfQueues> $arguments),
            contender("a worker for each shard", move || $work::<Shards> $arguments),
        ]
    };
}

pub fn run(races: &mut Races) {
    for keys in [10, 1_000, 1_000_000] {
        for (spread, is_skewed) in [("even", false), ("skewed", true)] {
            let field = each_way!(spread_over(keys, is_skewed, None));
            races.run(&format!("{keys} keys, {spread}"), "ns a task", field);
        }
    }
    for keys in [10, 1_000] {
        let field = each_way!(spread_over(keys, false, Some(Work::nanos(1_000))));
        races.run(&format!("{keys} keys, tasks of 1 us"), "ns a task", field);
    }
    let name = "1000 keys, one slow, until the others are done";
    races.run(name, "ns a task", each_way!(one_slow_key(1_000)));
}

/// Without `work`, the tasks are empty.
fn spread_over<K: Keyed>(keys: u64, is_skewed: bool, work: Option<Work>) -> f64 {
    let mut random = fastrand::Rng::with_seed(1);
    let draw = |_| match is_skewed {
        false => random.u64(..keys),
        // Close to Zipf's law: the key of rank n comes up in proportion to 1 / n.
        true => ((keys + 1) as f64).powf(random.f64()) as u64 - 1,
    };
    let tasks = task_count(300_000, 100_000) / if work.is_some() { 4 } else { 1 };
    let drawn: Vec<_> = (0..tasks).map(draw).collect();
    on(K::with_threads(width()), |pool| {
        produce(drawn.len(), 1, &|_, _, tally| match work {
            None => drawn.iter().for_each(|&key| pool.execute_keyed(key, tally.tiny())),
            Some(work) => drawn.iter().for_each(|&key| pool.execute_keyed(key, tally.after(work))),
        })
    })
}

/// After each turn through the other keys, key 0 gets a task that sleeps. Those are not waited for.
fn one_slow_key<K: Keyed>(keys: u64) -> f64 {
    let tasks = (keys as usize - 1) * full_or_quick(100, 50);
    on(K::with_threads(4 * width()), |pool| {
        produce(tasks, 1, &|_, share, tally| {
            for key in (1..keys).cycle().take(share) {
                if key == 1 {
                    pool.execute_keyed(0, || Work::Sleep { micros: 1_000 }.run());
                }
                pool.execute_keyed(key, tally.tiny());
            }
        })
    })
}

fn on<K: Keyed>(pool: K, measure: impl FnOnce(&K) -> f64) -> f64 {
    let_workers_sleep();
    let cost = under(Load::None, &|task| pool.execute_keyed(u64::MAX, task), || measure(&pool));
    pool.drain();
    cost
}

trait Keyed: Sync {
    fn with_threads(threads: usize) -> Self;
    fn execute_keyed(&self, key: u64, task: impl FnOnce() + Send + 'static);
    fn drain(self);
}

impl Keyed for Ours {
    fn with_threads(threads: usize) -> Self {
        Self::start(threads)
    }

    fn execute_keyed(&self, key: u64, task: impl FnOnce() + Send + 'static) {
        self.pool.task(task).key(key).execute().unwrap();
    }

    fn drain(self) {
        self.stop();
    }
}

/// A key is in the map while a task of the pool works on it. Its queue has the tasks behind that one.
type Queues = Mutex<HashMap<u64, VecDeque<Boxed>>>;

struct MapOfQueues {
    pool: Threadpool,
    queues: Arc<Queues>,
}

impl MapOfQueues {
    /// Takes a key's whole queue at once, so that a busy key needs the lock rarely.
    fn run_until_empty(queues: &Queues, key: u64) {
        let mut batch = VecDeque::new();
        loop {
            match queues.lock().unwrap().entry(key) {
                Entry::Occupied(queue) if queue.get().is_empty() => batch = queue.remove(),
                Entry::Occupied(mut queue) => mem::swap(queue.get_mut(), &mut batch),
                Entry::Vacant(_) => unreachable!("only this task removes its key"),
            }
            if batch.is_empty() {
                return;
            }
            batch.drain(..).for_each(|task| task());
        }
    }
}

impl Keyed for MapOfQueues {
    fn with_threads(threads: usize) -> Self {
        Self { pool: Threadpool::start(threads), queues: Arc::default() }
    }

    fn execute_keyed(&self, key: u64, task: impl FnOnce() + Send + 'static) {
        match self.queues.lock().unwrap().entry(key) {
            Entry::Occupied(mut queue) => return queue.get_mut().push_back(Box::new(task)),
            Entry::Vacant(place) => _ = place.insert(VecDeque::new()),
        }
        let queues = Arc::clone(&self.queues);
        self.pool.execute(move || {
            task();
            Self::run_until_empty(&queues, key);
        });
    }

    fn drain(self) {
        self.pool.join();
        assert!(self.queues.lock().unwrap().is_empty());
    }
}

/// Each worker has a channel of its own, and a key's hash picks the worker.
struct Shards {
    workers: Vec<Crossbeam>,
    hasher: RandomState,
}

impl Keyed for Shards {
    fn with_threads(threads: usize) -> Self {
        let workers = (0..threads).map(|_| Crossbeam::start(1)).collect();
        Self { workers, hasher: RandomState::new() }
    }

    fn execute_keyed(&self, key: u64, task: impl FnOnce() + Send + 'static) {
        self.workers[self.hasher.hash_one(key) as usize % self.workers.len()].execute(task);
    }

    fn drain(self) {
        self.workers.into_iter().for_each(Crossbeam::stop);
    }
}
