//! The tiny task, and the wait for all of them. Both are the same for every contender.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crossbeam_utils::CachePadded;

const SHARDS: usize = 32;

/// A counter with a cache line for each thread, so that the tasks do not contend among themselves.
pub struct Tally([CachePadded<AtomicU64>; SHARDS]);

/// Zeroes the one tally. Tasks capture the reference, so their closures are not empty.
pub fn fresh() -> &'static Tally {
    static TALLY: Tally = Tally([const { CachePadded::new(AtomicU64::new(0)) }; SHARDS]);
    TALLY.0.iter().for_each(|shard| shard.store(0, Relaxed));
    black_box(&TALLY)
}

impl Tally {
    #[inline]
    pub fn tick(&self) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        self.0[SHARD.with(|shard| *shard)].fetch_add(1, Relaxed);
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

/// Computes for `steps` dependent multiplications.
#[inline(never)]
pub fn compute(steps: u64) -> u64 {
    (0..steps).fold(black_box(1), |x: u64, step| {
        (x ^ x >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15) + (step & 1)
    })
}

/// How many steps of `compute` take about this long here.
pub fn steps_for(time: Duration) -> u64 {
    const TRIAL: usize = 1_000_000;
    let trial = || crate::race::ns_each(TRIAL, || _ = black_box(compute(TRIAL as u64)));
    (time.as_nanos() as f64 / (0..5).map(|_| trial()).fold(f64::MAX, f64::min)) as u64
}
