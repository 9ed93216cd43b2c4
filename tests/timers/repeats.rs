//! Repeats, at a fixed rate and with a fixed delay.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use pool_factory::{Overflow, Pool, PoolConfig, RejectReason, RepeatHandle, task};

use crate::support::*;

const ZERO: Duration = Duration::ZERO;

/// Counts a run every millisecond, from now.
fn ticking(pool: &Pool) -> (RepeatHandle, Counter) {
    let runs = Counter::new();
    let counted = runs.clone();
    (pool.schedule_at_fixed_rate(ZERO, ms(1), move || counted.bump()).unwrap(), runs)
}

#[test]
fn a_fixed_rate_never_runs_early() {
    each_backend(|registry, backend| {
        let (pool, (ran, times), began) =
            (backend.pool(registry, 2), mpsc::channel(), Instant::now());
        pool.schedule_at_fixed_rate(ms(10), ms(3), move || _ = ran.send(began.elapsed())).unwrap();
        for (run, at) in (0..5).zip(&times) {
            assert_on_time(at, ms(10 + 3 * run));
        }
    });
}

#[test]
fn a_fixed_rate_skips_the_runs_that_a_stall_has_missed() {
    with_registry(|registry| {
        let pool = Backend::Fixed.pool(registry, 1);
        let (period, (ran, times)) = (ms(40), mpsc::channel());
        let blocker = occupy(&pool, 1);
        pool.schedule_at_fixed_rate(ZERO, period, move || _ = ran.send(Instant::now())).unwrap();
        thread::sleep(8 * period);
        blocker.open();
        // One late run, one at the next tick, and then a whole period to each tick after that.
        let times: Vec<_> = times.iter().take(6).collect();
        assert!(times[5] - times[0] >= 4 * period, "{times:?}");
    });
}

#[test]
fn a_fixed_rate_of_zero_is_refused() {
    with_registry(|registry| {
        let pool = registry.get("io");
        let refused = pool.schedule_at_fixed_rate(ZERO, ZERO, || ()).unwrap_err();
        assert_eq!((refused, pool.stats().rejected), (pool_factory::RejectReason::ZeroPeriod, 1));
    });
}

#[test]
fn a_fixed_delay_leaves_its_gap_after_each_run() {
    with_registry(|registry| {
        let (ran, spans) = mpsc::channel();
        let run = move || {
            let began = Instant::now();
            thread::sleep(ms(8));
            _ = ran.send(began..Instant::now());
        };
        registry.get("io").schedule_with_fixed_delay(ZERO, ms(5), run).unwrap();
        let spans: Vec<_> = spans.iter().take(5).collect();
        spans.windows(2).for_each(|pair| assert_on_time(pair[1].start - pair[0].end, ms(5)));
    });
}

#[test]
fn runs_never_overlap_even_with_the_shortest_period() {
    with_registry(|registry| {
        let (pool, blocker) = (registry.get("io"), Blocker::new());
        let gate = Gate::clone(&blocker);
        pool.schedule_at_fixed_rate(ZERO, Duration::from_nanos(1), move || gate.wait()).unwrap();
        blocker.wait_for_arrivals(1);
        thread::sleep(MOMENT);
        assert_eq!(pool.stats().accepted, 1);
        blocker.open();
        blocker.wait_for_arrivals(10);
    });
}

#[test]
fn an_endless_period_runs_once_and_leaves_the_pool_idle() {
    with_registry(|registry| {
        let pool = registry.get("io");
        pool.schedule_at_fixed_rate(ZERO, Duration::MAX, || ()).unwrap();
        pool.schedule_with_fixed_delay(ZERO, Duration::MAX, || ()).unwrap();
        pool.schedule_at_fixed_rate(Duration::MAX, ms(1), || ()).unwrap();
        eventually("both have run", || pool.stats().completed == 2);
        thread::sleep(MOMENT);
        assert!(pool.wait_idle_timeout(ZERO));
        assert_eq!(assert_balanced(&pool).accepted, 2);
    });
}

#[test]
fn a_cancelled_repeat_stops() {
    with_registry(|registry| {
        let pool = registry.get("io");
        let (repeat, runs) = ticking(&pool);
        runs.wait_for(3);
        repeat.cancel();
        pool.wait_idle();
        let last = runs.get();
        thread::sleep(MOMENT);
        assert_eq!((runs.get(), assert_balanced(&pool).completed), (last, last));
    });
}

