//! The tasks, and the wait for all of them. Both are the same for every contender.
//!
//! Rows share these closures where they can, because each pool's code is compiled anew for each type.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, LazyLock, OnceLock, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::options::width;
use crate::race::ns_each;

/// A counter with a cache line for each thread, so that the tasks do not contend among themselves.
pub struct Tally(Vec<CachePadded<AtomicU64>>);

impl Tally {
    /// Zeroes the one tally. Tasks capture the reference, so their closures are not empty.
    pub fn fresh() -> &'static Self {
        static TALLY: LazyLock<Tally> = LazyLock::new(|| {
            let shards = (8 * width()).max(32).next_power_of_two();
            Tally((0..shards).map(|_| CachePadded::default()).collect())
        });
        for shard in &TALLY.0 {
            shard.store(0, Relaxed);
        }
        black_box(&TALLY)
    }

    #[inline]
    pub fn tick(&self) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        self.0[THREAD.with(|thread| *thread) & (self.0.len() - 1)].fetch_add(1, Relaxed);
    }

    /// The tiny task, which only ticks.
    pub fn tiny(&'static self) -> impl FnOnce() + Send + 'static {
        || self.tick()
    }

    /// A task that does `work` and then ticks.
    pub fn after(&'static self, work: Work) -> impl FnOnce() + Send + 'static {
        move || {
            work.run();
            self.tick();
        }
    }

    pub fn sum(&self) -> usize {
        self.0.iter().map(|shard| shard.load(Relaxed) as usize).sum()
    }

    pub fn wait_for(&self, tasks: usize) {
        while self.sum() < tasks {
            thread::sleep(Duration::from_micros(20));
        }
        assert_eq!(self.sum(), tasks);
    }
}

#[derive(Clone, Copy)]
pub enum Work {
    Compute { steps: u32 },
    Sleep { micros: u32 },
}

impl Work {
    /// Computing that takes about this long on an idle core.
    pub fn nanos(nanos: u32) -> Self {
        Self::Compute { steps: steps_for(nanos) }
    }

    #[inline]
    pub fn run(self) {
        match self {
            Self::Compute { steps: 0 } => {}
            Self::Compute { steps } => _ = black_box(compute(steps)),
            Self::Sleep { micros } => thread::sleep(Duration::from_micros(micros.into())),
        }
    }
}

/// Computes for `steps` dependent multiplications.
#[inline(never)]
pub fn compute(steps: u32) -> u64 {
    (0..u64::from(steps)).fold(black_box(1), |x: u64, step| {
        (x ^ x >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15) + (step & 1)
    })
}

/// How many steps of `compute` take about this long here.
pub fn steps_for(nanos: u32) -> u32 {
    const TRIAL: u32 = 100_000;
    static NS_A_STEP: LazyLock<f64> = LazyLock::new(|| {
        let trial = |_| ns_each(TRIAL as usize, || _ = black_box(compute(black_box(TRIAL))));
        (0..50).map(trial).fold(f64::MAX, f64::min)
    });
    (f64::from(nanos) / *NS_A_STEP) as u32
}

/// When each of some tasks started.
pub struct Starts(Arc<[OnceLock<Instant>]>);

impl Starts {
    pub fn new(tasks: usize) -> Self {
        Self((0..tasks).map(|_| OnceLock::new()).collect())
    }

    /// A task that notes its start, does `work` and ticks.
    pub fn task(
        &self,
        index: usize,
        work: Work,
        tally: &'static Tally,
    ) -> impl FnOnce() + Send + use<> {
        let starts = Arc::clone(&self.0);
        move || {
            starts[index].set(Instant::now()).unwrap();
            work.run();
            tally.tick();
        }
    }

    pub fn times(&self) -> impl Iterator<Item = Instant> {
        self.0.iter().map(|start| *start.wait())
    }
}

/// Submits one producer's share. It gets the producer's number, the size of the share, and the tally.
pub type Producer<'a> = &'a (dyn Fn(usize, usize, &'static Tally) + Sync);

/// Nanoseconds a task, from letting the producers go until every task has ticked.
pub fn produce(tasks: usize, producers: usize, producer: Producer) -> f64 {
    let (share, tally) = (tasks / producers, Tally::fresh());
    let (ready, gate) = (&Barrier::new(producers + 1), &RwLock::new(()));
    let closed = gate.write();
    let began = thread::scope(|scope| {
        for number in 0..producers {
            scope.spawn(move || {
                ready.wait();
                drop(gate.read());
                producer(number, share, tally);
            });
        }
        ready.wait();
        let began = Instant::now();
        drop(closed);
        began
    });
    tally.wait_for(share * producers);
    began.elapsed().as_nanos() as f64 / (share * producers) as f64
}

/// Waits until threads that have run out of work are asleep.
pub fn let_workers_sleep() {
    thread::sleep(Duration::from_millis(3));
}
