//! A pool with little to do: the CPU that it burns, and how soon it starts a task.
//!
//! The two pull against each other, so one run gives both.

use std::thread;
use std::time::{Duration, Instant};

use cpu_time::{ProcessTime, ThreadTime};

use crate::everyone;
use crate::options::{full_or_quick, options, width};
use crate::peers::{Peer, on};
use crate::race::{Figure, Races, quantile};
use crate::tasks::{Starts, Tally, Work, let_workers_sleep};

pub fn run(races: &mut Races) {
    let figures = [
        Figure::new(": median wait", "us"),
        Figure::new(": p99 wait", "us"),
        Figure::new(": workers' CPU", "us a task"),
    ];
    // The CPU figure would count the busy threads and the niced producer's tasks.
    let figures = if options().niced { &figures[..2] } else { &figures };
    for (micros, tasks) in [(25, 1_500), (70, 600), (400, 200)] {
        let (period, tasks) = (Duration::from_micros(micros), tasks * full_or_quick(3, 2) / 2);
        let name = format!("a task of 2 us every {micros} us");
        races.run_figures(&name, figures, everyone!(paced(period, tasks)));
    }
}

pub fn idle(races: &mut Races) {
    let field = everyone!(each_millisecond() on Ours, Threadpool);
    races.run("CPU at one task a millisecond", "us a task", field);
    races.run("CPU of an idle pool", "us a second", everyone!(nothing() on Ours));
}

/// The whole process's CPU time, in microseconds.
fn cpu(work: impl FnOnce()) -> f64 {
    let began = ProcessTime::now();
    work();
    began.elapsed().as_secs_f64() * 1e6
}

fn paced<P: Peer>(period: Duration, tasks: usize) -> Vec<f64> {
    let (work, starts, tally) = (Work::nanos(2_000), Starts::new(tasks), Tally::fresh());
    on(P::start(2 * width()), |pool| {
        let (mut submissions, producer) = (Vec::with_capacity(tasks), ThreadTime::now());
        let all_cpu = cpu(|| {
            let mut due = Instant::now();
            for index in 0..tasks {
                let task = starts.task(index, work, tally);
                // A sleep is too coarse for these periods.
                while Instant::now() < due {}
                let now = Instant::now();
                submissions.push(now);
                pool.execute(task);
                due = now + period;
            }
            tally.wait_for(tasks);
            // The kernel books a thread's time in full only once it has left its core.
            let_workers_sleep();
        });
        // This counts every thread but the producer, so a pool's helper threads count too.
        let workers_cpu = all_cpu - producer.elapsed().as_secs_f64() * 1e6;
        let wait = |(start, submission): (Instant, _)| start.duration_since(submission);
        let waits = starts.times().zip(submissions).map(|times| wait(times).as_secs_f64() * 1e6);
        let waits: Vec<_> = waits.collect();
        vec![quantile(&waits, 0.5), quantile(&waits, 0.99), workers_cpu / tasks as f64]
    })
}

fn each_millisecond<P: Peer>() -> f64 {
    const TASKS: usize = 250;
    on(P::start(2 * width()), |pool| {
        let tally = Tally::fresh();
        let submit_and_sleep = |_| {
            pool.execute(tally.tiny());
            thread::sleep(Duration::from_millis(1));
        };
        cpu(|| (0..TASKS).for_each(submit_and_sleep)) / TASKS as f64
    })
}

fn nothing<P: Peer>() -> f64 {
    on(P::start(2 * width()), |_| 2.0 * cpu(|| thread::sleep(Duration::from_millis(500))))
}
