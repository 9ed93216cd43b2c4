//! A shutdown returns at most 50 ms after its grace and its cancel wait, whatever the pools hold.

use std::future;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use pool_factory::{Pool, Registry, ShutdownReport, task};

use crate::support::*;

/// A build without optimisation is about ten times slower, and so gets a tenth of the work. A sanitizer
/// slows it several times more.
const MANY: u64 = match (cfg!(debug_assertions), option_env!("SANITIZER")) {
    (_, Some(_)) => 30_000,
    (true, None) => 100_000,
    (false, None) => 1_000_000,
};

/// Fills a pool whose one thread is stuck, and gives the report of a shutdown that was on time.
#[track_caller]
fn give_up_after<T>(backend: Backend, fill: impl Fn(&Pool) -> T) -> ShutdownReport {
    keep_warnings_off_stderr();
    let mut report = None;
    assert_best_within(ms(20) + PROMISE, || {
        let registry = Registry::new();
        let pool = backend.pool(&registry, 1);
        let (stuck, kept) = (occupy(&pool, 1), fill(&pool));
        let took = timed(|| report = Some(registry.shutdown_all_with(options(10, 10)))).1;
        assert!(took >= ms(20));
        drop((kept, stuck));
        pool.wait_idle();
        took
    });
    report.unwrap()
}

struct OnWake(Gate);

impl Wake for OnWake {
    fn wake(self: Arc<Self>) {
        self.0.wait();
    }
}

#[test]
fn with_a_long_queue() {
    let fill = |pool: &Pool| pool.execute_batch((0..MANY).map(|_| || ())).unwrap();
    assert_eq!(give_up_after(Backend::Fixed, fill).dropped(), MANY);
}

#[test]
fn with_many_timers_that_expire_and_have_rescues() {
    let fill = |pool: &Pool| {
        for _ in 0..MANY {
            let task = pool.task_with((), |()| Ok::<_, String>(())).rescue(|(), _| ());
            task.delay(HOUR).expire_after(2 * HOUR).execute().unwrap();
        }
    };
    assert_eq!(give_up_after(Backend::Fixed, fill).dropped(), MANY);
}

#[test]
fn with_many_repeats() {
    let repeat = |pool: &Pool| pool.schedule_at_fixed_rate(HOUR, HOUR, || ()).unwrap();
    let fill = |pool: &Pool| (0..MANY).map(|_| repeat(pool)).collect::<Vec<_>>();
    assert_eq!(give_up_after(Backend::Fixed, fill).dropped(), 0);
}

#[test]
fn with_many_keys() {
    let fill = |pool: &Pool| (0..MANY).for_each(|n| pool.task(|| ()).key(n / 2).execute().unwrap());
    assert_eq!(give_up_after(Backend::Fixed, fill).dropped(), MANY);
}

#[test]
fn with_many_tracked_futures() {
    let track = |pool: &Pool| {
        let mut future = Box::pin(pool.track(future::pending::<()>()).unwrap());
        assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        future
    };
    let fill = |pool: &Pool| (0..MANY).map(|_| track(pool)).collect::<Vec<_>>();
    assert_eq!(give_up_after(Backend::Fixed, fill).abandoned(), MANY + 1);
}

#[test]
fn with_every_kind_of_user_code_stuck() {
    for &backend in Backend::ALL {
        let report = give_up_after(backend, |pool| {
            let stuck = Blocker::new();
            let waker = Waker::from(Arc::new(OnWake(stuck.clone())));
            let cx = &mut Context::from_waker(&waker);
            let (in_destructor, callback) = (OnDrop::new(stuck.task()), stuck.task());
            pool.schedule_at_fixed_rate(HOUR, HOUR, move || _ = &in_destructor).map(drop).unwrap();
            pool.execute(OnDrop::new(stuck.task()).into_task()).unwrap();
            pool.execute_or(stuck.clone(), drop, |gate| gate.wait()).unwrap();
            let mut handle = Box::pin(pool.submit(|| ()).unwrap());
            let mut closed = Box::pin(pool.closed());
            let listen = async { (task::on_cancel(callback), future::pending::<()>().await) };
            let mut tracked = Box::pin(pool.track(listen).unwrap());
            assert!(handle.as_mut().poll(cx).is_pending() && closed.as_mut().poll(cx).is_pending());
            assert!(tracked.as_mut().poll(cx).is_pending());
            (stuck, handle, closed, tracked)
        });
        assert!(report.is_cleaning_up() && report.dropped() == 3, "{report}");
    }
}

#[test]
fn stuck_destructors_and_wakers_of_expired_tasks_delay_no_timer() {
    watchdog(|| {
        let (registry, stuck) = (Registry::new(), Blocker::new());
        let pool = registry.get("io");
        let task = pool.task(OnDrop::new(stuck.task()).into_task());
        let mut handle = pin!(task.delay(HOUR).expire_after(MOMENT).submit().unwrap());
        let waker = Waker::from(Arc::new(OnWake(stuck.clone())));
        let is_awaited = handle.as_mut().poll(&mut Context::from_waker(&waker)).is_pending();
        stuck.wait_for_arrivals(1 + u64::from(is_awaited));
        assert!(pool.schedule(ms(1), || ()).unwrap().wait_timeout(SLACK));
    });
}
