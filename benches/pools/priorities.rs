//! Tasks of three priorities, beside a pool on a mutex and a `BinaryHeap`.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use pool_factory::Priority;

use crate::options::{task_count, width};
use crate::peers::{Boxed, Gate, Ours, Peer, hold, on};
use crate::race::{Figure, Races, contender, quantile};
use crate::tasks::{Work, produce};

pub fn run(races: &mut Races) {
    for producers in [1, width()] {
        let field = vec![
            contender(Ours::NAME, move || mixed::<Ours>(producers)),
            contender(Heap::NAME, move || mixed::<Heap>(producers)),
        ];
        let name = format!("three priorities, {producers} into {} threads", width());
        races.run(&name, "ns a task", field);
    }

    let field = vec![contender(Ours::NAME, urgent::<Ours>), contender(Heap::NAME, urgent::<Heap>)];
    let figures = [Figure::new(": median wait", "us"), Figure::worst("us")];
    races.run_figures("an urgent task behind 1,000,000 of 10 us", &figures, field);
}

fn mixed<P: Prioritised>(producers: usize) -> f64 {
    on(P::start(width()), |pool| {
        produce(task_count(300_000, 100_000), producers, &|producer, share, tally| {
            let mut random = fastrand::Rng::with_seed(producer as u64);
            for _ in 0..share {
                let level = [Level::High, Level::Normal, Level::Low][random.usize(..3)];
                pool.execute_at(level, tally.tiny());
            }
        })
    })
}

/// The workers are well into the backlog when each urgent task comes, so it also has to pass any
/// tasks that they have fetched ahead.
fn urgent<P: Prioritised>() -> Vec<f64> {
    // Once it is set, the rest of the backlog does no work, which keeps the round short.
    static IS_MEASURED: AtomicBool = AtomicBool::new(false);
    IS_MEASURED.store(false, Relaxed);

    let (pool, gate, work) = (P::start(width()), Gate::default(), Work::nanos(10_000));
    let closed = gate.write();
    hold(&gate, width(), &|task| pool.execute(task));
    for _ in 0..1_000_000 {
        pool.execute(move || {
            if !IS_MEASURED.load(Relaxed) {
                work.run();
            }
        });
    }
    drop(closed);

    on(pool, |pool| {
        let wait = |_| {
            thread::sleep(Duration::from_micros(500));
            let (started, start) = mpsc::sync_channel(1);
            let submitted = Instant::now();
            pool.execute_at(Level::High, move || started.send(Instant::now()).unwrap());
            (start.recv().unwrap() - submitted).as_secs_f64() * 1e6
        };
        let waits: Vec<_> = (0..21).map(wait).collect();
        IS_MEASURED.store(true, Relaxed);
        vec![quantile(&waits, 0.5), quantile(&waits, 1.0)]
    })
}

#[derive(Clone, Copy)]
enum Level {
    High,
    Normal,
    Low,
}

trait Prioritised: Peer {
    fn execute_at(&self, level: Level, task: impl FnOnce() + Send + 'static);
}

impl Prioritised for Ours {
    fn execute_at(&self, level: Level, task: impl FnOnce() + Send + 'static) {
        let priority = match level {
            Level::High => Priority::High,
            Level::Normal => Priority::Normal,
            Level::Low => Priority::Low,
        };
        self.pool.task(task).priority(priority).execute().unwrap();
    }
}

struct Queued {
    /// The level in the top bits and the order of arrival below, so that one comparison does both.
    /// The least goes first.
    rank: u64,
    task: Boxed,
}

impl Ord for Queued {
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank.cmp(&self.rank)
    }
}

impl PartialOrd for Queued {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Queued {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl Eq for Queued {}

#[derive(Default)]
struct State {
    heap: BinaryHeap<Queued>,
    arrivals: u64,
    /// The workers that wait and have not been notified. Knowing them saves most system calls.
    sleepers: usize,
    is_closed: bool,
}

#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
}

impl Queue {
    fn push(&self, level: Level, task: Boxed) {
        let mut state = self.state.lock().unwrap();
        state.arrivals += 1;
        let rank = (level as u64) << 62 | state.arrivals;
        state.heap.push(Queued { rank, task });
        if state.sleepers > 0 {
            state.sleepers -= 1;
            drop(state);
            self.has_work.notify_one();
        }
    }

    /// Waits for a task. Gives `None` once the queue is closed and empty.
    fn pop(&self) -> Option<Boxed> {
        let mut state = self.state.lock().unwrap();
        while state.heap.is_empty() && !state.is_closed {
            // A spurious wake-up counts this worker twice, which only costs one needless notification.
            state.sleepers += 1;
            state = self.has_work.wait(state).unwrap();
        }
        state.heap.pop().map(|queued| queued.task)
    }

    fn close(&self) {
        self.state.lock().unwrap().is_closed = true;
        self.has_work.notify_all();
    }
}

struct Heap {
    queue: Arc<Queue>,
    threads: Vec<JoinHandle<()>>,
}

impl Peer for Heap {
    const NAME: &str = "a mutex and a heap";

    fn build(threads: usize) -> Self {
        let queue = Arc::new(Queue::default());
        let spawn = |_| {
            let queue = Arc::clone(&queue);
            thread::spawn(move || {
                while let Some(task) = queue.pop() {
                    task();
                }
            })
        };
        Self { threads: (0..threads).map(spawn).collect(), queue }
    }

    fn execute(&self, task: impl FnOnce() + Send + 'static) {
        self.execute_at(Level::Normal, task);
    }

    fn stop(self) {
        self.queue.close();
        self.threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}

impl Prioritised for Heap {
    fn execute_at(&self, level: Level, task: impl FnOnce() + Send + 'static) {
        self.queue.push(level, Box::new(task));
    }
}