#[test]
fn a_repeat_that_is_cancelled_at_any_point_releases_its_captures() {
    with_registry(|registry| {
        let (pool, released) = (registry.get("io"), Counter::new());
        for round in 0..200 {
            let (capture, delay) = (released.on_drop(), if round % 2 == 0 { ZERO } else { HOUR });
            let repeat = pool.schedule_with_fixed_delay(ZERO, delay, move || _ = &capture).unwrap();
            thread::sleep(Duration::from_micros(round));
            repeat.cancel();
        }
        released.wait_for(200);
        pool.wait_idle();
        assert_eq!(assert_balanced(&pool).dropped, 0);
    });
}

#[test]
fn cancelling_withdraws_a_run_that_is_queued() {
    with_registry(|registry| {
        let pool = Backend::Fixed.pool(registry, 1);
        let blocker = occupy(&pool, 1);
        let (repeat, runs) = ticking(&pool);
        eventually("a run was queued", || pool.stats().queued == 1);
        repeat.cancel();
        blocker.open();
        pool.wait_idle();
        assert_eq!((runs.get(), assert_balanced(&pool).withdrawn), (0, 1));
    });
}

#[test]
fn a_run_can_cancel_its_own_repeat_and_is_told() {
    with_registry(|registry| {
        let (handle, (ran, told)) = (Arc::new(OnceLock::<RepeatHandle>::new()), mpsc::channel());
        let own = Arc::clone(&handle);
        let run = move || {
            own.wait().cancel();
            ran.send(task::is_cancelled()).unwrap();
        };
        handle.set(registry.get("io").schedule_at_fixed_rate(ZERO, ms(1), run).unwrap()).unwrap();
        assert!(told.iter().eq([true]));
    });
}

#[test]
fn a_panic_does_not_stop_the_later_runs() {
    with_registry(|registry| {
        let pool = registry.get("io");
        pool.schedule_with_fixed_delay(ZERO, ms(1), || panic_quietly("again")).unwrap();
        eventually("three runs panicked", || pool.stats().panicked >= 3);
    });
}

#[test]
fn a_run_that_is_dropped_as_the_oldest_does_not_stop_the_later_ones() {
    with_registry(|registry| {
        let config = PoolConfig::new().threads(1).queue_capacity(1).overflow(Overflow::DropOldest);
        let pool = pool_with(registry, "io", config);
        let blocker = occupy(&pool, 1);
        let (_, runs) = ticking(&pool);
        eventually("a run was queued", || pool.stats().queued == 1);
        pool.execute(|| ()).unwrap();
        blocker.open();
        runs.wait_for(2);
        assert_eq!(assert_balanced(&pool).dropped, 1);
    });
}

#[test]
fn a_shutdown_stops_repeats_without_waiting_or_counting_a_loss() {
    each_backend(|registry, backend| {
        let (pool, released) = (backend.pool(registry, 2), Counter::new());
        let capture = released.on_drop();
        pool.schedule_with_fixed_delay(HOUR, HOUR, move || _ = &capture).unwrap();
        let (_, runs) = ticking(&pool);
        runs.wait_for(2);

        let report = registry.shutdown_all_with(patient());
        assert!(report.is_clean() && report.elapsed() < SLACK, "{report}");
        assert_eq!((released.get(), assert_balanced(&pool).completed), (1, runs.get()));
        let late = pool.schedule_at_fixed_rate(ZERO, ms(1), || ());
        assert_eq!((late.unwrap_err(), pool.stats().rejected), (RejectReason::ShuttingDown, 1));
    });
}

#[test]
fn a_run_that_is_queued_when_intake_closes_does_not_start() {
    each_backend(|registry, backend| {
        let (pool, runs) = (backend.pool(registry, 1), Counter::new());
        let _busy = when_draining(&pool, || ());
        let [at_rate, with_delay] = [runs.clone(), runs.clone()];
        pool.schedule_at_fixed_rate(ZERO, HOUR, move || at_rate.bump()).unwrap();
        pool.schedule_with_fixed_delay(ZERO, HOUR, move || with_delay.bump()).unwrap();
        eventually("both runs are queued", || pool.stats().queued == 2);
        let report = registry.shutdown_all_with(patient());
        assert!(report.is_clean() && runs.get() == 0, "{} runs, {report}", runs.get());
    });
}
