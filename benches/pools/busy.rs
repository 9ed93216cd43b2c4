//! How long a caller waits while other threads keep every core busy.
//!
//! A thread that yields there loses a whole time slice, and one that is preempted keeps its locks.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use futures_lite::future::block_on;

use crate::conditions::{self, Load};
use crate::everyone;
use crate::options::{full_or_quick, width};
use crate::peers::{Ours, Peer, Threadpool, on_loaded};
use crate::race::{Figure, Races, contender, micros, quantile};
use crate::tasks::{Tally, Work};

const FIGURES: [Figure; 3] =
    [Figure::new(": median", "us"), Figure::new(": p99", "us"), Figure::worst("us")];

/// The call that is timed. It gives the number of tasks that it has submitted.
type Call<P> = fn(&P, &'static Tally) -> usize;

pub fn calls(races: &mut Races) {
    let name = "busy cores, submit and join a task of 5 us";
    races.run_figures(name, &FIGURES, everyone!(round_trips()));

    let calls: [(_, Call<Ours>); 3] = [
        ("track", |ours, _| {
            block_on(ours.pool.track(async {}).unwrap()).unwrap();
            0
        }),
        ("try_execute", |ours, tally| {
            ours.pool.try_execute(tally.tiny()).unwrap();
            1
        }),
        ("stats", |ours, _| {
            black_box(ours.pool.stats());
            0
        }),
    ];
    for (name, call) in calls {
        let field = vec![
            contender(Ours::NAME, move || among_bursts(call)),
            contender("threadpool::execute", || among_bursts(execute::<Threadpool>)),
        ];
        races.run_figures(&format!("busy cores, {name}"), &FIGURES, field);
    }
}

pub fn niced(races: &mut Races) {
    if conditions::can_nice() {
        races.run_figures("execute beside a niced producer", &FIGURES, everyone!(beside_niced()));
    }
}

fn execute<P: Peer>(pool: &P, tally: &'static Tally) -> usize {
    pool.execute(tally.tiny());
    1
}

fn round_trips<P: Peer>() -> Vec<f64> {
    let work = Work::nanos(5_000);
    let task = move || {
        work.run();
        1
    };
    on_loaded(P::start(width()), Load::BusyCores, |pool| {
        time_calls(1, full_or_quick(150, 80), &|| assert_eq!(pool.call(task), 1))
    })
}

/// Times `call` on a pool that is in use: before each call, its caller submits some tiny tasks.
fn among_bursts<P: Peer>(call: Call<P>) -> Vec<f64> {
    const BURST: usize = 100;
    let (tally, submitted) = (Tally::fresh(), AtomicUsize::new(0));
    on_loaded(P::start(width()), Load::BusyCores, |pool| {
        let burst = || {
            (0..BURST).for_each(|_| pool.execute(tally.tiny()));
            submitted.fetch_add(BURST, Relaxed);
        };
        let costs = time_calls_after(2 * width(), full_or_quick(200, 100), &burst, &|| {
            submitted.fetch_add(call(pool, tally), Relaxed);
        });
        tally.wait_for(submitted.load(Relaxed));
        costs
    })
}

/// A round is long, because the niced thread gets a core only a few times a second.
fn beside_niced<P: Peer>() -> Vec<f64> {
    let tally = Tally::fresh();
    on_loaded(P::start(width()), Load::NicedProducer, |pool| {
        time_calls(width(), full_or_quick(250, 120), &|| pool.execute(tally.tiny()))
    })
}

fn time_calls(callers: usize, millis: u64, call: &(dyn Fn() + Sync)) -> Vec<f64> {
    time_calls_after(callers, millis, &|| (), call)
}

/// Each caller pauses, prepares and calls, again and again for `millis`. Gives the calls' `FIGURES`.
fn time_calls_after(
    callers: usize,
    millis: u64,
    prepare: &(dyn Fn() + Sync),
    call: &(dyn Fn() + Sync),
) -> Vec<f64> {
    let caller = || {
        let (end, mut times) = (Instant::now() + Duration::from_millis(millis), Vec::new());
        while times.is_empty() || Instant::now() < end {
            thread::sleep(Duration::from_micros(100));
            prepare();
            times.push(micros(call));
        }
        times
    };
    let times: Vec<_> = thread::scope(|scope| {
        let callers: Vec<_> = (0..callers).map(|_| scope.spawn(caller)).collect();
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    [0.5, 0.99, 1.0].map(|share| quantile(&times, share)).into()
}
