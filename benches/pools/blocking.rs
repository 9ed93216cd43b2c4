//! Tasks that block. Each needs a thread of its own, however short the tasks around it are.

use std::time::Instant;

use crate::everyone;
use crate::options::{blocking_threads, full_or_quick};
use crate::peers::{Peer, on};
use crate::race::{Races, millis, quantile};
use crate::tasks::{Starts, Tally, Work, let_workers_sleep};

pub fn run(races: &mut Races) {
    let threads = blocking_threads();
    let tasks = threads * 5 / 8;
    let name = format!("{tasks} blocking tasks, until the last starts");
    races.run(&name, "us", everyone!(burst(tasks, 0)));
    races.run(&format!("{name}, 4 empty before each"), "us", everyone!(burst(tasks, 4)));

    let tasks = 50 * threads * full_or_quick(16, 8);
    let name = format!("empty tasks, 1 in 50 sleeps 1 ms, on {threads} threads");
    races.run(&name, "ms", everyone!(sleepers(tasks, 50)));

    let tasks = threads * full_or_quick(40, 10);
    let name = format!("tasks that all sleep 1 ms, on {threads} threads");
    races.run(&name, "ms", everyone!(sleepers(tasks, 1)));
}

/// The pool has more threads than there are tasks, and all of them are asleep.
fn burst<P: Peer>(tasks: usize, empty_before_each: usize) -> f64 {
    let block = Work::Sleep { micros: 10_000 };
    on(P::start(blocking_threads()), |pool| {
        let once = |_| {
            let (starts, tally) = (Starts::new(tasks), Tally::fresh());
            let_workers_sleep();
            let began = Instant::now();
            for index in 0..tasks {
                (0..empty_before_each).for_each(|_| pool.execute(tally.tiny()));
                pool.execute(starts.task(index, block, tally));
            }
            // Polling the tally at once would take a core from the threads that are waking.
            block.run();
            tally.wait_for(tasks * (1 + empty_before_each));
            (starts.times().max().unwrap() - began).as_secs_f64() * 1e6
        };
        quantile(&(0..3).map(once).collect::<Vec<_>>(), 0.5)
    })
}

/// All come from one call site, so a pool cannot tell in advance which of them sleep.
fn sleepers<P: Peer>(tasks: usize, one_in: usize) -> f64 {
    let (nap, nothing) = (Work::Sleep { micros: 1_000 }, Work::Compute { steps: 0 });
    on(P::start(blocking_threads()), |pool| {
        let tally = Tally::fresh();
        millis(|| {
            for index in 0..tasks {
                pool.execute(tally.after(if index % one_in == 0 { nap } else { nothing }));
            }
            tally.wait_for(tasks);
        })
    })
}
