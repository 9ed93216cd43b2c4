//! Setting and cancelling timers, as a service does for its timeouts, and letting them fire.

use std::time::Duration;

use scheduled_thread_pool::{OnPoolDropBehavior, ScheduledThreadPool};

use crate::conditions::{Load, under};
use crate::options::width;
use crate::peers::{Ours, Peer, on};
use crate::race::{Races, contender, ns_each};
use crate::tasks::Tally;

pub fn run(races: &mut Races) {
    for count in [10_000, 100_000, 1_000_000] {
        timers(races, count, false);
    }
    timers(races, 100_000, true);
    firing(races);
}

/// From setting the first timer until the last has run.
fn firing(races: &mut Races) {
    const TIMERS: usize = 150_000;
    fn time(set: impl Fn(Duration, &'static Tally)) -> f64 {
        let (mut random, tally) = (fastrand::Rng::with_seed(1), Tally::fresh());
        ns_each(TIMERS, || {
            (0..TIMERS).for_each(|_| set(Duration::from_micros(random.u64(..30_000)), tally));
            tally.wait_for(TIMERS);
        })
    }
    let ours = || {
        on(Ours::start(width()), |ours| {
            time(|delay, tally| ours.pool.task(tally.tiny()).delay(delay).execute().unwrap())
        })
    };
    let peer = || {
        let pool = ScheduledThreadPool::new(width());
        under(Load::None, &|task| _ = pool.execute(task), || {
            time(|delay, tally| _ = pool.execute_after(delay, tally.tiny()))
        })
    };
    let field = vec![contender(Ours::NAME, ours), contender("scheduled-thread-pool", peer)];
    races.run("150000 timers that fire within 30 ms", "ns a timer", field);
}

/// Sets `count` timers for random times within the next hour, and then cancels them.
///
/// The peer's `cancel` only sets a flag, and it keeps each timer until that is due; this crate has
/// freed the timer when `cancel` returns. With `freed`, the peer's time includes dropping its pool,
/// which is its only way to free them early.
fn timers(races: &mut Races, count: usize, freed: bool) {
    struct TickOnDrop(&'static Tally);

    impl Drop for TickOnDrop {
        fn drop(&mut self) {
            self.0.tick();
        }
    }

    let timers = || {
        let (mut random, tally) = (fastrand::Rng::with_seed(1), Tally::fresh());
        let timer = move |_| {
            let (delay, capture) = (random.u64(60_000..3_600_000), TickOnDrop(tally));
            (Duration::from_millis(delay), move || drop(capture))
        };
        ((0..count).map(timer), tally)
    };
    let ours = || {
        let (timers, tally) = timers();
        on(Ours::start(width()), |ours| {
            ns_each(count, || {
                let set = timers.map(|(delay, task)| ours.pool.schedule(delay, task).unwrap());
                set.collect::<Vec<_>>().into_iter().for_each(|timer| assert!(timer.cancel()));
                tally.wait_for(count);
            })
        })
    };
    let peer = || {
        let builder = ScheduledThreadPool::builder().num_threads(width());
        let pool = builder.on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled).build();
        let (timers, tally) = timers();
        let cancelling = under(Load::None, &|task| _ = pool.execute(task), || {
            ns_each(count, || {
                let set = timers.map(|(delay, task)| pool.execute_after(delay, task));
                set.collect::<Vec<_>>().into_iter().for_each(|timer| timer.cancel());
            })
        });
        let freeing = ns_each(count, || {
            drop(pool);
            tally.wait_for(count);
        });
        cancelling + if freed { freeing } else { 0.0 }
    };
    let field = vec![contender(Ours::NAME, ours), contender("scheduled-thread-pool", peer)];
    let steps = if freed { "schedule, cancel and free" } else { "schedule and cancel" };
    races.run(&format!("{steps} {count} timers"), "ns a timer", field);
}
