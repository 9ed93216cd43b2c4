//! What a service gives a pool: tasks from several call sites, in no order, that carry data.

use std::hint::black_box;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::everyone;
use crate::options::{task_count, width};
use crate::peers::{Peer, on};
use crate::race::Races;
use crate::tasks::{Work, produce, steps_for};

pub const EMPTY: &str = "4 call sites";
pub const WORKING: &str = "4 call sites with 200 to 500 ns of work";

pub fn name(work: &str, producers: usize, threads: usize) -> String {
    format!("{work}, {producers} into {threads} threads")
}

pub fn empty(races: &mut Races) {
    cells(races, EMPTY, task_count(200_000, 80_000), &(0..=0));
}

pub fn working(races: &mut Races) {
    cells(races, WORKING, task_count(80_000, 40_000), &(steps_for(200)..=steps_for(500)));
}

fn cells(races: &mut Races, work: &str, tasks: usize, steps: &RangeInclusive<u32>) {
    for threads in [width(), 8 * width()] {
        for producers in [1, width(), 3 * width() / 2] {
            let field = everyone!(four_sites(tasks, producers, threads, steps));
            races.run(&name(work, producers, threads), "ns a task", field);
        }
    }
    races.print_mean();
}

fn four_sites<P: Peer>(
    tasks: usize,
    producers: usize,
    threads: usize,
    steps: &RangeInclusive<u32>,
) -> f64 {
    let state = Arc::new([1_u64; 8]);
    on(P::start(threads), |pool| {
        produce(tasks, producers, &|producer, share, tally| {
            let mut random = fastrand::Rng::with_seed(producer as u64);
            for id in 0..share as u64 {
                // Every closure has these 8 bytes, and 8 for the tally.
                let work = Work::Compute { steps: random.u32(steps.clone()) };
                let finish = tally.after(work);
                match random.u8(..4) {
                    // 16 bytes.
                    0 => pool.execute(finish),
                    // 40 bytes, and an allocation that the worker frees.
                    1 => {
                        let address = String::from(black_box("customer@example.com"));
                        pool.execute(move || {
                            black_box(address);
                            finish();
                        });
                    }
                    // 56 bytes, and a reference count that all threads share.
                    2 => {
                        let (state, ids) = (Arc::clone(&state), [id; 4]);
                        pool.execute(move || {
                            black_box((state, ids));
                            finish();
                        });
                    }
                    // 104 bytes.
                    _ => {
                        let record = [id; 11];
                        pool.execute(move || {
                            black_box(record);
                            finish();
                        });
                    }
                }
            }
        })
    })
}
